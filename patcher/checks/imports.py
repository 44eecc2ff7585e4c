"""What new code imports from a patched package exists there."""

import ast
import re
from collections.abc import Iterator
from functools import cache

from patcher.engine.draft import Draft
from patcher.engine.outcome import Goal, Kind, Problem
from patcher.engine.plan import Plan
from patcher.syntax.bindings import bindings, imported_module
from patcher.syntax.reads import Context, Reads
from patcher.syntax.source import Located, Source
from patcher.syntax.text import Lines, is_python


def missing_imports(plan: Plan) -> Iterator[Problem]:
    # A patch that has failed has not written all that its other files import.
    sound = {o.id for o in plan.outcomes if o.goal is Goal.APPLY and not o.problems}
    modules = _Modules(plan)
    for draft in list(plan.drafts.values()):
        for patch, module, name in _new_imports(draft):
            if patch in sound and modules.lacks(module, name):
                what = f"`{name}` from {module}" if name else module
                message = f"the new code imports {what}, which is not there"
                yield Problem(patch, Kind.BAD_CODE, message, (draft.path,), file=draft.path)


def _new_imports(draft: Draft) -> Iterator[tuple[str, str, str]]:
    """Yield the patch, the module and the name (or "") of each new import that must succeed."""
    source = draft.source()
    if not (source and is_python(draft.path) and draft.blocks):
        return
    owners = draft.owners()
    if not _may_have_new_import(source, owners):
        return

    def is_new(node: ast.stmt, _: Context) -> bool:
        rows = source.rows(node)
        return any(owners[rows.start : rows.stop])

    def owner(node: Located) -> str:
        return owners[node.lineno - 1]

    try:
        nodes = list(Reads(source).walk(is_new))
    except SyntaxError:  # the blocks of a patch that is left alone, in a file that someone broke
        return
    for node, context in nodes:
        if context.catches_import_error:
            continue
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield owner(alias) or owner(node), alias.name, ""
        elif isinstance(node, ast.ImportFrom):
            module = imported_module(draft.path, node)
            for alias in node.names:
                yield owner(alias) or owner(node), module, alias.name.strip("*")


def _may_have_new_import(source: Source, owners: Lines) -> bool:
    """Look at the text alone, to spare parsing a file again."""
    for found in re.finditer(r"\bimport\b[ \t]*(?:\([^)]*\)|(?:\\\r?\n|.)*)", source.masked):
        if any(owners[source.row(found.start()) : source.row(found.end()) + 1]):
            return True
    return False


class _Modules:
    """The modules of the patched packages, as they will be. A stem is a path without its suffix."""

    def __init__(self, plan: Plan) -> None:
        self._drafts = plan.drafts
        self._packages = {plan.target.package}
        for path, draft in plan.drafts.items():
            if draft.blocks:
                self._packages.add(plan.inventory.package_of(path))
        self._files: set[str] = set()
        for package in self._packages:
            self._files.update(plan.inventory.files(package))
        for path, draft in plan.drafts.items():
            if draft.lines is None:
                self._files.discard(path)
            else:
                self._files.add(path)
        self._offers = cache(self._read_offers)

    def lacks(self, module: str, name: str) -> bool:
        if module.partition(".")[0] not in self._packages:
            return False
        stem = module.replace(".", "/")
        if not name:
            return not self._is_module(stem)
        return not (self._has(stem, name, ()) or self._is_module(f"{stem}/{name}"))

    def _has(self, stem: str, name: str, seen: tuple[str, ...]) -> bool:
        """Say whether a module has a name. `seen` are those whose `*` imports have led here."""
        paths = [path for path in (f"{stem}/__init__.py", f"{stem}.py") if path in self._files]
        if not paths:  # an extension, or another package's module, may have any name
            return bool(seen) or self._is_extension(stem)
        names, stars = self._offers(paths[0])
        if names is None or name in names:
            return True
        return any(self._has(star, name, (*seen, stem)) for star in stars if star not in seen)

    def _is_module(self, stem: str) -> bool:
        if f"{stem}.py" in self._files or self._is_extension(stem):
            return True
        return any(path.startswith(stem + "/") for path in self._files)

    def _is_extension(self, stem: str) -> bool:
        compiled = (path for path in self._files if path.endswith((".so", ".pyd")))
        return any(path.startswith(stem + ".") for path in compiled)

    def _read_offers(self, path: str) -> tuple[set[str] | None, list[str]]:
        """Return a module's names, or None if it may have any, and the stems of its `*` imports."""
        source = Source(path, self._drafts[path].lines or ())
        try:
            found = bindings(source, source.tree)
        except SyntaxError:
            return set(), []
        names = set(found.places)
        if lookups := found.places.get("__getattr__"):
            if not all(map(_picks_among_names, lookups)):
                return None, []
            names.update(re.findall(r"\w+", source.text))  # those names are spelled out somewhere
        elif "globals()" in source.masked:
            return None, []
        for declared in re.findall(r"\bglobal\s([\w, ]+)", source.masked):
            names.update(re.findall(r"\w+", declared))
        return names, [imported_module(path, star).replace(".", "/") for star in found.stars]


def _picks_among_names(function: Located) -> bool:
    """Say whether a `__getattr__` tests its argument, as in `if name in LAZY`."""
    if not isinstance(function, ast.FunctionDef):
        return False
    parameters = {parameter.arg for parameter in function.args.args}
    for node in ast.walk(function):
        if isinstance(node, ast.Compare) and getattr(node.left, "id", None) in parameters:
            return True
    return False
