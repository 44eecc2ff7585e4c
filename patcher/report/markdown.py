"""Markdown in which no message or file name can be taken for markup."""

import re
from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Return the lines of a table."""
    rule = ["---"] * len(headings)
    return [f"| {' | '.join(row)} |" for row in [headings, rule, *rows]]


def cell(text: str) -> str:
    """Escape what Markdown would read as markup. Code spans stay, but must not end the cell."""
    pieces = []
    for number, piece in enumerate(re.split(r"(`[^`]*`)", " ".join(text.split()))):
        if number % 2:
            pieces.append(piece.replace("|", "\\|"))
        else:
            pieces.append(re.sub(r"[\\`*_\[\]<>|&~$@#]", r"\\\g<0>", piece))
    return "".join(pieces)


def code(text: str) -> str:
    """Return a code span that nothing in the text can end."""
    text = " ".join(text.splitlines())
    if "`" in text:
        text = f" {text} "
    fence = _fence(text, shortest=1)
    return fence + text + fence


def code_block(text: str, language: str = "") -> list[str]:
    """Return the lines of a block of code that nothing in the text can end."""
    fence = _fence(text, shortest=3)
    return [fence + language, *text.split("\n"), fence]


def _fence(text: str, shortest: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest + 1)
