#!/usr/bin/env bash
# Usage: on_gpu.sh AUTOKERNEL
# Profiles, exports and proves a tiny Llama on a GPU, and runs check_generate.py there.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
autokernel=$(realpath "$1")
python=$(command -v "${AUTOKERNEL_TEST_PYTHON:-python3}")
if ! nvidia-smi -L >/dev/null 2>&1 ||
  ! "$python" -c 'import torch, transformers; assert torch.cuda.is_available()'; then
  echo "skipped: needs a GPU, PyTorch and transformers"
  exit 77
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# With two layers, a prefill would be all fixed costs, and as slow as the original's.
sed 's/"num_hidden_layers": 2/"num_hidden_layers": 16/' "$here/llama.json" >deep.json
"$autokernel" profile deep.json --prompt-tokens 64 --new-tokens 32 --python "$python" --out plan
"$autokernel" export --target plan --python "$python" --out a
mkdir qwen
sed -E 's/"(fp16|bias|qk_norm)": 0/"\1": 1/' plan/plan.json >qwen/plan.json
cp plan/*.py qwen
"$autokernel" export --target qwen --name fast_qwen --no-bench --out b
for export in a b; do
  cmake -S $export -B $export/build >/dev/null
  cmake --build $export/build --parallel
done
DEVICE=cuda PYTHONPATH=a:b:$here/../../../src/torch "$python" -B "$here/check_generate.py" -v
