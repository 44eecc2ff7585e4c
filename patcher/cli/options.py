"""The options that commands share, and loading what they name."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from patcher.errors import PatcherError
from patcher.registry.config import load_config
from patcher.registry.discovery import discover
from patcher.registry.patch import Selection
from patcher.registry.selection import select
from patcher.report.origin import Origin


def complete_id(incomplete: str) -> list[str]:
    try:
        return [name for name in load(None, None).registry.patches if name.startswith(incomplete)]
    except PatcherError:
        return []


Id = Annotated[str, Argument(metavar="ID", help="The patch.", autocompletion=complete_id)]
Ids = Annotated[
    list[str] | None,
    Argument(metavar="ID", help="Only these patches.", autocompletion=complete_id),
]
TargetOption = Annotated[
    str | None,
    Option(
        "--target",
        envvar="PATCHER_TARGET",
        metavar="TARGET",
        help="A folder that holds vllm/, a venv or a Python. Where nothing is written, "
        "also a wheel or vllm==VERSION. Default: the installed vLLM.",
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
    Option("--config", metavar="FILE", help="Default: PATCHER_CONFIG, else ./patcher.toml."),
]
# Taken and ignored where they mean nothing, so that a script can pass one set of options to all.
IgnoredTarget = Annotated[str | None, Option("--target", hidden=True)]
IgnoredSkip = Annotated[list[str] | None, Option("--skip", hidden=True)]
IgnoredAssignments = Annotated[list[str] | None, Option("--set", hidden=True)]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the diff, and write nothing.")]


def load(
    config_path: Path | None, patch_dirs: list[Path] | None, target: str | None = None
) -> Origin:
    config = load_config(config_path, os.environ)
    registry = discover(config.home, patch_dirs or ())
    return Origin(config, registry, repeated(config_path, patch_dirs, target))


def repeated(
    config_path: Path | None, patch_dirs: list[Path] | None, target: str | None = None
) -> tuple[str, ...]:
    """These options as they were typed, for a command that a report suggests."""
    given: list[tuple[str, object]] = [
        *(("--patch-dir", folder) for folder in patch_dirs or ()),
        ("--config", config_path),
    ]
    given += [] if target == os.environ.get("PATCHER_TARGET") else [("--target", target)]
    return tuple(f"{option} {shlex.quote(str(value))}" for option, value in given if value)


def selection_of(
    origin: Origin, ids: list[str] | None, skip: list[str] | None, assignments: list[str] | None
) -> Selection:
    return select(
        origin.registry, origin.config, os.environ, ids or (), skip or (), assignments or ()
    )
