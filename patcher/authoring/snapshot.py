"""A target as it would be with some files changed, held in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from patcher.blocks.block import apply_blocks
from patcher.engine.draft import is_bookkeeping
from patcher.engine.inventory import Inventory
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.registry.paths import OWN_FOLDER


@dataclass(frozen=True)
class Snapshot:
    under: Target
    replaced: Mapping[str, bytes | None]
    """None stands for no file."""

    @property
    def package(self) -> str:
        return self.under.package

    @property
    def location(self) -> str:
        return self.under.location

    def version(self, package: str) -> str | None:
        return self.under.version(package)

    def files(self, package: str) -> Sequence[str]:
        own = (path for path in self.replaced if path.startswith(f"{package}/"))
        paths = {*self.under.files(package), *own}
        return sorted(path for path in paths if self.replaced.get(path, b"") is not None)

    def read(self, path: str) -> bytes | None:
        return self.replaced[path] if path in self.replaced else self.under.read(path)

    def patched_packages(self) -> Sequence[str]:
        marked = (p for p, data in self.replaced.items() if data and f"/{OWN_FOLDER}/" in p)
        return sorted({self.package, *(path.partition("/")[0] for path in marked)})


def without_blocks(inventory: Inventory) -> Snapshot:
    """The target with every patch taken out, and everyone else's edits kept."""
    undone = {path: inventory.baseline(path) for path in inventory.documents}
    return Snapshot(inventory.target, undone | _no_bookkeeping(inventory.target))


def written(plan: Plan) -> Snapshot:
    return Snapshot(plan.target, {write.path: write.new for write in plan.writes})


def result_of(plan: Plan) -> Snapshot:
    """The code that a plan gives, as if someone had typed it: with no markers."""
    plain = {}
    for path, document in Inventory(written(plan)).documents.items():
        lines = apply_blocks(document.base, document.blocks)
        plain[path] = None if lines is None else document.codec.encode(lines)
    return Snapshot(plan.target, plain)


def _no_bookkeeping(target: Target) -> dict[str, None]:
    paths = (path for package in target.patched_packages() for path in target.files(package))
    return dict.fromkeys(filter(is_bookkeeping, paths))
