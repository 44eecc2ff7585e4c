"""Work out all that a plan's writes touch on disk: the files, their bytecode, RECORD, folders."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from patcher.blocks.document import Write
from patcher.errors import CannotRun
from patcher.registry.paths import package_of
from patcher.targets.install.disk import names_in, read_file
from patcher.targets.install.layout import Layout
from patcher.targets.install.swap import Swap
from patcher.targets.record import with_rows, without_rows

_BYTECODE_ENDING = re.compile(r"\.[^.]+(\.opt-\w+)?\.pyc")
_UNCHECKED_HASH_FLAGS = b"\x01\x00\x00\x00"


class Footprint(NamedTuple):
    swaps: list[Swap]
    """The changes, in an order that is safe to stop at any point."""
    folders: list[str]
    """The folders where scratch files may lie."""
    removable_folders: list[str]
    """The folders to remove if they end up empty, deepest first."""


def footprint_of(install: Layout, writes: Sequence[Write], paths: Sequence[str]) -> Footprint:
    """Return the footprint of the writes. `paths` holds theirs, and those of any killed run."""
    files: dict[str, str] = {}
    caches: dict[str, list[str]] = {}
    records: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        if not (file := install.file_of(path)):
            continue
        files[path] = file
        folder = os.path.dirname(file)
        if folder not in caches:
            caches[folder] = _cache_folders(folder)
        if record := install.record_of(path):
            records[record].add(path)

    absent_before = {path for path, file in files.items() if not os.path.lexists(file)}
    absent_after, created = set(absent_before), set()
    for write in writes:
        if write.path not in files:
            raise CannotRun(f"Cannot write {write.path}: its package is not installed.")
        if write.old is None or write.adopts:
            created.add(write.path)
        if write.new is None:
            absent_after.add(write.path)
        else:
            absent_after.discard(write.path)

    swaps: list[Swap] = []

    def add(file: str, old: bytes | None, new: bytes | None, like: str) -> None:
        if old != new:
            swaps.append(Swap(file, old, new, os.stat(like), len(swaps)))

    # A file is listed before it is made and until it is gone, so an uninstall never misses it.
    extended = {}
    for record, listed in records.items():
        before = read_file(record) or b""
        extended[record] = with_rows(before, listed & created)
        add(record, before, extended[record], record)
    # Bytecode goes before its source changes, so that no kill leaves old code to be imported.
    for file in files.values():
        for bytecode in _bytecode_of(file, caches[os.path.dirname(file)]):
            add(bytecode, read_file(bytecode), None, bytecode)
    for write in writes:
        add(files[write.path], write.old, write.new, _model_for(install, write))
    for record, listed in records.items():
        add(record, extended[record], without_rows(extended[record], listed & absent_after), record)

    folders = {*caches, *map(os.path.dirname, records)}.union(*caches.values())
    removable: set[str] = set()
    for path in absent_before | absent_after:
        removable.update(_folders_above(path, files[path]))
    return Footprint(swaps, sorted(folders), sorted(removable, reverse=True))


def _model_for(install: Layout, write: Write) -> str:
    """Return the file whose mode and owner a write's result takes. The umask has no say."""
    package = package_of(write.path, install.package)
    for path in filter(None, [write.path, write.like, f"{package}/__init__.py"]):
        file = install.file_of(path)
        if file and os.path.isfile(file):
            return file
    return os.path.join(install.location, "__init__.py")


def _folders_above(path: str, file: str) -> Iterator[str]:
    """Yield a file's folders below its package's own, each with its `__pycache__`."""
    for _ in range(path.count("/") - 1):
        file = os.path.dirname(file)
        yield os.path.join(file, "__pycache__")
        yield file


def _cache_folders(folder: str) -> list[str]:
    """Return every folder where a Python may keep bytecode for the sources in `folder`."""
    folders = [os.path.join(folder, "__pycache__")]
    prefixes = {os.environ.get("PYTHONPYCACHEPREFIX"), sys.pycache_prefix}
    for prefix in sorted(filter(None, prefixes)):
        folders += _mirrors(os.path.abspath(prefix), os.sep, os.path.realpath(folder))
    return folders


def _mirrors(mirror: str, mirrored: str, real: str) -> Iterator[str]:
    """Yield the folders under a cache prefix that stand for `real` by any name, such as `lib64`."""
    if os.path.realpath(mirrored) == real:
        yield mirror
        return
    for name in names_in(mirror):
        below = os.path.join(mirrored, name)
        if not name.endswith(".pyc") and os.path.isdir(below):
            yield from _mirrors(os.path.join(mirror, name), below, real)


def _bytecode_of(source: str, caches: list[str]) -> Iterator[str]:
    """Yield a source file's bytecode, for any interpreter and optimisation level."""
    stem, suffix = os.path.splitext(os.path.basename(source))
    if suffix != ".py":
        return
    for cache in caches:
        for name in names_in(cache):
            if not (name.startswith(stem) and _BYTECODE_ENDING.fullmatch(name, len(stem))):
                continue
            bytecode = os.path.join(cache, name)
            # Bytecode that notices a changed source may stay where it cannot be removed.
            if os.access(cache, os.W_OK) or ignores_its_source(bytecode):
                yield bytecode
    # Python imports this one when the source is gone.
    if os.path.isfile(source + "c"):
        yield source + "c"


def ignores_its_source(bytecode: str) -> bool:
    return (read_file(bytecode) or b"")[4:8] == _UNCHECKED_HASH_FLAGS
