"""Find the bytecode that could outlive a change to a source file."""

import os
import re
import sys
from collections.abc import Iterator

from patcher.targets.reading import names_in, read_file

_UNCHECKED_HASH_FLAGS = b"\x01\x00\x00\x00"


def cache_folders(folder: str) -> list[str]:
    """Every folder where a Python may keep bytecode for the sources in `folder`."""
    prefixes = {os.environ.get("PYTHONPYCACHEPREFIX"), sys.pycache_prefix}
    real = os.path.realpath(folder)
    mirrors = [
        mirror
        for prefix in sorted(filter(None, prefixes))
        for mirror in _mirrors(os.path.abspath(prefix), os.sep, real)
    ]
    return [os.path.join(folder, "__pycache__"), *mirrors]


def bytecode_of(source: str, caches: list[str]) -> Iterator[str]:
    """A source file's bytecode, for any interpreter and optimisation level."""
    stem, suffix = os.path.splitext(os.path.basename(source))
    if suffix != ".py":
        return
    tagged = re.compile(rf"{re.escape(stem)}\.[^.]+(\.opt-\w+)?\.pyc")
    for cache in caches:
        for name in filter(tagged.fullmatch, names_in(cache)):
            # Bytecode that notices a changed source may stay where it cannot be removed.
            if os.access(cache, os.W_OK) or _ignores_its_source(os.path.join(cache, name)):
                yield os.path.join(cache, name)
    # Python imports this one when the source is gone.
    if os.path.isfile(source + "c"):
        yield source + "c"


def _mirrors(mirror: str, mirrored: str, real: str) -> Iterator[str]:
    """The folders under a cache prefix that stand for `real`, by any of its names (`lib64`)."""
    if os.path.realpath(mirrored) == real:
        yield mirror
        return
    for name in names_in(mirror):
        below = os.path.join(mirrored, name)
        if not name.endswith(".pyc") and os.path.isdir(below):
            yield from _mirrors(os.path.join(mirror, name), below, real)


def _ignores_its_source(bytecode: str) -> bool:
    return (read_file(bytecode) or b"")[4:8] == _UNCHECKED_HASH_FLAGS
