# Check the patches against the base image that a pull request moves to, before it is built.
# Copy this to .github/workflows/, and set the two paths under `env`.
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
  DOCKERFILE: examples/Dockerfile # names its image in a line `ARG BASE=...`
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
      - name: Check the image's vLLM
        run: |
          image=$(sed -n 's/^ARG BASE=//p' "$DOCKERFILE")
          if [[ ${image:?no ARG BASE= line} =~ ^vllm/vllm-openai:v([0-9.]+)(@sha256:.*)?$ ]]; then
            # An official image holds a release, whose sources are a far smaller download.
            target="vllm==${BASH_REMATCH[1]}"
          else
            # Any other image may hold a vendor's own build, so copy that out.
            target="$RUNNER_TEMP/image"
            mkdir "$target"
            docker run --rm --entrypoint python3 --volume "$target:/out" "$image" -c '
          import importlib.util, shutil
          folder, = importlib.util.find_spec("vllm").submodule_search_locations
          shutil.copytree(folder, "/out/vllm")'
          fi
          patcher matrix "$target"
