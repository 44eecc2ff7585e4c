"""A new import makes no cycle in which a module is asked for a name before it has bound it.

The check follows, as Python would, the imports that stand at the left margin. It finds them in the
text, since they lead through hundreds of files, and parses only the files of a cycle.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from patcher.checks.modules import Modules
from patcher.engine.outcome import Goal, Kind, Problem
from patcher.engine.plan import Plan
from patcher.syntax.bindings import bindings
from patcher.syntax.text import is_python

_IMPORT = re.compile(rb"\n(?:from +(\.*)([\w.]*) +)?import +(\([^)]*\)|.*)")


@dataclass(frozen=True)
class _Import:
    path: str
    row: int
    stem: str
    """The path of the imported module, without its suffix."""
    names: tuple[str, ...]
    patch: str
    """The patch to check that writes it, or "" if there is none."""


@dataclass(frozen=True)
class _Cycle:
    steps: tuple[_Import, ...]
    """The imports in progress. The last asks the file of the first for a name."""
    name: str


def import_cycles(plan: Plan) -> Iterator[Problem]:
    pending = {o.id for o in plan.outcomes if o.goal is Goal.APPLY and o.has_work}
    importer = _Importer(plan, pending)
    reported = set()
    for path, draft in plan.drafts.items():
        if not is_python(path) or pending.isdisjoint(block.patch for block in draft.blocks):
            continue
        if not any(step.patch for step in importer.imports_of(path)):
            continue
        cycle = importer.first_cycle(path)
        if cycle is None or frozenset(cycle.steps) in reported:
            continue
        reported.add(frozenset(cycle.steps))
        files = [step.path for step in cycle.steps]
        message = f"a new import makes a cycle, so `{cycle.name}` is imported before it is defined"
        kind = Kind.BAD_CODE
        if not all(map(importer.first_cycle, files)):
            kind = Kind.WARNING
            message += f" if {path} is imported first"
        lines = (" -> ".join([*files, files[0]]), "Import it inside the function that uses it.")
        new_steps = {step.patch: step for step in cycle.steps if step.patch}
        for patch, step in new_steps.items():
            yield Problem(patch, kind, message, lines, file=step.path)


class _Importer:
    def __init__(self, plan: Plan, patches: set[str]) -> None:
        self._drafts = plan.drafts
        self._patches = patches
        self._modules = Modules(plan)
        self.imports_of = cache(self._find_imports)

    def first_cycle(self, path: str) -> _Cycle | None:
        """Return the cycle through a new import that stops Python if it imports a file first."""
        stem = path.removesuffix(".py").removesuffix("/__init__")
        return self._load(stem, set(), [])

    def _load(self, stem: str, started: set[str], stack: list[_Import]) -> _Cycle | None:
        """Import a module, after the packages that it is in."""
        if stem in started:
            return None
        if "/" in stem and (cycle := self._load(stem.rpartition("/")[0], started, stack)):
            return cycle
        if stem in started:  # Its package has imported it.
            return None
        started.add(stem)
        path = self._modules.file_of(stem)
        for step in self.imports_of(path) if path else ():
            if cycle := self._run(step, started, [*stack, step]):
                return cycle
        return None

    def _run(self, step: _Import, started: set[str], stack: list[_Import]) -> _Cycle | None:
        if cycle := self._load(step.stem, started, stack):
            return cycle
        path = self._modules.file_of(step.stem)
        unfinished = [index for index, outer in enumerate(stack) if outer.path == path]
        for name in step.names:
            if self._modules.file_of(f"{step.stem}/{name}"):
                if cycle := self._load(f"{step.stem}/{name}", started, stack):
                    return cycle
            elif unfinished and self._fails(stack[unfinished[0] :], name):
                return _Cycle(tuple(stack[unfinished[0] :]), name)
        return None

    def _fails(self, steps: list[_Import], name: str) -> bool:
        """Say whether a cycle is new, and its first file has yet to bind a name."""
        if not any(step.patch for step in steps):
            return False
        source = self._modules.source(steps[0].path)
        try:
            if not all(map(self._is_statement, steps)):
                return False
            found = bindings(source, source.tree)
        except SyntaxError:
            return False
        providers = [
            *found.places.get(name, ()),
            *found.places.get("__getattr__", ()),
            *found.stars,
        ]
        return bool(providers) and all(place.lineno > steps[0].row for place in providers)

    def _is_statement(self, step: _Import) -> bool:
        """Say whether an import is code, and not a line of a string."""
        for statement in self._modules.source(step.path).tree.body:
            if statement.lineno - 1 == step.row:
                return isinstance(statement, (ast.Import, ast.ImportFrom))
        return False

    def _find_imports(self, path: str) -> list[_Import]:
        content = b"\n" + self._modules.content(path)
        owners = self._drafts[path].owners() if path in self._drafts else ()
        imports = []
        row, offset = 0, 0
        for found in _IMPORT.finditer(content):
            row += content.count(b"\n", offset, found.start())
            offset = found.start()
            dots, module, listed = (part.decode(errors="replace") for part in found.groups(b""))
            authors = self._patches.intersection(owners[row : row + listed.count("\n") + 1])
            patch = min(authors, default="")
            names = re.findall(r"([\w.]+)(?: +as +\w+)?", re.sub(r"#.*|;.*", "", listed))
            if not (dots or module):
                imports += [_Import(path, row, name.replace(".", "/"), (), patch) for name in names]
                continue
            steps = path.split("/")[: -len(dots)] if dots else []
            steps += filter(None, module.split("."))
            imports.append(_Import(path, row, "/".join(steps), tuple(names), patch))
        return [step for step in imports if step.stem.partition("/")[0] in self._modules.patched]
