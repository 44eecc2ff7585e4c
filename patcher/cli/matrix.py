"""`patcher matrix`."""

import gc
import shutil
from contextlib import closing
from typing import Annotated

from typer import Argument, Exit, Option

from patcher.cli import options
from patcher.cli.steps import TARGET_OPTIONS, plan_selection
from patcher.errors import CannotRun, PatchFailed
from patcher.report.console import show
from patcher.report.github import add_to_summary, annotate_grid
from patcher.report.grid import Grid, grid_json, grid_lines, grid_markdown
from patcher.report.machine import print_json
from patcher.targets.kinds import each_target


def matrix(
    specs: Annotated[
        list[str],
        Argument(metavar="SPEC", help="Releases such as 'vllm>=0.25', wheels or installs."),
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
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
    as_markdown: Annotated[bool, Option("--markdown", help="Print the grid as Markdown.")] = False,
) -> None:
    """Try the patches on many releases, and show where each drifts."""
    if as_json and as_markdown:
        raise CannotRun("Give --json or --markdown, not both.")
    origin = options.load(config, patch_dirs)
    selection = options.selection_of(origin, ids, skip, assignments)
    grid = Grid()
    with closing(each_target(specs, TARGET_OPTIONS, newest=newest)) as targets:
        for target in targets:
            grid = grid.with_plan(plan_selection(target, selection))
            gc.collect()  # a spent plan's cycles hold on to a whole release

    if as_json:
        print_json(grid_json(grid) | origin.as_json())
    elif as_markdown:
        show(grid_markdown(grid).splitlines())
    else:
        show([*origin.lines(), "", *grid_lines(grid, shutil.get_terminal_size().columns)])
    annotate_grid(grid, stdout_is_data=as_json or as_markdown)
    add_to_summary("Patches by vLLM release", grid_markdown(grid))
    if not grid.ok:
        raise Exit(PatchFailed.exit_code)
