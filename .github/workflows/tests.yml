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

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-24.04, python: "3.10", tox: py310-oldest}
          - {os: ubuntu-24.04, python: "3.11", tox: "lint,types,docs,py311,slow,torch"}
          - {os: ubuntu-24.04, python: "3.11", tox: "cuda-sim,cluster,packaging"}
          - {os: ubuntu-24.04, python: "3.11", tox: sanitize}
          - {os: ubuntu-24.04, python: "3.12", tox: py312}
          - {os: ubuntu-24.04, python: "3.13", tox: py313, compiler: clang}
          - {os: ubuntu-24.04, python: "3.14", tox: py314}
          - {os: ubuntu-24.04-arm, python: "3.13", tox: py313}
    name: ${{ matrix.tox }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install 'tox>=4.21'
      - run: tox run -e ${{ matrix.tox }}
        env:
          CC: ${{ matrix.compiler || 'gcc' }}
