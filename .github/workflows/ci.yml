name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Tests, ${{ matrix.stack }} stack
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - stack: oldest
            python: "3.11"
            pins: scanpy==1.11.* anndata==0.12.* pandas==2.*
          - stack: newest
            python: "3.13"
            pins: ""
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Build the wheel and install it
        run: |
          pip wheel --no-deps --wheel-dir dist .
          pip install "$(ls dist/*.whl)[test]" ${{ matrix.pins }}
      - name: Run the demo outside the checkout
        working-directory: ${{ runner.temp }}
        run: condo-sc demo
      - run: pytest

  floors:
    name: The main job on the oldest dependencies
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: python scripts/floors.py > "$RUNNER_TEMP/floors.txt"
      - run: pip install -r "$RUNNER_TEMP/floors.txt" .
      - run: python scripts/main_job.py --lazy

  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
          cache: pip
      - run: pip install -e ".[dask,lint]"
      - run: ruff check
      - run: ruff format --check
      - run: mypy
      - run: lint-imports

  docs:
    runs-on: ubuntu-latest
    env:
      CONDO_SC_DATA: ${{ github.workspace }}/.data
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
          cache: pip
      - uses: actions/cache@v4
        with:
          path: .data
          key: data-${{ hashFiles('src/condo_sc/datasets/_mixology.py') }}
      - run: pip install ".[docs]"
      - run: sphinx-build -W --keep-going docs docs/_build
      - run: python scripts/run_tutorials.py
