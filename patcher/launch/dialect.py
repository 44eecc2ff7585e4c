"""How one vLLM spells its flags, read from its source and never by importing it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from patcher.engine.target import Target

_DECLARING = re.compile(r"vllm/(engine/arg_utils|entrypoints/\w+/cli_args)\.py")
_ADDED = re.compile(r'add_argument\(\s*((?:"-[\w-]+",\s*)+)')
_FIELD = re.compile(r"^    (\w+): ", re.MULTILINE)

# Known without the source too, since a rule that missed it would pass an unsafe launch.
_ALIASES = {"--device-memory-utilization": "--gpu-memory-utilization"}


@dataclass(frozen=True)
class Dialect:
    names: Mapping[str, str]
    """Each name that vLLM declares, and the main name of the flag that it stands for."""

    def meaning(self, typed: str, flag: str) -> bool | None:
        """True if `typed` names `flag`, False if it names its opposite, else None."""
        main = self.names.get(flag, flag)
        names = {main, *(name for name, meant in self.names.items() if meant == main)}
        spellings = {other: False for name in names for other in _opposites(name)}
        spellings |= dict.fromkeys(names, True)
        if typed in spellings:
            return spellings[typed]
        # Not an abbreviation of this flag, if it could be, or be short for, another.
        others = self.names.keys() - spellings.keys()
        if not typed.startswith("--") or any(other.startswith(typed) for other in others):
            return None
        fits = {sense for spelling, sense in spellings.items() if spelling.startswith(typed)}
        return fits.pop() if len(fits) == 1 and negated(typed) not in others else None


def dialect_of(target: Target) -> Dialect:
    names: dict[str, str] = {}
    for path in filter(_DECLARING.fullmatch, target.files(target.package)):
        source = (target.read(path) or b"").decode(errors="replace")
        # The server's own flags are made from the fields of a dataclass.
        fields = (dashed(f"--{field}") for field in _FIELD.findall(source))
        names |= {name: name for name in fields if name not in names}
        for declared in _ADDED.findall(source):
            spellings = re.findall(r"[\w-]+", declared)
            names |= dict.fromkeys(spellings, spellings[0])
    return Dialect(names | _ALIASES)


def dashed(flag: str) -> str:
    """A flag's name as vLLM reads it: underscores are dashes, up to the first dot."""
    name, dot, keys = flag.partition(".")
    return name.replace("_", "-") + dot + keys


def negated(flag: str) -> str:
    """The opposite of a switch, in the spelling that every release takes."""
    return f"--{flag[5:]}" if flag.startswith("--no-") else f"--no-{flag[2:]}"


def _opposites(flag: str) -> list[str]:
    if not flag.startswith("--"):
        return []
    verb, _, rest = flag[2:].partition("-")
    inverse = {"enable": "disable", "disable": "enable"}.get(verb)
    return [negated(flag), *([f"--{inverse}-{rest}"] if inverse else [])]
