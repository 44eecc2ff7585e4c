"""Split a shell script into its steps, and fill in their variables, without running it."""

import re
import shlex
from collections.abc import Mapping, Sequence

_OPERATORS = ";&|()\n"
_KEYWORDS = ("if", "then", "while", "until", "do", "{", "!")
_VARIABLE = re.compile(r"\$(?:(\d|\w+)|\{(\w+)(?::?-([^{}]*))?\})")


def steps_of(script: str) -> list[list[str]]:
    """Return the words of each simple command, or nothing if the script does not parse.

    Each parenthesis is a step of its own.
    """
    # The lexer's own comments would swallow the end of their line too.
    script = re.sub(r"(?m)(^|[ \t])#([ \t!].*|[^'\"\n]*)$", "", script)
    script = script.replace("\\\n", "").replace("$(pwd)", "${PWD}")
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:
        return []
    steps: list[list[str]] = [[]]
    for word in words:
        if word and not word.strip(_OPERATORS):
            steps += [[character] for character in word if character in "()"]
            steps.append([])
        elif steps[-1] or word not in _KEYWORDS:
            steps[-1].append(word)
    return list(filter(None, steps))


def expanded(step: list[str], variables: Mapping[str, str], arguments: Sequence[str]) -> list[str]:
    """Return a step with its variables filled in. What is harder to expand keeps its `$`."""
    values = dict(variables)
    for number, argument in enumerate(arguments, start=1):
        values[str(number)] = argument

    def value_of(match: re.Match[str]) -> str:
        bare_name, name, default = match.groups()
        if (bare_name or name) == "0":
            return match[0]
        return values.get(bare_name or name) or default or ""

    words: list[str] = []
    for word in step:
        if word in ("$@", "${@}"):
            words += arguments
        else:
            word = re.sub(r"(?<![^=:])~(?![^/:])", "${HOME}", word)
            words.append(_VARIABLE.sub(value_of, word))
    return words
