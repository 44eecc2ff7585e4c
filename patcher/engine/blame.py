"""Find the true cause of a miss where that is another patch, and not upstream."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from patcher.blocks.block import Block, apply_blocks
from patcher.engine.draft import Draft, Drafts
from patcher.engine.hunks import place_hunks
from patcher.engine.match import match_shape
from patcher.engine.order import Order
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem
from patcher.registry.patch import EditShape, FileDiff, Patch
from patcher.syntax.source import Source
from patcher.syntax.text import without_ends


def blame_other_patches(outcomes: Mapping[str, Outcome], drafts: Drafts, order: Order) -> None:
    """Turn each drift that a missing order explains into a conflict, and note a broken stack."""
    for outcome in outcomes.values():
        misses = [problem.match for problem in outcome.problems if problem.match]
        misses = [match for match in misses if _found_nothing(match)]
        if not (outcome.patch and misses):
            continue
        for match in misses:
            if conflict := _Miss(outcome.patch, match, drafts[match.file], order).conflict():
                outcome.problems = [conflict]
                break
        else:
            files = {match.file for match in misses}
            outcome.notes += _notes_on_stack(outcome.patch, files, outcomes)


def _found_nothing(match: Match) -> bool:
    if match.found:
        return False
    is_lost_file = isinstance(match.part, FileDiff) and match.fit is Fit.NO_FILE
    return is_lost_file or bool(match.hunk) or isinstance(match.shape, EditShape)


def _notes_on_stack(
    patch: Patch, files: set[str], outcomes: Mapping[str, Outcome]
) -> Iterator[str]:
    """Name each patch that this one follows, and that has not made its changes in these files."""
    for name in sorted(patch.follows):
        lower = outcomes.get(name)
        if lower is None:
            yield f"it follows {name}, which is not selected, so that may be the cause"
        elif lower.problems and lower.patch and not files.isdisjoint(lower.patch.paths):
            yield f"it follows {name}, which is {lower.state.value}, so mend that one first"


@dataclass(frozen=True)
class _Miss:
    """An edit or a hunk that found nothing in a file."""

    patch: Patch
    match: Match
    draft: Draft
    order: Order

    def conflict(self) -> Problem | None:
        """Return the conflict with a patch that adds or changes the missing code, if any."""
        name, path = self.patch.id, self.draft.path
        layer = self.order.layers[name]
        if rival := self._rival(layer, self._adds_the_code):
            message = f"its anchor is in code that {rival} adds, with no order declared"
            hint = f'Add `precedes = ["{name}"]` to {rival}, or `follows` to this one.'
            if self.patch.path == self.patch.diff_path:
                message = f"it builds on lines that {rival} writes, with no order declared"
                hint = "List the diffs in their order, one a line, in a file `series` beside them."
            return Problem(name, Kind.NO_ORDER, message, (hint,), rival=rival)
        for lower in range(layer):
            if rival := self._rival(lower, self._changes_the_code):
                message = f"it quotes lines that {rival} changes, with no order declared"
                return Problem(name, Kind.NO_ORDER, message, (path,), rival=rival, file=path)
        return None

    def _rival(self, layer: int, is_cause: Callable[[int, str], bool]) -> str:
        """Return the first patch of a layer that is the cause, of those with no order to ours."""
        rivals = {block.patch for block in self._blocks_in(layer)} - {self.patch.id}
        rivals = {rival for rival in rivals if not self.order.follows(self.patch.id, rival)}
        # One look with all of the layer and one with none rule out most, at little cost.
        if not rivals or self._fits(layer, self._blocks_in(layer)) == self._fits(layer, []):
            return ""
        return next((rival for rival in sorted(rivals) if is_cause(layer, rival)), "")

    def _adds_the_code(self, layer: int, rival: str) -> bool:
        theirs = [block for block in self._blocks_in(layer) if block.patch == rival]
        return self._fits(layer, theirs)

    def _changes_the_code(self, layer: int, rival: str) -> bool:
        blocks = self._blocks_in(layer)
        others = [block for block in blocks if block.patch != rival]
        return self._fits(layer, others) and not self._fits(layer, blocks)

    def _blocks_in(self, layer: int) -> list[Block]:
        return [b for b in self.draft.blocks if b.layer == layer and b.patch != self.patch.id]

    def _fits(self, layer: int, blocks: Sequence[Block]) -> bool:
        """Say whether the code is there with the lower layers, and some blocks of this one."""
        below = [block for block in self.draft.blocks if block.layer < layer]
        lines = apply_blocks(self.draft.document.baseline, [*below, *blocks])
        if lines is None:
            return False
        if self.match.hunk:
            (spots,) = place_hunks([self.match.hunk], without_ends(lines))
            return any(not spot.merged for spot in spots)
        if self.match.shape:
            return bool(match_shape("", self.match.shape, Source(self.draft.path, lines)).found)
        return True
