"""Gather a function of patcher's, and every definition that it uses, into one module's text.

The text is copied from our own sources, so that an exported file has the very writer of `apply`.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from patcher.syntax.text import split_lines


def bundled(module: str, name: str) -> str:
    """Return code that defines a name of one of our modules. It needs no patcher to run."""
    bundle = _Bundle()
    bundle.add(module, name)
    return "\n".join(sorted(bundle.imports)) + "\n\n\n" + "\n\n".join(bundle.definitions)


class _Module:
    """The names at the top of a module, by where each comes from."""

    def __init__(self, name: str) -> None:
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin
        text = Path(spec.origin).read_text(encoding="utf-8")
        self.lines = split_lines(text)
        self.definitions: dict[str, ast.stmt] = {}
        self.imported_modules: list[str] = []
        self.imported_names: dict[str, str] = {}
        for node in ast.parse(text).body:
            match node:
                case ast.Import(names=aliases):
                    self.imported_modules += [alias.name for alias in aliases]
                case ast.ImportFrom(module=str(origin), names=aliases):
                    self.imported_names |= {alias.name: origin for alias in aliases}
                case ast.FunctionDef(name=defined) | ast.ClassDef(name=defined):
                    self.definitions[defined] = node
                case ast.Assign(targets=[ast.Name(defined)]) | ast.AnnAssign(ast.Name(defined)):
                    self.definitions[defined] = node

    def text_of(self, node: ast.stmt) -> str:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        return "".join(self.lines[first - 1 : node.end_lineno])


class _Bundle:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        """Each comes after those that it uses."""
        self._modules: dict[str, _Module] = {}
        self._homes: dict[str, str] = {}

    def add(self, module_name: str, name: str) -> None:
        """Add what a name means in a module. A built-in or local name adds nothing."""
        if module_name.partition(".")[0] in sys.stdlib_module_names:
            self.imports.add(f"from {module_name} import {name}")
            return
        assert module_name.startswith("patcher."), f"{module_name} is not in the standard library"
        if module_name not in self._modules:
            self._modules[module_name] = _Module(module_name)
        module = self._modules[module_name]
        if name in module.imported_names:
            self.add(module.imported_names[name], name)
        elif name in module.definitions:
            self._define(module_name, name)
        for imported in module.imported_modules:
            if imported.partition(".")[0] == name:
                self.imports.add(f"import {imported}")

    def _define(self, module_name: str, name: str) -> None:
        if name in self._homes:
            assert self._homes[name] == module_name, f"two modules define {name}"
            return
        self._homes[name] = module_name
        module = self._modules[module_name]
        for used in sorted(set(_used_names(module.definitions[name]))):
            self.add(module_name, used)
        self.definitions.append(module.text_of(module.definitions[name]))


def _used_names(node: ast.AST) -> Iterator[str]:
    """Yield the names that code reads as it runs. An exported file evaluates no annotation."""
    if isinstance(node, ast.Name):
        yield node.id
    for field, value in ast.iter_fields(node):
        if field not in ("annotation", "returns"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from _used_names(child)
