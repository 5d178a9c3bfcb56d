#!/usr/bin/env bash
# Usage: build_clients.sh AUTOKERNEL DIR [EXPORT_FLAG...]
# Exports a kernel to DIR/export and builds it, with the C programs of clients/. Needs nvcc but no
# GPU.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
autokernel=$1 folder=$2
shift 2

if ! command -v nvcc >/dev/null; then
  echo "skipped: nvcc is not on PATH"
  exit 77
fi

rm -rf "${folder:?}"/{export,probe}
"$autokernel" export --no-bench --out "$folder/export" "$@"
capability=$(sed -n 's/^  "capability": \([0-9]*\).*/\1/p' "$folder/export/card.json")
"$autokernel" export --no-bench --out "$folder/probe" --kernel "$here/probe" --name probe \
  --capability "$capability"
cmake -S "$here/clients" -B "$folder"
cmake --build "$folder" --parallel 4
