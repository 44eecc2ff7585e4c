"""Write TOML as a person would: code stays readable, with as few escapes as TOML allows."""

import re
from collections.abc import Mapping, Sequence

Value = str | int | Sequence[str]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def toml_table(header: str, keys: Mapping[str, Value]) -> str:
    """A table under `header`, such as `[[edit]]`; with no header, the top level."""
    lines = [header, *(f"{key} = {toml_value(value)}" for key, value in keys.items())]
    return "".join(f"{line}\n" for line in lines if line)


def toml_value(value: Value) -> str:
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, int):
        return str(value)
    return f"[{', '.join(map(_string, value))}]"


def _string(text: str) -> str:
    is_long = "\n" in text
    if not _CONTROL.search(text):
        if not (is_long or '"' in text or "\\" in text):
            return f'"{text}"'
        if not (is_long or "'" in text):
            return f"'{text}'"
        if "'''" not in text and not text.endswith("'"):
            return f"'''\n{text}'''" if is_long else f"'''{text}'''"
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    escaped = _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", escaped)
    return f'"""\n{escaped}"""' if is_long else f'"{escaped}"'
