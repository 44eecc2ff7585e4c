"""Read the flags of a command line as vLLM's parser does."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from patcher.errors import CannotRun
from patcher.launch.dialect import Dialect, dashed


@dataclass(frozen=True)
class Flags:
    """Flags in the order in which vLLM reads them: of two, the later wins."""

    arguments: tuple[str, ...]
    dialect: Dialect

    def value(self, flag: str) -> str | None:
        """The text given for a flag that takes a value, under any of its spellings."""
        values = [value for sense, value in self._mentions(flag) if sense]
        return values[-1] if values else None

    def switch(self, flag: str) -> bool | None:
        """Whether a switch is on or off. None leaves it to vLLM."""
        senses = [sense for sense, _ in self._mentions(flag)]
        return senses[-1] if senses else None

    def has(self, flag: str) -> bool:
        """Whether the flag is given in any way. For `--flag.key`, all of `--flag` counts too."""
        return any(self.switch(name) is not None for name in (flag, flag.partition(".")[0]))

    def _mentions(self, flag: str) -> Iterator[tuple[bool, str]]:
        for argument, following in pairwise((*self.arguments, "")):
            name, equals, value = argument.partition("=")
            if not name.startswith("-") or not name.strip("-"):
                continue
            sense = self.dialect.meaning(dashed(name), dashed(flag))
            if sense is not None:
                yield sense, value if equals else following


def hides_flags(command: Sequence[str]) -> bool:
    """Whether the command is a shell's `-c` script that never looks at the arguments after it."""
    if Path(command[0]).name not in ("sh", "bash", "dash", "zsh"):
        return False
    for index, (option, script) in enumerate(pairwise(command)):
        if re.fullmatch(r"-[a-z]*c", option):
            # The word after the script becomes its $0, which would swallow a flag.
            name = command[index + 2] if index + 2 < len(command) else None
            return name is None or bool(re.match(r"--\w", name)) or "$@" not in script
    return False


def typed_flags(command: Sequence[str], dialect: Dialect) -> Flags:
    """The flags on the command line itself, without those of a wrapper such as `numactl`."""
    if hides_flags(command):
        return Flags((), dialect)
    words = list(pairwise(Path(word).name for word in command))
    start = words.index(("vllm", "serve")) + 2 if ("vllm", "serve") in words else 1
    return Flags(tuple(command[start:]), dialect)


def all_flags(command: Sequence[str], dialect: Dialect) -> Flags:
    """The flags of the command's `--config` file, and then its own."""
    typed = typed_flags(command, dialect).arguments
    # vLLM reads the file for this exact spelling only.
    files = [file for flag, file in pairwise(typed) if flag == "--config"]
    filed = [argument for file in files for argument in _arguments_in(file)]
    return Flags((*filed, *typed), dialect)


def masked(command: Sequence[str]) -> list[str]:
    """The command without its keys and tokens, for a log."""
    shown, is_secret = [], False
    for word in command:
        if word.startswith("--"):
            name, equals, _ = word.partition("=")
            is_secret = dashed(name) in ("--api-key", "--hf-token")
            shown.append(f"{name}=***" if is_secret and equals else word)
        else:
            shown.append("***" if is_secret else word)
    return shown


def _arguments_in(file: str) -> Iterator[str]:
    import yaml

    try:
        settings = yaml.safe_load(Path(file).read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise CannotRun(f"Cannot read vLLM's --config {file}: {error}") from error
    if not isinstance(settings, dict):
        raise CannotRun(f"vLLM's --config {file} must hold lines of the form `flag: value`.")
    for key, value in settings.items():
        flag = f"--{key}"
        if isinstance(value, bool):
            # `vllm serve` looks for a false key's negation in the wrong parser, and finds none.
            yield from [flag] if value else []
        elif isinstance(value, list):
            yield from [flag, *map(str, value)] if value else []
        else:
            yield flag
            yield json.dumps(value, default=str) if isinstance(value, dict) else str(value)
