# Your vLLM image, with patcher. The patches go in when the container starts.
ARG BASE=vllm/vllm-openai:v0.31.0
FROM ${BASE}
RUN --mount=type=bind,target=/src,rw python3 -m pip install --no-cache-dir /src
