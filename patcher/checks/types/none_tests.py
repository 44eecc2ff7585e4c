"""Tests for None that ty would decide by a wrong annotation.

vLLM has fields and parameters that may be None though their annotations rule it out. ty takes the
code that handles this to be unreachable, and checks none of it. Other tests for None stay as they
are, since ty learns from them what type a value has.
"""

import re
from collections.abc import Mapping

from patcher.checks.types.outline import Function

_FIELD_THAT_HIDES_NONE = re.compile(rb"\s+(?:self\.)?(\w+): [^=|]+ = (?:Field\(default=)?None\b")
_PARAMETER = re.compile(r"(\w+): (.*?)(?=,\s*\*{0,2}\w+:|\) *(?:->|:))", re.DOTALL)
"""A parameter's name, and its annotation with its default."""
_TEST = re.compile(r"(\.?\w+) is (?:not )?None\b")
_UNKNOWN = "_Any"
"""This has the length of `None`, so each column stays as it is."""


def fields_that_hide_none(sources: Mapping[str, bytes]) -> set[str]:
    """Return the names that are declared as in `x: bool = None  # type: ignore`."""
    names = set()
    for content in sources.values():
        for comment in re.finditer(rb"# type: ignore", content):
            line = content[content.rfind(b"\n", 0, comment.start()) + 1 : comment.start()]
            if field := _FIELD_THAT_HIDES_NONE.match(line):
                names.add(field[1].decode())
    return names


def open_tests_for_none(function: Function, lines: list[str], fields: set[str]) -> None:
    """Rewrite a function's lines so that ty cannot decide its tests of such values."""
    hiding = {f".{field}" for field in fields}
    header = "".join(lines[function.rows.start : function.body_row])
    for name, annotation in _PARAMETER.findall(header):
        if "None" not in annotation and "Optional" not in annotation:
            hiding.add(name)

    def opened(test: re.Match[str]) -> str:
        if test[1] in hiding:
            return test[0].removesuffix("None") + _UNKNOWN
        return test[0]

    for row in range(function.body_row, function.rows.stop):
        if "None" in lines[row]:
            lines[row] = _TEST.sub(opened, lines[row])
