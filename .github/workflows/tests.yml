name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      # Ubuntu denies user namespaces, which the sandbox needs, to programs without an AppArmor profile.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: PATH=$PATH:$CONDA/condabin tests/run --no-gaps

  # The rig of the integration tests reads /proc, so here the examples stand in for them: each runs the loop in tmux.
  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: brew install tmux
      - run: cargo test --locked --lib
      - run: cargo test --locked --doc
      - run: cargo test --locked --test it -- layout
      - run: |
          for example in demo fan_out custom_multiplexer; do
            cargo run --locked --example "$example"
          done
