"""Whether what new code imports from a patched package exists there."""

import ast
import re
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from patcher.syntax.bindings import bindings, imported_module
from patcher.syntax.names import Import
from patcher.syntax.source import Lines, Source


class Exports:
    def __init__(self, files: Collection[str], read: Callable[[str], Lines | None]) -> None:
        """`files` and `read` give the packages as they will be."""
        self._read = read
        self._files = files
        self._offers = cache(self._offers_of)

    def lacks(self, wanted: Import) -> bool:
        stem = wanted.module.replace(".", "/")
        if wanted.name is None:
            return not self._is_module(stem)
        return not (self._has(stem, wanted.name, ()) or self._is_module(f"{stem}/{wanted.name}"))

    def _has(self, stem: str, name: str, seen: tuple[str, ...]) -> bool:
        """`seen` are the modules whose `*` imports have led here."""
        path = next((p for p in (f"{stem}/__init__.py", f"{stem}.py") if p in self._files), None)
        if path is None:  # an extension, or another package's module, may have any name
            return bool(seen) or self._is_extension(stem)
        names, stars = self._offers(path)
        if names is None or name in names:
            return True
        return any(self._has(star, name, (*seen, stem)) for star in stars if star not in seen)

    def _is_module(self, stem: str) -> bool:
        in_folder = (path.startswith(stem + "/") for path in self._files)
        return f"{stem}.py" in self._files or any(in_folder) or self._is_extension(stem)

    def _is_extension(self, stem: str) -> bool:
        return any(p.startswith(stem + ".") and p.endswith((".so", ".pyd")) for p in self._files)

    def _offers_of(self, path: str) -> tuple[set[str] | None, list[str]]:
        """A module's names, or None if it may have any; and the modules of its `*` imports."""
        source = Source(path, self._read(path) or ())
        try:
            found = bindings(source, source.tree)
        except SyntaxError:
            return set(), []
        names = set(found.places)
        lookups = found.places.get("__getattr__", [])
        if "globals()" in source.masked and not lookups:
            return None, []
        if not all(map(_compares_its_argument, lookups)):
            return None, []
        # A `__getattr__` that picks among names has them spelled out in its module.
        if lookups:
            names.update(re.findall(r"\w+", source.text))
        for declared in re.findall(r"\bglobal\s([\w, ]+)", source.masked):
            names.update(re.findall(r"\w+", declared))
        return names, [imported_module(path, star).replace(".", "/") for star in found.stars]


def _compares_its_argument(function: Any) -> bool:
    """As in `if name in LAZY`; not so a `__getattr__` that passes every name on."""
    arguments = [a.arg for a in function.args.args] if isinstance(function, ast.FunctionDef) else []
    tests = (node.left for node in ast.walk(function) if isinstance(node, ast.Compare))
    return any(getattr(left, "id", None) in arguments for left in tests)
