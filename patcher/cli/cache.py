"""`patcher cache`."""

from enum import Enum
from typing import Annotated

from typer import Argument

from patcher.cli import options
from patcher.engine.phrases import count
from patcher.report.console import show
from patcher.report.machine import print_json
from patcher.targets.progress import megabytes
from patcher.targets.releases import cache as store
from patcher.targets.releases.fetch import cached, parse_requirement


class Action(str, Enum):
    LIST = "list"
    CLEAR = "clear"


def cache(
    action: Annotated[Action, Argument()] = Action.LIST,
    spec: Annotated[
        str | None, Argument(metavar="SPEC", help="Only these releases, such as 'vllm<0.25'.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List or clear the releases that have been fetched."""
    entries = store.entries() if spec is None else cached(parse_requirement(spec))
    sizes = {str(entry): entry.size for entry in entries}
    total = f"{count(len(sizes), 'release')}, {megabytes(sum(sizes.values()))}"
    if action is Action.LIST:
        width = max(map(len, sizes), default=0)
        lines = [f"{name:{width}}  {megabytes(size):>8}" for name, size in sizes.items()]
        lines.append(f"{total}, in {store.folder()}")
    else:
        if spec is None:
            store.clear()
        else:
            store.remove(entries)
        lines = [f"Removed {total}, from {store.folder()}"]

    if as_json:
        releases = [{"release": name, "bytes": size} for name, size in sizes.items()]
        print_json({"ok": True, "folder": str(store.folder()), "releases": releases})
    else:
        show(lines)
