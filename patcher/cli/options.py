"""The options that commands share, and loading what they name."""

import os
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from patcher.errors import CannotRun, PatcherError
from patcher.registry.config import load_config
from patcher.registry.discovery import Registry, discover
from patcher.registry.patch import Patch, Selection
from patcher.registry.paths import package_of
from patcher.registry.selection import select
from patcher.report.console import print_warning
from patcher.report.setup import Setup, quoted, repeated_target
from patcher.targets.target import TargetOptions

if TYPE_CHECKING:
    from patcher.engine.plan import Plan

NONE_SELECTED = "No patch is selected. Name one; `patcher list` shows them all."


def complete_id(incomplete: str) -> list[str]:
    """Return the IDs that start with what has been typed, for the shell's completion."""
    try:
        return [name for name in load(None, None).registry.patches if name.startswith(incomplete)]
    except PatcherError:
        return []


Id = Annotated[str, Argument(metavar="ID", help="The patch.", autocompletion=complete_id)]
Ids = Annotated[
    list[str] | None,
    Argument(
        metavar="ID",
        help="Only these patches. `patcher list` shows the IDs.",
        autocompletion=complete_id,
    ),
]
TargetOption = Annotated[
    str | None,
    Option(
        "--target",
        envvar="PATCHER_TARGET",
        show_envvar=False,
        metavar="TARGET",
        help="A folder that holds vllm/, a venv or a Python. Where nothing is written, "
        "also a Dockerfile, docker://IMAGE, git+URL@REF, a wheel or vllm==VERSION. "
        "Default: PATCHER_TARGET, else the installed vLLM or the configuration's `pin`.",
    ),
]
Platform = Annotated[
    str | None,
    Option("--platform", metavar="OS/ARCH", help="Which of an image's platforms to read."),
]
BuildArgs = Annotated[
    list[str] | None,
    Option("--build-arg", metavar="NAME=VALUE", help="Set an ARG of a Dockerfile."),
]
Stage = Annotated[
    str | None,
    Option(
        "--stage", metavar="NAME", help="The stage of a Dockerfile, as in `docker build --target`."
    ),
]
Skip = Annotated[
    list[str] | None,
    Option("--skip", metavar="ID", help="Leave this patch alone.", autocompletion=complete_id),
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="ID.PARAM=VALUE", help="Set a patch's parameter.")
]
PatchDirs = Annotated[
    list[Path] | None,
    Option("--patch-dir", metavar="DIR", help="A folder of your patches, besides ./patches."),
]
ConfigOption = Annotated[
    Path | None,
    Option(
        "--config",
        metavar="FILE",
        help="The configuration. Default: PATCHER_CONFIG, else ./patcher.toml.",
    ),
]
# Commands that have no use for these accept them, so that a script can pass the same to all.
IgnoredTarget = Annotated[str | None, Option("--target", hidden=True)]
IgnoredSkip = Annotated[list[str] | None, Option("--skip", hidden=True)]
IgnoredAssignments = Annotated[list[str] | None, Option("--set", hidden=True)]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Strict = Annotated[bool, Option("--strict", help="Fail on a warning too.")]
NoTypeCheck = Annotated[bool, Option("--no-type-check", help="Do not type-check new code.")]
Exact = Annotated[
    bool, Option("--exact", help="Show a dry run's markers and added files, as a pipe gets them.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Print the diff, and write nothing.")]


def load(
    config_path: Path | None,
    patch_dirs: list[Path] | None,
    target: str | None = None,
    platform: str | None = None,
    build_args: list[str] | None = None,
    packages: Collection[str] = (),
    stage: str | None = None,
) -> Setup:
    """Load the configuration and the patches that the options name.

    `packages` are to be read from an image besides those that the patches change.
    """
    config = load_config(config_path, os.environ)
    registry = discover(config.home, (*(patch_dirs or ()), *config.patch_dirs), config.package)
    others = set(packages)
    for patch in registry.patches.values():
        if not patch.built_in:
            others.update(package_of(path, config.package) for path in patch.paths)
    target_options = TargetOptions(
        config.package,
        other_packages=tuple(sorted(others - {config.package})),
        platform=platform,
        build_args=tuple(build_args or ()),
        stage=stage,
    )
    arguments = repeated(config_path, patch_dirs, target, platform, build_args, stage)
    return Setup(config, registry, target_options, arguments)


def load_for_revert(config_path: Path | None, patch_dirs: list[Path] | None) -> Setup:
    """Load as `load` does, but go on without the patches if one of them is broken."""
    config = load_config(config_path, os.environ)
    try:
        return load(config_path, patch_dirs)
    except CannotRun as error:
        print_warning(f"The patches cannot be read, but reverting does not need them. {error}")
    arguments = repeated(config_path, patch_dirs)
    return Setup(config, Registry({}), TargetOptions(config.package), arguments)


def as_configured(setup: Setup, ids: Collection[str]) -> Iterator[Patch]:
    """Yield those of the patches whose parameters the configuration settles."""
    for patch_id in ids:
        with suppress(CannotRun):
            selected = selection_of(setup, [patch_id], None, None).selected
            yield from (patch for patch in selected if patch.id == patch_id)


def repeated(
    config_path: Path | None,
    patch_dirs: list[Path] | None,
    target: str | None = None,
    platform: str | None = None,
    build_args: list[str] | None = None,
    stage: str | None = None,
) -> tuple[str, ...]:
    """Return these options as they were typed, for a command that a report suggests."""
    typed = [f"--patch-dir {shlex.quote(str(folder))}" for folder in patch_dirs or ()]
    if config_path:
        typed.append(f"--config {shlex.quote(str(config_path))}")
    typed += repeated_target(target)
    if platform:
        typed.append(f"--platform {shlex.quote(platform)}")
    if stage:
        typed.append(f"--stage {shlex.quote(stage)}")
    for setting in build_args or ():
        # A build's other arguments may be passed along too, and some of those are secrets.
        name = setting.partition("=")[0]
        if re.search("TOKEN|SECRET|PASSW|KEY|AUTH|CRED", name.upper()):
            setting = name
        typed.append(f"--build-arg {quoted(setting)}")
    return tuple(typed)


def own_patches(setup: Setup, patch_dirs: list[Path] | None) -> Path:
    """Return the folder that a new patch, or the user's copy of a built-in one, is saved in."""
    if patch_dirs:
        return patch_dirs[0].absolute()
    if setup.config.patch_dirs:
        return setup.config.patch_dirs[0]
    return setup.config.home / "patches"


def refuse_both_formats(as_json: bool, as_markdown: bool) -> None:
    if as_json and as_markdown:
        raise CannotRun("Give --json or --markdown, not both.")


def selection_of(
    setup: Setup,
    ids: list[str] | None,
    skip: list[str] | None,
    assignments: list[str] | None,
    strict: bool = False,
    no_type_check: bool = False,
) -> Selection:
    """Return the selection that the options, the configuration and the environment make."""
    selection = select(
        setup.registry, setup.config, os.environ, ids or (), skip or (), assignments or ()
    )
    return replace(selection, strict=strict, type_check=not no_type_check)


def refuse_empty(planned: "Plan") -> "Plan":
    """Return a plan, unless the options left it no patch to put in or to take out."""
    if not any(outcome.managed for outcome in planned.outcomes):
        raise CannotRun(NONE_SELECTED)
    return planned
