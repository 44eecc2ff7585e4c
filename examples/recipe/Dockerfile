# The official vLLM image with this recipe. From the root of this repository:
#
#   docker build -f examples/recipe/Dockerfile --build-arg HOST_RESERVE_GIB=8 .
ARG BASE=vllm/vllm-openai:v0.31.0
FROM ${BASE}

ARG HOST_RESERVE_GIB
RUN --mount=type=bind,target=/context,rw \
    export PYTHONDONTWRITEBYTECODE=1 \
    && python3 -m pip install --quiet --no-cache-dir --root-user-action=ignore \
        --target /tmp/patcher /context \
    && PYTHONPATH=/tmp/patcher /tmp/patcher/bin/patcher apply \
        --config /context/examples/recipe/patcher.toml \
    && rm -r /tmp/patcher
