"""Make one layer of changes to one file, and prove the result."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from patcher.blocks.block import Block
from patcher.blocks.markers import digest
from patcher.engine.edits.change import Change
from patcher.engine.edits.fence import (
    Claim,
    Overlap,
    blocks_of,
    claim_of,
    in_text_order,
    overlaps,
    widened,
    with_blocks,
)
from patcher.engine.edits.proof import check_compiles, prove
from patcher.engine.outcome import Problem, State
from patcher.syntax.names import Import, check_names
from patcher.syntax.source import Source, unparsable
from patcher.syntax.text import is_python


@dataclass(frozen=True, eq=False)
class Share:
    """One patch's part in a file."""

    stamp: Block
    """What all its blocks have in common."""
    changes: Sequence[Change]
    previous: Sequence[Block]
    """Blocks in place that were made from the same code, to be kept if the proof holds for them."""

    @property
    def patch(self) -> str:
        return self.stamp.patch


@dataclass
class Rewritten:
    blocks: list[Block] = field(default_factory=list)
    problems: dict[str, list[Problem]] = field(default_factory=lambda: defaultdict(list))
    imports: list[Import] = field(default_factory=list)


def share_of(
    patch: str,
    layer: int,
    on: tuple[str, ...],
    changes: Sequence[Change],
    in_place: Sequence[Block],
) -> Share:
    recipes = "\0".join(sorted({f"{c.edit} {c.recipe}" for c in changes if c.recipe}))
    stamp = Block(patch, "", 0, (), (), layer, on, recipes and digest(recipes))
    # Two sites on one line both ask for that line to be broken up.
    unique = {(c.start, c.end) if c.structural and not c.intent else c: c for c in changes}
    ordered = sorted(unique.values(), key=lambda change: change.position)
    stamps = {replace(block, edit="", row=0, old=(), new=()) for block in in_place}
    is_reusable = stamps == {stamp} and all(change.structural for change in changes)
    return Share(stamp, ordered, in_place if is_reusable else ())


def rewrite(source: Source, shares: Sequence[Share], kept: Sequence[Block]) -> Rewritten:
    """`kept` are the blocks of patches that are left alone."""
    result = Rewritten(list(kept))
    claims = [claim_of(s.patch, change, source) for s in shares for change in s.changes]
    for overlap in overlaps([*claims, *(Claim(b.patch, b.row, b.stop) for b in kept)]):
        for patch, rival in {overlap.patches, overlap.patches[::-1]}:
            result.problems[patch].append(_overlapping(source, overlap.row, patch, rival))
    shares = [share for share in shares if share.patch not in result.problems]
    if not shares:
        return result

    fresh = [replace(share, previous=()) for share in shares]
    for attempt in (shares, fresh) if any(share.previous for share in shares) else (fresh,):
        proved = _try(source, attempt, kept)
        if not isinstance(proved, Problem):
            result.blocks, new = proved
            _check_new_code(source, new, {share.patch for share in shares}, result)
            return result
        together = proved
    # Blame those that fail by themselves, else all of them together.
    alone = {share.patch: _try(source, [share], ()) for share in fresh}
    guilty = {patch: tried for patch, tried in alone.items() if isinstance(tried, Problem)}
    for patch, problem in (guilty or dict.fromkeys(alone, together)).items():
        result.problems[patch].append(problem)
    return result


def cannot_stand(source: Source, reason: str, patches: Sequence[str]) -> Problem:
    if len(patches) == 1:
        return Problem(State.DRIFTED, f"the new code cannot stand in {source.path}: {reason}")
    whose = f"the code of {', '.join(patches)} together"
    return Problem(State.CONFLICT, f"{whose} cannot stand in {source.path}: {reason}")


def _try(
    source: Source, shares: Sequence[Share], kept: Sequence[Block]
) -> tuple[list[Block], Source] | Problem:
    patches = sorted({*(share.patch for share in shares), *(block.patch for block in kept)})
    try:
        made = {s: s.previous or blocks_of(s.stamp, s.changes, source) for s in shares}
        blocks = in_text_order([*kept, *chain(*made.values())])
        new = with_blocks(source, blocks)
        if is_python(source.path):
            _prove_structure(source, made, blocks, new)
            check_compiles(new, _new_rows(blocks))
        return widened(blocks, source, new), new
    except Overlap as overlap:
        one, other = overlap.patches
        if one == other:
            return _overlapping(source, overlap.row, one, one)
        return cannot_stand(source, "they change one string or continued line", [one, other])
    except RecursionError:
        return cannot_stand(source, "it is nested too deeply", patches)
    except SyntaxError as error:
        reason = error.msg
    try:
        _ = source.tree
    except SyntaxError as broken:
        return Problem(State.DRIFTED, unparsable(source, broken))
    return cannot_stand(source, reason, patches)


def _prove_structure(
    source: Source, made: Mapping[Share, Sequence[Block]], blocks: list[Block], new: Source
) -> None:
    """Exact text and others' blocks intend no tree, so the proof is of the rest without them."""
    structural, changes = list[Block](), list[Change]()
    for share in sorted(made, key=lambda share: share.patch):
        own = [change for change in share.changes if change.structural]
        is_all = len(own) == len(share.changes)
        structural += made[share] if is_all else blocks_of(share.stamp, own, source)
        changes += own
    if changes:
        changes.sort(key=lambda change: change.position)
        alone = in_text_order(structural)
        result = new if alone == blocks else with_blocks(source, alone)
        prove(source, result, [change.intent for change in changes if change.intent])


def _overlapping(source: Source, row: int, patch: str, rival: str) -> Problem:
    message = f"changes the same lines as {rival}, with no order declared"
    if patch == rival:
        message = "two of its sites overlap; make them one edit"
    return Problem(State.CONFLICT, message, (f"{source.path}:{row + 1}",))


def _check_new_code(old: Source, new: Source, patches: set[str], result: Rewritten) -> None:
    if not is_python(new.path):
        return
    owners = {row: patch for row, patch in _new_rows(result.blocks).items() if patch in patches}
    ours = (block for block in result.blocks if block.patch in patches)
    removed = {row: block.patch for block in ours for row in range(block.row, block.stop)}
    unbound, result.imports = check_names(old, new, removed, owners)
    for found in unbound:
        lines = [new.path, f"  {new.lines[found.row].strip()}"]
        if found.module:
            lines.append(f'Import it; in an [[edit]], with `imports = ["import {found.module}"]`.')
        result.problems[found.patch].append(Problem(State.DRIFTED, found.message, tuple(lines)))


def _new_rows(layer: Sequence[Block]) -> Mapping[int, str]:
    """The patch of each row that a layer's blocks have written."""
    rows, shift = dict[int, str](), 0
    for block in layer:
        start = block.row + shift
        rows |= dict.fromkeys(range(start, start + len(block.new)), block.patch)
        shift += len(block.new) - len(block.old)
    return rows
