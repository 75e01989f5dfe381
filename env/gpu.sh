#!/usr/bin/env bash
# Installs torch, Transformer Engine and Megatron-Bridge for the given Python (3.12). Needs uv and
# g++, but no GPU and no CUDA toolkit. Transformer Engine's torch extension is compiled, once.
set -euo pipefail
python=${1:?usage: env/gpu.sh PYTHON}
pins=$(dirname "$0")/gpu.txt
settings=$("$python" "$(dirname "$0")/pip_settings.py")  # uv does not read pip's configuration
eval "$settings"

uv pip install --python "$python" --no-deps -r "$pins"

# Built against the CUDA headers that came with torch, so that the two match.
nvidia=$("$python" -c 'import nvidia; print(next(iter(nvidia.__path__)))')
PATH=$(cd "$(dirname "$python")" && pwd):$PATH \
  CUDA_HOME=$nvidia/cu13 CPATH=$nvidia/cu13/include/cccl \
  NVTE_BUILD_USE_NVIDIA_WHEELS=1 NVTE_PYTORCH_FORCE_BUILD=TRUE NVTE_WITH_NCCL_EP=0 \
  uv pip install --python "$python" --no-deps --no-build-isolation \
  "transformer-engine-torch==$(sed -n 's/^transformer-engine==//p' "$pins")"
