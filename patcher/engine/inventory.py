"""What a target holds: its files, the blocks on them, and its code without those blocks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from patcher.blocks.document import Document, open_document
from patcher.blocks.markers import PREFIX
from patcher.blocks.undo import UndoFile, read_undo, undo_folder
from patcher.engine.stray_copies import copies_among
from patcher.engine.target import Target
from patcher.registry.patch import Patch
from patcher.registry.paths import package_of
from patcher.syntax.text import is_python


class Inventory:
    """Reads each source once, so that a whole plan is about one state of the target."""

    def __init__(self, target: Target, known: Iterable[Patch] = ()) -> None:
        """`known` are the registry's patches. They show which marked files are only copies."""
        self.target = target
        self.documents: dict[str, Document] = {}
        """Every file that has blocks, and any other file that has been asked for."""
        self._files: dict[str, Sequence[str]] = {}
        self._sources: dict[str, bytes | None] = {}
        self._absent_texts: set[tuple[str, str]] = set()
        self._undo_files: dict[str, list[UndoFile]] = defaultdict(list)
        for package in target.patched_packages():
            self._find_blocks(package)
        self.reformatted: set[tuple[str, str]] = set()
        """Each file and patch whose blocks were found to differ from the plan in layout alone."""
        self.mixed: set[tuple[str, str]] = set()
        """Each file and patch whose damaged blocks cannot be parted from someone else's work."""
        self.copies = copies_among(list(self.documents.values()), known, self.document)
        """Someone's copies of patched files. No plan changes them, nor counts their blocks."""
        for path in self.copies:
            del self.documents[path]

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
        """Return a file's bytes with our blocks undone."""
        document = self.documents.get(path) or self.copies.get(path)
        if document and document.blocks:
            return document.baseline_bytes
        return self._read(path)

    def occurrences(self, package: str, text: str) -> Iterator[tuple[str, int]]:
        """Yield each Python file that has the text outside our blocks, and how often it has."""
        if (package, text) in self._absent_texts:
            return
        paths = list(self.files(package))
        for path in self._undo_files:
            if self.package_of(path) == package and not self._read(path):  # a patch deleted it
                paths.append(path)
        wanted = text.encode()
        is_absent = True
        for path in filter(is_python, paths):
            if count := (self.baseline(path) or b"").count(wanted):
                is_absent = False
                yield path, count
        if is_absent:
            self._absent_texts.add((package, text))

    def package_of(self, path: str) -> str:
        return package_of(path, self.target.package)

    def in_place(self) -> set[str]:
        """Return the ID of each patch that has a block in the target, intact or damaged."""
        ids: set[str] = set()
        for document in self.documents.values():
            ids.update(block.patch for block in document.blocks)
            ids.update(damage.patch for damage in document.damage)
        return ids

    def _read(self, path: str) -> bytes | None:
        if not is_python(path):  # only sources are searched again and again
            return self.target.read(path)
        if path not in self._sources:
            self._sources[path] = self.target.read(path)
        return self._sources[path]

    def _find_blocks(self, package: str) -> None:
        folder, marker = undo_folder(package), PREFIX.encode()
        marked = []
        for path in self.files(package):
            if path.startswith(folder) and path.endswith(".json"):
                undo = read_undo(path, self._read(path) or b"")
                self._undo_files[undo.file].append(undo)
            elif is_python(path) and marker in (self._read(path) or b""):
                marked.append(path)
        for path in (*self._undo_files, *marked):
            self.document(path)
