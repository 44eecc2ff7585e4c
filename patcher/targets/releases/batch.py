"""Fetch many releases in turn, the next few while one is in use."""

import os
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from patcher import MAIN_PACKAGE
from patcher.targets.releases.fetch import Fetcher
from patcher.targets.releases.release import Release

AHEAD = 4
"""How many releases are fetched at once. Each holds its sources in memory."""


def names_releases(spec: str) -> bool:
    """Whether a word is a requirement, and not a path."""
    return not os.path.exists(spec) and (
        spec == MAIN_PACKAGE or any(sign in spec for sign in "<=>")
    )


def fetch_releases(
    requirements: Iterable[str], *, newest: int | None = None
) -> Generator[Release, None, None]:
    """The releases of each requirement, or its `newest` few: each once, oldest first."""
    with closing(Fetcher()) as fetcher, ThreadPoolExecutor(AHEAD) as pool:
        entries = {entry for text in requirements for entry in fetcher.resolve(text, newest=newest)}
        started: deque[Future[Release]] = deque()
        try:
            for entry in sorted(entries):
                started.append(pool.submit(fetcher.fetch, entry))
                if len(started) == AHEAD:
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
        finally:
            fetcher.cancel()
