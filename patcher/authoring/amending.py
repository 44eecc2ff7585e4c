"""Add to a `patch.toml`, and leave the rest of its text as it is."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, InlineTable

from patcher.authoring.toml_text import Value, toml_table, toml_value

_TOP_HEADER = re.compile(r"^(?:[ \t]*(?:#.*)?\n)*[ \t]*\[\[?[^.\n]*\](?=[ \t]*(?:#.*)?$)", re.M)
"""A header that is not a sub-table's, with the comments and blank lines above it."""


class Amended:
    """tomlkit gets one table at a time: given all, it regroups them and misplaces comments."""

    def __init__(self, text: str) -> None:
        self._chunks = list(_chunks(text.removesuffix("\n") + "\n"))

    @property
    def text(self) -> str:
        return "".join(chunk.as_string() for chunk in self._chunks)

    def add_file(self, kind: str, index: int, variant: int | None, file: str) -> None:
        """Make it one more candidate, in the list that the variant has or inherits."""
        _, table = self._find(kind, index)
        if variant is not None and "file" in table["variant"][variant]:
            table = table["variant"][variant]
        if isinstance(table["file"], Array):
            table["file"].append(file)
        else:
            table["file"] = [table["file"].unwrap(), file]

    def add_variant(
        self, kind: str, index: int, variant: int | None, keys: Mapping[str, Value], label: str
    ) -> None:
        """Add a variant that differs by `keys` from the given one, or else from the table."""
        number, table = self._find(kind, index)
        own = {} if variant is None else table["variant"][variant].unwrap()
        if isinstance(table, InlineTable) or isinstance(table.get("variant"), Array):
            if not table.get("variant"):
                table["variant"] = tomlkit.value("[{}]")
            listed = ", ".join(f"{key} = {toml_value(v)}" for key, v in {**own, **keys}.items())
            table["variant"].append(tomlkit.value(f"{{ {listed} }}"))
            return
        header = f"[[{kind}.variant]]"
        tables = [] if "variant" in table else [toml_table(f"{header}  # as above", {})]
        tables.append(toml_table(f"{header}  # {label}", {**own, **keys}))
        self._chunks[number] = tomlkit.parse("\n".join([self._chunks[number].as_string(), *tables]))

    def allow(self, index: int, file: str, count: int) -> None:
        self._find("tripwire", index)[1]["allow"][file] = count

    def _find(self, kind: str, index: int) -> tuple[int, Any]:
        """The number of the chunk that has the table, and the table."""
        tables = (
            (number, table)
            for number, chunk in enumerate(self._chunks)
            if isinstance(listed := chunk.get(kind), (AoT, Array))
            for table in listed
        )
        return list(tables)[index]


def _chunks(text: str) -> Iterator[tomlkit.TOMLDocument]:
    start = 0
    for header in _TOP_HEADER.finditer(text):
        try:
            chunk = tomlkit.parse(text[start : header.start()])
        except TOMLKitError:  # no header after all: it is inside a string or a list
            continue
        yield chunk
        start = header.start()
    yield tomlkit.parse(text[start:])
