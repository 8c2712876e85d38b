# shellcheck shell=bash
# Sourced by the other scripts, which then run in the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

build_packages=(
  g++ cmake ninja-build python3-dev python3-venv
  libzmq3-dev libsodium-dev nlohmann-json3-dev libspdlog-dev libfmt-dev libcli11-dev libhwy-dev
  libisal-dev libsimdjson-dev libutfcpp-dev prometheus-cpp-dev
)

say() { printf '\n== %s\n' "$*"; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

update_package_lists() {
  [[ ${package_lists_are_fresh:-} ]] || as_root apt-get update -qq
  package_lists_are_fresh=yes
}

is_available() {
  is_installed "$1" || { update_package_lists && [[ $(apt-cache madison "$1") ]]; }
}

install_missing() {
  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  update_package_lists
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs packages of conda-forge into a directory, once.
from_conda_forge() {
  local prefix=$1 tool
  [[ ! -e $prefix/installed ]] || return 0
  for tool in micromamba mamba conda; do
    command -v $tool >/dev/null || continue
    say "Installing ${*:2} into $prefix"
    rm -rf "$prefix"
    $tool create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${@:2}" >/dev/null
    touch "$prefix/installed"
    return
  done
  echo "This needs micromamba, mamba or conda on the PATH, to install ${*:2}." >&2
  return 1
}

# What CUDA 12 builds runs on drivers from 525 on, and 12.9 knows the cards up to sm_120.
use_cuda_12() {
  export CUDAToolkit_ROOT=$PWD/build/cuda-12.9
  export CUDACXX=$CUDAToolkit_ROOT/bin/nvcc
  from_conda_forge "$CUDAToolkit_ROOT" cuda-version=12.9 \
    cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static cuda-driver-dev cuda-cccl
}

install_build_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. Install the equivalents of: ${build_packages[*]} cppzmq-dev"
    return
  fi
  # Older releases have cppzmq's header in libzmq3-dev.
  if [[ ! -e /usr/include/zmq.hpp ]] && is_available cppzmq-dev; then
    build_packages+=(cppzmq-dev)
  fi
  install_missing "${build_packages[@]}"
}
