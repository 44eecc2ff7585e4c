"""Split a shell script into its steps, and fill in their variables, without running it."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_OPERATORS = ";&|()\n"
_KEYWORDS = ("then", "while", "until", "{", "!")
_VARIABLE = re.compile(r"\$(?:(\d|\w+)|\{(\w+)(?::?-([^{}]*))?\})")


@dataclass(frozen=True)
class Step:
    """One simple command of a script."""

    words: list[str]
    is_conditional: bool = False
    """This is true if it lies in an `if` or a loop, after `||`, or after a test and `&&`."""


def steps_of(script: str) -> list[Step]:
    """Return each simple command, or nothing if the script does not parse.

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
    return _grouped(words)


def _grouped(words: list[str]) -> list[Step]:
    """Return the steps that a script's words and operators make."""
    steps = []
    step: list[str] = []
    open_blocks = 0
    follows_condition = False
    for word in [*words, ";"]:
        if word and not word.strip(_OPERATORS):
            if step:
                steps.append(Step(step, follows_condition or open_blocks > 0))
                is_tested = follows_condition or step[0] in ("[", "[[", "test")
                follows_condition = "||" in word or ("&&" in word and is_tested)
            steps += [Step([character]) for character in word if character in "()"]
            step = []
        elif step:
            step.append(word)
        elif word in ("if", "do"):
            open_blocks += 1
        elif word in ("fi", "done"):
            open_blocks -= 1
        elif word not in _KEYWORDS:
            step.append(word)
    return steps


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
