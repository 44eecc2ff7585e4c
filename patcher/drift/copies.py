"""Find a reworded copy of some code: a short stretch of a source that has most of its words.

Only words and operators count. Comments, brackets, wrapping and the order of the words do not, so
a copy is found after arguments were added or a message was changed.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from patcher.drift.likeness import TOKEN
from patcher.drift.verbatim import snippet
from patcher.syntax.brackets import depths
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, is_python, mask

_WORD = re.compile(r"\$+\w*|\d[\w.]*|\w+|[-+*/%&|^<>!~@]+=?|==")
_SAYS_NOTHING = frozenset({"self", "->"})

IS_A_COPY = 0.6
"""The share of some code's words that a copy has at least."""

Words = Counter[str]


@dataclass(frozen=True)
class Copy:
    rows: range
    share: float
    """The share of the wanted words that it has."""
    words: Words


@dataclass(frozen=True)
class _Word:
    text: str
    row: int
    statement: int
    """The number of the statement, or in another language of the line, that holds it."""


def words_of(path: str, code: str) -> Words:
    """Return the words of some code that is written in the language of the file at `path`."""
    return Counter(word.text for word in _words(snippet(path, code)))


class Concordance:
    """The words of a source and where each stands, so that a search need not read all of it."""

    def __init__(self, source: Source) -> None:
        self.source = source

    @cached_property
    def _words(self) -> list[_Word]:
        return list(_words(self.source))

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for index, word in enumerate(self._words):
            places[word.text].append(index)
        return places

    def nearest_copy(self, rows: range, code: str, skipped: Collection[int] = ()) -> Copy | None:
        """Return the stretch of `rows` with most of the words of `code`, outside `skipped` rows.

        A stretch may be about twice as long as the code, with half as many statements again.
        """
        own = list(_words(snippet(self.source.path, code)))
        wanted = Counter(word.text for word in own)
        statements = len({word.statement for word in own})
        most_words, most_statements = 2 * len(own) + 8, statements + statements // 2

        found = self._near_rare_words(rows, wanted, most_words, skipped)
        window: Words = Counter()
        first = shared = 0
        best_shared, best = 0, range(0)
        for last, word in enumerate(found):
            window[word.text] += 1
            shared += window[word.text] <= wanted[word.text]
            while first <= last and (
                last - first >= most_words
                or word.statement - found[first].statement >= most_statements
            ):
                shared -= window[found[first].text] <= wanted[found[first].text]
                window[found[first].text] -= 1
                first += 1
            if shared > best_shared:
                best_shared, best = shared, range(first, last + 1)
        if not own or best_shared < IS_A_COPY * len(own):
            return None
        hits = [found[index].row for index in best if found[index].text in wanted]
        copy_rows = range(hits[0], hits[-1] + 1)
        on_rows = (self._words[index] for index in self._indexes(copy_rows))
        words = Counter(word.text for word in on_rows if word.row not in skipped)
        return Copy(copy_rows, best_shared / len(own), words)

    def _indexes(self, rows: range) -> range:
        """Return the indexes of the words on some rows."""
        start = bisect_left(self._words, rows.start, key=lambda word: word.row)
        return range(start, bisect_left(self._words, rows.stop, key=lambda word: word.row))

    def _near_rare_words(
        self, rows: range, wanted: Words, reach: int, skipped: Collection[int]
    ) -> list[_Word]:
        """Return the words near the rarest of the wanted ones, of which a copy must have one."""
        scope = self._indexes(rows)
        by_rarity = sorted(wanted.elements(), key=lambda text: len(self._places[text]))
        rarest = by_rarity[: int((1 - IS_A_COPY) * len(by_rarity)) + 1]
        seeds = []
        for text in set(rarest):
            places = self._places[text]
            seeds += places[bisect_left(places, scope.start) : bisect_left(places, scope.stop)]
        near = []
        stop = scope.start
        for seed in sorted(seeds):
            if self._words[seed].row not in skipped:
                start, stop = max(seed - reach, stop), min(seed + reach, scope.stop)
                near += self._words[start:stop]
        return [word for word in near if word.row not in skipped]


def share_in_order(wanted: str, found: str) -> float:
    """Return the share of some code's tokens that other code has too, in the same order."""
    ours = [token for token in TOKEN.findall(_uncommented(wanted)) if token[0] not in "$,()"]
    theirs = TOKEN.findall(_uncommented(found))
    # The longest common subsequence, by one row of its table at a time.
    lengths = [0] * (len(theirs) + 1)
    for token in ours:
        diagonal = 0
        for column, other in enumerate(theirs, 1):
            above = lengths[column]
            if token == other:
                lengths[column] = diagonal + 1
            else:
                lengths[column] = max(above, lengths[column - 1])
            diagonal = above
    return lengths[-1] / max(len(ours), 1)


def _uncommented(code: str) -> str:
    kept = (char for char, masked in zip(code, mask(code), strict=True) if masked != COMMENT)
    return "".join(kept).replace("'", '"')


def _words(source: Source) -> Iterator[_Word]:
    in_python = is_python(source.path)
    statement = depth = 0
    for row, line in enumerate(source.lines):
        masked = ""
        if in_python:
            masked = source.masked_line(row)
            line = source.uncommented(row)
        texts = [
            text for text in _WORD.findall(line) if text[0] != "$" and text not in _SAYS_NOTHING
        ]
        for text in texts:
            yield _Word(text, row, statement)
        *_, change = 0, *depths(masked)
        was_open = depth > 0
        depth = max(depth + change, 0)
        if depth == 0 and (texts or was_open):
            statement += 1
