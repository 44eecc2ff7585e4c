"""Turn drafts into writes, in an order that is safe to stop at any point."""

from collections.abc import Iterator

from patcher.blocks.undo import undo_folder
from patcher.engine.draft import Drafts
from patcher.engine.target import Write
from patcher.registry.paths import OWN_FOLDER

_FLAG = b"patcher 1: this package holds patches. `patcher revert` takes them out.\n"


def flag_writes(drafts: Drafts) -> Iterator[Write]:
    """A package other than the main one gets a file of ours, by which later runs find it."""
    inventory = drafts.inventory
    patched = {inventory.package_of(p) for p, d in drafts.items() if d.blocks or d.document.damage}
    for package in sorted({*patched, *inventory.target.patched_packages()}):
        path = _flag_path(package)
        old, new = inventory.target.read(path), _FLAG if package in patched else None
        if package != inventory.target.package and (old is None) != (new is None):
            yield Write(path, old, new)


def is_bookkeeping(path: str) -> bool:
    package = path.partition("/")[0]
    return path.startswith(undo_folder(package)) or path == _flag_path(package)


def in_safe_order(writes: list[Write]) -> tuple[Write, ...]:
    """No code is ever in place without its helper, nor a changed file without its undo data."""

    def stage(write: Write) -> int:
        lead = 3 if is_bookkeeping(write.path) else 2 if f"/{OWN_FOLDER}/" in write.path else 1
        if write.new is None:
            return lead
        return -lead if write.old is None or lead > 1 else 0

    return tuple(sorted(writes, key=lambda write: (stage(write), write.path)))


def _flag_path(package: str) -> str:
    return f"{package}/{OWN_FOLDER}/patched.txt"
