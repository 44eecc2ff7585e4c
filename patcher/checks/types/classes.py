"""The classes of the patched packages, read from their text, since parsing them all is too slow.

Classes are known by their names alone. Two of one name count as one, which only adds doubt.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from patcher.checks.modules import Modules

_HEADER = re.compile(rb"class (\w+)(?:\[[^\]]*\])?(?:\((.*?)\))?:", re.DOTALL)
_DECORATOR = re.compile(rb"^[ \t]*@([\w.]+)", re.MULTILINE)


@dataclass(frozen=True)
class _Class:
    content: bytes
    """The whole file."""
    start: int
    indent: int

    @property
    def body(self) -> str:
        next_statement = re.compile(rb"\n[ \t]{0,%d}(?:class |def |async def |@)" % self.indent)
        found = next_statement.search(self.content, self.start)
        end = found.start() if found else len(self.content)
        return self.content[self.start : end].decode(errors="replace")

    @property
    def decorators(self) -> list[str]:
        blank_line = max(self.content.rfind(b"\n\n", 0, self.start), 0)
        return [name.decode() for name in _DECORATOR.findall(self.content[blank_line : self.start])]


class Classes:
    def __init__(self, modules: Modules) -> None:
        self._by_name: dict[str, list[_Class]] = defaultdict(list)
        self._bases: dict[str, set[str]] = defaultdict(set)
        self._subclasses: dict[str, set[str]] = defaultdict(set)
        for content in modules.patched_sources.values():
            for found in _HEADER.finditer(content):
                before = content[content.rfind(b"\n", 0, found.start()) + 1 : found.start()]
                if not before.strip():
                    self._add(found, _Class(content, found.start(), len(before)))

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def subclasses(self, names: Iterable[str]) -> set[str]:
        """Return some classes and all that inherit from them."""
        return closure(names, self._subclasses)

    def bases(self, names: Iterable[str]) -> set[str]:
        """Return some classes and all that they inherit from."""
        return closure(names, self._bases)

    def first_with(self, pattern: str, names: Iterable[str]) -> str | None:
        """Return the first of some classes whose text matches a regular expression."""
        for name in sorted(names):
            for found in self._by_name.get(name, ()):
                if re.search(pattern, found.body, re.MULTILINE):
                    return name
        return None

    def decorators(self, names: Iterable[str]) -> set[str]:
        """Return the names of some classes' decorators, without their modules."""
        decorators: set[str] = set()
        for name in names:
            for found in self._by_name.get(name, ()):
                decorators.update(dotted.rpartition(".")[2] for dotted in found.decorators)
        return decorators

    def _add(self, header: re.Match[bytes], found: _Class) -> None:
        name = header[1].decode()
        self._by_name[name].append(found)
        without_arguments = re.sub(rb"\[[^\]]*\]|#.*", b"", header[2] or b"")
        for base in re.findall(r"\w+", without_arguments.decode(errors="replace")):
            self._bases[name].add(base)
            self._subclasses[base].add(name)


def closure(names: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    """Return some names, and all that edges lead to from them."""
    reached = set(names)
    waiting = list(reached)
    while waiting:
        new = edges.get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return reached
