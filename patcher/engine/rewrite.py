"""Make one layer of changes to one file, and prove the result."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from patcher.engine.blocks import Block
from patcher.engine.change import Change
from patcher.engine.fence import (
    Claim,
    Overlap,
    blocks_of,
    claim_of,
    in_text_order,
    overlaps,
    widened,
    with_blocks,
)
from patcher.engine.markers import digest
from patcher.engine.names import Import, check_names
from patcher.engine.outcome import Problem, State
from patcher.engine.proof import check_compiles, prove
from patcher.engine.source import Source, is_python
from patcher.engine.survey import unparsable


@dataclass(frozen=True, eq=False)
class Share:
    """One patch's part in a file."""

    stamp: Block
    """What all its blocks have in common."""
    changes: Sequence[Change]
    previous: Sequence[Block]
    """Its blocks that are in place, intact."""

    @property
    def is_reusable(self) -> bool:
        """Whether the blocks in place were made from the same code. The proof decides the rest."""
        made_alike = (
            replace(b, edit="", row=0, old=(), new=()) == self.stamp for b in self.previous
        )
        return bool(self.previous) and all(made_alike) and all(c.structural for c in self.changes)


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
    previous: Sequence[Block],
) -> Share:
    recipes = "\0".join(sorted({f"{c.edit} {c.recipe}" for c in changes if c.recipe}))
    stamp = Block(patch, "", 0, (), (), layer, on, recipes and digest(recipes))
    # Two sites on one line both ask for that line to be broken up.
    unique = {(c.start, c.end) if c.structural and not c.intent else c: c for c in changes}
    return Share(stamp, sorted(unique.values(), key=lambda change: change.position), previous)


def rewrite(source: Source, shares: Sequence[Share], kept: Sequence[Block]) -> Rewritten:
    """`kept` are the blocks of patches that are left alone."""
    result = Rewritten(list(kept))
    claims = [claim_of(s.stamp.patch, change, source) for s in shares for change in s.changes]
    for overlap in overlaps([*claims, *(Claim(b.patch, b.row, b.stop) for b in kept)]):
        _blame_overlap(overlap, source, result)
    shares = [share for share in shares if share.stamp.patch not in result.problems]
    if not shares:
        return result

    for reuse in dict.fromkeys((any(share.is_reusable for share in shares), False)):
        try:
            result.blocks, new = _proved(source, shares, kept, reuse)
        except (SyntaxError, Overlap, RecursionError):
            continue
        _check_new_code(source, new, {share.stamp.patch for share in shares}, result)
        return result
    _blame(source, shares, kept, result)
    return result


def _proved(
    source: Source, shares: Sequence[Share], kept: Sequence[Block], reuse: bool
) -> tuple[list[Block], Source]:
    made = {
        share: share.previous
        if reuse and share.is_reusable
        else blocks_of(share.stamp, share.changes, source)
        for share in shares
    }
    blocks = in_text_order([*kept, *(block for some in made.values() for block in some)])
    new = with_blocks(source, blocks)
    if is_python(source.path):
        # Exact text and others' blocks intend no tree, so the proof is of the rest without them.
        structural = [
            block
            for share, some in made.items()
            for block in (
                some
                if all(change.structural for change in share.changes)
                else blocks_of(share.stamp, [c for c in share.changes if c.structural], source)
            )
        ]
        changes = sorted(
            (
                change
                for share in sorted(shares, key=lambda s: s.stamp.patch)
                for change in share.changes
            ),
            key=lambda change: change.position,
        )
        if intents := [change.intent for change in changes if change.intent]:
            alone = in_text_order(structural)
            prove(source, new if alone == blocks else with_blocks(source, alone), intents)
        check_compiles(new, new_rows(blocks))
    return widened(blocks, source, new), new


def _blame_overlap(overlap: Overlap, source: Source, result: Rewritten) -> None:
    one, other = overlap.patches
    where = f"{source.path}:{overlap.row + 1}"
    for patch, rival in {(one, other), (other, one)}:
        message = f"changes the same lines as {rival}, with no order declared"
        if patch == rival:
            message = "two of its sites overlap; make them one edit"
        if all(problem.message != message for problem in result.problems[patch]):
            result.problems[patch].append(Problem(State.CONFLICT, message, (where,)))


def _blame(
    source: Source, shares: Sequence[Share], kept: Sequence[Block], result: Rewritten
) -> None:
    """Find out whose changes fail: those that do by themselves, else all of them together."""
    for group, beside in (*(([share], ()) for share in shares), (shares, kept)):
        if group is shares and result.problems:
            return
        try:
            _proved(source, group, beside, reuse=False)
        except Overlap as overlap:
            _blame_overlap(overlap, source, result)
        except (SyntaxError, RecursionError) as error:
            names = sorted({*(s.stamp.patch for s in group), *(block.patch for block in beside)})
            state = State.DRIFTED if len(names) == 1 else State.CONFLICT
            message = _why_not(source, error, names)
            for share in group:
                result.problems[share.stamp.patch].append(Problem(state, message))


def _why_not(source: Source, error: Exception, patches: list[str]) -> str:
    try:
        _ = source.tree
    except SyntaxError as broken:
        return unparsable(source, broken)
    whose = "the new code" if len(patches) == 1 else f"the code of {', '.join(patches)} together"
    reason = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
    return f"{whose} cannot stand in {source.path}: {reason}"


def _check_new_code(old: Source, new: Source, patches: set[str], result: Rewritten) -> None:
    if not is_python(new.path):
        return
    owners = {row: patch for row, patch in new_rows(result.blocks).items() if patch in patches}
    ours = (block for block in result.blocks if block.patch in patches)
    removed = {row: block.patch for block in ours for row in range(block.row, block.stop)}
    unbound, result.imports = check_names(old, new, removed, owners)
    for found in unbound:
        lines = (new.path, f"  {new.lines[found.row].strip()}")
        result.problems[found.patch].append(Problem(State.DRIFTED, found.message, lines))


def new_rows(layer: Sequence[Block]) -> Mapping[int, str]:
    """The patch of each row that a layer's blocks have written."""
    rows, shift = dict[int, str](), 0
    for block in layer:
        rows |= dict.fromkeys(
            range(block.row + shift, block.row + shift + len(block.new)), block.patch
        )
        shift += len(block.new) - len(block.old)
    return rows
