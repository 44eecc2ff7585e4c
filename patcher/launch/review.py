"""Plan a launch's patches, complete its command, and gather every objection to it."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from patcher.checks import checked_plan
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.launch.command import hides_flags, server_arguments
from patcher.launch.flags import FlagNames, Flags, dashed, declared_names, negated
from patcher.launch.rules import Problems, vet
from patcher.registry.config import Config
from patcher.registry.discovery import Registry
from patcher.registry.patch import Selection
from patcher.registry.selection import select
from patcher.syntax.pattern import Value
from patcher.targets.target import OpenTarget

_LONG_FLAG = re.compile(r"--\w[\w.-]*")


@dataclass(frozen=True)
class Request:
    """A launch as the user asked for it."""

    command: Sequence[str]
    environ: Mapping[str, str]
    config: Config
    registry: Registry
    skip: Sequence[str] = ()
    assignments: Sequence[str] = ()
    dry_run: bool = False
    strict: bool = False
    type_check: bool = True


@dataclass(frozen=True)
class Review:
    """A launch after every check. The command may start only if there is no refusal."""

    plan: Plan
    command: list[str]
    refusals: list[str]
    warnings: list[str]
    written: bool = False


def prepare(request: Request, target: OpenTarget) -> Review:
    """Review the launch, and write its patches unless it is refused or a dry run."""
    reviewed = review(request, target)
    if request.dry_run or reviewed.refusals:
        return reviewed
    target.write(reviewed.plan.writes)
    return replace(reviewed, written=True)


def review(request: Request, target: Target) -> Review:
    """Check the launch from every side, and write nothing."""
    problems = Problems()
    _check_program(request, problems)

    misconfigured = _misconfigured_patches(request, problems)
    selection = _select(request, request.config.patches.keys() - misconfigured)
    selection = replace(selection, strict=request.strict, type_check=request.type_check)
    planned = checked_plan(target, selection)
    if not misconfigured and not any(outcome.managed for outcome in planned.outcomes):
        problems.refuse("No patch is selected. Switch one on, or start the server without patcher.")
    for outcome in planned.outcomes:
        if outcome.fails and outcome.problems:
            problems.refuse(f"{outcome.id} cannot be applied: its state is {outcome.state.value}.")

    names = declared_names(target)
    added = configured_flags(request.command, request.config, request.environ, names, problems)
    command = [*request.command, *added]
    _warn_of_lost_flags(request.command, problems)
    with problems.refusing_errors():
        flags = Flags(tuple(server_arguments(command)), names).with_config_file()
        patches = (*selection.selected, *selection.others)
        usable = [patch for patch in patches if patch.id not in misconfigured]
        vet(usable, selection, target, flags, problems)
    if request.strict and (problems.warnings or planned.warnings):
        problems.refuse("There are warnings, and --strict fails on them.")
    return Review(planned, command, problems.refusals, problems.warnings)


def configured_flags(
    command: Sequence[str],
    config: Config,
    environ: Mapping[str, str],
    names: FlagNames,
    problems: Problems,
) -> list[str]:
    """Return the arguments that `[run.flags]` adds to the command.

    From strongest to weakest: the command line, a variable, vLLM's `--config` file, a default.
    """
    typed = Flags(tuple(server_arguments(command)), names)
    typed_or_in_file = typed
    with problems.refusing_errors():
        typed_or_in_file = typed.with_config_file()
    added = []
    for flag, setting in config.flags.items():
        try:
            arguments = _as_arguments(flag, setting.resolve(environ))
        except ValueError as error:
            problems.refuse(f"{config.path}: run.flags.{flag}: {error}")
            continue
        stronger = typed_or_in_file
        if setting.env and environ.get(setting.env):
            stronger = typed
        if not stronger.has(flag):
            added += arguments
    return added


def _as_arguments(flag: str, value: Value | None) -> list[str]:
    if not _LONG_FLAG.fullmatch(flag):
        raise ValueError("expected a flag's long name, such as --max-model-len")
    if value is None:
        return []
    if value is True:
        return [flag]
    if value is False:
        return [negated(dashed(flag))]
    text = str(value)
    if "\0" in text:
        raise ValueError("an argument cannot hold a NUL character")
    # Standing alone, a value that starts with a dash could be read as a flag.
    if text.startswith("-"):
        return [f"{flag}={text}"]
    return [flag, text]


def _check_program(request: Request, problems: Problems) -> None:
    program = request.command[0]
    if shutil.which(program):
        return
    message = f"{program!r} is not an executable file, here or on PATH."
    if request.dry_run:
        # A dry run may be made away from the image that has the server.
        problems.warn(message)
    else:
        problems.refuse(message)


def _misconfigured_patches(request: Request, problems: Problems) -> set[str]:
    """Refuse each patch whose settings are bad, and return their IDs."""
    misconfigured = set()
    # Selecting them all together would stop at the first.
    for patch_id in request.config.patches:
        try:
            _select(request, {patch_id})
        except CannotRun as error:
            problems.refuse(str(error))
            misconfigured.add(patch_id)
    return misconfigured


def _select(request: Request, configured: set[str]) -> Selection:
    """Select the patches as if the configuration had settings only for those in `configured`."""
    settings = {name: table for name, table in request.config.patches.items() if name in configured}
    config = replace(request.config, patches=settings)
    return select(request.registry, config, request.environ, (), request.skip, request.assignments)


def _warn_of_lost_flags(command: Sequence[str], problems: Problems) -> None:
    if hides_flags(command):
        problems.warn(
            "The command is a shell script: its flags cannot be vetted, and [run.flags] will not "
            'reach it. Give `vllm serve` itself, or a script that passes "$@" on.'
        )
    if any(word.startswith("--config=") for word in command):
        problems.warn("vLLM ignores `--config=FILE`. Write `--config FILE`.")
