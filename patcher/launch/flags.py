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
_SHORT_NAMES = {"-cc": "--compilation-config", "-sc": "--speculative-config"}

_OPTIMIZATION_LEVEL = re.compile(r"-O(?!\.)=?(.*)", re.DOTALL)


@dataclass(frozen=True)
class _Mention:
    """One use of a flag, such as `-cc.mode=0`."""

    name: str
    keys: tuple[str, ...]
    value: str
    is_on: bool


@dataclass(frozen=True)
class Flags:
    """A server's arguments in the order in which vLLM reads them. The later of two flags wins."""

    arguments: tuple[str, ...]
    names: FlagNames

    def value(self, flag: str) -> str | None:
        """Return the text given for a flag that takes a value, under any of its spellings."""
        for mention in reversed(self._mentions(flag)):
            if mention.is_on and mention.keys == _keys(flag):
                return mention.value
        return None

    def switch(self, flag: str) -> bool | None:
        """Return whether a switch is on, or None if that is left to vLLM."""
        for mention in reversed(self._mentions(flag)):
            if mention.keys == _keys(flag):
                return mention.is_on
        return None

    def has(self, flag: str) -> bool:
        """Return whether the flag is given. `--flag` and `--flag.key` each count as the other."""
        keys = _keys(flag)
        for mention in self._mentions(flag):
            depth = min(len(keys), len(mention.keys))
            if keys[:depth] == mention.keys[:depth]:
                return True
        return False

    def spelling_for(self, flag: str) -> str:
        """Return `--flag.key` with the name under which other keys of that flag are given.

        vLLM merges keys under one spelling only, and drops those under any other.
        """
        _, dot, keys = flag.partition(".")
        for mention in reversed(self._mentions(flag)):
            if dot and mention.keys:
                return f"{mention.name}.{keys}"
        return flag

    def with_config_file(self, folder: str = "") -> "Flags":
        """Return these flags with those of their `--config` file in front. It lies in `folder`."""
        from_file: list[str] = []
        for flag, file in pairwise(self.arguments):
            # vLLM reads the file for this exact spelling only.
            if flag == "--config":
                from_file += _arguments_in(str(Path(folder, file)))
        return Flags((*from_file, *self.arguments), self.names)

    def _mentions(self, flag: str) -> list[_Mention]:
        """Return each use of the flag, whatever its keys."""
        wanted, _, _ = dashed(flag).partition(".")
        mentions = []
        for argument, following in pairwise((*self.arguments, "")):
            if not argument.startswith("-") or not argument.strip("-"):
                continue
            typed, value = self._split(argument, following)
            name, _, _ = dashed(typed).partition(".")
            is_on = self._meaning(name, wanted)
            if is_on is not None:
                mentions.append(_Mention(name, _keys(typed), value, is_on))
        return mentions

    def _split(self, argument: str, following: str) -> tuple[str, str]:
        """Return the flag in an argument, and the text that is its value if it takes one."""
        level = _OPTIMIZATION_LEVEL.fullmatch(argument)
        # In old releases, -O is declared as a name of --compilation-config.
        if level and "-O" not in self.names:
            return "--optimization-level", level[1] or following
        flag, equals, value = argument.partition("=")
        if equals:
            return flag, value
        # A flag of one letter may have its value attached, as in -n2.
        name, _, _ = flag.partition(".")
        if flag[:2] in self.names and not any(known.startswith(name) for known in self.names):
            return flag[:2], flag[2:]
        return flag, following

    def _meaning(self, typed: str, flag: str) -> bool | None:
        """Return True if `typed` names `flag`, False if it names its opposite, and else None."""
        spellings = self._spellings(flag)
        if typed in spellings:
            return spellings[typed]
        # What is left is an abbreviation, which must fit this flag and no other.
        others = self.names.keys() - spellings.keys()
        if negated(typed) in others:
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
    return _SHORT_NAMES | names | _ALIASES


def dashed(flag: str) -> str:
    """Return a flag's name as vLLM reads it, with dashes for underscores up to the first dot."""
    name, dot, keys = flag.partition(".")
    return name.replace("_", "-") + dot + keys


def negated(flag: str) -> str:
    """Return the opposite of a switch, in the spelling that every release takes."""
    if flag.startswith("--no-"):
        return "--" + flag.removeprefix("--no-")
    return "--no-" + flag.removeprefix("--")


def _keys(flag: str) -> tuple[str, ...]:
    """Return the keys of `--flag.key.subkey`. A final `+` only says that the value is a list."""
    return tuple(flag.removesuffix("+").replace("-", "_").split(".")[1:])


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
    except yaml.MarkedYAMLError as error:
        # The parser's message would quote the line, which may hold a key.
        line = getattr(error.problem_mark, "line", 0) + 1
        raise CannotRun(
            f"Cannot read vLLM's --config {file}: line {line} is not valid YAML."
        ) from error
    except (ValueError, yaml.YAMLError) as error:
        raise CannotRun(f"Cannot read vLLM's --config {file}: it is not valid YAML.") from error
    except OSError as error:
        raise CannotRun(f"Cannot read vLLM's --config {file}: {error.strerror}.") from error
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
