"""Make one layer of changes to one file, and prove the result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from patcher.blocks.block import Block
from patcher.blocks.markers import digest
from patcher.engine.change import Change
from patcher.engine.fence import Overlap, blocks_of, in_text_order, widened, with_blocks
from patcher.engine.outcome import Kind, Problem
from patcher.engine.proof import check_compiles, prove
from patcher.syntax.source import Source, unparsable
from patcher.syntax.text import is_python

_SAID_TWICE = ("keyword argument repeated", "duplicate argument")


@dataclass(frozen=True, eq=False)
class Share:
    """One patch's changes to one file."""

    template: Block
    """A block without lines, that has the fields which all the patch's blocks here share."""
    changes: Sequence[Change]
    reusable: Sequence[Block] = ()
    """Blocks in place that were made from the same code. They stay if the proof holds for them."""
    quoted: Mapping[int, str] = field(default_factory=dict)
    """Each row that the patch quotes, with the anchor or the line of a hunk that does."""

    @property
    def patch(self) -> str:
        return self.template.patch

    @property
    def adds_file(self) -> bool:
        return any(change.whole == "added" for change in self.changes)


@dataclass(frozen=True, eq=False)
class ChangedFile:
    """A Python file before and after one layer of changes, as a file check reads it."""

    old: Source
    new: Source
    removed: Mapping[int, str]
    """For each row of `old` that goes, the ID of the patch that removes it."""
    added: Mapping[int, str]
    """For each row of `new` that is new, the ID of the patch that wrote it."""
    quoted: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """For each patch, the rows of `old` that it quotes, as in `Share.quoted`."""
    blocks: Sequence[Block] = ()
    """The blocks that turn `old` into `new`, in the order of the text."""

    def old_row(self, row: int) -> int | None:
        """Return the row of `old` that a row of `new` comes from, or None if a block wrote it."""
        for block in self.blocks:
            if row < block.row:
                break
            if row < block.row + len(block.new):
                return None
            row -= block.growth
        return row


FileCheck = Callable[[ChangedFile], Iterable[Problem]]


class _Refused(Exception):
    """Some patches' changes cannot stand together. The message says why."""

    def __init__(self, kind: Kind, message: str, lines: tuple[str, ...] = ()) -> None:
        self.problem = Problem("", kind, message, lines, is_final=True)


def share_of(
    patch: str,
    changes: Sequence[Change],
    layer: int = 0,
    on: tuple[str, ...] = (),
    in_place: Sequence[Block] = (),
) -> Share:
    recipes = sorted({f"{change.edit} {change.recipe}" for change in changes if change.recipe})
    template = Block(patch, "", 0, (), (), layer, on)
    if recipes:
        template = replace(template, recipe=digest("\0".join(recipes)))

    unique: dict[object, Change] = {}
    for change in changes:
        # Two sites on one line both ask for the same line break.
        is_line_break = change.structural and not change.intent
        unique[(change.start, change.end) if is_line_break else change] = change
    ordered = sorted(unique.values(), key=lambda change: change.position)

    templates = {replace(block, edit="", row=0, old=(), new=()) for block in in_place}
    if templates == {template} and all(change.structural for change in changes):
        return Share(template, ordered, in_place)
    return Share(template, ordered)


def rewrite(
    source: Source, shares: Sequence[Share], kept: Sequence[Block], check: FileCheck
) -> tuple[list[Block], list[Problem]]:
    """Return the file's blocks for this layer, and the problems of the patches that fail here.

    `kept` are the blocks of patches that are left alone.
    """
    problems = list(_overlaps(source, shares, kept))
    failed = {problem.patch for problem in problems}
    shares = [share for share in shares if share.patch not in failed]
    if not shares:
        return list(kept), problems
    try:
        blocks, new = _proved_reusing(source, shares, kept)
    except _Refused as refusal:
        blamed = _blame(source, shares, refusal.problem)
        failed = {problem.patch for problem in blamed}
        innocent = [share for share in shares if share.patch not in failed]
        # Without their blocks, the other patches would seem to have nothing left to do.
        blocks, further = rewrite(source, innocent, kept, check)
        return blocks, [*problems, *blamed, *further]
    if is_python(source.path):
        problems += check(_changed_file(source, new, blocks, shares))
    return blocks, problems


def cannot_stand(source: Source, patch: str, reason: str) -> Problem:
    if reason.startswith(_SAID_TWICE):
        reason += ". That name is there already, so upstream may have merged the patch"
    return Problem(
        patch,
        Kind.BAD_CODE,
        f"the new code cannot stand in {source.path}: {reason}",
        file=source.path,
        is_final=True,
    )


def _overlaps(source: Source, shares: Sequence[Share], kept: Sequence[Block]) -> Iterator[Problem]:
    """Object to each two patches that share a line, or where one inserts amid the other's."""
    claims = []
    for share in shares:
        claims += [(change.rows(source), share.patch) for change in share.changes]
    claims += [(range(block.row, block.stop), block.patch) for block in kept]
    claims.sort(key=lambda claim: (claim[0].start, claim[0].stop))
    still_open: list[tuple[range, str]] = []
    for rows, patch in claims:
        still_open = [claim for claim in still_open if claim[0].stop > rows.start]
        place = f"{source.path}:{max(rows.start, 0) + 1}"
        for _, other in still_open:
            if other != patch:
                for one, rival in ((patch, other), (other, patch)):
                    message = f"changes the same lines as {rival}, with no order declared"
                    yield Problem(one, Kind.NO_ORDER, message, (place,), rival=rival)
        still_open.append((rows, patch))


def _proved_reusing(
    source: Source, shares: Sequence[Share], kept: Sequence[Block]
) -> tuple[list[Block], Source]:
    """Keep the blocks that are in place if they pass the proof. Else write them all anew."""
    try:
        return _proved(source, shares, kept)
    except _Refused:
        if not any(share.reusable for share in shares):
            raise
    return _proved(source, [replace(share, reusable=()) for share in shares], kept)


def _blame(source: Source, shares: Sequence[Share], together: Problem) -> list[Problem]:
    """Blame the patches that fail by themselves. If none does, blame them all."""
    problems = list(_fail_alone(source, [replace(share, reusable=()) for share in shares]))
    return problems or [replace(together, patch=share.patch) for share in shares]


def _fail_alone(source: Source, shares: Sequence[Share]) -> Iterator[Problem]:
    """Find the shares that fail by halving, since each try parses the whole file."""
    try:
        _proved(source, shares, ())
    except _Refused as refusal:
        if len(shares) == 1:
            yield replace(refusal.problem, patch=shares[0].patch)
        else:
            yield from _fail_alone(source, shares[: len(shares) // 2])
            yield from _fail_alone(source, shares[len(shares) // 2 :])


def _proved(
    source: Source, shares: Sequence[Share], kept: Sequence[Block]
) -> tuple[list[Block], Source]:
    """Return the blocks and the new source, or raise _Refused."""
    patches = sorted({share.patch for share in shares} | {block.patch for block in kept})
    try:
        made = {}
        for share in shares:
            made[share] = share.reusable or blocks_of(share.template, share.changes, source)
        blocks = in_text_order(chain(kept, *made.values()))
        new = with_blocks(source, blocks)
        if is_python(source.path):
            _prove_structure(source, made, blocks, new)
            check_compiles(new, _added_rows(blocks))
        return widened(blocks, source, new), new
    except Overlap as overlap:
        if len(set(overlap.patches)) == 1:
            message = "two of its sites overlap; make them one edit"
            raise _Refused(Kind.CLASH, message, (f"{source.path}:{overlap.row + 1}",)) from None
        patches = list(overlap.patches)
        reason = "they change one string or continued line"
    except RecursionError:
        reason = "it is nested too deeply"
    except SyntaxError as error:
        _refuse_if_unparsable(source)
        reason = error.msg
    if len(patches) == 1:
        raise _Refused(Kind.BAD_CODE, cannot_stand(source, patches[0], reason).message)
    whose = f"the code of {', '.join(patches)} together"
    raise _Refused(Kind.CLASH, f"{whose} cannot stand in {source.path}: {reason}")


def _refuse_if_unparsable(source: Source) -> None:
    try:
        _ = source.tree
    except SyntaxError as error:
        raise _Refused(Kind.BAD_CODE, unparsable(source, error)) from None


def _prove_structure(
    source: Source, made: Mapping[Share, Sequence[Block]], blocks: list[Block], new: Source
) -> None:
    """Prove the pattern edits. Exact text and kept blocks intend no tree, so they are left out."""
    structural_blocks: list[Block] = []
    structural_changes: list[Change] = []
    for share in sorted(made, key=lambda share: share.patch):
        changes = [change for change in share.changes if change.structural]
        structural_changes += changes
        if len(changes) == len(share.changes):
            structural_blocks += made[share]
        else:
            structural_blocks += blocks_of(share.template, changes, source)
    if not structural_changes:
        return
    structural_changes.sort(key=lambda change: change.position)
    structural_blocks = in_text_order(structural_blocks)
    if structural_blocks != blocks:
        new = with_blocks(source, structural_blocks)
    prove(source, new, [change.intent for change in structural_changes if change.intent])


def _changed_file(
    old: Source, new: Source, blocks: Sequence[Block], shares: Sequence[Share]
) -> ChangedFile:
    quoted = {share.patch: share.quoted for share in shares}
    added = {row: patch for row, patch in _added_rows(blocks).items() if patch in quoted}
    removed: dict[int, str] = {}
    for block in blocks:
        if block.patch in quoted:
            removed |= dict.fromkeys(range(block.row, block.stop), block.patch)
    return ChangedFile(old, new, removed, added, quoted, blocks)


def _added_rows(blocks: Sequence[Block]) -> dict[int, str]:
    """Return the patch of each row that one layer's blocks write."""
    rows: dict[int, str] = {}
    shift = 0
    for block in blocks:
        start = block.row + shift
        rows |= dict.fromkeys(range(start, start + len(block.new)), block.patch)
        shift += block.growth
    return rows
