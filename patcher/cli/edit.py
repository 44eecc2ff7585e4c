"""`patcher edit` and `patcher save`."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from patcher.authoring import edit_folder
from patcher.authoring.bases import Bump
from patcher.authoring.edit import Layout, layout_of, needing_a_person, new_layout
from patcher.authoring.edit_folder import Record
from patcher.authoring.groundwork import groundwork
from patcher.authoring.pins import pins_beside
from patcher.authoring.save import Work, read_work, to_save
from patcher.authoring.saving import free_folder
from patcher.authoring.writer import write_all
from patcher.checks import checked_plan
from patcher.cli import options
from patcher.cli.pin import target_or_pin
from patcher.engine.target import Target
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.patch import Patch
from patcher.registry.paths import package_of
from patcher.report.console import work_is_done
from patcher.report.edit import Commands, SaveReport, nothing_to_edit, print_layout
from patcher.report.setup import Setup
from patcher.targets.kinds import locked_target, open_target
from patcher.targets.network import without_secrets
from patcher.targets.target import OpenTarget

PatchId = Annotated[
    str | None,
    Argument(
        metavar="ID",
        help="The patch, or a name for a new one. Default: the first that needs you.",
        autocompletion=options.complete_id,
    ),
]
Base = Annotated[
    str | None,
    Option(
        "--base",
        metavar="TARGET",
        help="What the patch fits, to merge it from. Default: the pin, or an earlier release.",
    ),
]
Folder = Annotated[
    Path | None,
    Option("--dir", metavar="DIR", help=f"The folder. Default: ./{edit_folder.DEFAULT_NAME}."),
]
Packages = Annotated[
    list[str] | None, Option("--package", metavar="NAME", help="Lay out this package too.")
]
FolderToSave = Annotated[
    Path | None,
    Argument(
        metavar="DIR",
        help=f"The folder that `patcher edit` made. Default: ./{edit_folder.DEFAULT_NAME}.",
    ),
]
AsDiff = Annotated[bool, Option("--diff", help="Save a new patch as a diff, not as a patch.toml.")]
Anyway = Annotated[
    bool,
    Option("--anyway", help="Save although a check objects, so that you can accept it or go on."),
]
TargetAgain = Annotated[
    str | None,
    Option(
        "--target", metavar="TARGET", help="The folder's target, if it has moved or has a login."
    ),
]
# `save` takes these from its folder. It accepts them, so that a script can pass the same to all.
IgnoredConfig = Annotated[Path | None, Option("--config", hidden=True)]
IgnoredPatchDirs = Annotated[list[Path] | None, Option("--patch-dir", hidden=True)]


@dataclass(frozen=True)
class _Run:
    """The options of `edit`, which `save` finds in the folder's record, and what they name."""

    arguments: Sequence[tuple[str, str]]

    def every(self, option: str) -> list[str]:
        return [value for name, value in self.arguments if name == option]

    def one(self, option: str) -> str | None:
        return next(reversed(self.every(option)), None)

    @property
    def patch_dirs(self) -> list[Path]:
        return list(map(Path, self.every("--patch-dir")))

    def load(self) -> Setup:
        config = self.one("--config")
        return options.load(
            Path(config) if config else None,
            self.patch_dirs,
            self.one("--target"),
            self.one("--platform"),
            self.every("--build-arg"),
            self.every("--package"),
            self.one("--stage"),
        )

    def patches(self, setup: Setup, patch_id: str) -> tuple[Patch | None, list[Patch]]:
        """Return a patch, unless it is new, and the others that are applied with it."""
        skip, assignments = self.every("--skip"), self.every("--set")
        usual = options.selection_of(setup, [], skip, assignments).selected
        by_id = {patch.id: patch for patch in usual}
        if patch_id in setup.registry.patches:
            ids = [patch_id]
            for patch in map(setup.registry.get, ids):  # The list grows as it is read.
                ids += sorted(patch.requires.difference(ids))
            own = [each for each in assignments if each.partition("=")[0].rpartition(".")[0] in ids]
            named = options.selection_of(setup, ids, [], own).selected
            by_id |= {patch.id: patch for patch in named if patch.id in ids}
        return by_id.pop(patch_id, None), list(by_id.values())


def edit(
    patch_id: PatchId = None,
    target: options.TargetOption = None,
    base: Base = None,
    folder: Folder = None,
    packages: Packages = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    platform: options.Platform = None,
    build_args: options.BuildArgs = None,
    stage: options.Stage = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Lay out the sources with a patch, to change or mend it there.

    What does not merge stands between conflict markers. `patcher save` writes the patch.
    """
    if inside := edit_folder.enclosing_folder():
        home = edit_folder.find_folder(inside).home
        raise CannotRun(f"This is a folder of `patcher edit`. Run it from {home}.")
    given: dict[str, Sequence[object]] = {
        "--patch-dir": patch_dirs or (),
        "--config": [config or os.environ.get("PATCHER_CONFIG")],
        "--target": [target],
        "--base": [base],
        "--dir": [folder],
        "--package": packages or (),
        "--skip": skip or (),
        "--set": assignments or (),
        "--platform": [platform],
        "--build-arg": build_args or (),
        "--stage": [stage],
    }
    run = _Run([(name, str(value)) for name, values in given.items() for value in values if value])
    setup = run.load()
    place = folder or edit_folder.default_place(setup.registry.folders)
    with locked_target(target_or_pin(setup, target), setup.target_options, writing=False) as found:
        edit_folder.refuse_taken(place, _off_limits(setup, found))
        layout = _layout(run, setup, patch_id, found)
        record = _record(run, layout, place, found)
        made = edit_folder.lay_out(place, record, found, layout.files)
        made.completed(layout.ground.origin(layout.patch, made.record))
    with work_is_done():
        print_layout(layout, place, setup, Commands(made), as_json=as_json)


def save(
    folder: FolderToSave = None,
    dry_run: options.DryRun = False,
    no_type_check: options.NoTypeCheck = False,
    anyway: Anyway = False,
    as_diff: AsDiff = False,
    target: TargetAgain = None,
    as_json: options.Json = False,
    config: IgnoredConfig = None,
    patch_dirs: IgnoredPatchDirs = None,
) -> None:
    """Make a patch give what the folder of `patcher edit` holds."""
    found = edit_folder.find_folder(folder)
    commands = Commands(found)
    run = _Run(found.record.arguments)
    if target and os.path.exists(target):
        target = os.path.abspath(target)
    with _working_in(found.home):
        setup = run.load()
        spec = target or _with_login(run.one("--target")) or setup.config.pin
        with locked_target(spec, setup.target_options, writing=False) as opened:
            patch, others = run.patches(setup, found.record.id)
            under = [other for other in others if other.id in found.record.under]
            own_patches = options.own_patches(setup, run.patch_dirs)
            base = _open_base(found.record, setup)
            work = Work(found, patch, groundwork(opened, under), own_patches, base)
            _refuse_if_stale(work, commands)
            if patch is None:
                free_folder(own_patches, work.id, setup.registry)
            pins = pins_beside(setup.config, setup.registry, setup.target_options, opened)
            work = read_work(work)
            saved = to_save(
                work,
                others,
                setup.registry,
                pins,
                as_diff=as_diff,
                type_check=not no_type_check,
                anyway=anyway,
            )
            if saved.ok and not dry_run:
                write_all(saved.changes)
                _note_as_saved(run, work)
            with work_is_done():
                SaveReport(saved, work, setup, commands, dry_run).print(as_json=as_json)
    if not saved.ok:
        raise Exit(PatchFailed.exit_code)


def _layout(run: _Run, setup: Setup, patch_id: str | None, target: OpenTarget) -> Layout:
    if patch_id is None:
        selection = options.selection_of(setup, [], run.every("--skip"), run.every("--set"))
        # The slow type check is needed only if every patch passes the other checks.
        planned = checked_plan(target, replace(selection, type_check=False))
        if not needing_a_person(planned):
            planned = checked_plan(target, selection)
        waiting = needing_a_person(planned)
        if not waiting:
            raise CannotRun(nothing_to_edit(planned, setup))
        patch_id = waiting[0].id
    patch, others = run.patches(setup, patch_id)
    if patch is None:
        free_folder(options.own_patches(setup, run.patch_dirs), patch_id, setup.registry)
        return new_layout(patch_id, others, target)
    base = None
    if spec := run.one("--base"):
        base = open_target(spec, setup.target_options)
    pin = setup.config.pin if run.one("--target") else None
    bump = Bump(target, base=base, pin=pin, options=setup.target_options)
    return layout_of(patch, others, bump)


def _record(run: _Run, layout: Layout, place: Path, target: Target) -> Record:
    packages = {target.package, *run.every("--package")}
    for package in sorted(packages):
        if not target.files(package):
            raise CannotRun(f"There is no package {package} beside {target.location}.")
    packages.update(package_of(path, target.package) for path in layout.files)
    arguments = []
    for name, value in run.arguments:
        if name == "--build-arg":
            [typed] = options.repeated(None, None, build_args=[value])
            _, value = shlex.split(typed)
        arguments.append((name, without_secrets(value)))
    return Record(
        id=layout.id,
        home=os.path.relpath(Path.cwd(), place.resolve()),
        arguments=arguments,
        base=without_secrets(layout.merged.base),
        under=[patch.id for patch in layout.ground.patches],
        packages=sorted(packages),
        conflicted=sorted({conflict.file for conflict in layout.merged.conflicts}),
    )


def _off_limits(setup: Setup, target: OpenTarget) -> dict[Path, str]:
    """Return the folders that a folder of sources would spoil, and what each is."""
    folders = dict.fromkeys(setup.registry.folders, "a folder of patches")
    folders[(setup.config.home / "patches").resolve()] = "a folder of patches"
    if installed := target.folder_of(target.package):
        folders[Path(installed).resolve()] = "the target"
    return folders


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """Work where `edit` was run, since the paths among its options start there."""
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def _with_login(recorded: str | None) -> str | None:
    """Return a recorded target as the environment has it, if that only adds its secrets."""
    typed = os.environ.get("PATCHER_TARGET", "")
    if recorded and without_secrets(typed) == recorded:
        return typed
    return recorded


def _open_base(record: Record, setup: Setup) -> Target | None:
    """Return the base from which the folder's patch was merged, if it can still be read."""
    if not record.base:
        return None
    for spec in filter(None, (_Run(record.arguments).one("--base"), record.base)):
        with suppress(CannotRun):
            return open_target(spec, setup.target_options)
    return None


def _refuse_if_stale(work: Work, commands: Commands) -> None:
    """Refuse a folder that was made from another text of its patch, or from other code."""
    then, now = work.folder.record.origin, work.ground.origin(work.old, work.folder.record)
    assert then
    if now.patch != then.patch:
        raise CannotRun(commands.after_change(f"The patch {work.id} has"))
    if now.target != then.target:
        raise CannotRun(commands.after_change(f"The target, {work.ground.bare.location}, has"))
    if now.under != then.under:
        raise CannotRun(commands.after_change(f"The patches under {work.id} have"))


def _note_as_saved(run: _Run, work: Work) -> None:
    """Let the folder be saved again after more edits, or be reused for the next patch."""
    patch, _ = run.patches(run.load(), work.id)
    folder = work.folder
    origin = work.ground.origin(patch, folder.record, folder.contents)
    write_all([folder.as_saved(origin)])
