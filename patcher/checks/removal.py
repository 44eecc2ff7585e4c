"""Taking blocks out breaks nothing: the file still parses, and no code loses a name that it reads.

Only someone's edit can make it so, since the blocks alone undo themselves to the byte.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from patcher.blocks.block import apply_blocks
from patcher.checks.modules import Modules
from patcher.checks.names import unbound_names
from patcher.checks.orphans import continued_blocks, lost_copies, lost_methods, parted_statements
from patcher.engine.draft import Draft
from patcher.engine.outcome import Kind, Problem
from patcher.engine.plan import Plan
from patcher.engine.problems import REINSTALL
from patcher.engine.rewrite import ChangedFile
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.bindings import bindings, imported_module
from patcher.syntax.differences import differences
from patcher.syntax.reads import Reads
from patcher.syntax.rebinding import names_bound_by
from patcher.syntax.source import Source
from patcher.syntax.text import decode, is_python
from patcher.syntax.tree import DEFINITIONS

_ADVICE = f"Undo the edit that relies on it by hand, or {REINSTALL}."


def unsafe_removals(plan: Plan) -> Iterator[Problem]:
    if not plan.ok:
        return
    modules = Modules(plan)
    for draft in list(plan.drafts.values()):
        in_place = {block.patch for block in draft.document.blocks}
        going = sorted(in_place & draft.changed_patches())
        if going and is_python(draft.path):
            yield from lost_copies(draft)
            for problem in _problems(plan, draft, going, modules):
                yield replace(problem, lines=(*problem.lines, _ADVICE))


def _problems(plan: Plan, draft: Draft, going: list[str], modules: Modules) -> Iterator[Problem]:
    document = draft.document
    old = Source(draft.path, apply_blocks(document.baseline, document.blocks) or ())
    new = draft.source()
    module = draft.path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    if new is None:
        # A patch may have supplied a file that upstream's own code imports, but never a helper.
        kind = Kind.IN_USE if f"/{OWN_FOLDER}/" in draft.path else Kind.WARNING
        for importer in _importers(plan, module):
            yield Problem(going[0], kind, f"it takes out {draft.path}, which {importer} imports")
        return
    if not new.parses:
        if Source(draft.path, decode(draft.path, document.disk or b"")[0]).parses:
            yield Problem(going[0], Kind.IN_USE, f"{draft.path} would not parse without its blocks")
        return
    if not old.parses:
        return
    yield from _lost_names(old, new, draft, going)
    yield from continued_blocks(draft, going)
    yield from parted_statements(old, draft, going)
    yield from lost_methods(old, new, draft, modules)
    for name in _defined(old) - bindings(new, new.tree).places.keys():
        for importer in _importers(plan, f"{module}.{name}"):
            yield Problem(going[0], Kind.IN_USE, f"it takes out `{name}`, which {importer} imports")


def _lost_names(old: Source, new: Source, draft: Draft, going: list[str]) -> Iterator[Problem]:
    owners = draft.owners_on_disk()
    removed: dict[int, str] = {}
    for rows, _ in differences(old.lines, new.lines):
        removed |= {row: owners[row] for row in rows if owners[row] in going}
    for problem in unbound_names(ChangedFile(old, new, removed, {})):
        # A patch may have added an import only because upstream's own code lacked it.
        kind = Kind.IN_USE
        if problem.name in _imported_for_others(old, removed):
            kind = Kind.WARNING
        yield replace(problem, kind=kind)


def _imported_for_others(old: Source, removed: dict[int, str]) -> Iterator[str]:
    """Yield each name that the removed rows import, and do not mention anywhere else."""
    code = "".join(old.lines[row] for row in removed if "import " not in old.lines[row])
    for name, places in bindings(old, old.tree).places.items():
        is_import = all(isinstance(place, ast.alias) for place in places)
        if is_import and not re.search(rf"\b{name}\b", code):
            yield name


def _defined(source: Source) -> set[str]:
    """Return the functions, classes and constants of a module."""
    names: set[str] = set()
    for node in source.tree.body:
        if isinstance(node, (*DEFINITIONS, ast.Assign, ast.AnnAssign)):
            names.update(names_bound_by(node))
    return names


def _importers(plan: Plan, dotted: str) -> Iterator[str]:
    """Yield each file that will import a module, or a name in one, once the plan is written."""
    inventory = plan.inventory
    words = [word.encode() for word in dotted.split(".")[-2:]]
    for path in filter(is_python, inventory.files(dotted.partition(".")[0])):
        if path in plan.drafts:
            draft = plan.drafts[path]
            data = draft.codec.encode(draft.lines or ())
        else:
            data = inventory.baseline(path) or b""
        # A relative import from the same folder does not spell the folder's name.
        may_import = words[-1] in data and (words[0] in data or b"from ." in data)
        if may_import and path not in inventory.copies:
            source = Source(path, decode(path, data)[0])
            if source.parses and _imports(source, dotted):
                yield path


def _imports(source: Source, dotted: str) -> bool:
    for node, context in Reads(source).walk(lambda node, _: source.mentions(node, "import")):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{imported_module(source.path, node)}.{alias.name}" for alias in node.names]
        is_wanted = any(f"{name}.".startswith(f"{dotted}.") for name in names)
        if is_wanted and not context.catches_import_error:
            return True
    return False
