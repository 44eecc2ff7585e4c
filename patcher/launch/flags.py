"""Read the flags of a command line as vLLM's parser does, without importing vLLM."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from patcher.engine.target import Target
from patcher.errors import CannotRun

FlagNames = Mapping[str, str]
"""Maps each name that a vLLM declares to the main name of its flag."""

_DECLARING_FILE = re.compile(r"vllm/(engine/arg_utils|entrypoints/\w+/cli_args)\.py")
_ADD_ARGUMENT = re.compile(r'add_argument\(\s*((?:"-[\w-]+",\s*)+)')
_DATACLASS_FIELD = re.compile(r"^    (\w+): ", re.MULTILINE)

# These are known without the source too, since a rule that missed one would pass an unsafe launch.
_ALIASES = {"--device-memory-utilization": "--gpu-memory-utilization"}


@dataclass(frozen=True)
class Flags:
    """A server's arguments in the order in which vLLM reads them. The later of two flags wins."""

    arguments: tuple[str, ...]
    names: FlagNames

    def value(self, flag: str) -> str | None:
        """Return the text given for a flag that takes a value, under any of its spellings."""
        for is_on, value in reversed(self._mentions(flag)):
            if is_on:
                return value
        return None

    def switch(self, flag: str) -> bool | None:
        """Return whether a switch is on, or None if that is left to vLLM."""
        mentions = self._mentions(flag)
        if not mentions:
            return None
        is_on, _ = mentions[-1]
        return is_on

    def has(self, flag: str) -> bool:
        """Return whether the flag is given. A whole `--flag` also gives each `--flag.key`."""
        whole, _, _ = flag.partition(".")
        return bool(self._mentions(flag) or self._mentions(whole))

    def with_config_file(self) -> "Flags":
        """Return these flags with those of their `--config` file in front."""
        from_file: list[str] = []
        for flag, file in pairwise(self.arguments):
            # vLLM reads the file for this exact spelling only.
            if flag == "--config":
                from_file += _arguments_in(file)
        return Flags((*from_file, *self.arguments), self.names)

    def _mentions(self, flag: str) -> list[tuple[bool, str]]:
        """Return each use of the flag: whether it switches the flag on, and its value."""
        mentions = []
        for argument, following in pairwise((*self.arguments, "")):
            name, equals, value = argument.partition("=")
            if not name.startswith("-") or not name.strip("-"):
                continue
            if not equals:
                value = following
            is_on = self._meaning(dashed(name), dashed(flag))
            if is_on is not None:
                mentions.append((is_on, value))
        return mentions

    def _meaning(self, typed: str, flag: str) -> bool | None:
        """Return True if `typed` names `flag`, False if it names its opposite, and else None."""
        spellings = self._spellings(flag)
        if typed in spellings:
            return spellings[typed]
        # What is left is an abbreviation, which must fit this flag and no other.
        others = self.names.keys() - spellings.keys()
        if not typed.startswith("--") or negated(typed) in others:
            return None
        if any(other.startswith(typed) for other in others):
            return None
        meanings = {is_on for name, is_on in spellings.items() if name.startswith(typed)}
        if len(meanings) != 1:
            return None
        return meanings.pop()

    def _spellings(self, flag: str) -> dict[str, bool]:
        """Return every full name of a flag with True, and those of its opposite with False."""
        main = self.names.get(flag, flag)
        aliases = [name for name, meant in self.names.items() if meant == main]
        spellings = dict.fromkeys([main, *aliases], True)
        for name in list(spellings):
            for opposite in _opposites(name):
                spellings.setdefault(opposite, False)
        return spellings


def declared_names(target: Target) -> FlagNames:
    """Return the names of the flags that the target's source declares."""
    names: dict[str, str] = {}
    for path in filter(_DECLARING_FILE.fullmatch, target.files(target.package)):
        source = (target.read(path) or b"").decode(errors="replace")
        # The HTTP server's own flags are made from the fields of a dataclass.
        for field in _DATACLASS_FIELD.findall(source):
            name = dashed(f"--{field}")
            names.setdefault(name, name)
        for declaration in _ADD_ARGUMENT.findall(source):
            spellings = re.findall(r"[\w-]+", declaration)
            names |= dict.fromkeys(spellings, spellings[0])
    return names | _ALIASES


def dashed(flag: str) -> str:
    """Return a flag's name as vLLM reads it, with dashes for underscores up to the first dot."""
    name, dot, keys = flag.partition(".")
    return name.replace("_", "-") + dot + keys


def negated(flag: str) -> str:
    """Return the opposite of a switch, in the spelling that every release takes."""
    if flag.startswith("--no-"):
        return "--" + flag.removeprefix("--no-")
    return "--no-" + flag.removeprefix("--")


def _opposites(flag: str) -> list[str]:
    if flag.startswith("--enable-"):
        return [negated(flag), flag.replace("enable", "disable", 1)]
    if flag.startswith("--disable-"):
        return [negated(flag), flag.replace("disable", "enable", 1)]
    if flag.startswith("--"):
        return [negated(flag)]
    return []


def _arguments_in(file: str) -> Sequence[str]:
    """Return the arguments that vLLM makes of its YAML configuration file."""
    import yaml

    try:
        settings = yaml.safe_load(Path(file).read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise CannotRun(f"Cannot read vLLM's --config {file}: {error}") from error
    if not isinstance(settings, dict):
        raise CannotRun(f"vLLM's --config {file} must hold lines of the form `flag: value`.")
    arguments = []
    for key, value in settings.items():
        # `vllm serve` looks for a false key's negation in the wrong parser, and finds none.
        if value is False or value == []:
            continue
        arguments.append(f"--{key}")
        if isinstance(value, list):
            arguments += map(str, value)
        elif isinstance(value, dict):
            arguments.append(json.dumps(value, default=str))
        elif value is not True:
            arguments.append(str(value))
    return arguments
