"""What a target holds: its files, the blocks on them, and its code without those blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from patcher.blocks.document import Document, baseline_bytes, open_document
from patcher.blocks.markers import PREFIX
from patcher.blocks.undo import UndoFile, read_undo, undo_folder
from patcher.engine.target import Target
from patcher.syntax.text import is_python


class Inventory:
    """Reads each source once, so that a whole plan is about one state of the target."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.documents: dict[str, Document] = {}
        """Every file with blocks, and any other that has been asked for."""
        self._files: dict[str, Sequence[str]] = {}
        self._contents: dict[str, bytes | None] = {}
        self._nowhere: set[tuple[str, str]] = set()
        self._undo_files: dict[str, list[UndoFile]] = defaultdict(list)
        for package in target.patched_packages():
            self._find_blocks(package)

    def files(self, package: str) -> Sequence[str]:
        if package not in self._files:
            self._files[package] = self.target.files(package)
        return self._files[package]

    def document(self, path: str) -> Document:
        if path not in self.documents:
            undo_files = self._undo_files.get(path, ())
            self.documents[path] = open_document(path, self._read(path), undo_files)
        return self.documents[path]

    def baseline(self, path: str) -> bytes | None:
        """A file's bytes with our blocks undone."""
        document = self.documents.get(path)
        return baseline_bytes(document) if document and document.blocks else self._read(path)

    def occurrences(self, package: str, text: str) -> Iterator[tuple[str, int]]:
        """Each Python file that has the text outside our blocks, and how often."""
        if (package, text) in self._nowhere:
            return
        wanted, is_found = text.encode(), False
        deleted = [
            p for p in self._undo_files if self.package_of(p) == package and not self._read(p)
        ]
        for path in filter(is_python, (*self.files(package), *deleted)):
            if count := (self.baseline(path) or b"").count(wanted):
                is_found = True
                yield path, count
        if not is_found:
            self._nowhere.add((package, text))

    def package_of(self, path: str) -> str:
        return path.partition("/")[0] if "/" in path else self.target.package

    def in_place(self) -> set[str]:
        documents = self.documents.values()
        damaged = {damage.patch for document in documents for damage in document.damage}
        return damaged | {block.patch for document in documents for block in document.blocks}

    def _read(self, path: str) -> bytes | None:
        if path in self._contents:
            return self._contents[path]
        data = self.target.read(path)
        if is_python(path):  # the ones that are searched again and again
            self._contents[path] = data
        return data

    def _find_blocks(self, package: str) -> None:
        folder, marker = undo_folder(package), PREFIX.encode()
        for path in self.files(package):
            if path.startswith(folder) and path.endswith(".json"):
                undo = read_undo(path, self._read(path) or b"")
                self._undo_files[undo.file].append(undo)
        marked = (
            p for p in self.files(package) if is_python(p) and marker in (self._read(p) or b"")
        )
        for path in (*self._undo_files, *marked):
            self.document(path)
