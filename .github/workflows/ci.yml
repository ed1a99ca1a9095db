name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: latest # the Python of .python-version
          - name: floors
            python: "3.12"
            constraints: jax==0.11.2
    name: ${{ matrix.name }}
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
      - run: |
          echo "${{ matrix.constraints }}" > "$RUNNER_TEMP/constraints.txt"
          export UV_CONSTRAINT="$RUNNER_TEMP/constraints.txt"
          export PYTHON="${{ matrix.python }}"
          PYTHON="${PYTHON:-$(cat .python-version)}" bash .ci/run

  slow:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
      - run: make test-slow

  gpu-compile: # It compiles for an H100, and needs no GPU.
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
      - run: |
          uv venv
          uv pip install ".[gpu-check]"
          .venv/bin/python benchmarks/gpu_compile.py | tee -a "$GITHUB_STEP_SUMMARY"
        shell: bash # with pipefail
