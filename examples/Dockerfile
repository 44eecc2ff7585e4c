# The official vLLM image with the default patches. From the root of this repository:
#
#   docker build -f examples/Dockerfile --build-arg BASE=vllm/vllm-openai:v0.31.0 .
#
# The build fails, with a report, on a vLLM that a patch no longer fits.
ARG BASE=vllm/vllm-openai:v0.31.0
FROM ${BASE}

# patcher is installed to one side and removed in the same step: the layer holds only the patches.
# For patches of your own, add `--patch-dir /context/FOLDER` after `apply`.
RUN --mount=type=bind,target=/context,rw \
    export PYTHONDONTWRITEBYTECODE=1 \
    && python3 -m pip install --quiet --no-cache-dir --root-user-action=ignore \
        --target /tmp/patcher /context \
    && PYTHONPATH=/tmp/patcher /tmp/patcher/bin/patcher apply \
    && rm -r /tmp/patcher
