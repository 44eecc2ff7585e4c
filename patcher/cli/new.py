"""`patcher new`."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from patcher.authoring.new_patch import NewPatch, make_patch, save
from patcher.authoring.wanted import Wanted, from_diff, from_hand_edit
from patcher.cli import options
from patcher.engine.outcome import State
from patcher.engine.phrases import count, some_of
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.registry.load import check_id
from patcher.report.console import Line, show
from patcher.report.machine import outcome_json, print_json, target_json
from patcher.report.setup import Setup, heading
from patcher.targets.kinds import locked_target, open_target

Base = Annotated[
    str | None,
    Option(
        "--base",
        metavar="TARGET",
        help="What the target was before the edit. Default: the release of its version.",
    ),
]
FromDiff = Annotated[
    Path | None,
    Option("--from-diff", metavar="FILE", help="Make the patch from this unified diff."),
]
Exclude = Annotated[
    list[str] | None, Option("--exclude", metavar="GLOB", help="Leave these paths out.")
]
Packages = Annotated[
    list[str] | None,
    Option("--package", metavar="NAME", help="Compare this package too. Needs --base."),
]


def new(
    patch_id: Annotated[str, Argument(metavar="ID", help="A name for the patch.")],
    base: Base = None,
    diff: FromDiff = None,
    exclude: Exclude = None,
    packages: Packages = None,
    target: options.TargetOption = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Make a patch from your edits of the install, or from a diff."""
    # The folder that the patch goes to need not be there yet.
    setup = options.load(config, [d for n, d in enumerate(patch_dirs or ()) if n or d.exists()])
    setup = replace(setup, arguments=options.repeated(config, patch_dirs))
    home = patch_dirs[0].absolute() if patch_dirs else setup.config.home / "patches"
    folder = _free_folder(home, patch_id, setup)
    exclude = exclude or []
    with locked_target(
        base or target if diff else target, setup.target_options, writing=False
    ) as found:
        before: Target
        if diff:
            before, wanted = found, from_diff(found, diff, exclude)
        else:
            before = open_target(base, setup.target_options) if base else _release_of(found)
            # Another build of the same release differs in the version that it was given.
            exclude += [] if base else [f"{found.package}/_version.py"]
            earlier = [
                patch
                for patch in setup.registry.patches.values()
                if not (patch.built_in or patch.parameters)
            ]
            wanted = from_hand_edit(
                before, found, earlier, packages or (), exclude, setup.registry.patches
            )
        if not wanted.revisions:
            nothing = f"{diff} changes no code." if diff else _no_edit(found, before)
            raise CannotRun("\n".join([nothing, *_left_out(wanted)]))
        summary = wanted.summary or patch_id.replace("-", " ").replace("_", " ").capitalize()
        made = make_patch(patch_id, replace(wanted, summary=summary))
    save(folder, made)

    if as_json:
        state = State.PENDING if diff else made.on_edited
        patch = outcome_json(replace(made.on_base, state=state))
        print_json(
            {"ok": True, "target": target_json(found), "patches": [patch]}
            | setup.as_json()
            | {"base": target_json(before), "folder": str(folder), "files": made.ways}
            | {"left_out": wanted.left_out, "lost_comments": made.lost_comments}
        )
        return
    command = " ".join([*wanted.follows, patch_id, *setup.arguments])
    if diff:
        steps = _after_diff(command, diff, setup)
    else:
        steps = _after_hand_edit(command, base or before.location, made)
    lines = [*heading(found, setup), f"base: {before.location}", ""]
    show([*lines, *_report(folder, made, wanted), "", *steps])


def _free_folder(home: Path, patch_id: str, setup: Setup) -> Path:
    folder = home / check_id(patch_id, home)
    twin = setup.registry.patches.get(patch_id)
    if twin or folder.exists() or folder.is_symlink():
        what = "a built-in patch" if twin and twin.built_in else twin.path if twin else folder
        raise CannotRun(f"`{patch_id}` is taken by {what}. Choose another ID.")
    return folder


def _release_of(target: Target) -> Target:
    version = (target.version(target.package) or "").partition("+")[0]
    hint = "Give --base a wheel or a copy of it from before the edit."
    if not version[:1].isdigit() or "dev" in version:
        name = f"{target.package} {version or 'with no version'}"
        raise CannotRun(f"{name} at {target.location} is no release to compare with. {hint}")
    try:
        return open_target(f"{target.package}=={version}", setup.target_options)
    except CannotRun as error:
        raise CannotRun(f"{error}\n{hint}") from None


def _no_edit(target: Target, base: Target) -> str:
    return (
        f"{target.location} has no edit that {base.location} and your patches lack. "
        "Edit its files first, or name another with --target."
    )


def _left_out(wanted: Wanted) -> list[str]:
    by_reason = defaultdict(list)
    for path, reason in wanted.left_out.items():
        by_reason[reason].append(path)
    return [f"Left out ({reason}): {some_of(paths)}" for reason, paths in by_reason.items()]


def _report(folder: Path, made: NewPatch, wanted: Wanted) -> Iterator[Line]:
    for path, way in made.ways.items():
        yield ["  ", (f"{way:8}", "green"), f"  {path}"]
    yield ""
    yield from _left_out(wanted)
    if made.lost_comments:
        yield f"Some of your comments are not in the patch: {some_of(made.lost_comments)}"
    if wanted.follows:
        yield f"It follows {some_of(wanted.follows)}, whose edits are in the same files."
    yield f"Wrote {folder}"
    yield f"Applied to the base, it gives your code in {count(len(made.ways), 'file')}."
    yield "Fill in its README.md, and the summary in its patch.toml."


def _after_diff(command: str, diff: Path, setup: Setup) -> list[str]:
    is_patch = any(patch.path == diff.resolve() for patch in setup.registry.patches.values())
    steps = [f"{diff} is a patch too, and makes the same change: remove it."] * is_patch
    return [*steps, f"Put it in place with `patcher apply {command}`."]


def _after_hand_edit(command: str, base: str, made: NewPatch) -> list[str]:
    return [
        f"The target still holds your edit, so there the patch reads `{made.on_edited.value}`,",
        "and `patcher revert` cannot take it out. To see it on clean files:",
        f"  patcher apply {command} --dry-run --target {shlex.quote(base)}",
        "To use it here, undo your edit or reinstall the package, then:",
        f"  patcher apply {command}",
    ]
