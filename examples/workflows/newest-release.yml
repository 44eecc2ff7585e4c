# Each day, rebase and test the patches on the newest release of vLLM, to see a bump coming.
# The job's summary has the table, ready for the bump's pull request. Nothing is pushed.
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
      # The job fails if a patch needs you, or has changed. The log then has the changes.
      - name: Take the patches to the newest release
        run: |
          status=0
          patcher rebase --write --markdown --target 'vllm>=0.11' >> "$GITHUB_STEP_SUMMARY" || status=$?
          git add --intent-to-add .
          git diff --exit-code
          exit $status

  # A patch that fits may have lost its effect, or may no longer be needed. No GPU is used.
  test:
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
      - name: Install vLLM's dependencies
        run: |
          python -m venv "$RUNNER_TEMP/vllm"
          "$RUNNER_TEMP/vllm/bin/pip" install --no-cache-dir vllm
      # The release is named, since pip falls back on an older one if it cannot install the newest.
      - name: Run the patches' tests on the newest release
        run: patcher test --target 'vllm>=0.11' --python "$RUNNER_TEMP/vllm"
