name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
defaults:
  run:
    shell: bash # which, once named, makes a pipe fail if any part of it does

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        # NEON runs under QEMU on the first, and natively too on the second.
        os: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # one test installs from a git URL
      - uses: actions/setup-python@v7
        with:
          # The last one runs the tools. The tests install armnorm into the others.
          python-version: |
            3.9
            3.10
            3.12
            3.13
            3.14t
            3.11
      - name: Install torch's CPU build, since the usual one brings gigabytes of CUDA
        run: |
          make build/venv-torch
          pipx run uv pip install --python build/venv-torch/bin/python --torch-backend=cpu --group models
      - run: .ci/run
      - name: Time it on real ARM hardware
        if: runner.arch == 'ARM64'
        run: |
          build/venv-torch/bin/python -m armnorm bench
          build/venv-torch/bin/python -m bench.wall | tee -a "$GITHUB_STEP_SUMMARY"

  # The README's two commands, as root and with a newer compiler and Python.
  debian-13:
    runs-on: ubuntu-24.04
    container: debian:13
    timeout-minutes: 30
    steps:
      - run: apt-get update && apt-get install -y ca-certificates git make python3
      - uses: actions/checkout@v7
      - run: make run
      - run: make test

  # Ubuntu 22.04, like JetPack 6, has Python 3.10.
  ubuntu-22:
    runs-on: ubuntu-24.04-arm
    container: ubuntu:22.04
    timeout-minutes: 20
    steps:
      - run: apt-get update && apt-get install -y ca-certificates git make python3
      - uses: actions/checkout@v7
      - run: make run

  # setup-python's is python.org's Python, which builds for arm64 and x86-64 at once.
  macos-source:
    runs-on: macos-15
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: python -m pip install --upgrade pip
      - run: python -m pip install --group test .
      - run: python -m pytest -q --expect-backend=neon --without=dask,linux,numba
        env:
          PYTHONSAFEPATH: "1"
      - name: The C library and its example
        run: |
          make lib
          cc examples/from_c.c -Ibuild/libarmnorm/native build/libarmnorm/native/libarmnorm.a
          ./a.out

  wheels:
    uses: ./.github/workflows/wheels.yml
