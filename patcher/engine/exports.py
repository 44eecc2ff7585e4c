"""Whether what new code imports from a patched package exists there."""

from collections.abc import Callable, Collection
from functools import cache

from patcher.engine.bindings import bindings
from patcher.engine.names import Import
from patcher.engine.source import Lines, Source


class Exports:
    def __init__(self, files: Collection[str], read: Callable[[str], Lines | None]) -> None:
        """`files` and `read` give the packages as they will be."""
        self._read = read
        self._files = files
        self._names = cache(self._names_in)

    def lacks(self, wanted: Import) -> bool:
        stem = wanted.module.replace(".", "/")
        source = next((p for p in (f"{stem}/__init__.py", f"{stem}.py") if p in self._files), None)
        if wanted.name is None:
            return not source and not self._is_module(stem)
        if source:
            names = self._names(source)
            if names is None or wanted.name in names:
                return False
        elif self._is_extension(stem):
            return False
        return not self._is_module(f"{stem}/{wanted.name}")

    def _is_module(self, stem: str) -> bool:
        in_folder = (path.startswith(stem + "/") for path in self._files)
        return f"{stem}.py" in self._files or any(in_folder) or self._is_extension(stem)

    def _is_extension(self, stem: str) -> bool:
        return any(p.startswith(stem + ".") and p.endswith((".so", ".pyd")) for p in self._files)

    def _names_in(self, path: str) -> frozenset[str] | None:
        """None where a module may have any name."""
        source = Source(path, self._read(path) or ())
        try:
            found = bindings(source.tree)
        except SyntaxError:
            return frozenset()
        is_dynamic = found.is_open or "__getattr__" in found.places or "globals()" in source.text
        return None if is_dynamic else frozenset(found.places)
