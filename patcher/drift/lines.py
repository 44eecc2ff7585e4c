"""The lines that are nearest to an exact text, or to a hunk of a diff."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from patcher.drift import likeness
from patcher.drift.candidates import Candidate, Diagnosis
from patcher.drift.corpus import Corpus
from patcher.drift.likeness import NEAR, Alignment, Identifier, Renamed, doubt_of
from patcher.registry.patch import Hunk
from patcher.syntax.source import Source

WORD = re.compile(r"[^\W\d]\w*")
_STARTS_COMPARED = 8
_CLOSE = 0.8
"""Lines that are this much like a hunk spare the search of other files."""


def diagnose_hunk(corpus: Corpus, file: str, hunk: Hunk) -> Diagnosis:
    """Return where a hunk's lines are now, or where its result is."""
    found = list(_near_hunk(corpus.source(file), hunk))
    if not any(candidate.likeness >= _CLOSE for candidate in found):
        # Its longest line is the one that is least likely to be anywhere else.
        longest = max(map(str.strip, hunk.old), key=len, default="")
        others = {*corpus.defining(file, ""), *corpus.holding(file, WORD.findall(longest))}
        for other in corpus.likeliest(file, "", sorted(others), hunk.old):
            for candidate in _near_hunk(corpus.source(other), hunk):
                if candidate.likeness >= _CLOSE:
                    found.append(candidate)
    found.sort(key=lambda candidate: -candidate.likeness)
    return Diagnosis(tuple(found[:1]), "a diff has no anchors")


def diagnose_lost_file(corpus: Corpus, file: str, hunks: Sequence[Hunk]) -> Diagnosis:
    """Return where a file has gone that a diff changes or an overlay replaces."""
    if hunks:
        return diagnose_hunk(corpus, file, max(hunks, key=lambda hunk: len(hunk.old)))
    namesakes = corpus.likeliest(file, "", corpus.defining(file, ""))
    candidates = tuple(Candidate(path, 0) for path in namesakes[:1])
    return Diagnosis(candidates, "an overlay has no anchors")


def _near_hunk(source: Source | None, hunk: Hunk) -> Iterator[Candidate]:
    if source is None:
        return
    # The old lines come first, so that they win a tie.
    rows = range(len(source.lines))
    for near in nearest_lines(source, rows, hunk.old)[:1]:
        if near.likeness >= NEAR:
            yield near
    for near in nearest_lines(source, rows, hunk.new)[:1]:
        is_fix = likeness.shows_change("\n".join(hunk.old), near.wanted, near.found)
        if is_fix and near.likeness >= NEAR:
            yield replace(near, is_fix=True)


def nearest_text(source: Source, rows: range, text: str) -> list[Candidate]:
    """Return where a text is with other names in it, or else the nearest lines. Best first."""
    candidates = _reworded(source, rows, text)
    if candidates:
        return sorted(candidates, key=lambda candidate: -candidate.likeness)
    doubt = "exact text is moved only where names alone have changed"
    for candidate in nearest_lines(source, rows, text.strip("\n").split("\n")):
        if text not in candidate.found:
            candidates.append(replace(candidate, doubt=doubt))
    return candidates


def nearest_lines(source: Source, rows: range, wanted: Sequence[str]) -> list[Candidate]:
    """Return the stretches of `rows` most like some lines without line ends, best first."""
    lines = [line.rstrip("\r\n") for line in source.lines[rows.start : rows.stop]]
    text = "\n".join(wanted)
    candidates = []
    for start in _likely_starts(lines, wanted):
        end = start + len(wanted)
        stretches = []
        for top in range(max(start - 1, 0), start + 2):
            for stop in range(max(end - 2, top + 1), end + 3):
                stretches.append((top, "\n".join(lines[top:stop])))
        # Where upstream has only added lines, a shorter stretch would show ours as gone.
        whole = [stretch for stretch in stretches if _has_in_order(wanted, stretch[1])]
        top, found = max(whole or stretches, key=lambda stretch: _score(text, stretch[1]))
        share = likeness.of_texts(text, found)
        distance = (1 - share) * len(WORD.findall(f"{text} {found}"))
        row = rows.start + top
        candidates.append(Candidate(source.path, row, "", text, found, share, distance))
    candidates.sort(key=lambda candidate: _score(text, candidate.found), reverse=True)
    apart = []
    for number, candidate in enumerate(candidates):
        if all(abs(candidate.row - better.row) >= len(wanted) for better in candidates[:number]):
            apart.append(candidate)
    return apart


def _has_in_order(wanted: Sequence[str], found: str) -> bool:
    remaining = iter(found.split("\n"))
    return all(line in remaining for line in wanted)


def _score(wanted: str, found: str) -> tuple[float, int]:
    """Rank by words, and then by lines that are in their place, since blank lines have no words."""
    pairs = zip_longest(wanted.split("\n"), found.split("\n"))
    return likeness.of_texts(wanted, found), -sum(one != other for one, other in pairs)


def _likely_starts(lines: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Let each word vote for the rows where the text would start. A common word counts little."""
    rows = defaultdict(list)
    for row, line in enumerate(lines):
        for word in set(WORD.findall(line)):
            rows[word].append(row)
    votes: dict[int, float] = defaultdict(float)
    for offset, line in enumerate(wanted):
        for word in sorted(set(WORD.findall(line))):
            for row in rows[word]:
                votes[max(row - offset, 0)] += 1 / len(rows[word])
    return [row for row, _ in Counter(votes).most_common(_STARTS_COMPARED)]


def _reworded(source: Source, rows: range, text: str) -> list[Candidate]:
    """Return the places that equal a text but for at most half of its words."""
    words = WORD.findall(text)
    if len(words) < 2:
        return []
    scope = "".join(source.lines[rows.start : rows.stop]).replace("\r\n", "\n")
    in_use: set[Identifier] = {("word", word, "") for word in WORD.findall(scope)}
    any_word = rf"\b({WORD.pattern})\b"
    candidates = []
    for found in re.finditer(any_word.join(map(re.escape, WORD.split(text))), scope):
        renames = []
        for old, new in zip(words, found.groups(), strict=True):
            if old != new:
                renames.append(Renamed("word", old, new))
        if not renames or 2 * len(renames) > len(words):
            continue
        changed = len(renames) - sum(likeness.of_names(r.old, r.new) for r in renames) / 2
        aligned = Alignment(len(words) - changed, 2 * changed, tuple(renames))
        doubt, is_right_if_new = doubt_of(aligned, in_use)
        candidates.append(
            Candidate(
                source.path,
                rows.start + scope.count("\n", 0, found.start()),
                wanted=text,
                found=found[0],
                likeness=aligned.likeness,
                distance=aligned.unshared,
                differences=aligned.differences,
                doubt=doubt,
                is_right_if_new=is_right_if_new,
            )
        )
    return candidates
