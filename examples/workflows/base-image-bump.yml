# Check the patches against the base image that a pull request moves to, before it is built.
# Copy this to .github/workflows/, and set the path under `env`. For a private image, run
# `docker login` in an earlier step.
name: Patches fit the base image

on:
  pull_request:
    paths:
      - "**/Dockerfile"
      - patcher.toml
      - patches/**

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
      - name: Check the base image
        run: patcher check --target Dockerfile
