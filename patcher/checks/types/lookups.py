"""What ty cannot see: other packages, names behind a `__getattr__`, and what a property returns."""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cached_property

from patcher.checks.imports import Import
from patcher.checks.modules import Modules
from patcher.checks.types.attributes import module_fault, read_at
from patcher.checks.types.classes import Classes
from patcher.checks.types.fault import Fault, fault_at
from patcher.checks.types.place import Place, imports_in, place_at
from patcher.syntax.bindings import name_bound_by
from patcher.syntax.source import Source

_PLATFORM = "vllm.platforms.current_platform"
"""This object passes a name that it lacks on to torch's module for the device, or gives None."""
_PLATFORM_OR_DEVICE = r"\b(current_platform|cuda|xpu|accelerator)"
_PROPERTY = re.compile(rb"property\s+def (\w+)\(self\):")
"""A property with no annotation, of whose value ty knows nothing."""
_ACCESSOR = rb"(?:property|\.setter|\.deleter)\s+def %b\("


def foreign_import_fault(new: Import, source: Source, modules: Modules) -> Fault | None:
    """Return the fault in an import from an installed package that no patch changes."""
    if new.package in modules.patched or new.package in sys.stdlib_module_names:
        return None
    # An absent package may be installed later, and a namespace package may lie in several places.
    if not modules.exists(f"{new.package}/__init__.py") or not modules.lacks(new.module, new.name):
        return None
    row = new.alias.lineno - 1
    column = source.start(new.alias) - source.starts[row]
    place = place_at(source, (row, column), (row, column + 1))
    excuse = ""
    if modules.is_dynamic(new.module):
        if modules.spells(new.package, new.name or new.module.rpartition(".")[2]):
            return None
        excuse = f"{new.package} makes names as it runs"
    elif place.is_conditional:
        excuse = "a test may keep it from running"
    return fault_at(place, new.complaint.removeprefix("the new code "), "ImportError", excuse)


class Lookups:
    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._modules = classes.modules

    def faults(self, source: Source, rows: set[int], upstream_rows: set[int]) -> Iterator[Fault]:
        """Yield the faults in code such as `envs.NAME` or `x.size()` on some rows of a file."""
        watched = set()
        for alias, origin in imports_in(source):
            if origin == _PLATFORM or self._has_getattr(origin):
                watched.add(name_bound_by(alias))
        for row in sorted(rows):
            line = source.masked_line(row)
            for found in re.finditer(r"(?<![\w.])(\w+)\.\w+", line):
                if found[1] in watched:
                    place = place_at(
                        source, (row, found.start()), (row, found.end()), upstream_rows
                    )
                    if fault := self._read_fault(place, found[1]):
                        yield fault
            for found in re.finditer(r"\.(\w+)\(\)", line):
                if found[1] in self._properties:
                    place = place_at(
                        source, (row, found.start()), (row, found.end()), upstream_rows
                    )
                    if fault := self._property_fault(place, found[1]):
                        yield fault

    def _has_getattr(self, module: str) -> bool:
        if module.partition(".")[0] not in self._modules.patched:
            return False
        path = self._modules.file_of(module.replace(".", "/"))
        return path is not None and b"\ndef __getattr__(" in self._modules.patched_sources[path]

    def _read_fault(self, place: Place, name: str) -> Fault | None:
        meanings = place.meanings_of(name)
        if len(meanings) != 1:
            return None
        (dotted,) = meanings
        if self._has_getattr(dotted):
            return module_fault(place, dotted, self._modules)
        if dotted != _PLATFORM:
            return None
        node = read_at(place)
        if node is None or self._platform_has(node.attr):
            return None
        message = f"reads `{ast.unparse(node)}`, which no platform has"
        return fault_at(place, message, "AttributeError")

    def _platform_has(self, name: str) -> bool:
        """Say whether a platform defines a name, or upstream reads it from one or from torch."""
        if self._modules.upstream_matches(name, rf"{_PLATFORM_OR_DEVICE}\.{name}\b"):
            return True
        return bool(self._classes.that_define(name, self._classes.subclasses(["Platform"])))

    @cached_property
    def _properties(self) -> set[str]:
        names: set[bytes] = set()
        for content in self._modules.patched_sources.values():
            names.update(_PROPERTY.findall(content))
        return {name.decode() for name in names}

    def _property_fault(self, place: Place, name: str) -> Fault | None:
        """Return a fault if upstream never calls a name, and nothing defines it as a method."""
        if not place.call or self._modules.upstream_matches(name, rf"\.{name}\("):
            return None
        definition = f"def {name}(".encode()
        for _, content in self._modules.sources_with(name):
            if content.count(definition) > len(re.findall(_ACCESSOR % name.encode(), content)):
                return None
        message = f"calls `{ast.unparse(place.call.func)}`, which is a property"
        return fault_at(place, message, "TypeError")
