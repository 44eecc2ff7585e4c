# Say in the log which implementation is loaded.
sed -i '$a logger.info("Loaded the Gemma 3 of this recipe")' "$SITE/vllm/model_executor/models/gemma3.py"
