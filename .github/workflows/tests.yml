name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  CCACHE_DIR: ${{ github.workspace }}/build/ccache
  PIP_NO_CACHE_DIR: "1"  # torch's CUDA libraries nearly fill a runner's disk.

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: build/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq ccache
      - run: .ci/run

  other-releases:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        release: ["2.10", "2.11", "newest:clang++"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq clang libomp-dev
      - run: scripts/check-versions "$RELEASE"
        env:
          RELEASE: ${{ matrix.release }}
