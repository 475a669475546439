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
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Keep tileiras between runs
        uses: actions/cache@v5
        with:
          path: ~/.local/share/cutile/toolchain
          key: tileiras-${{ runner.arch }}-${{ hashFiles('cutile-toolchain/src/install/*') }}
      - name: Install gdb, which one test drives
        run: sudo apt-get update -q && sudo apt-get install -qy gdb
      - run: .ci/run
      - name: Upload crash dumps
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: cutile-dumps
          path: ${{ runner.temp }}/cutile-dumps
          if-no-files-found: ignore
