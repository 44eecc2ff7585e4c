"""The report of `patcher cache`."""

from collections import Counter
from collections.abc import Sequence

from patcher.engine.phrases import count
from patcher.report.console import show
from patcher.report.machine import print_json
from patcher.targets.cache import LISTED_SHELVES, Item, root
from patcher.targets.progress import megabytes


def print_cache(items: Sequence[Item], *, removed: bool, as_json: bool) -> None:
    """Print what the cache holds, or what was removed from it, with the sizes."""
    if as_json:
        print_json(_cache_json(items))
        return
    sizes: Counter[str] = Counter()
    numbers = Counter(release=0)
    for item in items:
        sizes[item.source] += item.size  # An image's files share a row.
        numbers[item.shelf] += 1
    counts = [count(number, shelf) for shelf, number in numbers.items()]
    total = ", ".join([*counts, megabytes(sizes.total())])
    if removed:
        show([f"Removed {total}, from {root()}"])
    else:
        width = max(map(len, sizes), default=0)
        rows = [f"{name:{width}}  {megabytes(size):>8}" for name, size in sizes.items()]
        show([*rows, f"{total}, in {root()}"])


def _cache_json(items: Sequence[Item]) -> dict[str, object]:
    report: dict[str, object] = {"ok": True, "folder": str(root())}
    for shelf in LISTED_SHELVES:
        key = "release" if shelf == "release" else "source"
        own = [item for item in items if item.shelf == shelf]
        report[f"{shelf}s"] = [{key: item.source, "bytes": item.size} for item in own]
    return report
