"""Diagnose the problems of a plan: find what became of each anchor, hunk and file that missed."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import permutations

from patcher.blocks.block import apply_blocks
from patcher.drift.candidates import Allowance, Diagnosis
from patcher.drift.corpus import Corpus, stem
from patcher.drift.lines import diagnose_hunk, diagnose_lost_file
from patcher.drift.merge import Conflict, conflict_at
from patcher.drift.scopes import Move
from patcher.drift.search import diagnose_shapes
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit, Problem
from patcher.engine.plan import Plan
from patcher.registry.patch import Edit, FileDiff, Need, Patch, Tripwire


def diagnose(plan: Plan, base: Plan | None = None) -> Mapping[Problem, Diagnosis]:
    """Return a diagnosis for each problem that can have one.

    `base` is the plan for a release that the patches fit. Code that it had already is ruled out.
    """
    layers = plan.order.layers
    failing = [outcome for outcome in plan.outcomes if outcome.fails and outcome.id in layers]
    diagnoses: dict[Problem, Diagnosis] = {}
    for layer in {layers[outcome.id] for outcome in failing}:
        corpus = _corpus(plan, layer)
        base_corpus = None
        if base:
            base_corpus = _corpus(base, layer)
        for outcome in failing:
            if outcome.patch and layers[outcome.id] == layer:
                diagnoses.update(_of_patch(outcome.patch, outcome.problems, corpus, base_corpus))
    return diagnoses


def upstream_changes(plan: Plan, base: Plan) -> Iterator[Conflict]:
    """Yield what upstream did at each site that an edit has in the base and lacks in the plan."""
    for outcome in plan.outcomes:
        for problem in outcome.problems:
            if not isinstance(problem.part, Edit) or not problem.match:
                continue
            before = _corpus(base, base.order.layers.get(outcome.id, 0))
            after = _corpus(plan, plan.order.layers[outcome.id])
            for shape in problem.part.shapes:
                old, new = before.source(shape.file), after.source(shape.file)
                if old and new and (sites := match_shape("", shape, old).sites):
                    rows = range(old.row(sites[0].start), old.row(sites[0].end - 1) + 1)
                    yield conflict_at(old, rows, new, f"the site of `{problem.part.name}`")


def _corpus(plan: Plan, layer: int) -> Corpus:
    """Return the text that the patches of a layer were matched on."""
    layered = {}
    for path, draft in plan.drafts.items():
        below = [block for block in draft.blocks if block.layer < layer]
        if below:
            layered[path] = apply_blocks(draft.document.baseline, below)
    return Corpus(plan.inventory, layer, layered)


def _of_patch(
    patch: Patch, problems: Collection[Problem], corpus: Corpus, base: Corpus | None
) -> Iterator[tuple[Problem, Diagnosis]]:
    moves = _moves_on_record(patch)
    # Edits come first, since needs and tripwires follow the code that edits show to have moved.
    for problem in sorted(problems, key=lambda problem: not isinstance(problem.part, Edit)):
        diagnosis = _of_problem(problem, corpus, base, moves)
        if diagnosis is None:
            continue
        moved = diagnosis.proposal
        if moved and moved.shape:
            moves.add(Move(moved.shape.file, moved.shape.scope, moved.file, moved.scope))
        candidates = [replace(c, line=corpus.line(c.file, c.row)) for c in diagnosis.candidates]
        yield problem, replace(diagnosis, candidates=tuple(candidates))


def _moves_on_record(patch: Patch) -> set[Move]:
    """Return the moves between the places that each edit's variants and files name."""
    moves = set()
    for edit in patch.edits:
        for one, other in permutations({(shape.file, shape.scope) for shape in edit.shapes}, 2):
            moves.add(Move(*one, *other))
    return moves


def _of_problem(
    problem: Problem, corpus: Corpus, base: Corpus | None, moves: set[Move]
) -> Diagnosis | None:
    part, match = problem.part, problem.match
    if isinstance(part, Tripwire):
        return _of_tripwire(part, corpus, moves)
    if match is None or match.message:
        return None
    if match.expected is not None and match.found > match.expected:
        return None
    if match.hunk:
        return diagnose_hunk(corpus, match.file, match.hunk)
    if match.shape and match.found:
        diagnosis = diagnose_shapes(corpus, [match.shape], base)
        return replace(diagnosis, obstacle="only some of its sites have changed", wants_base=False)
    if isinstance(part, (Edit, Need)):
        return diagnose_shapes(corpus, part.shapes, base, moves)
    if match.fit is not Fit.NO_FILE:
        return None
    if isinstance(part, FileDiff):
        return diagnose_lost_file(corpus, match.file, part.hunks)
    return diagnose_lost_file(corpus, match.file, ())


def _of_tripwire(tripwire: Tripwire, corpus: Corpus, moves: set[Move]) -> Diagnosis | None:
    """Return new allowances, if every new use of a tripwire's text is an old one that has moved."""
    package = tripwire.package or corpus.inventory.target.package
    counts = dict(corpus.inventory.occurrences(package, tripwire.text))
    moved = {(move.file, move.new_file) for move in moves}
    # Only what one file has given up may go to another, so that the sum never grows.
    spare = {file: most - counts.get(file, 0) for file, most in tripwire.allow.items()}
    allowances = []
    for file, count in counts.items():
        excess = count - tripwire.allow.get(file, 0)
        if excess <= 0:
            continue
        for origin in spare:
            if spare[origin] >= excess and ((origin, file) in moved or stem(origin) == stem(file)):
                spare[origin] -= excess
                allowances.append(Allowance(file, count, origin))
                break
        else:
            return None
    return Diagnosis(allowances=tuple(allowances))
