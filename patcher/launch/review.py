"""Check a launch from every side, writing nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from patcher.engine.plan import Plan, plan
from patcher.engine.target import Target
from patcher.launch.dialect import dialect_of
from patcher.launch.flags import all_flags, hides_flags
from patcher.launch.problems import Problems
from patcher.launch.rules import vet
from patcher.launch.settings import completed, unsound_patches
from patcher.registry.config import Config
from patcher.registry.discovery import Registry
from patcher.registry.selection import select


@dataclass(frozen=True)
class Request:
    """A launch as the user asked for it."""

    command: Sequence[str]
    environ: Mapping[str, str]
    config: Config
    registry: Registry
    skip: Sequence[str]
    assignments: Sequence[str]


def review(request: Request, target: Target, problems: Problems) -> tuple[Plan, list[str]]:
    """The plan and the final command line. Either is of use only if nothing was refused."""
    config, registry, environ = request.config, request.registry, request.environ
    unsound = unsound_patches(
        registry, config, environ, request.skip, request.assignments, problems
    )
    sound = replace(config, patches={k: v for k, v in config.patches.items() if k not in unsound})
    selection = select(registry, sound, environ, (), request.skip, request.assignments)
    planned = plan(target, selection)
    if not (unsound or any(outcome.managed for outcome in planned.outcomes)):
        problems.refuse("No patch is selected. Switch one on, or start the server without patcher.")
    for outcome in planned.outcomes:
        if outcome.fails:
            problems.refuse(f"{outcome.id} cannot be applied: its state is {outcome.state.value}.")

    dialect = dialect_of(target)
    command = completed(request.command, config, environ, dialect, problems)
    _warn_of_lost_flags(request.command, problems)
    with problems.noting():
        patches = [p for p in (*selection.selected, *selection.others) if p.id not in unsound]
        vet(patches, selection, target, all_flags(command, dialect), problems)
    return planned, command


def _warn_of_lost_flags(command: Sequence[str], problems: Problems) -> None:
    if hides_flags(command):
        problems.warn(
            "The command is a shell script: its flags cannot be vetted, and [run.flags] will not "
            'reach it. Give `vllm serve` itself, or a script that passes "$@" on.'
        )
    if any(word.startswith("--config=") for word in command):
        problems.warn("vLLM ignores `--config=FILE`. Write `--config FILE`.")
