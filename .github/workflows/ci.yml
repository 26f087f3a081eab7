name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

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
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # one test installs from a git URL
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11" # the newest with wheels of NumPy 1.24
      - run: .ci/run
      - name: Time it on real ARM hardware
        if: runner.arch == 'ARM64'
        run: |
          build/venv-torch/bin/python -m armnorm bench
          build/venv-torch/bin/python -m bench.wall | tee -a "$GITHUB_STEP_SUMMARY"

  wheels:
    uses: ./.github/workflows/wheels.yml
