"""Print lines that read the same in a terminal and in a build log.

Nothing is wrapped or read as markup. Colour is the only difference, and rich is loaded only then.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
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
