name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  # A part serves one release exactly.
  TORCH: 2.10.0 2.11.0 2.12.0 2.12.1 2.13.0 2.14.0 2.14.1 2.15.0 2.16.0
  PIP_NO_CACHE_DIR: "1"

jobs:
  linux:
    runs-on: ubuntu-24.04
    container: quay.io/pypa/manylinux_2_28_x86_64
    defaults:
      run:
        shell: bash
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    env:
      PYTHON: python${{ matrix.python }}
      MYOPS_CUDA: "1"
      TORCH_CUDA_ARCH_LIST: 8.0 9.0 10.0 12.0
    steps:
      - uses: actions/checkout@v4
      - name: Install nvcc
        run: |
          dnf config-manager --add-repo https://developer.download.nvidia.com/compute/cuda/repos/rhel8/x86_64/cuda-rhel8.repo
          dnf install -y cuda-nvcc-13-0 cuda-cudart-devel-13-0
      - run: make wheel
      - name: Check it beside the oldest torch and the newest
        run: |
          for release in "${TORCH%% *}" "${TORCH##* }"; do
            rm -rf build  # A runner's disk has room for one.
            scripts/check-wheel dist/*.whl "$release"
          done
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.python }}
          path: dist/*.whl

  macos:
    runs-on: macos-15
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
      ARCHFLAGS: -arch arm64
      _PYTHON_HOST_PLATFORM: macosx-14.0-arm64
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make wheel
      - name: Check it beside the oldest torch and the newest
        run: |
          for release in "${TORCH%% *}" "${TORCH##* }"; do
            rm -rf build  # A runner's disk has room for one.
            scripts/check-wheel dist/*.whl "$release"
          done
      - uses: actions/upload-artifact@v4
        with:
          name: macos-${{ matrix.python }}
          path: dist/*.whl
