"""A target as it would be with some files changed, held in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from patcher.blocks.block import apply_blocks
from patcher.engine.draft import is_bookkeeping
from patcher.engine.inventory import Inventory
from patcher.engine.plan import Plan
from patcher.engine.target import Home, Target
from patcher.registry.paths import OWN_FOLDER


@dataclass(frozen=True)
class Snapshot(Target):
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
        paths = set(self.under.files(package))
        for path, data in self.replaced.items():
            if data is None:
                paths.discard(path)
            elif path.startswith(f"{package}/"):
                paths.add(path)
        return sorted(paths)

    def read(self, path: str) -> bytes | None:
        if path in self.replaced:
            return self.replaced[path]
        return self.under.read(path)

    def has_fetched(self, package: str) -> bool:
        return self.under.has_fetched(package)

    def home(self) -> Home:
        return self.under.home()

    def python_version(self) -> tuple[int, int] | None:
        return self.under.python_version()

    def patched_packages(self) -> Sequence[str]:
        packages = {self.package}
        for path, data in self.replaced.items():
            if data and f"/{OWN_FOLDER}/" in path:
                packages.add(path.partition("/")[0])
        return sorted(packages)


def without_blocks(inventory: Inventory) -> Snapshot:
    """Return the target with every patch taken out, and everyone else's edits kept."""
    target = inventory.target
    replaced = {path: inventory.baseline(path) for path in inventory.documents}
    for package in target.patched_packages():
        for path in filter(is_bookkeeping, target.files(package)):
            replaced[path] = None
    return Snapshot(target, replaced)


def written(plan: Plan) -> Snapshot:
    """Return the target as it is once a plan has been written."""
    return Snapshot(plan.target, {write.path: write.new for write in plan.writes})


def result_of(plan: Plan) -> Snapshot:
    """Return the code that a plan gives as if someone had typed it, with no markers."""
    if not plan.ok:
        return Snapshot(plan.target, {})
    return drafted(plan)


def drafted(plan: Plan) -> Snapshot:
    """Return the same for a plan that may fail. Every part of a patch that fits is in it."""
    replaced: dict[str, bytes | None] = {}
    for path, draft in plan.drafts.items():
        if not draft.blocks:
            continue
        lines = apply_blocks(draft.document.baseline, draft.blocks)
        if lines is None:
            replaced[path] = None
        else:
            replaced[path] = draft.codec.encode(lines)
    return Snapshot(plan.target, replaced)
