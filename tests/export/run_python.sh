#!/usr/bin/env bash
# Usage: run_python.sh EXPORT_DIR MODULE...
# Runs Python tests of this folder on a built export, or skips them if they cannot run.
set -euo pipefail
export PYTHONPATH=$1${PYTHONPATH:+:$PYTHONPATH}

if [[ ! -f $1/build/libgqa_attn.so ]]; then
  echo "skipped: the export was not built"
  exit 77
fi
python=${AUTOKERNEL_TEST_PYTHON:-python3}
if ! "$python" -c 'import sys, importlib.util as u
sys.exit(not (u.find_spec("torch") and u.find_spec("transformers")))'; then
  echo "skipped: $python lacks torch or transformers"
  exit 77
fi
here=$(dirname "$(realpath "$0")")
exec "$python" "$here/../run_unittest.py" "$here" -v "${@:2}"
