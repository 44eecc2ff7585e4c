"""Open many targets in turn, fetching the next few while one is in use."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial

from patcher.engine.target import Target
from patcher.install.locate import open_target
from patcher.install.releases.cache import Entry
from patcher.install.releases.fetch import Fetcher
from patcher.install.releases.release import PACKAGE

AHEAD = 4
"""How many targets are opened at once. Each release holds its sources in memory."""


def open_targets(specs: Sequence[str], *, newest: int | None = None) -> Iterator[Target]:
    """Each install or wheel, and each release in a range or its `newest` few, once and in order."""
    with closing(Fetcher()) as fetcher, ThreadPoolExecutor(AHEAD) as pool:
        openers: dict[Entry | str, Callable[[], Target]] = {}
        for spec in specs:
            if _names_releases(spec):
                for entry in fetcher.resolve(spec, newest=newest):
                    openers[entry] = partial(fetcher.fetch, entry)
            else:
                openers[spec] = partial(open_target, spec)
        started: deque[Future[Target]] = deque()
        try:
            for opener in openers.values():
                started.append(pool.submit(opener))
                if len(started) == AHEAD:
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
        finally:
            fetcher.cancel()


def _names_releases(spec: str) -> bool:
    return not os.path.exists(spec) and (spec == PACKAGE or any(sign in spec for sign in "<=>"))
