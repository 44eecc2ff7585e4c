"""Read the files that users write, as people and their editors save them."""

import codecs
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from patcher.errors import CannotRun
from patcher.registry.spelling import did_you_mean
from patcher.syntax.text import with_newlines

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
MAX_BYTES = 32 << 20
_NO_PLUGINS = "PYDANTIC_DISABLE_PLUGINS"

Model = TypeVar("Model", bound=BaseModel)


def read_bytes(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise CannotRun(f"{path} is not a regular file.")
        if path.stat().st_size > MAX_BYTES:
            raise CannotRun(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise CannotRun(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    """UTF-8, or the UTF-16 that a redirect in PowerShell writes."""
    data = read_bytes(path)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CannotRun(f"{path}:{line}: this is not UTF-8. Save the file as UTF-8.") from None


def parse_toml(text: str, path: Path, model: type[Model]) -> Model:
    """The TOML text of `path`, checked against its schema."""
    try:
        # A line may end in a bare CR, which TOML forbids.
        table = tomllib.loads(with_newlines(text))
    except RecursionError:
        raise CannotRun(f"{path}: tables or lists are nested too deeply.") from None
    except ValueError as error:
        raise CannotRun(f"{path}: not valid TOML: {error}.{_line_of(error, text)}") from None
    version = table.get("format")
    if type(version) is not int:
        raise CannotRun(f"{path}: the first key must be `format = {FORMAT}`.")
    if version > FORMAT:
        raise CannotRun(f"{path} is in format {version}. Upgrade patcher to read it.")
    try:
        with _without_plugins():
            return model.model_validate(table)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(found, model) for found in error.errors())
        raise CannotRun("\n".join(f"{path}: {problem}" for problem in problems)) from None


def _line_of(error: ValueError, text: str) -> str:
    """The line that the parser stopped at, escaped so that a no-break space shows."""
    number = re.search(r"at line (\d+)", str(error))
    line = with_newlines(text).split("\n")[int(number[1]) - 1] if number else ""
    return line and "\n  " + line[:200].encode("ascii", "backslashreplace").decode()


@contextmanager
def _without_plugins() -> Iterator[None]:
    """pydantic would search every installed distribution for plugins, and vLLM brings hundreds."""
    is_ours = _NO_PLUGINS not in os.environ
    os.environ.setdefault(_NO_PLUGINS, "1")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[_NO_PLUGINS]


def _explain(error: Any, model: type[BaseModel]) -> str:
    key = "".join(f"[{s + 1}]" if isinstance(s, int) else f".{s}" for s in error["loc"])[1:]
    if error["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        tables = [schema, *schema.get("$defs", {}).values()]
        name = str(error["loc"][-1])
        keys = {known for table in tables for known in table.get("properties", ())}
        if name in keys:
            return f"{key}: `{name}` belongs in another table. Top-level keys go above the first."
        return f"{key}: unknown key.{did_you_mean(name, keys)}"
    if error["type"] == "list_type" and isinstance(error["input"], dict):
        return f"{key}: write this table's name in double brackets, as in `[[edit]]`."
    if error["type"] == "missing":
        return f"{key}: this key is required."
    return f"{key}: {error['msg'].removeprefix('Value error, ')}."
