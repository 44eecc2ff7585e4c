"""Read the files that users write, and check a TOML file against its table of keys."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from patcher.errors import CannotRun, did_you_mean
from patcher.registry.values import TYPE_NAMES
from patcher.syntax.pattern import Value
from patcher.syntax.text import with_newlines

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
MAX_BYTES = 32 << 20
_NO_PLUGINS = "PYDANTIC_DISABLE_PLUGINS"


class Table(BaseModel):
    """A TOML table that takes no key but its own, and converts no value."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


SomeTable = TypeVar("SomeTable", bound=Table)


def check_scalar(value: object) -> object:
    """Return a number, a string or a switch as it is. Raise ValueError for anything else."""
    if type(value) not in TYPE_NAMES:
        raise ValueError("expected a number, a string, true or false")
    return value


Scalar = Annotated[Value, BeforeValidator(check_scalar)]


def read_bytes(path: Path) -> bytes:
    """Return the content of a regular file that is within the size limit."""
    try:
        if path.exists() and not path.is_file():
            raise CannotRun(f"{path} is not a regular file.")
        if path.stat().st_size > MAX_BYTES:
            raise CannotRun(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise CannotRun(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    """Return the text of a user's file."""
    return decode(read_bytes(path), path)


def decode(data: bytes, path: Path) -> str:
    """Return the text of UTF-8, or of the UTF-16 that a redirect in PowerShell writes."""
    from charset_normalizer import from_bytes

    # With no threshold, code that looks nothing like prose is text too.
    match = from_bytes(data, cp_isolation=["utf_8", "utf_16"], threshold=inf).best()
    if match is None:
        readable = data.decode(errors="replace").partition("\N{REPLACEMENT CHARACTER}")[0]
        line = readable.count("\n") + 1
        raise CannotRun(f"{path}:{line}: this is not UTF-8. Save the file as UTF-8.")
    return str(match)


def parse_toml(text: str, path: Path, model: type[SomeTable]) -> SomeTable:
    """Return TOML text as a checked table. `path` names the file in errors."""
    # A line may end in a bare CR, which TOML forbids.
    text = with_newlines(text)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise CannotRun(f"{path}: tables or lists are nested too deeply.") from None
    except ValueError as error:
        raise CannotRun(f"{path}: not valid TOML: {error}.{_quote_line(error, text)}") from None
    version = table.get("format")
    if type(version) is not int:
        raise CannotRun(f"{path}: the first key must be `format = {FORMAT}`.")
    if version > FORMAT:
        raise CannotRun(f"{path} is in format {version}. Upgrade patcher to read it.")
    try:
        with _without_plugins():
            return model.model_validate(table)
    except ValidationError as error:
        messages = dict.fromkeys(f"{path}: {_explain(found, model)}" for found in error.errors())
        raise CannotRun("\n".join(messages)) from None


def _quote_line(error: ValueError, text: str) -> str:
    """Return the line that the parser stopped at, escaped so that a no-break space shows."""
    number = re.search(r"at line (\d+)", str(error))
    if not number:
        return ""
    line = text.split("\n")[int(number[1]) - 1]
    if not line:
        return ""
    return "\n  " + line[:200].encode("ascii", "backslashreplace").decode()


@contextmanager
def _without_plugins() -> Iterator[None]:
    """Stop pydantic from searching for plugins, which is slow among vLLM's many packages."""
    was_set = _NO_PLUGINS in os.environ
    os.environ.setdefault(_NO_PLUGINS, "1")
    try:
        yield
    finally:
        if not was_set:
            del os.environ[_NO_PLUGINS]


def _explain(error: ErrorDetails, model: type[Table]) -> str:
    """Return one of pydantic's errors in the terms of the TOML file."""
    key = ""
    for step in error["loc"]:
        if isinstance(step, int):
            key += f"[{step + 1}]"
        else:
            key += f".{step}"
    key = key.removeprefix(".")
    if error["type"] == "extra_forbidden":
        name = str(error["loc"][-1])
        known = _all_keys(model)
        if name in known:
            return f"{key}: `{name}` belongs in another table. Top-level keys go above the first."
        return f"{key}: unknown key.{did_you_mean(name, known)}"
    if error["type"] == "list_type" and isinstance(error["input"], dict):
        return f"{key}: write this table's name in double brackets, as in `[[edit]]`."
    if error["type"] == "missing":
        return f"{key}: this key is required."
    return f"{key}: {error['msg'].removeprefix('Value error, ')}."


def _all_keys(model: type[Table]) -> set[str]:
    """Return the keys of a table and of every table inside it."""
    schema = model.model_json_schema()
    keys = set(schema["properties"])
    for table in schema.get("$defs", {}).values():
        keys.update(table.get("properties", ()))
    return keys
