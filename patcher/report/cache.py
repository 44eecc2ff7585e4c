"""The report of `patcher cache`."""

from collections.abc import Mapping
from pathlib import Path

from patcher.engine.phrases import count
from patcher.report.console import show
from patcher.report.machine import print_json
from patcher.targets.progress import megabytes


def print_cache(sizes: Mapping[str, int], folder: Path, *, removed: bool, as_json: bool) -> None:
    """Print the releases that the cache holds, or that were removed from it, with their sizes."""
    total = f"{count(len(sizes), 'release')}, {megabytes(sum(sizes.values()))}"
    if as_json:
        releases = [{"release": name, "bytes": size} for name, size in sizes.items()]
        print_json({"ok": True, "folder": str(folder), "releases": releases})
    elif removed:
        show([f"Removed {total}, from {folder}"])
    else:
        width = max(map(len, sizes), default=0)
        rows = [f"{name:{width}}  {megabytes(size):>8}" for name, size in sizes.items()]
        show([*rows, f"{total}, in {folder}"])
