"""What new code imports from a patched package exists there."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from patcher.checks.modules import Modules
from patcher.engine.draft import Draft
from patcher.engine.outcome import Goal, Kind, Problem
from patcher.engine.plan import Plan
from patcher.syntax.bindings import imported_module
from patcher.syntax.reads import Context, Reads
from patcher.syntax.source import Source
from patcher.syntax.text import Lines, is_python


@dataclass(frozen=True)
class Import:
    """One module or name that new code imports."""

    patch: str
    module: str
    name: str
    """The name that is taken from the module, or "" if there is none."""
    alias: ast.alias

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def complaint(self) -> str:
        """The message for an import that would fail."""
        what = self.module
        if self.name:
            what = f"`{self.name}` from {self.module}"
        return f"the new code imports {what}, which is not there"


def missing_imports(plan: Plan) -> Iterator[Problem]:
    # A patch that has failed has not written all that its other files import.
    sound = {o.id for o in plan.outcomes if o.goal is Goal.APPLY and not o.problems}
    modules = Modules(plan)
    for draft in plan.drafts.values():
        for new in new_imports(draft, draft.source()):
            is_checked = new.patch in sound and new.package in modules.patched
            if is_checked and modules.lacks(new.module, new.name):
                path = draft.path
                yield Problem(new.patch, Kind.BAD_CODE, new.complaint, (path,), file=path)


def new_imports(draft: Draft, source: Source | None) -> Iterator[Import]:
    """Yield each import that a patch writes in a file, unless its failure is caught."""
    if not (source and is_python(draft.path) and draft.blocks):
        return
    owners = draft.owners()
    spans = list(rows_of_new_imports(source, owners))
    if not spans:
        return
    source = _enough_for(spans, source)

    def is_new(node: ast.stmt, _: Context) -> bool:
        rows = source.rows(node)
        return any(owners[rows.start : rows.stop])

    try:
        nodes = list(Reads(source).walk(is_new))
    except SyntaxError:  # the blocks of a patch that is left alone, in a file that someone broke
        return
    for node, context in nodes:
        if context.catches_import_error or not isinstance(node, (ast.Import, ast.ImportFrom)):
            continue
        for alias in node.names:
            patch = owners[alias.lineno - 1] or owners[node.lineno - 1]
            if isinstance(node, ast.Import):
                yield Import(patch, alias.name, "", alias)
            else:
                yield Import(patch, imported_module(draft.path, node), alias.name.strip("*"), alias)


def rows_of_new_imports(source: Source, owners: Lines) -> Iterator[range]:
    """Yield the rows of each import that a patch has a part in. This parses nothing."""
    for found in re.finditer(r"import\b[ \t]*(?:\([^)]*\)|(?:\\\r?\n|.)*)", source.masked):
        rows = range(source.row(found.start()), source.row(found.end()) + 1)
        if any(owners[rows.start : rows.stop]):
            yield rows


def _enough_for(spans: Sequence[range], source: Source) -> Source:
    """Return the source with only some imports, if no statement holds them. That parses quickly."""
    lines = ["\n"] * len(source.lines)
    for rows in spans:
        is_at_margin = source.lines[rows.start].startswith(("import ", "from "))
        if not (is_at_margin and source.takes_marker(rows.start)):
            return source
        lines[rows.start : rows.stop] = source.lines[rows.start : rows.stop]
    imports_alone = Source(source.path, lines)
    if imports_alone.parses:
        return imports_alone
    return source
