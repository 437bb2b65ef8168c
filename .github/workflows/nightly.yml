# The exhaustive tier takes about an hour on each engine, which is too long for every change.
name: Nightly

on:
  schedule:
    - cron: 17 2 * * *
  workflow_dispatch:

permissions:
  contents: read

jobs:
  every-test:
    runs-on: ubuntu-latest
    timeout-minutes: 120 # with an empty cache, it first builds programs with Go
    strategy:
      fail-fast: false
      matrix:
        target: [test-all, test-all-current]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/setup-go@v6
        with:
          go-version-file: tests/engine/current/go.mod
          cache: false
      - name: Keep the programs that the tests install or build
        uses: actions/cache@v4
        with:
          path: ~/.cache/nodepools/tools
          key: nightly-${{ matrix.target }}-${{ runner.os }}-${{ hashFiles('tests/**/go.mod', 'sandbox/nodepools_sandbox/tools.py') }}
      - run: make ${{ matrix.target }}
