"""How alike two names, paths or texts are, from 0 to 1."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import lru_cache

TOKEN = re.compile(r"\$*\w+|\$+|\S")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")


def overlap(one: Iterable[Hashable], other: Iterable[Hashable]) -> float:
    """The share of their items that both have."""
    a, b = Counter(one), Counter(other)
    return 2 * (a & b).total() / (a.total() + b.total()) if a or b else 1.0


@lru_cache(maxsize=1 << 14)
def _words(name: str) -> tuple[str, ...]:
    """`KVCache.get_block` has kv, cache, get and block. A number or a letter counts for less."""
    words = [word.lower() for word in _WORD.findall(name)]
    return (*words, *(word for word in words if len(word) > 1 and not word.isdigit()))


def of_names(one: str, other: str) -> float:
    """Only the same name scores 1, even where the words are the same."""
    return 1.0 if one == other else 0.9 * overlap(_words(one), _words(other))


def of_paths(one: str, other: str) -> float:
    """Files keep their name or their folder when they move, so each counts for half."""
    (folder, name), (other_folder, other_name) = _split(one), _split(other)
    return (overlap(folder, other_folder) + of_names(name, other_name)) / 2


def _split(path: str) -> tuple[list[str], str]:
    _, *steps = path.removesuffix(".py").removesuffix("/__init__").split("/")
    return steps[:-1], "".join(steps[-1:])


def of_texts(one: str, other: str) -> float:
    return overlap(TOKEN.findall(one), TOKEN.findall(other))
