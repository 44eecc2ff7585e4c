"""The files of a target as a patch saw them, searched as text before any is parsed."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache, lru_cache
from heapq import nlargest

from patcher.drift.likeness import of_paths
from patcher.engine.inventory import Inventory
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.source import Source
from patcher.syntax.text import Lines, decode, is_python

_TREES_KEPT = 48
_FILES_PARSED = 5


class Corpus:
    def __init__(
        self, inventory: Inventory, layer: int, layered: Mapping[str, Lines | None]
    ) -> None:
        """`layered` has the text of each file that the patches of lower layers change."""
        self.inventory = inventory
        self._layer = layer
        self._layered = layered
        self.source = lru_cache(_TREES_KEPT)(self._open)
        self.data = cache(self._read)
        self._files = cache(self._list)
        self._with_word = cache(self._scan)

    def line(self, path: str, row: int) -> int:
        """Return the line number that a row has on disk."""
        return self.inventory.document(path).line_on_disk(self._layer, row)

    def holding(self, file: str, words: Iterable[str]) -> list[str]:
        """Return the files that have all the words, of those that `file` could have become.

        Python may have become any Python. Another file has kept its name, since a release fetches
        such files one by one.
        """
        suffix = ".py"
        if not is_python(file):
            suffix = "/" + file.rpartition("/")[2]
        longest, *rest = sorted(set(map(str.encode, words)) or {b""}, key=len, reverse=True)
        paths = self._with_word(self.inventory.package_of(file), suffix, longest)
        for word in rest:
            paths = [path for path in paths if word in self.data(path)]
        return paths

    def defining(self, file: str, scope: str) -> list[str]:
        """Return the files that may define a scope. With no scope, return the file's namesakes."""
        if not scope:
            return [path for path in self.holding(file, ()) if stem(path) == stem(file)]
        names = scope.split(".")
        paths = self.holding(file, names)
        for name in names:
            paths = [path for path in paths if self._defines(path, name)]
        return paths

    def likeliest(
        self, file: str, scope: str, paths: Iterable[str], clues: Collection[str] = ()
    ) -> list[str]:
        """Return the few other files worth parsing. `clues` are lines that stood near the site."""

        def promise(path: str) -> float:
            defined = sum(self._defines(path, name) for name in scope.split(".") if name)
            held = sum(clue.encode() in self.data(path) for clue in clues)
            return defined + held / 2 + of_paths(file, path)

        return nlargest(_FILES_PARSED, [path for path in paths if path != file], key=promise)

    def _defines(self, path: str, name: str) -> bool:
        headers = f"def {name}(", f"class {name}(", f"class {name}:"
        return any(header.encode() in self.data(path) for header in headers)

    def _scan(self, package: str, suffix: str, word: bytes) -> list[str]:
        return [path for path in self._files(package, suffix) if word in self.data(path)]

    def _list(self, package: str, suffix: str) -> list[str]:
        paths = set(self.inventory.files(package))
        for path in self._layered:
            if self.inventory.package_of(path) == package:
                paths.add(path)
        own = f"/{OWN_FOLDER}/"
        return sorted(path for path in paths if path.endswith(suffix) and own not in path)

    def _read(self, path: str) -> bytes:
        if path in self._layered:
            return "".join(self._layered[path] or ()).encode("utf-8", "surrogateescape")
        return self.inventory.baseline(path) or b""

    def _open(self, path: str) -> Source | None:
        lines = None
        if path in self._layered:
            lines = self._layered[path]
        elif (data := self.inventory.baseline(path)) is not None:
            lines, _ = decode(path, data)
        if lines is None:
            return None
        return Source(path, lines)


def stem(path: str) -> str:
    """Return a file's bare name, which stays the same when a module becomes a package."""
    return path.removesuffix("/__init__.py").removesuffix(".py").rpartition("/")[2]
