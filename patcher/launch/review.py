"""Plan a launch's patches, complete its command, and gather every objection to it."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patcher.checks import checked_plan
from patcher.engine.outcome import State
from patcher.engine.plan import Plan
from patcher.errors import CannotRun
from patcher.launch.command import hides_flags, server_arguments
from patcher.launch.flags import FlagNames, Flags, dashed, negated
from patcher.launch.invocation import Invocation
from patcher.launch.masking import HIDDEN, Mask
from patcher.launch.rules import Problems, server_environment, vet
from patcher.launch.served import check_imports, check_steps
from patcher.launch.wrappers import Route, route_of
from patcher.registry.config import Config
from patcher.registry.discovery import Registry
from patcher.registry.patch import Selection
from patcher.registry.selection import select
from patcher.syntax.pattern import Value
from patcher.syntax.shell_words import UNSURE, best_guess, is_unknown
from patcher.targets.target import OpenTarget
from patcher.watchdog.guard import check_floor
from patcher.watchdog.pressure import Reading, Unreadable, host_gauges, parse_size

_LONG_FLAG = re.compile(r"--\w[\w.-]*")
_CONTEXT_LENGTH = re.compile(r"\s*(-1|(?i:auto)|\d+[KMGT]?|\d+(\.\d+)?[kmgt])\s*")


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
    min_available: str | None = None
    rootfs: Path = Path("/")
    target: str | None = None


@dataclass(frozen=True)
class Review:
    """A launch after every check. The command may start only if there is no refusal."""

    plan: Plan
    command: list[str]
    shown_command: list[str]
    """This is the command with all that may be a secret hidden."""
    refusals: list[str]
    warnings: list[str]
    floor: int | None
    """This is the guard's floor in bytes, or None if there is no guard."""
    written: bool = False


def review(request: Request, target: OpenTarget) -> Review:
    """Check the launch from every side, and write nothing."""
    problems = Problems()
    _check_program(request, problems)
    floor = None
    with problems.refusing_errors():
        floor = _floor(request)

    misconfigured = _misconfigured_patches(request, problems)
    selection = _select(request, request.config.patches.keys() - misconfigured)
    selection = replace(selection, strict=request.strict, type_check=request.type_check)
    planned = checked_plan(target, selection)
    # The plan has left out the default patches that do not fit, and the rules must know that.
    selection = planned.selection
    if not misconfigured and not any(outcome.managed for outcome in planned.outcomes):
        problems.refuse("No patch is selected. Switch one on, or start the server without patcher.")
    for outcome in planned.outcomes:
        if outcome.fails and outcome.problems:
            problems.refuse(f"{outcome.id} cannot be applied: its state is {outcome.state.value}.")
        elif outcome.state is State.DAMAGED:
            problems.warn(f"{outcome.id} is damaged. It is not selected, so it is left as it is.")

    mask = Mask.for_target(target)
    command = list(request.command)
    with problems.refusing_errors():
        route = route_of(command, request.environ, target.package)
        if not all(server.is_ray_start for server in route.servers):
            added = configured_flags(command, request.config, request.environ, mask.names, problems)
            command += added
            route = route_of(command, request.environ, target.package)
            _check_flags_arrive(command, added, route, target.package, problems)
            patches = (*selection.selected, *selection.others)
            usable = [patch for patch in patches if patch.id not in misconfigured]
            memory = _host_memory(request.rootfs)
            for server in route.servers:
                with problems.refusing_errors(), server_environment(_variables(server, request)):
                    flags = Flags(_arguments(server, command, target.package), mask.names)
                    flags = flags.with_config_file(server.folder)
                    vet(usable, selection, target, flags, problems, floor, memory)
        check_steps(route, target, planned, mask, problems)
        check_imports(route, target, planned, problems, is_target_named=bool(request.target))
    if request.strict and (problems.warnings or planned.warnings):
        problems.refuse("There are warnings, and --strict fails on them.")
    return Review(
        planned, command, mask.command(command), problems.refusals, problems.warnings, floor
    )


def _variables(server: Invocation, request: Request) -> dict[str, str]:
    """Return the server's variables. Where they cannot be known, patcher's own stand in."""
    variables = {} if server.certain else dict(request.environ)
    for name, value in server.environ.items():
        if not is_unknown(value):
            variables[name] = best_guess(value)
        elif name in request.environ:
            variables[name] = request.environ[name]
    return variables


def _arguments(server: Invocation, command: Sequence[str], package: str) -> tuple[str, ...]:
    """Return the server's arguments. A wrapper that cannot be followed passes its own on."""
    given = tuple(server_arguments(command))
    if server.is_guess or not server.runs(package):
        return given
    seen = tuple(server_arguments(server.words))
    return seen if _has_known_arguments(server, package) else (*given, *seen)


def _has_known_arguments(server: Invocation, package: str) -> bool:
    is_seen = server.runs(package) and not server.is_guess
    return is_seen and not any(word.startswith(UNSURE) for word in server.words)


def _check_flags_arrive(
    command: Sequence[str], added: Sequence[str], route: Route, package: str, problems: Problems
) -> None:
    """Object to flags that the server would never get. One may be its API key."""
    advice = 'Give `vllm serve` itself, or a script that passes "$@" on.'
    if all(_has_known_arguments(server, package) for server in route.servers):
        if not any(set(added) <= set(server.words) for server in route.servers):
            problems.refuse(f"The flags of [run.flags] would not reach the server. {advice}")
    elif hides_flags(command):
        problems.warn(
            "The command is a shell script whose server's flags cannot all be seen. They cannot be "
            f"vetted, and [run.flags] will not reach it. {advice}"
        )
    words = [word for server in route.servers for word in server.words]
    if any(word.startswith("--config=") for word in (*command, *words)):
        problems.refuse(
            "vLLM ignores `--config=FILE`, and all that is in it. Write `--config FILE`."
        )


def _floor(request: Request) -> int | None:
    """Return the guard's floor in bytes. The option outranks the configuration, and 0 is none."""
    setting = "--min-available"
    size: Value | None = request.min_available or None
    if size is None and request.config.min_available:
        setting = f"{request.config.path}: run.min_available"
        try:
            size = request.config.min_available.resolve(request.environ)
        except ValueError as error:
            raise CannotRun(f"{setting}: {error}") from None
    if size is None:
        return None
    floor = parse_size(str(size), setting)
    if floor == 0:
        return None
    # A dry run may be made away from the machine that serves.
    if not request.dry_run:
        check_floor(floor, request.rootfs)
    return floor


def _host_memory(root: Path) -> Reading | None:
    try:
        return host_gauges(root)[0].read()
    except Unreadable:
        return None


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
            arguments = _as_arguments(flag, setting.resolve(environ), typed)
        except ValueError as error:
            problems.refuse(f"{config.path}: {_bad_setting(flag, setting.env, error)}")
            continue
        stronger = typed_or_in_file
        if setting.env and environ.get(setting.env):
            stronger = typed
        if not stronger.has(flag):
            added += arguments
    return added


def _bad_setting(flag: str, variable: str | None, error: ValueError) -> str:
    """Return the fault of an entry of `[run.flags]`, but not its value, which may be a key."""
    reason, got, value = str(error).partition(", got ")
    if got:
        value = HIDDEN
    origin = ""
    if variable and variable not in reason:
        origin = f" (from {variable})"
    return f"run.flags.{flag}{origin}: {reason}{got}{value}"


def _as_arguments(flag: str, value: Value | None, typed: Flags) -> list[str]:
    if not _LONG_FLAG.fullmatch(flag):
        raise ValueError("expected a flag's long name, such as --max-model-len")
    if value is None:
        return []
    if "." in flag and isinstance(value, bool):
        # A key always takes a value, which vLLM reads as JSON.
        value = str(value).lower()
    if value is True:
        return [flag]
    if value is False:
        return [negated(dashed(flag))]
    text = str(value)
    if "\0" in text:
        raise ValueError("an argument cannot hold a NUL character")
    if dashed(flag) == "--max-model-len" and not _CONTEXT_LENGTH.fullmatch(text):
        raise ValueError(f"expected a length such as 32768, 256k or auto, got {text!r}")
    flag = typed.spelling_for(flag)
    # Standing alone, a value that starts with a dash could be read as a flag.
    if text.startswith("-"):
        return [f"{flag}={text}"]
    return [flag, text]


def _check_program(request: Request, problems: Problems) -> None:
    program = request.command[0]
    if shutil.which(program):
        return
    message = f"{Mask().command([program])[0]!r} is not an executable file, here or on PATH."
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
