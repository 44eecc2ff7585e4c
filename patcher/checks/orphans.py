"""Someone's code may be left without what it belongs to, once a patch's blocks have gone."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from patcher.blocks.block import Block, apply_blocks
from patcher.blocks.neighbours import compound_blocks
from patcher.checks.modules import Modules
from patcher.engine.draft import Draft
from patcher.engine.outcome import Kind, Problem
from patcher.syntax.bindings import FUNCTIONS
from patcher.syntax.flow import suites_of
from patcher.syntax.source import Source


def continued_blocks(draft: Draft, going: list[str]) -> Iterator[Problem]:
    """Object where someone's line goes on with a statement that ended with its block."""
    document = draft.document
    if not any(block.closed for block in document.blocks):
        return
    ours = {line for block in document.blocks for line in block.new}
    for block, line in compound_blocks(document.baseline, document.blocks):
        is_going = block.patch in going and block not in draft.blocks
        if is_going and block.closed and line and line not in ours:
            yield _parted(block.patch, draft, line)


def parted_statements(old: Source, draft: Draft, going: list[str]) -> Iterator[Problem]:
    """Object where an inserted statement has gained a decorator, a clause or a last line.

    Those would pass to upstream's neighbouring code. This is for markers of format 1, which do not
    say `closed`. Only a pattern, which has a recipe, is sure to have inserted whole statements.
    """
    signed = []
    for block in draft.document.blocks:
        is_insertion = block.recipe and not block.old and block.patch in going
        signed.append(replace(block, new=(block.patch if is_insertion else "",) * len(block.new)))
    inserters = apply_blocks([""] * len(draft.document.baseline or ()), signed) or ()
    owners = draft.owners_on_disk()
    for header, ends in _headers_with_ends(old):
        patch = inserters[header]
        if patch and (theirs := [row for row in ends if not owners[row]]):
            yield _parted(patch, draft, old.lines[theirs[0]])


def _parted(patch: str, draft: Draft, line: str) -> Problem:
    message = "it takes out a statement that someone has added to"
    return Problem(patch, Kind.IN_USE, message, (draft.path, f"  {line.strip()}"))


def _headers_with_ends(source: Source) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the row of each statement and clause, with the outermost rows that belong to it."""
    for statement in _statements(source.tree):
        rows = source.rows(statement)
        if not source.is_elif(statement):
            yield statement.lineno - 1, (rows[0], rows[-1])
        for suite in suites_of(statement):
            if suite and not source.is_elif(suite[0]):
                colon = source.masked.rindex(":", 0, source.top(suite[0]))
                yield source.row(colon), (source.rows(suite[-1])[-1],)


def lost_methods(old: Source, new: Source, draft: Draft, modules: Modules) -> Iterator[Problem]:
    """Warn of a use of a method that goes. The patch may have added it for upstream's own code."""
    owners = draft.owners_on_disk()
    staying = {method.name for method in _methods(new.tree)}
    for method in _methods(old.tree):
        name, patch = method.name, owners[method.lineno - 1]
        if not patch or name in staying or name.endswith("__"):
            continue
        sources = dict(modules.sources_with(name))
        defines = rf"def {name}\(|\b{name} *(:[^=\n]+)?=(?!=)".encode()
        if any(re.search(defines, content) for content in sources.values()):
            continue
        for path, content in sources.items():
            if re.search(rf"\.{name}\b".encode(), content):
                yield Problem(
                    patch, Kind.WARNING, f"it takes out `{name}`, which {path} still uses"
                )


def lost_copies(draft: Draft) -> Iterator[Problem]:
    """Object where a block goes that was written in another file, or one of two equal ones."""
    before = Counter(map(_wherever, draft.document.blocks))
    after = Counter(map(_wherever, draft.blocks))
    copies = [block for block, times in after.items() if times < before[block]]
    copies += [block for block in draft.document.copied_blocks if block not in draft.blocks]
    for block in copies:
        message = f"`{block.edit}` stands at a place in {draft.path} that it does not name"
        advice = "If that is your copy of patched code, delete the marker lines in the copy."
        yield Problem(block.patch, Kind.IN_USE, message, (advice,))


def _wherever(block: Block) -> Block:
    return replace(block, row=0)


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    for suite in suites_of(node):
        for statement in suite:
            yield statement
            yield from _statements(statement)


def _methods(tree: ast.Module) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef]:
    for statement in _statements(tree):
        if isinstance(statement, ast.ClassDef):
            yield from (node for node in statement.body if isinstance(node, FUNCTIONS))
