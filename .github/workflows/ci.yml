name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    # Debian has Chromium as a plain package. The tests make network namespaces of their own.
    container:
      image: rust:1.100-bookworm
      options: --cap-add SYS_ADMIN --cap-add NET_ADMIN
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - run: .ci/run
