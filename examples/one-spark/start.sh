#!/bin/sh
# Usage: start.sh MODEL [VLLM_FLAG...]
set -eu
: "${1:?usage: start.sh MODEL [VLLM_FLAG...]}"

recipe=$(cd "$(dirname "$0")" && pwd)

# The limit and the capability let the memory guard stay resident and run first.
# `--env NAME` hands a variable on if it is set here, and leaves it unset if not.
exec docker run --rm --gpus all --ipc host --publish "${PORT:-8000}:8000" \
    --ulimit memlock=-1 --cap-add SYS_NICE \
    --volume "$recipe:/recipe:ro" \
    --volume "${HF_HOME:-$HOME/.cache/huggingface}:/root/.cache/huggingface" \
    --env ONE_SPARK_CTX \
    --env ONE_SPARK_UTIL \
    --env ONE_SPARK_SEQS \
    --env ONE_SPARK_MNBT \
    --env ONE_SPARK_ASYNC \
    --env ONE_SPARK_APC \
    --env ONE_SPARK_DRAFT_BLOCK \
    --env ONE_SPARK_MAMBA_SEED_FIX \
    --env ONE_SPARK_MIN_AVAILABLE \
    --env GLM53_INDEXER_WORKSPACE \
    --env TORCH_MEM_FRACTION \
    --env TORCH_MEM_TRACE_DIR \
    --env TORCH_MEM_TRACE_ENTRIES \
    --env TORCH_MEM_STATS_DIR \
    --env TORCH_MEM_STATS_INTERVAL \
    --env HF_TOKEN \
    --entrypoint patcher "${IMAGE:-one-spark}" \
    run --config /recipe/patcher.toml -- vllm serve "$@"
