# A stock vLLM image, patched at every start by an exported file. See README.md.
services:
  vllm:
    image: vllm/vllm-openai:v0.31.0
    # On any other build the file exits 1, and the server does not start.
    entrypoint: [sh, -c, 'python3 /patch_vllm.py && exec vllm serve "$$@"', sh]
    command: ["${MODEL:?name the model to serve}"]
    volumes:
      - type: bind
        source: ./patch_vllm.py
        target: /patch_vllm.py
        read_only: true
      - ${HF_HOME:-~/.cache/huggingface}:/root/.cache/huggingface
    environment: [HF_TOKEN]
    ports: ["8000:8000"]
    ipc: host
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]
