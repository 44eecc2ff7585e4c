"""Start an engine in this process and run a scenario on it: run_scenario.py ORDER_AS_JSON."""

import json
import pkgutil
import sys
from pathlib import Path

from vllm import LLM

if __name__ == "__main__":
    order = json.loads(sys.argv[1])
    llm = LLM(**order["options"])
    result = pkgutil.resolve_name(order["scenario"])(llm, **order["arguments"])
    Path(order["result"]).write_text(json.dumps(result))
