# Try the patches on the newest release of vLLM each day, to see drift before you need the bump.
# Copy this to .github/workflows/, and set the path under `env`.
name: Patches fit the newest vLLM

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  PATCHER_SOURCE: . # a checkout of patcher, such as a submodule

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install patcher
        run: python -m pip install "./$PATCHER_SOURCE"
      - name: Check the newest release
        run: patcher matrix 'vllm>=0.11' --newest 1
