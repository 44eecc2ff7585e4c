"""What the indexes last offered, by which a cached release needs no network."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from patcher.targets import cache
from patcher.targets.releases.settings import Settings


@dataclass(frozen=True)
class Offers:
    """What one set of indexes offered of a project."""

    builds: Mapping[str, str]
    """For each version, the `Link.build` of its best wheel."""
    yanked: list[str]
    settled: bool
    """Whether every place answered and none is a local folder, whose wheels may change."""


def last_offers(name: str, settings: Settings) -> Offers | None:
    """Return what these indexes last offered of a project, if they were ever asked."""
    try:
        return Offers(**json.loads(cache.read(_path(name, settings)) or b""))
    except (ValueError, TypeError):
        return None


def save_offers(name: str, settings: Settings, offers: Offers) -> None:
    cache.write(_path(name, settings), name, json.dumps(vars(offers)).encode())


def _path(name: str, settings: Settings) -> Path:
    return cache.path_of("listing", f"{name}@{settings.digest()}")
