"""Open a Dockerfile as a target."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from patcher.engine.target import TargetDoubt
from patcher.errors import CannotRun
from patcher.targets.dockerfile import doubts
from patcher.targets.dockerfile.build import Build, State
from patcher.targets.dockerfile.changes import Files, Unknown
from patcher.targets.dockerfile.stages import Dockerfile, Stage
from patcher.targets.image.forms import split_folder
from patcher.targets.image.install import (
    ImageInstall,
    doubts_of_start,
    find_install,
    python_path_of,
    search,
)
from patcher.targets.image.manifest import Process
from patcher.targets.target import TargetOptions, title_of


def open_dockerfile(spec: str, options: TargetOptions) -> ImageInstall:
    """Return the install that `patcher apply` meets in the build, else the build's last."""
    name, folder = split_folder(spec)
    try:
        dockerfile = Dockerfile(Path(os.path.expanduser(name)), options)
        stage = dockerfile.chosen_stage(options.stage)
        build = Build(dockerfile, options)
        install = _install_of(build, stage, folder, options)
        if options.stage is None and stage is not dockerfile.stages[-1]:
            install.found_doubts += _doubts_of_last_stage(build, stage, install, folder, options)
        return install
    except RecursionError:
        raise CannotRun(
            f"{name} is nested too deeply, in its stages or in one step. "
            "Build the image, and give --target that."
        ) from None


def _install_of(build: Build, stage: Stage, folder: str, options: TargetOptions) -> ImageInstall:
    end = build.end_of(stage)
    files, process = end.files, end.process
    if end.patching:
        files, process = end.patching.files, _process_of_apply(end, options.package)
        folder = folder or end.patching.folder
    if not search(files.disk, process, folder, options.package):
        raise _no_install(files, stage, options.package)
    location = end.image.location if end.image else "scratch"
    location += f" as {build.dockerfile.path} builds it"
    if len(build.dockerfile.stages) > 1:
        location += f" in the stage {stage.name}"
    install = find_install(files.disk, process, location, folder, options)

    main = files.resolved(install.main.folder)
    watched = _watched(install, files, options, [process, end.process])
    unknowns = []
    for path in watched:
        unknowns += [*files.unknown_at(path), *end.files.unknown_at(path)]
    unknowns += doubts.stray_copies(end.files, options.package, main)
    unknowns += doubts.start_up_files(end.files, files.resolved(install.main.site))
    unknowns += doubts.later_changes(files, end.files, watched)
    unknowns += _unsure_patching(end, stage, main, options.package)
    on_disk = (install.file_of(path) or "" for path in install.files(options.package))
    copied = map(files.file_on_this_machine, on_disk)
    install.found_doubts += [
        *doubts.doubts_of(unknowns),
        *doubts_of_start(end.files.disk, end.process, install.main),
        *doubts.rival_contexts(build.contexts, filter(None, copied)),
    ]
    if end.patching:
        install.found_export = end.patching.exported
        install.found_doubts += doubts.ignored_patches(build.contexts[0])
    return install


def _process_of_apply(end: State, package: str) -> Process:
    """Return the settings by which `patcher apply` finds its install."""
    assert end.patching is not None
    variables, files = dict(end.patching.variables), end.patching.files
    # A folder that only this command has on its path mostly holds patcher itself. Leaving it out
    # saves reading every layer.
    lasting = end.process.variables.get("PYTHONPATH", "").split(":")
    folders = []
    for entry in variables.get("PYTHONPATH", "").split(":"):
        path = posixpath.join(end.folder or "/", entry, package)
        if entry in lasting or files.disk.exists(path) or files.unknown_at(path):
            folders.append(entry)
    variables["PYTHONPATH"] = ":".join(folders)
    settings = [f"{name}={value}" for name, value in variables.items()]
    return end.process.model_copy(update={"env": settings})


def _watched(
    install: ImageInstall, files: Files, options: TargetOptions, processes: list[Process]
) -> list[str]:
    """Return the checked packages' folders, and those where a copy would hide them."""
    parents = [install.main.site]
    for process in processes:
        parents += [folder.rstrip("/") for folder in python_path_of(process)]
    paths = []
    for name in options.package, *options.other_packages:
        paths += [f"{parent}/{name}" for parent in parents]
        if package := install.find(name):
            paths += filter(None, [package.folder, package.dist_info()])
    return list(dict.fromkeys(map(files.resolved, paths)))


def _unsure_patching(end: State, stage: Stage, main: str, package: str) -> Iterator[Unknown]:
    """Yield a step that may not patch after all, or that patches what the image does not serve."""
    steps = filter(None, (each.applying_step() for each in stage.lineage()))
    if end.patching is None:
        yield from (Unknown(step, "", "does not run `patcher apply` here") for step in steps)
        return
    if not end.patching.is_certain:
        yield Unknown(end.patching.step, "", "may not run `patcher apply` on this install")
    for served in search(end.files.disk, end.process, "", package)[:1]:
        other = end.files.resolved(served.package.folder)
        if other != main:
            yield Unknown(end.patching.step, "", f"patches {main}, but the image imports {other}")


def _doubts_of_last_stage(
    build: Build, stage: Stage, patched: ImageInstall, folder: str, options: TargetOptions
) -> list[TargetDoubt]:
    """Return the doubts about what a plain build makes, where that is not the checked stage."""
    last, package = build.dockerfile.stages[-1], options.package
    unpatched = doubts.unpatched_last_stage(last, stage, package)
    try:
        end = build.end_of(last)
        if not search(end.files.disk, end.process, folder, package):
            folder = ""
        if not search(end.files.disk, end.process, folder, package):
            return [unpatched] if _possible_installers(end.files, package) else []
        served = find_install(end.files.disk, end.process, "", folder, options)
    except CannotRun as error:
        raise CannotRun(f"{error}\n{doubts.advice_to_name(stage)}") from error
    source = build.end_of(stage)
    if not source.patching:  # The stage is patched only when its own container starts.
        return [unpatched]
    for name in package, *options.other_packages:
        for path in patched.files(name):
            original = source.files.resolved(patched.file_of(path) or "")
            if not end.files.is_copy(served.file_of(path) or "", source.files, original):
                return [unpatched]
    unknowns = list(doubts.start_up_files(end.files, end.files.resolved(served.main.site)))
    for path in _watched(served, end.files, options, [end.process]):
        unknowns += end.files.unknown_at(path)
    found = [
        *doubts.doubts_of(unknowns),
        *doubts_of_start(end.files.disk, end.process, served.main),
    ]
    return [doubt for doubt in found if doubt not in patched.found_doubts]


def _possible_installers(files: Files, package: str) -> list[Unknown]:
    """Return the steps that may have put a package into any Python's site folder."""
    return [
        *files.unknown_at(f"/*/lib/*/*/{package}"),
        *files.unknown_at(f"/*/*/lib/*/*/{package}"),
    ]


def _no_install(files: Files, stage: Stage, package: str) -> CannotRun:
    """Return the error for a stage in which no install can be found."""
    title = title_of(package)
    suspects = _possible_installers(files, package)
    installs = [each for each in suspects if each.path.endswith(f"/{package}")]
    for suspect in (installs or suspects)[:1]:
        step = suspect.step
        lines = [f"{step.where} {suspect.reason}, and there is no other {title} to check."]
        return CannotRun("\n".join([*lines, *doubts.quoted(step), doubts.advice_for([suspect])]))
    return stage.start.error(
        f"the stage has no {title} that patcher can find. Give --target what the build installs: "
        f"{package}==VERSION, a wheel's URL or git+URL@REF. If the image keeps it where no Python "
        "looks, add #FOLDER to the Dockerfile's name."
    )
