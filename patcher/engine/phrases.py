"""Numbers and lists as reports word them."""

from collections.abc import Sequence

_MOST_NAMES = 3


def some_of(names: Sequence[str]) -> str:
    """Return the first few names of a list that may be long, and the number of the rest."""
    shown = ", ".join(names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        shown += f" and {len(names) - _MOST_NAMES} more"
    return shown


def count(number: int, noun: str) -> str:
    """Return the number with its noun, as in "1 patch" or "2 patches"."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("ch"):
        return f"{number} {noun}es"
    return f"{number} {noun}s"


def shortened(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    return f"{text[: width - 3]}..."


def one_line(text: str) -> str:
    """Return someone's text on one line, so that no part of it can pass for a line of a report."""
    return " ".join(text.split())
