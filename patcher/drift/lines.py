"""The lines of a file that are nearest to an exact text, or to a hunk."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from patcher.drift import likeness
from patcher.drift.align import Alignment, Renamed
from patcher.drift.doubt import Spelled, doubt_of
from patcher.drift.result import Candidate
from patcher.syntax.source import Source

WORD = re.compile(r"[^\W\d]\w*")
_COMPARED = 8


def nearest_lines(source: Source, rows: range, wanted: Sequence[str]) -> list[Candidate]:
    """The stretches of `rows` that are most like `wanted`, which has no line ends. Best first."""
    lines = [line.rstrip("\r\n") for line in source.lines[rows.start : rows.stop]]
    text = "\n".join(wanted)
    candidates = []
    for start in _likely_starts(lines, wanted):
        stretches = (
            (top, "\n".join(lines[top:stop]))
            for top in range(max(start - 1, 0), start + 2)
            for stop in range(max(start + len(wanted) - 2, top + 1), start + len(wanted) + 3)
        )
        top, found = max(stretches, key=lambda stretch: _fit(text, stretch[1]))
        share = likeness.of_texts(text, found)
        distance = (1 - share) * len(WORD.findall(f"{text} {found}"))
        row = rows.start + top
        candidates.append(Candidate(source.path, row, "", text, found, share, distance))
    candidates.sort(key=lambda candidate: _fit(text, candidate.found), reverse=True)
    return [
        candidate
        for number, candidate in enumerate(candidates)
        if all(abs(candidate.row - better.row) >= len(wanted) for better in candidates[:number])
    ]


def nearest_text(source: Source, rows: range, text: str) -> list[Candidate]:
    """Where the text is but for its names, or else the nearest lines. Best first."""
    scope = "".join(source.lines[rows.start : rows.stop]).replace("\r\n", "\n")
    if reworded := _reworded(source.path, rows.start, scope, text):
        return sorted(reworded, key=lambda candidate: -candidate.likeness)
    doubt = "exact text is moved only where names alone have changed"
    near = nearest_lines(source, rows, text.strip("\n").split("\n"))
    return [replace(candidate, doubt=doubt) for candidate in near if text not in candidate.found]


def _fit(wanted: str, found: str) -> tuple[float, int]:
    """Blank lines have no words, so of equal stretches the best has its lines in place."""
    lines = zip_longest(wanted.split("\n"), found.split("\n"))
    return likeness.of_texts(wanted, found), -sum(one != other for one, other in lines)


def _likely_starts(lines: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Each word votes for the rows at which the text would start. A common word's vote is small."""
    rows = defaultdict(list)
    for row, line in enumerate(lines):
        for word in set(WORD.findall(line)):
            rows[word].append(row)
    votes: dict[int, float] = defaultdict(float)
    for offset, line in enumerate(wanted):
        for word in sorted(set(WORD.findall(line))):
            for row in rows[word]:
                votes[max(row - offset, 0)] += 1 / len(rows[word])
    return [row for row, _ in Counter(votes).most_common(_COMPARED)]


def _reworded(path: str, first_row: int, scope: str, text: str) -> list[Candidate]:
    words = WORD.findall(text)
    if len(words) < 2:
        return []
    regex = re.compile(rf"\b({WORD.pattern})\b".join(map(re.escape, WORD.split(text))))
    spelled: Spelled = {("word", word, "") for word in WORD.findall(scope)}
    candidates = []
    for found in regex.finditer(scope):
        pairs = [pair for pair in zip(words, found.groups(), strict=True) if pair[0] != pair[1]]
        if pairs and 2 * len(pairs) <= len(words):
            alike = sum(likeness.of_names(*pair) for pair in pairs) / 2
            renames = tuple(Renamed("word", *pair) for pair in pairs)
            aligned = Alignment(len(words) - len(pairs) + alike, 2 * (len(pairs) - alike), renames)
            row = first_row + scope.count("\n", 0, found.start())
            near = Candidate(path, row, "", text, found[0], aligned.likeness, aligned.unshared)
            doubt, if_new = doubt_of(aligned, spelled)
            candidates.append(
                replace(near, differences=renames, doubt=doubt, is_right_if_new=if_new)
            )
    return candidates
