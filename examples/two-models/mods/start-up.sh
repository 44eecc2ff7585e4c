# Wait an hour for the engine to load its weights.
sed -i 's/"VLLM_ENGINE_READY_TIMEOUT_S", "600"/"VLLM_ENGINE_READY_TIMEOUT_S", "3600"/' "$SITE/vllm/envs.py"
