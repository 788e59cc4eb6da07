# Formats, lints and tests every push to main and every pull request.
name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: rust:1.95-bookworm
      # The tests of packages, accounts and sudo run in mount namespaces of their own.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v6
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
