"""The two comment lines between which a block stands in a file.

    # patcher:begin ID/EDIT v2 lines=1 recipe=0a1b2c home=3d4e5f sum=0123456789ab
    the new lines
    # patcher:end ID/EDIT v2 lines=1 recipe=0a1b2c home=3d4e5f sum=0123456789ab was=BASE64

`was` holds the old lines, encoded so that no `sed` or `grep` takes them for code. If they include
markers of a lower layer, those come back when this block is undone. Half of `sum` covers the
fields and `was`, and half the new lines, so that an edit to the one leaves the other trusted.
"""

import base64
import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from patcher.blocks.block import Block
from patcher.errors import CannotRun
from patcher.syntax.source import Source
from patcher.syntax.text import (
    Lines,
    first_filled,
    indentation,
    newline_of,
    split_lines,
    with_newlines,
)

FORMAT = 2
"""The format that is written. Format 1 lacks `closed` and `home`, and is read too."""
PREFIX = "# patcher:"

_HEAD = re.compile(rf"[ \t\f]*{PREFIX}(?P<side>begin|end) (?P<patch>[\w.-]+)/(?P<edit>\S+)")
_FIELDS = re.compile(
    r"(?P<fields> v[12] lines=(?P<lines>\d{1,9})(?: layer=(?P<layer>\d{1,9}))?"
    r"(?: on=(?P<on>\S+))?(?: file=(?P<whole>added|deleted))?(?: recipe=(?P<recipe>\w+))?"
    r"(?P<closed> closed)?(?: home=(?P<home>\w+))?)"
    r" sum=(?P<sum>[0-9a-f]{12})(?: was=(?P<was>[A-Za-z0-9+/=]*))?\s*"
)


@dataclass(frozen=True)
class Marker:
    row: int
    begins: bool
    patch: str
    edit: str
    fields: re.Match[str] | None
    """The fields after the names, or None if someone has made them unreadable."""

    @property
    def layer(self) -> float:
        if not self.fields:
            return math.inf
        return int(self.fields["layer"] or 0)

    @property
    def count(self) -> int:
        """The number of lines that the block was written with."""
        return int(self.fields["lines"]) if self.fields else 0

    def was_written_for(self, body: Lines) -> bool:
        """Say whether some lines are the very ones that the block was written with."""
        return bool(self.fields and self.fields["sum"].endswith(_body_sum(body)))

    def is_closed_by(self, other: "Marker") -> bool:
        if not (self.begins and not other.begins and self.fields and other.fields):
            return False
        return (self.patch, self.edit) == (other.patch, other.edit)


def digest(text: str, length: int = 6) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:length]


def to_base64(lines: Lines) -> str:
    return base64.b64encode("".join(lines).encode("utf-8", "surrogateescape")).decode()


def from_base64(text: str) -> list[str]:
    return split_lines(base64.b64decode(text).decode("utf-8", "surrogateescape"))


def find_markers(path: str, lines: Lines) -> list[Marker]:
    """Return the marker lines. Text in a string that only looks like one is left out."""
    source = Source(path, lines)
    markers = []
    for row, line in enumerate(lines):
        head = PREFIX in line and _HEAD.match(line)
        if not head or not source.takes_marker(row):
            continue
        version = re.match(r" v(\d{1,9}) ", line[head.end() :])
        if version and int(version[1]) > FORMAT:
            raise CannotRun(f"{path}:{row + 1} was patched by a newer patcher. Upgrade patcher.")
        fields = _FIELDS.fullmatch(line, head.end())
        markers.append(Marker(row, head["side"] == "begin", head["patch"], head["edit"], fields))
    return markers


def outermost_gap(adjacent: Sequence[Marker]) -> int:
    """Return where among adjacent markers a new line lies inside the fewest blocks."""
    depths = [0]
    for marker in adjacent:
        depths.append(depths[-1] + (1 if marker.begins else -1))
    return depths.index(min(depths))


def fenced(block: Block, old_lines: Lines, newline: str) -> list[str]:
    """Return a block's new lines between its two markers."""
    was = to_base64(old_lines)
    tag = f"{block.patch}/{block.edit} v{FORMAT} lines={len(block.new)}"
    optional = {
        "layer": block.layer,
        "on": ",".join(block.on),
        "file": block.whole,
        "recipe": block.recipe,
    }
    for name, value in optional.items():
        if value:
            tag += f" {name}={value}"
    if block.closed:
        tag += " closed"
    tag += f" home={block.home}"
    tag += f" sum={digest(tag + was)}{_body_sum(block.new)}"
    indent = indentation(first_filled(block.new + block.old))
    begin = f"{indent}{PREFIX}begin {tag}"
    end = f"{indent}{PREFIX}end {tag}"
    if was:
        end += f" was={was}"
    # It ends as the old lines do, so that it shows if the file's line ends are changed later.
    end += newline_of(old_lines) if old_lines else newline
    return [begin + newline, *block.new, end]


def _body_sum(lines: Lines) -> str:
    return digest(with_newlines("".join(lines)))
