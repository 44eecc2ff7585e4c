"""Print the lines of a report, for a terminal or for a build log.

A terminal gets colour, and its prose is wrapped. A log gets each message on one line, for `grep`.
Nothing is read as markup, and rich is loaded only for a terminal.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TextIO


@dataclass(frozen=True)
class Prose:
    """A message that a terminal may wrap. Any line of it that is indented is code, and is not."""

    text: str
    style: str = ""
    hang: int = 0
    """How much further than its first line the other lines are indented."""


Span = str | tuple[str, str] | Prose
"""Exact text, exact text and its rich style, or prose."""
Line = str | Prose | Sequence[Span]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WORKFLOW_COMMAND = re.compile(r"^([^\S\n]*):(?=:)|#(?=#\[)", re.MULTILINE)
_WORD = re.compile(
    r"""
    ([ ]*)                                      # the gap in front
    ((?:                                        # what someone might copy counts as one word:
        `[^`]*`                                 # code or a command,
      | "[^"]*" | \B'[^']*'\B                   # a quoted value,
      | /[^ /]+ (?:[ ][^ /`,;:.]+){1,3} (?=/)   # and a folder with spaces in its name
      | [^ ]
    )+)
    """,
    re.VERBOSE,
)


def show(lines: Iterable[Line], stream: TextIO | None = None) -> None:
    """Print lines. On a terminal they are coloured, and their prose is wrapped."""
    stream = stream or sys.stdout
    if stream.isatty():
        from rich.console import Console
        from rich.text import Text

        console = Console(file=stream, soft_wrap=True)
        for line in lines:
            console.print(Text.assemble(*wrapped(line, console.width)))
    else:
        stream.writelines(_inert(_escape(plain(line))) + "\n" for line in lines)
    stream.flush()


def warning_line(message: str) -> Line:
    return [("warning: ", "yellow"), Prose(message, hang=2)]


def print_warning(message: str) -> None:
    show([warning_line(message)], sys.stderr)


@contextmanager
def work_is_done() -> Iterator[None]:
    """Print the report of work that is done. If that fails, the command still succeeds."""
    try:
        yield
    except OSError as error:
        with suppress(OSError):
            print_warning(f"The work is done, but its report cannot be written: {error.strerror}.")
        # What is still in a buffer would fail again as Python exits, and change the exit code.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def plain(line: Line) -> str:
    """Return a line's text without its styles."""
    return "".join(_text_and_style(span)[0] for span in _spans(line))


def wrapped(line: Line, width: int) -> list[tuple[str, str]]:
    """Return the pieces of a line with their styles, with its prose wrapped to the width."""
    pieces = []
    so_far = ""
    for span in _spans(line):
        text, style = _text_and_style(span)
        text = _escape(text)
        if isinstance(span, Prose):
            text = _fill(text, so_far, span.hang, width)
        pieces.append((text, style))
        so_far += text
    return pieces


def _fill(message: str, before: str, hang: int, width: int) -> str:
    """Return a message with line breaks between its words. It is printed after `before`."""
    from rich.cells import cell_len

    margin = " " * (len(before) - len(before.lstrip(" ")) + hang)
    rows = []
    for line in message.split("\n"):
        if line.startswith((" ", "\t")):
            rows.append(line)
        else:
            row = ""
            for gap, word in _WORD.findall(line.rstrip(" ")):
                if row and cell_len(before + row + gap + word) > width:
                    rows.append(row)
                    before, row = "", margin + word
                else:
                    row += gap + word
            rows.append(row)
        before = ""
    return "\n".join(rows)


def _spans(line: Line) -> Sequence[Span]:
    if isinstance(line, str | Prose):
        return [line]
    return line


def _text_and_style(span: Span) -> tuple[str, str]:
    if isinstance(span, str):
        return span, ""
    if isinstance(span, Prose):
        return span.text, span.style
    return span


def in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _inert(text: str) -> str:
    """Spell out the first character of anything that GitHub's runner would take for a command."""
    if not in_actions():
        return text
    return _WORKFLOW_COMMAND.sub(lambda found: f"{found[1] or ''}\\x{ord(found[0][-1]):02x}", text)


def print_workflow_commands(commands: Iterable[str], stream: TextIO) -> None:
    """Print lines for GitHub's runner to obey."""
    stream.writelines(_escape(command) + "\n" for command in commands)
    stream.flush()


def _escape(text: str) -> str:
    """Spell out control characters, so that source text cannot move the cursor."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
