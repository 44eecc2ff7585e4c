"""Print lines that read the same in a terminal and in a build log.

Nothing is wrapped or read as markup. Colour is the only difference, and rich is loaded only then.
"""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

Span = str | tuple[str, str]
"""Text, or text and its rich style."""
Line = str | Sequence[Span]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(lines: Iterable[Line], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    styled = [list(map(_styled, [line] if isinstance(line, str) else line)) for line in lines]
    if stream.isatty():
        from rich.console import Console
        from rich.text import Text

        console = Console(file=stream, soft_wrap=True)
        for spans in styled:
            console.print(Text.assemble(*spans))
    else:
        stream.writelines("".join(text for text, _ in spans) + "\n" for spans in styled)
    stream.flush()


def plain(line: Line) -> str:
    return "".join(span if isinstance(span, str) else span[0] for span in line)


def _styled(span: Span) -> tuple[str, str]:
    text, style = (span, "") if isinstance(span, str) else span
    # Source text must not be able to move the cursor.
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text), style
