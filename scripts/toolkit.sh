# shellcheck shell=bash
# For scripts/setup: which toolkit suits this machine's cards and driver. Versions are as in cuda.h,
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

has_suitable_toolkit() { # ROOT...
  local oldest newest root version
  read -r oldest newest < <(suitable_versions)
  for root; do
    [[ -n $root && -f $root/include/nvrtc.h && -f $root/include/cuda.h ]] || continue
    version=$(sed -nE 's/^#define CUDA_VERSION ([0-9]+).*/\1/p' "$root/include/cuda.h")
    ((version >= oldest && version <= newest)) && return 0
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
