# shellcheck shell=bash
# For scripts/setup and CMake: which toolkit suits this machine's cards and driver. Versions are as in cuda.h,
# and the rules are those of why_unsuited in harness/compile/toolkit_search.cpp.

# Prints the oldest and the newest version that suit.
suitable_versions() {
  local oldest=12030 newest=13990 driver capability needed
  # WSL2 keeps nvidia-smi beside its driver, which is not always on PATH.
  while IFS=$', \r' read -r driver capability _; do
    [[ $driver =~ ^([0-9]+)\. ]] || continue
    ((BASH_REMATCH[1] >= 580)) || newest=12990
    case $capability in
      11.0) needed=13000 ;;
      10.3 | 12.1) needed=12090 ;;
      1?.?) needed=12080 ;;
      *) needed=0 ;;
    esac
    ((needed <= oldest)) || oldest=$needed
  done < <(PATH=$PATH:/usr/lib/wsl/lib \
    nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null)
  echo "$oldest $newest"
}

has_headers() { # ROOT
  [[ -n $1 && -f $1/include/nvrtc.h && -f $1/include/cuda.h ]]
}

is_suitable_toolkit() { # ROOT
  has_headers "$1" || return 1
  local oldest newest version
  read -r oldest newest < <(suitable_versions)
  version=$(sed -nE 's/^#define CUDA_VERSION ([0-9]+).*/\1/p' "$1/include/cuda.h")
  ((version >= oldest && version <= newest))
}

# Prints the toolkit to build with, from the repository's root. Fails unless it suits, though the
# headers of any will do for the build, since the binary makes its own choice when it runs.
find_toolkit() {
  local nvcc root
  nvcc=$(realpath -q "$(command -v nvcc)" || true)
  nvcc=${nvcc%/bin/nvcc}
  local roots=("$PWD/.toolkit" "${CUDA_HOME:-}" "${CUDA_PATH:-}" "$nvcc" "$nvcc"/targets/*
    /usr/local/cuda /opt/cuda /usr)
  for root in "${roots[@]}"; do
    if is_suitable_toolkit "$root"; then echo "$root" && return; fi
  done
  for root in "${roots[@]}"; do
    if has_headers "$root"; then echo "$root" && break; fi
  done
  return 1
}

# NVIDIA publishes NVRTC and the headers as Python wheels, which need neither root nor a new apt
# source.
suitable_wheels() {
  local newest
  read -r _ newest < <(suitable_versions)
  if ((newest >= 13000)); then
    echo nvidia-cuda-{nvrtc==13.0.88,runtime==13.0.96,crt==13.0.88,cccl==13.0.85}
  else
    echo nvidia-cuda-{nvrtc-cu12==12.9.86,runtime-cu12==12.9.79,nvcc-cu12==12.9.86,cccl-cu12==12.9.27}
  fi
}
