"""Write TOML as a person would, and add to a `patch.toml` without disturbing the rest of it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, InlineTable

Value = str | int | Sequence[str]
Keys = Mapping[str, Value]
"""The keys of one table, such as an `[[edit]]`."""

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_TOP_HEADER = re.compile(r"^(?:[ \t]*(?:#.*)?\n)*[ \t]*\[\[?[^.\n]*\](?=[ \t]*(?:#.*)?$)", re.M)
"""A header that is not a sub-table's, with the comments and blank lines above it."""


def toml_table(header: str, keys: Keys) -> str:
    """Return a table under a header such as `[[edit]]`. The top level has an empty header."""
    text = ""
    if header:
        text = f"{header}\n"
    for key, value in keys.items():
        text += f"{key} = {toml_value(value)}\n"
    return text


def toml_value(value: Value) -> str:
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return str(value)
    return f"[{', '.join(map(_string, value))}]"


def _string(text: str) -> str:
    """Return the string in the quotes that need the fewest escapes, so that code stays readable."""
    is_one_line = "\n" not in text
    if not _CONTROL.search(text):
        if is_one_line and '"' not in text and "\\" not in text:
            return f'"{text}"'
        if is_one_line and "'" not in text:
            return f"'{text}'"
        if "'''" not in text and not text.endswith("'"):
            if is_one_line:
                return f"'''{text}'''"
            return f"'''\n{text}'''"
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    escaped = _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", escaped)
    if is_one_line:
        return f'"{escaped}"'
    return f'"""\n{escaped}"""'


class PatchToml:
    """The text of a `patch.toml`, open for changes.

    A table is named by its kind (`edit`, `need`) and its index among the tables of that kind.
    tomlkit gets one table at a time: given them all, it regroups them and misplaces comments.
    """

    def __init__(self, text: str) -> None:
        self._chunks = _chunks(text.removesuffix("\n") + "\n")

    @property
    def text(self) -> str:
        return "".join(chunk.as_string() for chunk in self._chunks)

    def set_key(self, key: str, value: Value) -> None:
        """Set a key of the top level."""
        self._chunks[0][key] = value

    def add_file(self, kind: str, index: int, variant: int | None, file: str) -> None:
        """Add a candidate file to the list that the variant has or inherits."""
        _, table = self._find(kind, index)
        if variant is not None and "file" in table["variant"][variant]:
            table = table["variant"][variant]
        if isinstance(table["file"], Array):
            table["file"].append(file)
        else:
            table["file"] = [table["file"].unwrap(), file]

    def add_variant(self, kind: str, index: int, like: int | None, keys: Keys, label: str) -> None:
        """Add a variant that differs by `keys` from the variant `like`, or else from the table."""
        number, table = self._find(kind, index)
        if like is not None:
            keys = {**table["variant"][like].unwrap(), **keys}
        if isinstance(table, InlineTable) or isinstance(table.get("variant"), Array):
            if not table.get("variant"):
                table["variant"] = tomlkit.value("[{}]")
            listed = ", ".join(f"{key} = {toml_value(value)}" for key, value in keys.items())
            table["variant"].append(tomlkit.value(f"{{ {listed} }}"))
            return
        texts = [self._chunks[number].as_string()]
        if "variant" not in table:
            texts.append(toml_table(f"[[{kind}.variant]]  # as above", {}))
        texts.append(toml_table(f"[[{kind}.variant]]  # {label}", keys))
        self._chunks[number] = tomlkit.parse("\n".join(texts))

    def remove_key(self, key: str) -> None:
        """Remove a key of the top level."""
        del self._chunks[0][key]

    def add_table(self, kind: str, keys: Keys) -> None:
        """Add a table after all others."""
        listed = self._chunks[0].get(kind)
        if isinstance(listed, Array):
            pairs = ", ".join(f"{key} = {toml_value(value)}" for key, value in keys.items())
            listed.append(tomlkit.value(f"{{ {pairs} }}"))
        else:
            self._chunks.append(tomlkit.parse("\n" + toml_table(f"[[{kind}]]", keys)))

    def set_table_key(self, kind: str, index: int, key: str, value: Value | None) -> None:
        """Set one key of a table or, with None, remove it."""
        _, table = self._find(kind, index)
        if value is None:
            table.pop(key, None)
        elif table.get(key) != value:
            table[key] = tomlkit.value(toml_value(value))

    def rewrite_table(self, kind: str, index: int, keys: Keys, variant: int | None = None) -> None:
        """Give a table or its variant exactly these keys. Comments and equal values stay."""
        _, table = self._find(kind, index)
        if variant is not None:
            table = table["variant"][variant]
        for key in table.keys() - keys.keys():
            del table[key]
        for key, value in keys.items():
            if table.get(key) not in (value, [value]) and [table.get(key)] != value:
                table[key] = tomlkit.value(toml_value(value))

    def remove_table(self, kind: str, index: int) -> None:
        """Remove a table, with its variants and the comments above it."""
        number, _ = self._find(kind, index)
        listed = self._chunks[number][kind]
        if isinstance(listed, Array):
            del listed[index]
        else:
            del self._chunks[number]

    def allow(self, index: int, file: str, count: int) -> None:
        """Let a tripwire's text occur that often in a file."""
        _, table = self._find("tripwire", index)
        table["allow"][file] = count

    def _find(self, kind: str, index: int) -> tuple[int, Any]:
        """Return the number of the chunk that holds a table, and tomlkit's untyped table."""
        tables = []
        for number, chunk in enumerate(self._chunks):
            listed = chunk.get(kind)
            if isinstance(listed, (AoT, Array)):
                for table in listed:
                    tables.append((number, table))
        return tables[index]


def _chunks(text: str) -> list[tomlkit.TOMLDocument]:
    """Parse the top level, and each table with its sub-tables, as a document of its own."""
    chunks = []
    start = 0
    for header in _TOP_HEADER.finditer(text):
        try:
            chunks.append(tomlkit.parse(text[start : header.start()]))
        except TOMLKitError:  # It is no header after all, but part of a string or a list.
            continue
        start = header.start()
    chunks.append(tomlkit.parse(text[start:]))
    return chunks
