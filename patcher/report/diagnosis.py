"""A diagnosis as people and programs read it: where the code is, and how it differs."""

import shlex
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from textwrap import dedent
from typing import Any

from patcher.drift.likeness import TOKEN
from patcher.drift.result import Candidate, Diagnosis
from patcher.engine.outcome import Outcome, Problem
from patcher.report.console import Span

_MOST_LINES = 4
_WIDTH, _CONTEXT = 88, 24
"""A longer line is shown with no more than this much of what is the same on each side."""

Piece = tuple[str, bool]
"""Text, and whether it differs."""


def problem_lines(problem: Problem, diagnosis: Diagnosis) -> Iterator[list[Span]]:
    """The problem's own lines, but for a bare path that the diagnosis gives with its line."""
    shown = {candidate.file for candidate in diagnosis.candidates[:1]}
    yield from (list[Span]([line]) for line in problem.lines if line not in shown)
    yield from diagnosis_lines(diagnosis)


def advice(drifted: Sequence[Outcome], arguments: Sequence[str]) -> Iterator[str]:
    """`rebase` where it has something to propose; else what is left to do by hand."""
    for outcome in drifted:
        diagnoses = [problem.diagnosis for problem in outcome.problems if problem.diagnosis]
        rebase = " ".join(["patcher rebase", outcome.id, *arguments])
        if any(diagnosis.can_rebase for diagnosis in diagnoses):
            yield f"Re-anchor with `{rebase}`."
        elif any(diagnosis.wants_base for diagnosis in diagnoses):
            yield f"Try `{rebase}`: it compares with the last release that fits."
        else:
            yield from by_hand(outcome)


def by_hand(outcome: Outcome) -> Iterator[str]:
    """The way on for a drifted patch that `rebase` cannot mend."""
    patch, name = outcome.patch, outcome.id
    if patch is None:
        return
    is_diff = bool(patch.diffs) and any(p.finding and not p.finding.shape for p in outcome.problems)
    diagnoses = (problem.diagnosis for problem in outcome.problems if problem.diagnosis)
    if any(candidate.is_fix for diagnosis in diagnoses for candidate in diagnosis.candidates):
        way = "drop it from the diff" if is_diff else "quote it under `fixed`"
        yield f"If that is the fix that {name} makes, {way}: {patch.path}"
    elif is_diff:
        diff = patch.path if patch.path.suffix != ".toml" else "FILE"
        yield f"{name} is a diff. Give it anchors on a release that it fits, and rebase those:"
        yield f"  patcher new NEW-ID --from-diff {shlex.quote(str(diff))} --base vllm==VERSION"
    elif patch.built_in:
        yield f"{name} is built in: a newer patcher may know this release."
    else:
        yield f"{name} needs mending by hand: {patch.path}"


def diagnosis_lines(diagnosis: Diagnosis) -> Iterator[list[Span]]:
    for allowance in diagnosis.allowances:
        yield [f"{allowance.origin} may have it, and that code has moved to {allowance.file}"]
    if not (diagnosis.candidates or diagnosis.allowances):
        yield ["nothing is near, in this file or in any other"]
    for number, candidate in enumerate(diagnosis.candidates):
        yield [_headline(candidate, number == 0, diagnosis.can_rebase)]
        yield from _comparison(candidate)
    if diagnosis.obstacle and any(c.shape and not c.is_fix for c in diagnosis.candidates):
        yield [f"not certain enough to re-anchor: {diagnosis.obstacle}"]


def diagnosis_json(diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        "can_rebase": diagnosis.can_rebase,
        "obstacle": diagnosis.obstacle,
        "candidates": [
            {
                "file": candidate.file,
                "line": candidate.line,
                "scope": candidate.scope,
                "wanted": candidate.wanted,
                "found": candidate.found,
                "likeness": round(candidate.likeness, 2),
                "looks_upstream": candidate.is_fix,
            }
            for candidate in diagnosis.candidates
        ],
        "allowances": [vars(allowance) for allowance in diagnosis.allowances],
    }


def _headline(candidate: Candidate, is_first: bool, is_certain: bool) -> str:
    shape, place = candidate.shape, f"{candidate.file}:{candidate.line}"
    has_moved = shape and (shape.file, shape.scope) != (candidate.file, candidate.scope)
    where = f", in {candidate.scope}" if has_moved and candidate.scope else ""
    if candidate.is_fix:
        return f"{place} looks like upstream's own fix{where}"
    if candidate.wanted != candidate.found:
        return f"{place} is {'the nearest' if is_first else 'as near'}{where}"
    if not (shape and has_moved and is_certain):
        return f"{place} has it{'' if is_first else ' too'}{where}"
    if shape.scope == candidate.scope:
        return f"it has moved to {place}"
    return f"it is now in {candidate.scope}, at {place}"


def _comparison(candidate: Candidate) -> Iterator[list[Span]]:
    """The lines that differ, in pairs."""
    texts = candidate.wanted, candidate.found
    if dedent(texts[0]) != dedent(texts[1]):  # else the indentation is the difference
        texts = dedent(texts[0]), dedent(texts[1])
    wanted, found = (text.strip("\n").split("\n") for text in texts)
    pairs = [
        pair
        for tag, a, b, c, d in SequenceMatcher(None, wanted, found, autojunk=False).get_opcodes()
        if tag != "equal"
        for pair in zip_longest(wanted[a:b], found[c:d])
    ]
    label = "patch " if candidate.is_fix else "wanted"
    for one, other in pairs[:_MOST_LINES]:
        if one is None or other is None:
            yield (
                ["  added   ", (other, "green")]
                if other is not None
                else ["  gone    ", (one, "red")]
            )
            continue
        ours, theirs = _pieces(one, other)
        yield [f"  {label}  ", *_spans(ours, "bold red")]
        yield ["  found   ", *_spans(theirs, "bold green")]
        if marks := _marks(theirs):
            yield [" " * 10, (marks, "green")]
    if (more := len(pairs) - _MOST_LINES) > 0:
        yield [f"  and {more} more that differ"]


def _pieces(wanted: str, found: str) -> tuple[list[Piece], list[Piece]]:
    """Both lines, cut where they begin and cease to differ. What fills a hole is no difference."""
    a, b = (list(TOKEN.finditer(text)) for text in (wanted, found))
    matcher = SequenceMatcher(None, [t[0] for t in a], [t[0] for t in b], autojunk=False)
    changes = [
        (a[i:j], b[k:m], b[k - 1].end() if k else 0)
        for tag, i, j, k, m in matcher.get_opcodes()
        if tag != "equal" and not (j == i + 1 and a[i][0].startswith("$"))
    ]
    ours = [(some[0].start(), some[-1].end()) for some, _, _ in changes if some]
    theirs = [(some[0].start(), some[-1].end()) if some else (at, at) for _, some, at in changes]
    is_long = bool(changes) and max(len(wanted), len(found)) > _WIDTH
    return _cut(wanted, ours, is_long and bool(ours)), _cut(found, theirs, is_long)


def _cut(text: str, spans: Sequence[tuple[int, int]], shorten: bool) -> list[Piece]:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    pieces = []
    for number in range(len(edges) - 1):
        piece, differs = text[edges[number] : edges[number + 1]], number % 2 == 1
        head = piece[:_CONTEXT] if number > 0 else ""
        tail = piece[-_CONTEXT:] if number < len(edges) - 2 else ""
        if shorten and not differs and len(piece) > len(head + tail) + 3:
            piece = f"{head}...{tail}"
        pieces.append((piece, differs))
    return pieces


def _spans(pieces: Sequence[Piece], style: str) -> Iterator[Span]:
    return ((text, style if differs else "") for text, differs in pieces)


def _marks(pieces: Sequence[Piece]) -> str:
    """Carets, for a log without colour. One stands where something is gone."""
    marks, column = "", 0
    for text, differs in pieces:
        if differs:
            marks = marks.ljust(column) + "^" * max(len(text), 1)
        column += len(text)
    return marks
