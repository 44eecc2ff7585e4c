"""The files of a target as a patch saw them, searched as text before any is parsed."""

from collections.abc import Iterable, Mapping
from functools import cache, lru_cache

from patcher.engine.inventory import Inventory
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.source import Source
from patcher.syntax.text import Lines, decode, is_python

_TREES_KEPT = 48


class Corpus:
    def __init__(
        self, inventory: Inventory, layer: int, layered: Mapping[str, Lines | None]
    ) -> None:
        """`layered` has the text of each file that a lower layer changes."""
        self.inventory, self._layer, self._layered = inventory, layer, layered
        self.source = lru_cache(_TREES_KEPT)(self._open)
        self.data = cache(self._read)
        self._files = cache(self._list)
        self._with_word = cache(self._scan)

    def holding(self, like: str, words: Iterable[str]) -> list[str]:
        """The files that have all the words, of those that the file `like` could have become."""
        longest, *rest = sorted({w.encode() for w in words} or {b""}, key=len, reverse=True)
        name = "" if is_python(like) else like.rpartition("/")[2]
        paths = self._with_word(self.inventory.package_of(like), name, longest)
        return [path for path in paths if all(word in self.data(path) for word in rest)]

    def has(self, path: str, text: str) -> bool:
        return text.encode() in self.data(path)

    def line(self, path: str, row: int) -> int:
        return self.inventory.document(path).line_on_disk(self._layer, row)

    def _scan(self, package: str, name: str, word: bytes) -> list[str]:
        return [path for path in self._files(package, name) if word in self.data(path)]

    def _list(self, package: str, name: str) -> list[str]:
        """Python files, or else those of one name: a release fetches other files one by one."""
        added = (path for path in self._layered if self.inventory.package_of(path) == package)
        return sorted(
            path
            for path in {*self.inventory.files(package), *added}
            if path.endswith(f"/{name}" if name else ".py") and f"/{OWN_FOLDER}/" not in path
        )

    def _read(self, path: str) -> bytes:
        if path in self._layered:
            return "".join(self._layered[path] or ()).encode("utf-8", "surrogateescape")
        return self.inventory.baseline(path) or b""

    def _open(self, path: str) -> Source | None:
        if path in self._layered:
            lines = self._layered[path]
        else:
            data = self.inventory.baseline(path)
            lines = None if data is None else decode(path, data)[0]
        return None if lines is None else Source(path, lines)
