"""Find a reworded copy of some code: a short stretch of a source that has most of its words.

Only words and operators count. Comments, brackets, wrapping and the order of the words do not, so
a copy is found after arguments were added or a message was changed.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from patcher.drift.likeness import TOKEN
from patcher.syntax.brackets import depths
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, is_python, mask, split_lines

_WORD = re.compile(r"\$+\w*|\d[\w.]*|\w+|[-+*/%&|^<>!~@]+=?|==")
_SAYS_NOTHING = frozenset({"self", "->"})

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
    return Counter(word.text for word in _words(_snippet(path, code)))


def nearest_copy(source: Source, rows: range, code: str, skipped: Collection[int] = ()) -> Copy:
    """Return the stretch of `rows` that has most of the words of `code`, outside `skipped` rows.

    A stretch may be about twice as long as the code, with half as many statements again.
    """
    own = list(_words(_snippet(source.path, code)))
    wanted = Counter(word.text for word in own)
    statements = len({word.statement for word in own})
    most_words, most_statements = 2 * len(own) + 8, statements + statements // 2

    found = [word for word in _words(source, rows) if word.row not in skipped]
    window: Words = Counter()
    first = shared = 0
    best_shared, best = 0, range(0)
    for last, word in enumerate(found):
        window[word.text] += 1
        shared += window[word.text] <= wanted[word.text]
        while first <= last and (
            last - first >= most_words or word.statement - found[first].statement >= most_statements
        ):
            shared -= window[found[first].text] <= wanted[found[first].text]
            window[found[first].text] -= 1
            first += 1
        if shared > best_shared:
            best_shared, best = shared, range(first, last + 1)
    if not best_shared:
        return Copy(range(0), 0.0, Counter())
    hits = [found[index].row for index in best if found[index].text in wanted]
    copy_rows = range(hits[0], hits[-1] + 1)
    words = Counter(word.text for word in found if word.row in copy_rows)
    return Copy(copy_rows, best_shared / len(own), words)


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


def _snippet(path: str, code: str) -> Source:
    return Source(path, split_lines(code.removesuffix("\n") + "\n"))


def _words(source: Source, rows: range | None = None) -> Iterator[_Word]:
    in_python = is_python(source.path)
    statement = depth = 0
    for row in rows or range(len(source.lines)):
        line = source.lines[row]
        masked = ""
        if in_python:
            masked = source.masked[source.starts[row] : source.starts[row + 1]]
            line = line[: (masked + COMMENT).index(COMMENT)]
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
