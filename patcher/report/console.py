"""Print lines that read the same in a terminal and in a build log.

Nothing is wrapped or read as markup. Colour is the only difference, and rich is loaded only then.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

Span = str | tuple[str, str]
"""Text, or text and its rich style."""
Line = str | Sequence[Span]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(lines: Iterable[Line], stream: TextIO | None = None) -> None:
    """Print lines, in colour if the stream is a terminal."""
    stream = stream or sys.stdout
    if stream.isatty():
        from rich.console import Console
        from rich.text import Text

        console = Console(file=stream, soft_wrap=True)
        for line in lines:
            spans = [(_escape(text), style) for text, style in _spans(line)]
            console.print(Text.assemble(*spans))
    else:
        stream.writelines(_escape(plain(line)) + "\n" for line in lines)
    stream.flush()


def print_warning(message: str) -> None:
    show([[("warning: ", "yellow"), message]], sys.stderr)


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
    return "".join(text for text, _ in _spans(line))


def _spans(line: Line) -> Iterator[tuple[str, str]]:
    """Yield each piece of a line's text with its style, which may be empty."""
    if isinstance(line, str):
        line = [line]
    for span in line:
        if isinstance(span, str):
            yield span, ""
        else:
            yield span


def _escape(text: str) -> str:
    """Spell out control characters, so that source text cannot move the cursor."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
