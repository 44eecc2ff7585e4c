"""Give each problem of a plan that can have one its diagnosis."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

from patcher.blocks.block import apply_blocks
from patcher.drift.anchors import diagnose_shapes
from patcher.drift.corpus import Corpus
from patcher.drift.hunks import diagnose_hunk, diagnose_lost_file
from patcher.drift.kinship import Move
from patcher.drift.result import Diagnosis
from patcher.drift.tripwires import diagnose_tripwire
from patcher.engine.outcome import Fit, Match, Outcome
from patcher.engine.plan import Plan
from patcher.registry.patch import Edit, Need, Patch


def diagnose(plan: Plan, base: Plan | None = None) -> Plan:
    """`base` is the plan for a release that the patches fit, to rule out what it had already."""
    failing = [o for o in plan.outcomes if o.fails and o.id in plan.layers]
    diagnosed = {}
    for layer in {plan.layers[outcome.id] for outcome in failing}:
        corpus, earlier = _corpus(plan, layer), _corpus(base, layer) if base else None
        for outcome in (o for o in failing if plan.layers[o.id] == layer):
            diagnosed[outcome.id] = _diagnosed(outcome, corpus, earlier)
    return replace(plan, outcomes=tuple(diagnosed.get(o.id, o) for o in plan.outcomes))


def _corpus(plan: Plan, layer: int) -> Corpus:
    """The text that the patches of a layer were matched on."""
    layered = {
        path: apply_blocks(draft.document.base, below)
        for path, draft in plan.drafts.items()
        if (below := [block for block in draft.blocks if block.layer < layer])
    }
    return Corpus(plan.inventory, layer, layered)


def _diagnosed(outcome: Outcome, corpus: Corpus, earlier: Corpus | None) -> Outcome:
    patch, problems = outcome.patch, list(outcome.problems)
    if patch is None:
        return outcome
    moves = set(_moves_in(patch))

    def is_of_edit(number: int) -> bool:
        finding = problems[number].finding
        return bool(finding and finding.shape and finding.shape.action)

    # Edits first: needs and tripwires follow the code that those show to have moved.
    for number in sorted(range(len(problems)), key=is_of_edit, reverse=True):
        problem, diagnosis = problems[number], None
        if problem.finding:
            diagnosis = _of_finding(problem.finding, patch, corpus, earlier, moves)
        elif tripwire := problem.tripwire:
            package = tripwire.package or corpus.inventory.target.package
            counts = dict(corpus.inventory.occurrences(package, tripwire.text))
            diagnosis = diagnose_tripwire(tripwire, counts, {(m.file, m.new_file) for m in moves})
        if diagnosis:
            if (moved := diagnosis.proposal) and moved.shape:
                moves.add(Move(moved.shape.file, moved.shape.scope, moved.file, moved.scope))
            lined = (replace(c, line=corpus.line(c.file, c.row)) for c in diagnosis.candidates)
            problems[number] = replace(problem, diagnosis=replace(diagnosis, candidates=(*lined,)))
    return replace(outcome, problems=tuple(problems))


def _moves_in(patch: Patch) -> Iterator[Move]:
    """The moves that the edits' variants and candidate files have on record."""
    for edit in patch.edits:
        for one, other in permutations({(shape.file, shape.scope) for shape in edit.shapes}, 2):
            yield Move(*one, *other)


def _of_finding(
    finding: Match, patch: Patch, corpus: Corpus, earlier: Corpus | None, moves: set[Move]
) -> Diagnosis | None:
    has_too_many = finding.expected is not None and finding.found > finding.expected
    if finding.message or has_too_many:
        return None
    if finding.hunk:
        return diagnose_hunk(corpus, finding.file, finding.hunk)
    if finding.shape is None:
        hunks = [h for d in patch.diffs if finding.file in (d.file, d.origin) for h in d.hunks]
        return (
            diagnose_lost_file(corpus, finding.file, hunks) if finding.fit is Fit.NO_FILE else None
        )
    parts: tuple[Edit | Need, ...] = (*patch.edits, *patch.needs)
    shapes = next(part.shapes for part in parts if finding.shape in part.shapes)
    if finding.found:
        diagnosis = diagnose_shapes(corpus, [finding.shape], earlier)
        return replace(diagnosis, obstacle="only some of its sites have changed", wants_base=False)
    return diagnose_shapes(corpus, shapes, earlier, moves)
