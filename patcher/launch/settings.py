"""Turn `patcher.toml` and the environment into a selection and a full command line."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from patcher.errors import CannotRun
from patcher.launch.dialect import Dialect, dashed, negated
from patcher.launch.flags import all_flags, typed_flags
from patcher.launch.problems import Problems
from patcher.registry.config import Config
from patcher.registry.discovery import Registry
from patcher.registry.selection import select
from patcher.registry.values import Value

_LONG_FLAG = re.compile(r"--\w[\w.-]*")


def unsound_patches(
    registry: Registry,
    config: Config,
    environ: Mapping[str, str],
    skip: Sequence[str],
    assignments: Sequence[str],
    problems: Problems,
) -> set[str]:
    """Refuse each patch whose settings are bad. Selecting them together stops at the first."""
    unsound = set(config.patches)
    for patch_id, settings in config.patches.items():
        with problems.noting():
            alone = replace(config, patches={patch_id: settings})
            select(registry, alone, environ, (), skip, assignments)
            unsound.remove(patch_id)
    return unsound


def completed(
    command: Sequence[str],
    config: Config,
    environ: Mapping[str, str],
    dialect: Dialect,
    problems: Problems,
) -> list[str]:
    """The command with `[run.flags]`.

    The command line outranks a variable, that vLLM's `--config` file, and that a default.
    """
    typed = typed_or_filed = typed_flags(command, dialect)
    with problems.noting():
        typed_or_filed = all_flags(command, dialect)
    added = []
    for flag, setting in config.flags.items():
        with problems.noting():
            try:
                arguments = _arguments(flag, setting.resolve(environ))
            except ValueError as error:
                raise CannotRun(f"{config.path}: run.flags.{flag}: {error}") from None
            outranking = typed if environ.get(setting.env or "") else typed_or_filed
            if not outranking.has(flag):
                added += arguments
    return [*command, *added]


def _arguments(flag: str, value: Value | None) -> list[str]:
    if not _LONG_FLAG.fullmatch(flag):
        raise ValueError("expected a flag's long name, such as --max-model-len")
    if value is None:
        return []
    if isinstance(value, bool):
        return [flag if value else negated(dashed(flag))]
    text = str(value)
    if "\0" in text:
        raise ValueError("an argument cannot hold a NUL character")
    # Standing alone, a value that starts with a dash could be read as a flag.
    return [f"{flag}={text}"] if text.startswith("-") else [flag, text]
