"""Suggest the name that a user may have meant."""

from collections.abc import Iterable
from difflib import get_close_matches


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing where no name is near."""
    near = get_close_matches(name.lower(), sorted(known), n=1, cutoff=0.5)
    return f" Did you mean `{near[0]}`?" if near else ""
