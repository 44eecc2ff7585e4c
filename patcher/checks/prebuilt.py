"""Doubt a patch that changes a kernel's source, where a binary built from it may be what runs."""

from collections import defaultdict
from collections.abc import Iterator
from posixpath import basename, commonpath, splitext

from patcher.engine.inventory import Inventory
from patcher.engine.outcome import Goal, Kind, Problem
from patcher.engine.phrases import some_of
from patcher.engine.plan import Plan
from patcher.engine.subjects import fact

_SOURCES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp", ".inl", ".pyx", ".s")
_BINARIES = (".so", ".co", ".cubin", ".hsaco")


def prebuilt_kernels(plan: Plan) -> Iterator[Problem]:
    """Yield a doubt for each patch and package with changed sources and prebuilt binaries."""
    sources: dict[tuple[str, str], set[str]] = defaultdict(set)
    for path, draft in plan.drafts.items():
        if not path.lower().endswith(_SOURCES):
            continue
        for block in draft.blocks:
            if plan.by_id[block.patch].goal is Goal.APPLY:
                sources[block.patch, plan.inventory.package_of(path)].add(path)
    for (patch, package), paths in sources.items():
        binaries = _binaries(package, plan.inventory)
        if not binaries:
            continue
        likeliest = max(binaries, key=lambda binary: _nearness(binary, min(paths)))
        message = (
            f"it changes {some_of(sorted(paths))}, but prebuilt binaries such as {likeliest} stay. "
            "If one was built from that source, rebuild or remove it, or the change will not run"
        )
        about = fact(f"the binaries of {package}", *binaries)
        yield Problem(patch, Kind.DOUBT, message, file=min(paths), about=about)


def _binaries(package: str, inventory: Inventory) -> list[str]:
    """Return the compiled files of a package, or else of one that ships its kernels."""
    # aiter's sources are in `aiter_meta`, and FlashInfer's binaries in packages of their own.
    related = [package, package.removesuffix("_meta"), f"{package}_jit_cache", f"{package}_cubin"]
    for name in related:
        if binaries := [path for path in inventory.files(name) if path.endswith(_BINARIES)]:
            return binaries
    return []


def _nearness(binary: str, source: str) -> tuple[bool, int]:
    """Rank a binary by whether its name holds the source's, and then by their shared folders."""
    stem, _ = splitext(basename(source))
    return stem in basename(binary), len(commonpath([binary, source]))
