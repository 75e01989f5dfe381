#!/usr/bin/env bash
# Builds the environment for a world, for `test`, `newest-torch` or `lab`, and prints its bin folder.
# Needs only python3. `lab` is the environment of `auto`, with env/lab.txt on top. `newest-torch` is
# that of `test`, with env/newest-torch.txt in place of env/cpu.txt.
set -euo pipefail
cd "$(dirname "$0")/.."
purpose=${1:-auto}
wants_lab=false
[ "$purpose" != lab ] || purpose=auto wants_lab=true
export UV_SYSTEM_CERTS=${UV_SYSTEM_CERTS:-1}
exec 3>&1 1>&2

find_uv() {
  export PATH=$PATH:$PWD/.cache/uv/bin
  command -v uv >/dev/null || python3 -m pip install --quiet --target .cache/uv uv
  local settings
  settings=$(python3 env/pip_settings.py)  # uv does not read pip's configuration
  eval "$settings"
}

# megatron-core needs Python 3.12 from 0.17 on. uv downloads one if the machine has none.
make_venv() {
  find_uv
  if [ ! -x "$1/bin/python" ]; then
    local installed=("${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.12*/bin)  # pyenv's shim hides these
    PATH=${installed[0]}:$PATH uv venv --quiet --python 3.12 "$1"
  fi
  install "$1" -r requirements.txt
  ! $wants_lab || install "$1" -r env/lab.txt
}

install() {
  uv pip install --python "$1/bin/python" "${@:2}"
}

# `auto` can do without: the report then says what is missing, and uses the recorded runs.
install_for_training() {
  "$@" || [ "$purpose" = auto ]
}

# A container's torch, Transformer Engine and Bridge are used as they are. pip, unlike uv, sees
# the inherited packages, and so adds only what is missing.
extend_container() {
  local site='import site; print(*(f"import site; site.addsitedir({p!r})" for p in site.getsitepackages()), sep="\n")'
  [ -x .venv-gpu/bin/python ] || python3 -m venv --without-pip --system-site-packages .venv-gpu
  python3 -c "$site" >"$(echo .venv-gpu/lib/python3*/site-packages)/container.pth"
  [ -x .venv-gpu/bin/stepdiff ] ||
    .venv-gpu/bin/python -m pip install --quiet -r <(grep -F '[notebooks]' requirements.txt)
  ! $wants_lab || .venv-gpu/bin/python -m pip install --quiet -r env/lab.txt
  # An inherited ipykernel puts no kernel here, and one in a mounted home would then be taken.
  [ -d .venv-gpu/share/jupyter/kernels/python3 ] || .venv-gpu/bin/python -m ipykernel install --sys-prefix
}

wants_gpu() {
  [[ $purpose =~ ^(auto|node|shared|solo)$ && -n ${CUDA_VISIBLE_DEVICES-all} ]] &&
    nvidia-smi -L >/dev/null 2>&1
}

case $purpose in
  auto | node | shared | solo | cpu | recorded | test | newest-torch) ;;
  *) echo "WORLD is '$purpose'; allowed: auto, node, shared, solo, cpu, recorded"; exit 2 ;;
esac

venv=.venv
[ "$purpose" != newest-torch ] || venv=.venv-newest-torch
if wants_gpu; then
  venv=.venv-gpu
  if python3 -c 'import torch' 2>/dev/null; then
    extend_container
  else
    make_venv $venv
    install_for_training env/gpu.sh $venv/bin/python
  fi
else
  make_venv $venv
  case $purpose in
    auto | cpu) install_for_training install $venv -r env/cpu.txt --compile-bytecode ;;
    test) install $venv -r env/cpu.txt -r env/test.txt ;;
    newest-torch) install $venv -r env/newest-torch.txt -r env/test.txt ;;
  esac
fi
echo "$venv/bin" >&3
