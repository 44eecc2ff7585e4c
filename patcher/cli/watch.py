"""`patcher watch`."""

import os
import signal
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from patcher.errors import CannotRun
from patcher.watchdog.client import Client
from patcher.watchdog.log import Log
from patcher.watchdog.loop import Watchdog, connect
from patcher.watchdog.policy import Policy
from patcher.watchdog.pressure import Kind, find_source

_DAY = 86400


def watch(
    url: Annotated[str, Option(help="A llama.cpp router or a vLLM.")] = "http://localhost:8080",
    source: Annotated[Kind, Option(help="Where to read memory pressure.")] = Kind.auto,
    card: Annotated[
        str | None, Option(help="card0… for amdgpu, gpu0… for NVIDIA. Default: the fullest.")
    ] = None,
    threshold: Annotated[float, Option(help="Above this fraction, unload an idle model.")] = 0.80,
    force_threshold: Annotated[
        float | None, Option(help="Above this fraction, unload a busy model too.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="MODEL", help="Never unload this model. Repeatable.")
    ] = None,
    interval: Annotated[float, Option(help="Seconds between looks.")] = 2,
    cooldown: Annotated[float, Option(help="Seconds from one unload to the next.")] = 10,
    timeout: Annotated[float, Option(help="Seconds to wait for an answer.")] = 5,
    sleep_level: Annotated[
        int | None,
        Option(min=1, max=2, help="vLLM's sleep level. Default: 1 for nvidia, else 2."),
    ] = None,
    vllm_version: Annotated[
        str | None, Option(help="The release that a development build of vLLM is based on.")
    ] = None,
    rootfs: Annotated[Path, Option(help="The folder that holds /sys and /proc.")] = Path("/"),
    once: Annotated[bool, Option("--once", help="Look once, and exit.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be unloaded.")] = False,
    as_json: Annotated[bool, Option("--json", help="Log one JSON object a line.")] = False,
) -> None:
    """Unload the least recently used model when memory runs short.

    The server's API key comes from PATCHER_API_KEY, LLAMA_API_KEY or VLLM_API_KEY.
    """
    for option, seconds in (("--interval", interval), ("--timeout", timeout)):
        if not 0 < seconds <= _DAY:
            raise CannotRun(f"{option} takes seconds, above 0 and up to {_DAY}, not {seconds:g}.")
    policy = Policy(threshold, force_threshold, cooldown, frozenset(keep or ()), dry_run)
    client = Client(url, timeout, os.environ)
    memory = find_source(source, card, rootfs)
    memory.read()
    # Level 1 moves the weights to host memory, which helps only a GPU with memory of its own.
    level = sleep_level or (1 if memory.kind is Kind.nvidia else 2)
    log = Log(as_json)
    watchdog = Watchdog(memory, partial(connect, client, level, vllm_version), policy, log)

    # As an exception, SIGTERM also ends a request that is under way.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        message = f"Watching {client.url}; source {memory}; threshold {threshold:g}"
        log.event("start", message, url=client.url, source=memory.kind.value, threshold=threshold)
        if once:
            watchdog.once()
        else:
            watchdog.forever(interval)
    except KeyboardInterrupt:
        log.event("stop", "Stopped by a signal")
