"""Diagnose a hunk of a diff: where its lines are now, or whether its result is there."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from patcher.drift.corpus import Corpus
from patcher.drift.doubt import NEAR
from patcher.drift.lines import WORD, nearest_lines
from patcher.drift.places import defining, likeliest
from patcher.drift.result import Candidate, Diagnosis
from patcher.registry.patch import Hunk

_CLOSE = 0.8
"""So alike that other files need not be searched."""


def diagnose_hunk(corpus: Corpus, file: str, hunk: Hunk) -> Diagnosis:
    found = list(_in_file(corpus, file, hunk))
    if not any(candidate.likeness >= _CLOSE for candidate in found):
        # Its longest line is the one that is least likely to be anywhere else.
        words = WORD.findall(max(hunk.old, key=lambda line: len(line.strip()), default=""))
        others = defining(corpus, file, "") + corpus.holding(file, words)
        for other in likeliest(corpus, file, "", sorted(set(others)), hunk.old):
            found += (c for c in _in_file(corpus, other, hunk) if c.likeness >= _CLOSE)
    best = max(found, key=lambda candidate: candidate.likeness, default=None)
    return Diagnosis((best,) if best else (), "a diff has no anchors")


def diagnose_lost_file(corpus: Corpus, file: str, hunks: Sequence[Hunk]) -> Diagnosis:
    """A file that a diff changes or an overlay replaces, and that is not there."""
    if hunks:
        return diagnose_hunk(corpus, file, max(hunks, key=lambda hunk: len(hunk.old)))
    namesakes = likeliest(corpus, file, "", defining(corpus, file, ""))[:1]
    return Diagnosis(tuple(Candidate(path, 0) for path in namesakes), "an overlay has no anchors")


def _in_file(corpus: Corpus, file: str, hunk: Hunk) -> Iterator[Candidate]:
    if source := corpus.source(file):
        rows = range(len(source.lines))
        # The old lines come first, so that they win a tie.
        for lines, is_fix in ((hunk.old, False), (hunk.new, True)):
            for candidate in nearest_lines(source, rows, lines)[:1]:
                if candidate.likeness >= NEAR:
                    yield replace(candidate, is_fix=is_fix)
