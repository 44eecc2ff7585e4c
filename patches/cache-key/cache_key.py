"""Sum up the patches that are in place, for the keys of vLLM's caches.

The files themselves are read, so there is no list of patches that could be out of date.
"""

import functools
import hashlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# None of these patches changes what vLLM compiles, or how it loads weights.
BUILT_IN = {
    b"cache-key",
    b"drafter-compact-block",
    b"indexer-pool-align",
    b"mamba-chunk-align",
    b"mamba-seed-fix",
    b"memory-cap",
    b"oom-isolation",
    b"pinned-kv-profiling",
    b"profile-free-memory",
    b"queue-spin-wait",
}
# They change no file outside these. A patch that does is a user's, under a built-in one's ID.
PATHS_OF_BUILT_IN = (
    "vllm/_patcher/",
    "vllm/compilation/backends.py",
    "vllm/config/",
    "vllm/device_allocator/",
    "vllm/distributed/",
    "vllm/model_executor/model_loader/weight_cache/",
    "vllm/model_executor/models/registry.py",
    "vllm/preload/",
    "vllm/ray/",
    "vllm/snapshot/",
    "vllm/v1/core/",
    "vllm/v1/engine/",
    "vllm/v1/worker/",
)

# The line that opens a block of patched code. It names the patch.
# With a plain space in place of `\s`, the pattern would find itself in this file.
_MARKER = re.compile(rb"# patcher:begin\s([^/\s]+)/")


class _PatchedFile(NamedTuple):
    path: str
    checksum: str
    holds_a_users_patch: bool


def factors() -> dict[str, str]:
    """Return what to add to a key, or nothing if none of the user's patches is in place."""
    if not digest():
        return {}
    return {"patches": digest()}


def suffix() -> str:
    """Return what to add to a name, or "" if none of the user's patches is in place."""
    if not digest():
        return ""
    return f"-patches-{digest()}"


def suffix_of_all() -> str:
    """Return what to add to a key that the built-in patches must change too.

    A saved process holds all of the old code, and a stored KV block may hold a wrong state.
    """
    return f"-patches-{_hash(_patched_files())}"


def digest() -> str:
    """Return a hash of every file that a user's patch has changed, or "" if there is none."""
    files = [file for file in _patched_files() if file.holds_a_users_patch]
    if not files:
        return ""
    return _hash(files)


def _hash(files: list[_PatchedFile]) -> str:
    lines = sorted(f"{file.path!a} {file.checksum}\n" for file in files)
    return hashlib.sha256("".join(lines).encode()).hexdigest()[:16]


@functools.cache
def _patched_files() -> list[_PatchedFile]:
    files = []
    for package in _patched_packages():
        for file, content, patches in _changed_files(package):
            # The path is relative, so that equal installs in two places share a cache.
            path = file.relative_to(package.parent).as_posix()
            is_built_in = bool(patches) and patches <= BUILT_IN
            is_users = not (is_built_in and path.startswith(PATHS_OF_BUILT_IN))
            files.append(_PatchedFile(path, hashlib.sha256(content).hexdigest(), is_users))
    return files


def _patched_packages() -> list[Path]:
    """Return vLLM's folder, and that of each other package that Python finds and holds patches."""
    vllm = Path(__file__).parent.parent
    packages = {vllm.name: vllm}
    for folder in (str(vllm.parent), *sys.path, *_editable_folders()):
        try:
            notes = list(Path(folder).glob("*/_patcher/patched.txt"))
        except OSError:
            continue
        for note in notes:
            package = note.parent.parent.absolute()
            packages.setdefault(package.name, package)
    return list(packages.values())


def _editable_folders() -> Iterator[str]:
    """Yield the folders of packages that setuptools finds by a table, and not on the path."""
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            for package in getattr(module, "MAPPING", {}).values():
                yield str(Path(package).parent)


def _changed_files(package: Path) -> Iterator[tuple[Path, bytes, set[bytes]]]:
    """Yield each file that holds a patch, with its content and the IDs that its markers name."""
    for file in package.rglob("*.py"):
        try:
            content = file.read_bytes()
        except OSError:
            # Python cannot import such a file either.
            continue
        if patches := set(_MARKER.findall(content)):
            yield file, content, patches
    # A deleted file, or one in another language, has no markers. Its record here has its text.
    # No built-in patch makes such a change.
    for record in package.glob("_patcher/undo/*.json"):
        yield record, record.read_bytes(), set()
