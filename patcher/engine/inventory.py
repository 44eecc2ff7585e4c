"""Read a target once: which files hold blocks, and how often watched texts occur outside them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from patcher.engine.document import Document, baseline_bytes, open_document
from patcher.engine.markers import PREFIX
from patcher.engine.source import is_python
from patcher.engine.target import Target
from patcher.engine.undo import UndoFile, read_undo, undo_folder


class Inventory:
    def __init__(self, target: Target, watched: Iterable[tuple[str, str]] = ()) -> None:
        """`watched` names the texts to count, each with its package."""
        self.target = target
        self.documents: dict[str, Document] = {}
        self._counts: dict[tuple[str, str], dict[str, int]] = {key: {} for key in watched}
        self._undo_files: dict[str, list[UndoFile]] = defaultdict(list)
        for package in sorted({*target.patched_packages(), *(key[0] for key in self._counts)}):
            self._scan(package)

    def document(self, path: str) -> Document:
        if path not in self.documents:
            undo_files = self._undo_files.get(path, ())
            self.documents[path] = open_document(path, self.target.read(path), undo_files)
        return self.documents[path]

    def baseline(self, path: str) -> bytes | None:
        """A file's bytes with our blocks undone."""
        document = self.documents.get(path)
        return baseline_bytes(document) if document else self.target.read(path)

    def counts(self, package: str, text: str) -> Mapping[str, int]:
        """How often each Python file that has a watched text has it."""
        return self._counts[package, text]

    def package_of(self, path: str) -> str:
        return path.partition("/")[0] if "/" in path else self.target.package

    def in_place(self) -> set[str]:
        documents = self.documents.values()
        damaged = {damage.patch for document in documents for damage in document.damage}
        return damaged | {block.patch for document in documents for block in document.blocks}

    def _scan(self, package: str) -> None:
        files, folder = self.target.files(package), undo_folder(package)
        for path in files:
            if path.startswith(folder) and path.endswith(".json"):
                undo = read_undo(path, self.target.read(path) or b"")
                self._undo_files[undo.file].append(undo)
        deleted = [path for path in self._undo_files if self.document(path).disk is None]

        texts = [(t.encode(), counts) for (p, t), counts in self._counts.items() if p == package]
        marker = PREFIX.encode()
        for path in filter(
            is_python, (*files, *(p for p in deleted if self.package_of(p) == package))
        ):
            data = self.target.read(path)
            if data is None or marker in data:
                data = baseline_bytes(self.document(path)) or b""
            for text, counts in texts:
                if count := data.count(text):
                    counts[path] = count
