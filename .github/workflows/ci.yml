name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default, on which the slow tests run too.
          python-version: |
            3.14
            3.13
            3.12
            3.11
      - run: .ci/run

  macos:
    runs-on: macos-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: brew install nginx redis
      - run: make test-quick

  windows:
    runs-on: windows-latest
    timeout-minutes: 30
    env:
      CI: "false" # there is no redis-server for Windows, so its tests may be skipped
      PYTHONUTF8: "1" # the tests read and write their own files without naming an encoding
    steps:
      - run: git config --global core.autocrlf false # the sample files are compared byte for byte
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install uv
      - run: uv pip install --system --editable ".[test]"
      - run: python -m pytest -n 3 --dist worksteal -m "not grid and not slow"
