"""What ty cannot see: imports from other packages, and names behind a `__getattr__`."""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cache

from patcher.checks.imports import Import
from patcher.checks.modules import Modules
from patcher.checks.types.certainty import Fault, Judge
from patcher.checks.types.excerpt import Excerpt
from patcher.checks.types.place import Place, place_at
from patcher.syntax.bindings import bindings, imported_module, name_bound_by
from patcher.syntax.source import Source

_PLATFORM = "vllm.platforms.current_platform"
"""This object passes a name that it lacks on to torch's module for the device."""


def foreign_import_fault(new: Import, excerpt: Excerpt, modules: Modules) -> Fault | None:
    """Return the fault in an import from an installed package that no patch changes."""
    if new.package in modules.patched or new.package in sys.stdlib_module_names:
        return None
    # An absent package may be installed later, and a namespace package may lie in several places.
    if not modules.exists(f"{new.package}/__init__.py") or not modules.lacks(new.module, new.name):
        return None
    row = new.alias.lineno - 1
    column = excerpt.source.start(new.alias) - excerpt.source.starts[row]
    place = place_at(excerpt, (row, column), (row, column + 1))
    if place.is_ignored:
        return None
    name = new.name or new.module.rpartition(".")[2]
    message = new.complaint.removeprefix("the new code ")
    if modules.is_dynamic(new.module):
        if modules.spells(new.package, name):
            return None
        return Fault(place, message, f"{new.package} makes names as it runs")
    if place.is_conditional:
        return Fault(place, message, "a test may keep it from running")
    return Fault(place, message)


def hidden_faults(
    excerpt: Excerpt, rows: set[int], modules: Modules, judge: Judge
) -> Iterator[Fault]:
    """Yield the faults in reads such as `envs.NAME` on some rows of a file."""
    file = excerpt.file
    imported_words = set().union(*(statement.names for statement in excerpt.outline.imports))
    imported = cache(lambda: _imported_names(excerpt.source))
    for row in sorted(rows):
        line = file.masked[file.starts[row] : file.starts[row + 1]]
        for found in re.finditer(r"(?<![\w.])(\w+)\.(\w+)", line):
            if found[1] not in imported_words:  # this spares most files their parsing
                continue
            dotted = imported().get(found[1], "")
            if dotted.partition(".")[0] not in modules.patched:
                continue
            if dotted != _PLATFORM and not _has_getattr(dotted, modules):
                continue
            place = place_at(excerpt, (row, found.start()), (row, found.end()))
            if not isinstance(place.node, ast.Attribute) or _is_local(place, found[1]):
                continue
            if dotted == _PLATFORM:
                fault = _platform_fault(place, found[2], modules)
            else:
                fault = judge.lookup_fault(place, dotted)
            if fault:
                yield fault


def _imported_names(source: Source) -> dict[str, str]:
    """Return what each name stands for that the module binds by one import alone."""
    places = bindings(source, source.tree).places
    imported = {}
    for statement in source.tree.body:
        if not isinstance(statement, (ast.Import, ast.ImportFrom)):
            continue
        for alias in statement.names:
            name = name_bound_by(alias)
            if len(places.get(name, ())) != 1:
                continue
            if isinstance(statement, ast.ImportFrom):
                imported[name] = f"{imported_module(source.path, statement)}.{alias.name}"
            elif alias.asname:
                imported[name] = alias.name
    return imported


def _is_local(place: Place, name: str) -> bool:
    for node in place.nodes[1:]:
        is_scope = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda))
        if is_scope and name in bindings(place.source, node).places:
            return True
    return False


def _has_getattr(module: str, modules: Modules) -> bool:
    path = modules.file_of(module.replace(".", "/"))
    return path is not None and b"\ndef __getattr__(" in modules.content(path)


def _platform_fault(place: Place, name: str, modules: Modules) -> Fault | None:
    if place.is_ignored or place.is_behind_probe or "AttributeError" in place.caught():
        return None
    if modules.may_define(name):
        return None
    message = f"reads `current_platform.{name}`, which no platform has"
    return Fault(place, message, "torch may have it")
