#!/usr/bin/env bash
# Usage: build_clients.sh AUTOKERNEL DIR [EXPORT_FLAG...]
# Exports a kernel to DIR/export and builds it, with the C programs of clients/. Needs nvcc but no
# GPU. Without flags it takes the best kernel for the GPU, or with no GPU the most involved one.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
autokernel=$1 folder=$2
shift 2

if ! command -v nvcc >/dev/null; then
  echo "skipped: nvcc is not on PATH"
  exit 77
fi

has_gpu=ON
if ! nvidia-smi -L &>/dev/null; then
  has_gpu=OFF
  (($# > 0)) || set -- --kernel sm90 --capability 90 --set q_heads=28 --set kv_heads=4
fi
(($# > 0)) || set -- --kernel best

rm -rf "${folder:?}"/{export,probe,counters}
"$autokernel" export --no-bench --out "$folder/export" "$@"
capability=$(sed -n 's/^  "capability": \([0-9]*\).*/\1/p' "$folder/export/card.json")
"$autokernel" export --no-bench --out "$folder/probe" --kernel "$here/probe" --name probe \
  --capability "$capability"
# As its README says. The kernel is compiled already, so its source must not be needed.
(cd "$folder/export" && rm -r kernel && cmake -B build && cmake --build build -j)
cmake -S "$here/clients" -B "$folder" -DHAS_GPU=$has_gpu
cmake --build "$folder" --parallel 4
