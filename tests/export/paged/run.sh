#!/usr/bin/env bash
# Usage: run.sh AUTOKERNEL DIR EXPORT_FLAG...
# Exports a kernel of paged-attn to DIR, builds it, and runs the tests here on it. With
# --rehearsal that needs no GPU. PAGED_SANITIZE=1 runs the function's under compute-sanitizer.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
autokernel=$1 folder=$2
shift 2
python=${AUTOKERNEL_TEST_PYTHON:-python3}

skip() {
  echo "skipped: $1"
  exit 77
}
"$python" -c 'import sys, importlib.util as u
sys.exit(not (u.find_spec("torch") and u.find_spec("transformers")))' ||
  skip "$python lacks torch or transformers"
if [[ " $* " != *" --rehearsal "* ]]; then
  if ! command -v nvcc >/dev/null || ! nvidia-smi -L &>/dev/null; then skip "no nvcc or no GPU"; fi
fi
if [[ -n ${PAGED_SANITIZE:-} ]] && ! command -v compute-sanitizer >/dev/null; then
  skip "compute-sanitizer is not on PATH"
fi

rm -rf "${folder:?}"
"$autokernel" export --target paged-attn --no-bench --out "$folder" "$@"
cmake -S "$folder" -B "$folder/build"
cmake --build "$folder/build" --parallel 2
export PYTHONPATH=$folder${PYTHONPATH:+:$PYTHONPATH}
cd "$here"
if [[ -z ${PAGED_SANITIZE:-} ]]; then
  exec "$python" ../../run_unittest.py "$here" -v test_varlen test_models
fi

# With PyTorch's own pool, an access past a tensor would go unseen.
export PYTORCH_NO_CUDA_MEMORY_CACHING=1 PAGED_CASES=6 PAGED_LONGEST=300
for tool in memcheck racecheck synccheck; do
  compute-sanitizer --tool "$tool" --error-exitcode 1 \
    --kernel-name 'regex=decode_attention|decode_by_|_tiles|combine_parts' \
    "$python" -m unittest test_varlen -k drawn_batches -k split_keys -k many_short
done
