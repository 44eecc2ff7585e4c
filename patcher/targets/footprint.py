"""Work out all that a plan's writes touch on disk: the files, their bytecode, RECORD, folders."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from patcher.engine.target import Write
from patcher.errors import CannotRun
from patcher.targets.bytecode import bytecode_of, cache_folders
from patcher.targets.installed import Install
from patcher.targets.reading import read_file
from patcher.targets.record import record_of, with_rows, without_rows
from patcher.targets.swap import Swap


@dataclass(frozen=True)
class Footprint:
    swaps: list[Swap]
    """In an order that is safe to stop at any point."""
    folders: list[str]
    """Where scratch files may lie."""
    removable_folders: list[str]
    """Those to remove if they end up empty, deepest first."""


def footprint_of(install: Install, writes: Sequence[Write], paths: Sequence[str]) -> Footprint:
    """`paths` are those of the writes, and those that killed runs were changing."""
    files = {path: file for path in paths if (file := install.file_of(path))}
    for write in writes:
        if write.path not in files:
            raise CannotRun(f"Cannot write {write.path}: its package is not installed.")
    caches = {folder: cache_folders(folder) for folder in set(map(os.path.dirname, files.values()))}
    created = {write.path for write in writes if write.old is None}
    exists = {path: os.path.lexists(file) for path, file in files.items()}
    exists_after = exists | {write.path: write.new is not None for write in writes}
    records: dict[str, list[str]] = defaultdict(list)
    for path in files:
        if record := record_of(install, path):
            records[record].append(path)

    swaps: list[Swap] = []

    def add(file: str, old: bytes | None, new: bytes | None, like: str) -> None:
        if old != new:
            swaps.append(Swap(file, old, new, os.stat(like), len(swaps)))

    # A file is listed before it is made and until it is gone, so an uninstall never misses it.
    listing = {}
    for record, listed in records.items():
        before = read_file(record) or b""
        listing[record] = with_rows(before, created.intersection(listed))
        add(record, before, listing[record], record)
    # Bytecode goes before its source changes, so that no kill leaves old code to be imported.
    for file in files.values():
        for bytecode in bytecode_of(file, caches[os.path.dirname(file)]):
            add(bytecode, read_file(bytecode), None, bytecode)
    for write in writes:
        add(files[write.path], write.old, write.new, _model_for(install, write))
    for record, listed in records.items():
        gone = [path for path in listed if not exists_after[path]]
        add(record, listing[record], without_rows(listing[record], gone), record)

    folders = {*caches, *map(os.path.dirname, records)}.union(*caches.values())
    removable = {
        folder
        for path, file in files.items()
        if not (exists[path] and exists_after[path])
        for folder in _folders_above(path, file)
    }
    return Footprint(swaps, sorted(folders), sorted(removable, reverse=True))


def _model_for(install: Install, write: Write) -> str:
    """The file whose mode and owner a write's result takes; the umask has no say."""
    package = write.path.partition("/")[0]
    for path in filter(None, [write.path, write.like, f"{package}/__init__.py"]):
        file = install.file_of(path)
        if file and os.path.isfile(file):
            return file
    return os.path.join(install.location, "__init__.py")


def _folders_above(path: str, file: str) -> Iterator[str]:
    """A file's folders below its package's own, each with its `__pycache__`."""
    for _ in range(path.count("/") - 1):
        file = os.path.dirname(file)
        yield os.path.join(file, "__pycache__")
        yield file
