"""Two patches do not insert the same code in one place, as one diff under two names would."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations

from patcher.blocks.block import Block
from patcher.checks.evidence import added_code, definition_at, labelled
from patcher.drift.verbatim import is_inside_statement, statements_of
from patcher.engine.outcome import Kind, Problem
from patcher.engine.plan import Plan
from patcher.engine.subjects import code_at

_IMPORT = re.compile(r"\s*(from|import) ")


def inserted_twice(plan: Plan) -> Iterator[Problem]:
    for path, draft in list(plan.drafts.items()):
        if len({block.patch for block in draft.blocks}) < 2:
            continue
        by_code = defaultdict(list)
        for block in draft.blocks:
            for added in added_code(path, "".join(block.old), "".join(block.new)):
                if code := _without_layout(path, added):
                    by_code[block.layer, code].append(block)
        for blocks in by_code.values():
            if len({block.patch for block in blocks}) > 1:
                yield from _in_one_place(plan, path, blocks)


def _without_layout(path: str, added: str) -> str:
    """Return some code without its layout, and without imports, which do no harm twice."""
    statements = statements_of(path, added)
    return "".join("".join(code.split()) for code in statements if not _IMPORT.match(code))


def _in_one_place(plan: Plan, path: str, blocks: list[Block]) -> Iterator[Problem]:
    """Doubt each of some equal insertions that shares its row or its function with another."""
    selected = [block for block in blocks if block.patch in plan.order.layers]
    if not selected:
        return
    source = plan.matched_source(selected[0].patch, path)
    by_place: dict[object, dict[str, Block]] = defaultdict(dict)
    for block in blocks:
        place: object = block.row
        if not is_inside_statement(source, block.row):
            place = definition_at(source, block.row) or definition_at(source, block.row - 1)
        by_place[place][block.patch] = block
    for together in by_place.values():
        for block, other in permutations(together.values(), 2):
            if block in selected:
                message = f"{other.patch} inserts the same code there, so it would run twice"
                where = plan.place(block.patch, path, block.row)
                lines = (where, *labelled("both", "".join(block.new)))
                about = code_at(source, [block.row - 1, other.row - 1])
                yield Problem(block.patch, Kind.DOUBT, message, lines, file=path, about=about)
