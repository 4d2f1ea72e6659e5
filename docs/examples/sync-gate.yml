# Copy this to .github/workflows/. In place of OWNER, name the account that hosts syncbench.
name: sync gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  syncs:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: python -m pip install --editable .
      - uses: OWNER/syncbench@main
        with:
          baseline: syncs.json
          command: python train.py
