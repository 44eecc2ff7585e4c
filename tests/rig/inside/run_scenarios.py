"""Run a scenario on a new engine for each order on stdin, and print each one's exit code.

Importing vLLM takes longer than starting a tiny engine, so it is done once and each run is a fork.
"""

import contextlib
import json
import os
import pkgutil
import signal
import sys
from pathlib import Path


def run(order):
    os.setsid()
    signal.alarm(order["timeout"])
    os.environ.update(order["variables"])
    log = os.open(order["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    from vllm import LLM

    llm = LLM(**order["options"])
    result = pkgutil.resolve_name(order["scenario"])(llm, **order["arguments"])
    Path(order["result"]).write_text(json.dumps(result))


def main():
    # vLLM logs to stdout.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for module in ("vllm.entrypoints.llm", "vllm.v1.worker.gpu_worker"):
        __import__(module)
    for line in sys.stdin:
        child = os.fork()
        if not child:
            run(json.loads(line))
            return
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        print(code, file=replies, flush=True)


if __name__ == "__main__":
    main()
