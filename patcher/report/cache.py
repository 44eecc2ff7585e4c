"""The report of `patcher cache`."""

from collections import Counter

from patcher.engine.phrases import count
from patcher.report.console import show
from patcher.report.machine import print_json
from patcher.targets.cache import SHELVES
from patcher.targets.progress import megabytes
from patcher.targets.releases.cache import folder
from patcher.targets.stock import Stock


def print_cache(stock: Stock, *, removed: bool, as_json: bool) -> None:
    """Print what the cache holds, or what was removed from it, with the sizes."""
    if as_json:
        print_json(_stock_json(stock))
        return
    sizes = Counter({str(entry): size for entry, size in stock.releases.items()})
    for item in stock.items:
        sizes[item.source] += item.size  # An image's layers share a row.
    counts = [count(len(stock.releases), "release")]
    for shelf, number in Counter(item.shelf for item in stock.items).items():
        counts.append(count(number, shelf))
    total = ", ".join([*counts, megabytes(sizes.total())])
    if removed:
        show([f"Removed {total}, from {stock.folder}"])
    else:
        width = max(map(len, sizes), default=0)
        rows = [f"{name:{width}}  {megabytes(size):>8}" for name, size in sizes.items()]
        show([*rows, f"{total}, in {stock.folder}"])


def _stock_json(stock: Stock) -> dict[str, object]:
    releases = [{"release": str(entry), "bytes": size} for entry, size in stock.releases.items()]
    report: dict[str, object] = {"ok": True, "folder": str(folder()), "releases": releases}
    for shelf in SHELVES:
        items = [item for item in stock.items if item.shelf == shelf]
        report[f"{shelf}s"] = [{"source": item.source, "bytes": item.size} for item in items]
    return report
