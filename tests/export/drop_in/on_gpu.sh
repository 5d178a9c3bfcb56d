#!/usr/bin/env bash
# Usage: on_gpu.sh AUTOKERNEL
# Times the peers, and uses the drop-ins under Inductor and in CUDA graphs, on the first GPU.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
autokernel=$(realpath "$1")
python=${AUTOKERNEL_TEST_PYTHON:-python3}

if ! command -v nvcc >/dev/null || ! nvidia-smi -L &>/dev/null ||
  ! "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  echo "skipped: it needs nvcc, PyTorch and a GPU"
  exit 77
fi

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp -r "$here"/. "$folder"
cd "$folder"
mkdir night
cp gated.py plan.json night
build() {
  cmake -S "$1" -B "$1/build"
  cmake --build "$1/build" --parallel
}
{
  "$autokernel" export --target mix.py:mix --kernel mix --python "$python" --out function
  build function
} &
beside=$!
"$autokernel" run --target gated.py --run night/gated --from gated --experiments 0 \
  --python "$python"
"$autokernel" export --run night --allow-host-code --out model
build model
wait $beside
PYTHONPATH=function:model:$here/../../../src/torch "$python" -m unittest -v check_drop_in check_peers
