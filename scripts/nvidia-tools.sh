#!/usr/bin/env bash
# Installs NVIDIA's compilers, cuobjdump and cuBLAS from PyPI (1 GB) for the tests, and prints where. It needs pip.
set -euo pipefail
place=$(cd "$(dirname "$0")/.." && pwd)/target/nvidia
[[ -x $place/nvidia/cu13/bin/tileiras ]] || {
  python3 -m pip install -q --disable-pip-version-check --no-deps --upgrade --target "$place.new" \
    nvidia-cuda-{cuobjdump,runtime}==13.5.76 nvidia-{cuda-crt,cuda-tileiras,nvvm}==13.5.79 nvidia-cuda-nvcc==13.5.37 \
    nvidia-cuda-cccl==13.3.5.0.6 nvidia-cublas==13.11.0.59 >&2
  rm -rf "$place"
  mv "$place.new" "$place"
}
# nvlink looks for this where the toolkit's installer would put it.
mkdir -p "$place/nvidia/cu13/nvvm/lib64"
ln -sf ../../lib/libnvvm.so.4 "$place/nvidia/cu13/nvvm/lib64/libnvvm.so"
echo "$place/nvidia/cu13"
