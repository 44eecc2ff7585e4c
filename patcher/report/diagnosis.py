"""A diagnosis as people and programs read it: where the code is, and how it differs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import pairwise, zip_longest
from textwrap import dedent

from patcher.drift.candidates import Candidate, Diagnosis
from patcher.drift.likeness import TOKEN
from patcher.engine.outcome import Kind, Outcome, Problem
from patcher.registry.patch import FileDiff
from patcher.report.console import Prose, Span
from patcher.syntax.differences import exact_differences

_MOST_LINES = 4
_WIDTH = 88
_CONTEXT = 24
"""Of a line that is too wide, only this many characters are shown on each side of a difference."""

Piece = tuple[str, bool]
"""A piece of a line, and whether it differs from the other line."""


def problem_lines(problem: Problem, diagnosis: Diagnosis) -> Iterator[list[Span]]:
    """Yield a problem's lines, less a bare path that the diagnosis repeats, then the diagnosis."""
    repeated = [candidate.file for candidate in diagnosis.candidates[:1]]
    for line in problem.lines:
        if line not in repeated:
            yield [Prose(line, hang=2)]
    yield from diagnosis_lines(diagnosis)


def next_step(
    drifted: Sequence[Outcome], diagnoses: Mapping[Problem, Diagnosis], arguments: Sequence[str]
) -> str:
    """Return the one thing to do next about the patches that have drifted."""
    first = drifted[0]
    if len(drifted) > 1:
        words = ["rebase", "--write"]
    elif _may_be_rebased(first, diagnoses):
        words = ["rebase", first.id, "--write"]
    elif first.patch and any(p.kind in (Kind.NEED, Kind.TRIPWIRE) for p in first.problems):
        return f"Next, mend it by hand: {first.patch.path}"
    else:
        words = ["edit", first.id]
    return f"Next: `{' '.join(['patcher', *words, *arguments])}`"


def _may_be_rebased(outcome: Outcome, diagnoses: Mapping[Problem, Diagnosis]) -> bool:
    """Return whether `rebase`, which has a base, may mend a patch or find it merged."""
    if any(isinstance(problem.part, FileDiff) for problem in outcome.problems):
        return True
    found = diagnoses_of(outcome, diagnoses)
    return any(each.can_rebase or each.wants_base or each.looks_fixed for each in found)


def diagnoses_of(outcome: Outcome, diagnoses: Mapping[Problem, Diagnosis]) -> list[Diagnosis]:
    return [diagnoses[problem] for problem in outcome.problems if problem in diagnoses]


def diagnosis_lines(diagnosis: Diagnosis) -> Iterator[list[Span]]:
    for allowance in diagnosis.allowances:
        moved = f"{allowance.origin} may have it, and that code has moved to {allowance.file}"
        yield [Prose(moved, hang=2)]
    if not diagnosis.candidates and not diagnosis.allowances:
        yield ["no likely place was found"]
    for candidate in diagnosis.candidates:
        yield [Prose(_headline(candidate, diagnosis), hang=2)]
        yield from _comparison(candidate)
    if diagnosis.obstacle and any(c.shape and not c.is_fix for c in diagnosis.candidates):
        yield [Prose(f"not certain enough to re-anchor: {diagnosis.obstacle}", hang=2)]


def diagnosis_json(diagnosis: Diagnosis) -> dict[str, object]:
    return {
        "can_rebase": diagnosis.can_rebase,
        "obstacle": diagnosis.obstacle,
        "candidates": list(map(_candidate_json, diagnosis.candidates)),
        "allowances": list(map(asdict, diagnosis.allowances)),
    }


def _candidate_json(candidate: Candidate) -> dict[str, object]:
    return {
        "file": candidate.file,
        "line": candidate.line,
        "scope": candidate.scope,
        "wanted": candidate.wanted,
        "found": candidate.found,
        "likeness": round(candidate.likeness, 2),
        "looks_upstream": candidate.is_fix,
    }


def _headline(candidate: Candidate, diagnosis: Diagnosis) -> str:
    shape = candidate.shape
    place = f"{candidate.file}:{candidate.line}"
    is_first = candidate is diagnosis.candidates[0]
    is_unchanged = candidate.wanted == candidate.found
    where = ""
    if shape and (shape.file, shape.scope) != (candidate.file, candidate.scope):
        if is_unchanged and diagnosis.can_rebase:
            if shape.scope == candidate.scope:
                return f"it has moved to {place}"
            return f"it is now in {candidate.scope}, at {place}"
        if candidate.scope:
            where = f", in {candidate.scope}"
    if candidate.is_fix:
        return f"{place} looks like upstream's own fix{where}"
    if is_unchanged and is_first:
        return f"{place} has it{where}"
    if is_unchanged:
        return f"{place} has it too{where}"
    if is_first:
        return f"{place} is the nearest{where}"
    return f"{place} is as near{where}"


def _comparison(candidate: Candidate) -> Iterator[list[Span]]:
    """Yield the lines of the anchor and of the candidate that differ, in pairs."""
    pairs = _differing_lines(candidate.wanted, candidate.found)
    label = "  wanted  "
    if candidate.is_fix:
        label = "  patch   "
    for wanted, found in pairs[:_MOST_LINES]:
        if wanted is None:
            yield ["  added   ", (found or "", "green")]
        elif found is None:
            yield ["  gone    ", (wanted, "red")]
        else:
            ours, theirs = _pieces(wanted, found)
            yield [label, *_spans(ours, "bold red")]
            yield ["  found   ", *_spans(theirs, "bold green")]
            if carets := _carets(theirs):
                yield [" " * len(label), (carets, "green")]
    if len(pairs) > _MOST_LINES:
        yield [f"  and {len(pairs) - _MOST_LINES} more that differ"]


def _differing_lines(wanted: str, found: str) -> list[tuple[str | None, str | None]]:
    """Return the lines that differ, both as they stand or, if fewer then differ, dedented."""
    as_they_stand = _paired(wanted, found)
    dedented = _paired(dedent(wanted), dedent(found))
    # If no dedented line differs, the indentation is the difference.
    if dedented and len(dedented) <= len(as_they_stand):
        return dedented
    return as_they_stand


def _paired(wanted: str, found: str) -> list[tuple[str | None, str | None]]:
    ours, theirs = wanted.strip("\n").split("\n"), found.strip("\n").split("\n")
    pairs: list[tuple[str | None, str | None]] = []
    for our_rows, their_rows in exact_differences(ours, theirs):
        pairs += zip_longest((ours[at] for at in our_rows), (theirs[at] for at in their_rows))
    return pairs


def _pieces(wanted: str, found: str) -> tuple[list[Piece], list[Piece]]:
    """Cut both lines where they begin and cease to differ. What fills a hole is no difference."""
    ours, theirs = list(TOKEN.finditer(wanted)), list(TOKEN.finditer(found))
    our_edges: list[int] = []
    their_edges: list[int] = []
    for our_span, their_span in exact_differences(TOKEN.findall(wanted), TOKEN.findall(found)):
        gone, added = [ours[at] for at in our_span], [theirs[at] for at in their_span]
        if len(gone) == 1 and gone[0][0].startswith("$"):
            continue
        if gone:
            our_edges += [gone[0].start(), gone[-1].end()]
        if added:
            their_edges += [added[0].start(), added[-1].end()]
        elif their_span.start:
            their_edges += [theirs[their_span.start - 1].end()] * 2
        else:
            their_edges += [0, 0]
    is_wide = max(len(wanted), len(found)) > _WIDTH
    return _cut(wanted, our_edges, is_wide), _cut(found, their_edges, is_wide)


def _cut(text: str, edges: Sequence[int], shorten: bool) -> list[Piece]:
    """Cut a line at the edges of its differences, and perhaps shorten what lies between them."""
    pieces = []
    for number, (start, end) in enumerate(pairwise([0, *edges, len(text)])):
        piece = text[start:end]
        differs = number % 2 == 1
        head = tail = ""
        if number > 0:
            head = piece[:_CONTEXT]
        if number < len(edges):
            tail = piece[-_CONTEXT:]
        if shorten and edges and not differs and len(piece) > len(f"{head}...{tail}"):
            piece = f"{head}...{tail}"
        pieces.append((piece, differs))
    return pieces


def _spans(pieces: Sequence[Piece], style: str) -> Iterator[Span]:
    for text, differs in pieces:
        if differs:
            yield text, style
        else:
            yield text


def _carets(pieces: Sequence[Piece]) -> str:
    """Return carets under what differs, for a log without colour. One marks something gone."""
    carets = ""
    column = 0
    for text, differs in pieces:
        if differs:
            carets = carets.ljust(column) + "^" * max(len(text), 1)
        column += len(text)
    return carets
