"""`patcher watch`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from patcher.watchdog.log import Log
from patcher.watchdog.loop import Watchdog
from patcher.watchdog.policy import Policy
from patcher.watchdog.pressure import Kind, find_gauges
from patcher.watchdog.server import Client


def watch(
    url: Annotated[
        str, Option("--url", metavar="URL", help="A llama.cpp router or a vLLM.")
    ] = "http://localhost:8080",
    source: Annotated[
        Kind, Option(metavar="KIND", help="Where to read memory use: auto, nvidia, amdgpu or host.")
    ] = Kind.auto,
    card: Annotated[
        str | None,
        Option(metavar="NAME", help="card0… for amdgpu, gpu0… for NVIDIA. Default: all."),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="Above this share in use, unload an idle model. Default for a router: 0.8.",
        ),
    ] = None,
    min_available: Annotated[
        str | None,
        Option(metavar="SIZE", help="Under this much free memory, unload. Default for vLLM: 2G."),
    ] = None,
    force_threshold: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="Above this share, unload a busy model too, and fail its requests.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="MODEL", help="Never unload this model. Repeatable.")
    ] = None,
    min_idle: Annotated[
        float, Option(metavar="SECONDS", help="How long a model must rest to count as idle.")
    ] = 3,
    interval: Annotated[float, Option(metavar="SECONDS", help="The time between readings.")] = 2,
    cooldown: Annotated[
        float, Option(metavar="SECONDS", help="The least time between unloads.")
    ] = 10,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="How long to wait for an answer.")
    ] = 5,
    sleep_level: Annotated[
        int | None,
        Option(
            min=1,
            max=2,
            metavar="LEVEL",
            help="vLLM's sleep level. Default: 1 if an NVIDIA GPU is full, else 2.",
        ),
    ] = None,
    vllm_version: Annotated[
        str | None,
        Option(metavar="VERSION", help="The release that a development build of vLLM is based on."),
    ] = None,
    rootfs: Annotated[
        Path, Option(metavar="DIR", help="The folder that holds /sys and /proc.")
    ] = Path("/"),
    once: Annotated[bool, Option("--once", help="Look once, and exit.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be unloaded.")] = False,
    as_json: Annotated[bool, Option("--json", help="Log one JSON object a line.")] = False,
) -> None:
    """Unload the least recently used model when memory runs short.

    The server's API key comes from PATCHER_API_KEY, LLAMA_API_KEY or VLLM_API_KEY.
    """
    policy = Policy(
        threshold=threshold,
        min_available=min_available,
        force_threshold=force_threshold,
        keep=frozenset(keep or ()),
        min_idle=min_idle,
        interval=interval,
        cooldown=cooldown,
        sleep_level=sleep_level,
        vllm_version=vllm_version,
        dry_run=dry_run,
    )
    client = Client(url, timeout, os.environ)
    Watchdog(find_gauges(source, card, rootfs), client, policy, Log(as_json)).run(once=once)
