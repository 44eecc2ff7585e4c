"""Sum up the user's patches that are in place, for the keys of vLLM's caches.

The files themselves are read, so there is no list of patches that could be out of date.
"""

import functools
import hashlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# These patches leave the keys as they are: none of them changes what vLLM compiles.
BUILT_IN = {
    b"cache-key",
    b"drafter-compact-block",
    b"mamba-chunk-align",
    b"mamba-seed-fix",
    b"memory-cap",
    b"oom-isolation",
    b"pinned-kv-profiling",
    b"profile-free-memory",
    b"queue-spin-wait",
}

# The line that opens a block of patched code. It names the patch.
# With a plain space in place of `\s`, the pattern would find itself in this file.
_MARKER = re.compile(rb"# patcher:begin\s([^/\s]+)/")


def factors() -> dict[str, str]:
    """Return what to add to a key, or nothing if none of the user's patches is in place."""
    if not digest():
        return {}
    return {"patches": digest()}


def suffix() -> str:
    """Return what to add to the name of a cached file, or "" if there is nothing to add."""
    if not digest():
        return ""
    return f"-patches-{digest()}"


@functools.cache
def digest() -> str:
    """Return a hash of every file that a user's patch has changed, or "" if there is none."""
    lines = []
    for package in _patched_packages():
        for file, content in _changed_files(package):
            # The path is relative, so that equal installs in two places share a cache.
            path = file.relative_to(package.parent).as_posix()
            lines.append(f"{path!a} {hashlib.sha256(content).hexdigest()}\n")
    if not lines:
        return ""
    return hashlib.sha256("".join(sorted(lines)).encode()).hexdigest()[:16]


def _patched_packages() -> list[Path]:
    """Return vLLM's folder, and that of each other package on the path that holds patches."""
    vllm = Path(__file__).parent.parent
    packages = {vllm.name: vllm}
    for folder in (str(vllm.parent), *sys.path):
        try:
            notes = list(Path(folder).glob("*/_patcher/patched.txt"))
        except OSError:
            continue
        for note in notes:
            package = note.parent.parent.absolute()
            packages.setdefault(package.name, package)
    return list(packages.values())


def _changed_files(package: Path) -> Iterator[tuple[Path, bytes]]:
    """Yield each file that holds a user's patch, with its content."""
    for file in package.rglob("*.py"):
        try:
            content = file.read_bytes()
        except OSError:
            # Python cannot import such a file either.
            continue
        if not BUILT_IN.issuperset(_MARKER.findall(content)):
            yield file, content
    # A deleted file, or one in another language, has no markers. Its record here has its text.
    # No built-in patch makes such a change.
    for record in package.glob("_patcher/undo/*.json"):
        yield record, record.read_bytes()
