"""Find the file of a target that each change belongs in, where upstream has moved code."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from patcher.drift.branches import DEFINITION
from patcher.drift.likeness import overlap
from patcher.drift.merge import scope_of
from patcher.drift.scopes import defined
from patcher.drift.three_way import LineChange
from patcher.engine.target import Target
from patcher.registry.paths import package_of
from patcher.syntax.source import Source
from patcher.syntax.text import decode, is_python

_SAME_CODE = 0.6
"""A file or a function that shares this much of its lines with one that is gone is its heir."""


def source_of(target: Target, path: str) -> Source:
    """Return a target's file. One that is not there has no lines."""
    lines, _ = decode(path, target.read(path) or b"")
    return Source(path, lines)


class Homes:
    """Where the code of one of a base's files is in a target."""

    def __init__(self, path: str, base: Target, target: Target) -> None:
        self.base = base
        self.target = target
        self.old = source_of(base, path)
        self.is_deleted = target.read(path) is None
        self._sources: dict[str, Source] = {}
        self._home_of = cache(self._find_home)

    def source(self, path: str) -> Source:
        if path not in self._sources:
            self._sources[path] = source_of(self.target, path)
        return self._sources[path]

    def by_file(self, changes: Sequence[LineChange]) -> dict[str, list[LineChange]]:
        """Return the changes by the file that has their code now, or else by their own."""
        found = defaultdict(list)
        for change in changes:
            scope = scope_of(change, self.old) or self._defined_below(change)
            found[self._home_of(scope)].append(change)
        return dict(found)

    @property
    def is_lost(self) -> bool:
        """Whether the file is deleted, and none of its definitions is in another."""
        return self.is_deleted and not self._heir and not self._other_homes()

    def fate(self) -> str:
        """Return what became of a deleted file, with the files that have its code now."""
        homes = self._other_homes()
        if not homes:
            return "upstream deleted this file, and its code was found in no other"
        return f"upstream deleted this file, and its code went to {', '.join(homes)}"

    def _other_homes(self) -> list[str]:
        names = [name for node in self._top_level() if (name := getattr(node, "name", ""))]
        return sorted({self._home_of(name) for name in names} - {self.old.path})

    def _defined_below(self, change: LineChange) -> str:
        """Return the definition that a new one is put above, since it goes where that has gone."""
        if change.start < change.stop or not any(map(DEFINITION.match, change.lines)):
            return ""
        below = (node for node in self._top_level() if node.lineno > change.start)
        return getattr(next(below, None), "name", "")

    def _top_level(self) -> Sequence[ast.stmt]:
        if is_python(self.old.path) and self.old.parses:
            return self.old.tree.body
        return ()

    def _find_home(self, scope: str) -> str:
        if not self.is_deleted and (not scope or defined(self.source(self.old.path), scope)):
            return self.old.path
        if self._heir and (not scope or defined(self.source(self._heir), scope)):
            return self._heir
        homes = list(self._new_files_with(scope))
        if len(homes) == 1:
            return homes[0]
        return self._heir or self.old.path

    @cached_property
    def _python_files(self) -> list[str]:
        if not is_python(self.old.path):
            return []
        package = package_of(self.old.path, self.target.package)
        return list(filter(is_python, self.target.files(package)))

    @cached_property
    def _heir(self) -> str:
        """The one new file that a deleted file was renamed to, if there is such a file."""
        if not self.is_deleted:
            return ""
        had = set(self.base.files(package_of(self.old.path, self.base.package)))
        lines = _stripped_lines(self.base, self.old.path)
        heirs = []
        for path in self._python_files:
            if path not in had and overlap(lines, _stripped_lines(self.target, path)) >= _SAME_CODE:
                heirs.append(path)
        return heirs[0] if len(heirs) == 1 else ""

    def _new_files_with(self, scope: str) -> Iterator[str]:
        """Yield each file that has gained a function or class of that name, with much its code."""
        had = _lines_of(self.old, scope)
        if not had:
            return
        top = scope.partition(".")[0]
        name, header = top.encode(), re.compile(rf"(def|class) {top}\b".encode())
        for path in self._python_files:
            data = self.target.read(path) or b""
            if name not in data or not header.search(data):
                continue
            is_new = not defined(source_of(self.base, path), scope)
            if is_new and overlap(had, _lines_of(self.source(path), scope)) >= _SAME_CODE / 2:
                yield path


def _stripped_lines(target: Target, path: str) -> set[str]:
    return set(map(str.strip, (target.read(path) or b"").decode(errors="replace").splitlines()))


def _lines_of(source: Source, scope: str) -> set[str]:
    lines: set[str] = set()
    for node in defined(source, scope):
        lines.update(source.lines[row].strip() for row in source.rows(node))
    return lines
