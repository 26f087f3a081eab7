name: Wheels
on: workflow_call
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make -j2 wheels
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist

  # GitHub has no 32-bit ARM runner: .ci/run tests that wheel under QEMU.
  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04-arm, wheel: manylinux2014_aarch64, backend: neon, without: "dask,numba" }
          - { os: macos-15, wheel: macosx_11_0_arm64, backend: neon, without: "dask,linux,numba" }
          - { os: ubuntu-24.04, wheel: manylinux2014_x86_64, backend: avx2, without: "dask,numba" }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - run: python -m pip install --upgrade pip
      - run: python -m pip install --group test dist/*-${{ matrix.wheel }}.whl
      - run: >
          python -m pytest -q --expect-backend=${{ matrix.backend }} --without=${{ matrix.without }}
          --expect-wheel=dist/*-${{ matrix.wheel }}.whl
        env:
          PYTHONSAFEPATH: "1"
      - name: The musl wheel's self-test, in Alpine
        if: matrix.os == 'ubuntu-24.04-arm'
        run: >
          docker run --rm -v "$PWD/dist:/dist" python:3.13-alpine
          sh -c 'pip install /dist/*musllinux*.whl && python -m armnorm'
