"""The classes of the patched packages: which inherits from which, and what each defines.

Parsing every file is too slow, so the classes are found by their headers, and a file is parsed only
if it spells the name that is asked for. Two classes of one name count as one.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property

from patcher.checks.modules import Modules
from patcher.syntax.bindings import bindings
from patcher.syntax.source import Source

_HEADER = re.compile(rb"class (\w+)(?:\[[^\]]*\])?(?:\((.*?)\))?:", re.DOTALL)


class _Index:
    """For the name of each class, its files, its direct bases and its direct subclasses."""

    def __init__(self) -> None:
        self.paths: dict[str, set[str]] = defaultdict(set)
        self.bases: dict[str, set[str]] = defaultdict(set)
        self.subclasses: dict[str, set[str]] = defaultdict(set)

    def add(self, header: re.Match[bytes], path: str) -> None:
        name = header[1].decode()
        self.paths[name].add(path)
        without_arguments = re.sub(rb"\[[^\]]*\]|#.*", b"", header[2] or b"")
        for base in re.findall(r"\w+", without_arguments.decode(errors="replace")):
            if base != name:
                self.bases[name].add(base)
                self.subclasses[base].add(name)


class Classes:
    def __init__(self, modules: Modules) -> None:
        self.modules = modules
        self._nodes_in = cache(self._read_nodes)

    @cached_property
    def _index(self) -> _Index:
        index = _Index()
        for path, content in self.modules.patched_sources.items():
            for header in _HEADER.finditer(content):
                before = content[content.rfind(b"\n", 0, header.start()) + 1 : header.start()]
                if not before.strip():
                    index.add(header, path)
        return index

    def __contains__(self, name: str) -> bool:
        return name in self._index.paths

    def subclasses(self, names: Iterable[str]) -> set[str]:
        """Return some classes and all that inherit from them."""
        return _closure(names, self._index.subclasses)

    def bases(self, names: Iterable[str]) -> set[str]:
        """Return some classes and all that they inherit from."""
        return _closure(names, self._index.bases)

    def leaves(self, names: Iterable[str]) -> set[str]:
        """Return those of some classes and their subclasses from which no class inherits."""
        return {name for name in self.subclasses(names) if not self._index.subclasses.get(name)}

    def is_protocol(self, name: str) -> bool:
        return "Protocol" in self._index.bases.get(name, ())

    def definitions(
        self, names: Iterable[str], spelling: str = ""
    ) -> Iterator[tuple[Source, ast.ClassDef]]:
        """Yield the definitions of some classes, or only those that spell a word."""
        for name in sorted(names):
            for path in sorted(self._index.paths.get(name, ())):
                if spelling.encode() not in self.modules.patched_sources[path]:
                    continue
                source = self.modules.source(path)
                for node in self._nodes_in(path):
                    if node.name == name and source.mentions(node, spelling):
                        yield source, node

    def that_define(self, member: str, names: Iterable[str]) -> set[str]:
        """Return those of some classes that declare, bind or set a member themselves."""
        found = set()
        for source, node in self.definitions(names, member):
            declared = [line.target for line in node.body if isinstance(line, ast.AnnAssign)]
            members = {*map(ast.unparse, declared), *bindings(source, node).places}
            if member in members or member in attributes_set_in(node):
                found.add(node.name)
        return found

    def _read_nodes(self, path: str) -> list[ast.ClassDef]:
        source = self.modules.source(path)
        nodes = []
        waiting: list[ast.AST] = [source.tree] if source.parses else []
        while waiting:
            node = waiting.pop()
            if isinstance(node, ast.ClassDef):
                nodes.append(node)
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.stmt) and source.mentions(child, "class "):
                    waiting.append(child)
        return nodes


def attributes_set_in(definition: ast.AST) -> set[str]:
    """Return the names that a class or a method sets on `self` or `cls`."""
    names = set()
    for node in ast.walk(definition):
        match node:
            case ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()):
                names.add(name)
    return names


def _closure(names: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    """Return some names, and all that edges lead to from them."""
    reached = set(names)
    waiting = list(reached)
    while waiting:
        new = edges.get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return reached
