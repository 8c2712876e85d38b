# Builds gatherd without root:
#
#   conda env create -f environment.yml && conda activate gatherd && pip install .
#
# The CUDA shim is built too if nvcc is on the PATH.
name: gatherd
channels: [conda-forge, nodefaults]
dependencies:
  - python>=3.10
  - pip
  - numpy
  - cxx-compiler
  - cmake>=3.22
  - ninja
  - cli11
  - cppzmq
  - fmt
  - isa-l
  - libhwy
  - libsodium
  - nlohmann_json
  - prometheus-cpp
  - simdjson
  - spdlog>=1.12
  - utfcpp
  - zeromq
