"""The commands that work on many releases: `matrix` and `cache`."""

import gc
from contextlib import closing
from enum import Enum
from typing import Annotated

from typer import Argument, Exit, Option

from patcher.checks import checked_plan
from patcher.cli import options
from patcher.errors import PatchFailed
from patcher.report.cache import print_cache
from patcher.report.github import add_to_summary, annotate_grid
from patcher.report.grid import Grid
from patcher.report.matrix import grid_markdown, print_grid
from patcher.targets.cache import Item, clear, delete, items
from patcher.targets.kinds import each_target
from patcher.targets.releases.entry import cached_releases
from patcher.targets.releases.fetch import parse_requirement
from patcher.targets.target import title_of


class CacheAction(str, Enum):
    LIST = "list"
    CLEAR = "clear"


def matrix(
    specs: Annotated[
        list[str],
        Argument(metavar="SPEC", help="Releases such as 'vllm>=0.25', or any other targets."),
    ],
    ids: Annotated[
        list[str] | None,
        Option(
            "--patch", metavar="ID", help="Only this patch.", autocompletion=options.complete_id
        ),
    ] = None,
    newest: Annotated[
        int | None, Option(min=1, metavar="N", help="Only the newest N releases of each range.")
    ] = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    platform: options.Platform = None,
    build_args: options.BuildArgs = None,
    stage: options.Stage = None,
    strict: options.Strict = False,
    no_type_check: options.NoTypeCheck = False,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
    as_markdown: Annotated[bool, Option("--markdown", help="Print the grid as Markdown.")] = False,
) -> None:
    """Try the patches on many releases, and show where each drifts."""
    options.refuse_both_formats(as_json, as_markdown)
    setup = options.load(config, patch_dirs, platform=platform, build_args=build_args, stage=stage)
    selection = options.selection_of(setup, ids, skip, assignments, strict, no_type_check)
    grid = Grid()
    with closing(each_target(specs, setup.target_options, newest=newest)) as targets:
        for target in targets:
            grid = grid.with_plan(options.refuse_empty(checked_plan(target, selection)))
            gc.collect()  # A spent plan's cycles hold on to a whole release.
    print_grid(grid, setup, as_json=as_json, as_markdown=as_markdown)
    annotate_grid(grid, setup.config.path, stdout_is_data=as_json or as_markdown)
    add_to_summary(f"Patches by {title_of(setup.config.package)} release", grid_markdown(grid))
    if not grid.ok:
        raise Exit(PatchFailed.exit_code)


def cache(
    action: Annotated[
        CacheAction, Argument(metavar="ACTION", help="`list`, which is the default, or `clear`.")
    ] = CacheAction.LIST,
    spec: Annotated[
        str | None, Argument(metavar="SPEC", help="Only these, such as 'vllm<0.25' or docker://.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List or clear the cache of releases, images, commits and wheels."""
    chosen = _cached(spec)
    is_clearing = action is CacheAction.CLEAR
    if is_clearing and spec is None:
        clear()
    elif is_clearing:
        delete(item.path for item in chosen)
    print_cache(chosen, removed=is_clearing, as_json=as_json)


def _cached(spec: str | None) -> list[Item]:
    """Return what meets a requirement, or has a name that starts with `spec`, or everything."""
    if spec is None:
        others = [item for item in items() if item.shelf != "release"]
        return [*cached_releases().values(), *others]
    if ":" in spec or spec.startswith("git+"):
        return [item for item in items() if item.source.startswith(spec)]
    return list(cached_releases(parse_requirement(spec)).values())
