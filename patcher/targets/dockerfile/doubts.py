"""The doubts about a Dockerfile: steps that may change what is checked, and cannot be followed."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from patcher.engine.target import TargetDoubt
from patcher.syntax.shell_words import best_guess
from patcher.targets.dockerfile.changes import Change, Copied, Files, Unknown, Written
from patcher.targets.dockerfile.context import Context
from patcher.targets.dockerfile.inputs import digest_of_file
from patcher.targets.dockerfile.instructions import Instruction
from patcher.targets.dockerfile.patterns import is_under, overlaps
from patcher.targets.dockerfile.stages import Stage
from patcher.targets.image.layer import DELETED
from patcher.targets.install.disk import read_file
from patcher.targets.network import without_secrets
from patcher.targets.target import title_of

_QUOTED_LINES = 6
_QUOTED_WIDTH = 300
_ADDRESS = re.compile(r"https?://[^\s\"']+")
_START_UP_FILE = re.compile(r".*\.pth|(site|user)customize\.py")
_BUILT_IMAGE = "build the image, and give --target that"


def doubts_of(unknowns: Iterable[Unknown]) -> list[TargetDoubt]:
    """Return one doubt for each step."""
    by_step: dict[Instruction, list[Unknown]] = {}
    for unknown in sorted(unknowns, key=lambda unknown: unknown.step.line):
        by_step.setdefault(unknown.step, []).append(unknown)
    doubts = []
    for step, own in by_step.items():
        message = f"{step.path.name}:{step.line} {own[-1].reason}"
        subject = sorted({unknown.digest for unknown in own})
        doubts.append(TargetDoubt(message, (*quoted(step), advice_for(own)), tuple(subject)))
    return doubts


def quoted(step: Instruction) -> list[str]:
    """Return the first lines of a step, with no login in any URL."""
    text = _ADDRESS.sub(lambda address: without_secrets(address[0]), step.text)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    shown = [line[:_QUOTED_WIDTH] + "…" * (len(line) > _QUOTED_WIDTH) for line in lines]
    return [f"  {line}" for line in shown[:_QUOTED_LINES] + ["…"] * (len(shown) > _QUOTED_LINES)]


def advice_for(unknowns: Sequence[Unknown]) -> str:
    """Return a sentence that names a better target than the Dockerfile."""
    for unknown in unknowns:
        origin = without_secrets(best_guess(unknown.origin))
        if origin.endswith("==VERSION"):
            return f"Pin it as {origin}, which patcher follows."
        if origin.startswith("git+") or origin.endswith(".whl"):
            return f"To check what it installs, give --target {origin}."
    return f"patcher runs no step. To check what this one leaves, {_BUILT_IMAGE}."


def unpatched_last_stage(last: Stage, patched: Stage, package: str) -> TargetDoubt:
    """Return the doubt about a last stage that does not get its code from the patched one."""
    step = last.start
    message = (
        f"{step.path.name}:{step.line} starts the last stage, "
        f"whose {title_of(package)} may lack the patches of the stage {patched.name}"
    )
    advice = f"{advice_to_name(patched)} Otherwise run patcher in the last stage."
    steps = [each for stage in last.lineage() for each in stage.steps]
    subject = (patched.name, *(Unknown(each, "", message).digest for each in steps))
    return TargetDoubt(message, (*quoted(step), advice), subject)


def advice_to_name(stage: Stage) -> str:
    """Return a sentence that says how to check one stage, whatever the last one holds."""
    return f"If you build only the stage {stage.name}, give --stage {stage.name}."


def later_changes(before: Files, after: Files, paths: Sequence[str]) -> Iterator[Unknown]:
    """Yield the steps after `patcher apply` that change any of some paths."""
    # What only the earlier files have is a mount, which takes the patches with it.
    for change in set(before.changes) ^ set(after.changes):
        if not isinstance(change, Unknown) and any(map(change.touches, paths)):
            yield Unknown(change.step, change.path, "changes the code after it has been patched")


def stray_copies(files: Files, package: str, folder: str) -> Iterator[Unknown]:
    """Yield the steps that write into a package of this name, but not into the one in `folder`.

    The path may be that of another Python, or that of a Python which was only guessed at.
    """
    inside = re.compile(rf".*/(site|dist)-packages/{package}(?=/|$)")
    for change in files.changes:
        path = change.path
        if isinstance(change, Written):  # An installer's path is the site folder.
            if change.made.get(path) == DELETED:
                continue
            if change.made.get(f"{path}/{package}/__init__.py", DELETED) != DELETED:
                path = f"{path}/{package}"
        other = inside.match(path)
        if other and files.resolved(other[0]) != folder and not overlaps(other[0], folder):
            reason = f"writes to {other[0]}, but the install is in {folder}"
            yield Unknown(change.step, path, reason)


def start_up_files(files: Files, site: str) -> Iterator[Unknown]:
    """Yield the steps that give Python a file of the user's to run before any import."""
    for change in files.changes:
        for path in _own_files(change, files, site):
            name = path.rpartition("/")[2]
            if not _START_UP_FILE.fullmatch(name):
                continue
            reason = f"adds {name}, which Python runs at every start"
            if isinstance(change, Unknown):
                yield replace(change, reason=reason)
            elif files.disk.is_file(path):
                digests = [digest_of_file(path, files)]
                yield Unknown(change.step, path, reason, digests.copy)


def _own_files(change: Change, files: Files, folder: str) -> list[str]:
    """Return the paths in a folder that a step fills by name, or from the build's context."""
    if change.path.rpartition("/")[0] == folder:
        return [change.path]
    if isinstance(change, Copied) and is_under(folder, change.path):
        paths = [f"{folder}/{name}" for name in change.entries_in(folder)]
        return list(filter(files.file_on_this_machine, paths))
    return []


def ignored_patches(context: Context) -> Iterator[TargetDoubt]:
    """Yield a doubt if `.dockerignore` keeps patches from the build, which then applies fewer."""
    if context.ignore_file is None:
        return
    paths = [context.folder / "patcher.toml", *sorted(context.folder.glob("patches/**/*"))]
    hidden = []
    for path in paths:
        name = path.relative_to(context.folder).as_posix()
        is_patch = path.suffix in (".diff", ".patch", ".toml") or path.name == "series"
        if is_patch and path.is_file() and context.exclusions.hide(name):
            hidden.append(name)
    if hidden:
        message = f"{context.ignore_file.name} keeps {hidden[0]} out of the build"
        advice = (
            f"Add the line `!{hidden[0].partition('/')[0]}` to the end of {context.ignore_file}."
        )
        yield TargetDoubt(message, (advice,), tuple(hidden))


def rival_contexts(contexts: Sequence[Context], copied: Iterable[str]) -> Iterator[TargetDoubt]:
    """Yield a doubt if a copied file differs between two folders that could each be the context."""
    if len(contexts) < 2:
        return
    first, second = (context.folder for context in contexts)
    for file in copied:
        if not is_under(file, str(first)):
            continue
        other = second / os.path.relpath(file, first)
        if other.is_file() and read_file(str(other)) != read_file(file):
            message = f"the build's context may be {first.name}/ or the folder above it"
            lines = (f"{file} was checked, and {other} differs.", "Delete or rename one of them.")
            yield TargetDoubt(message, lines, (Path(file).name,))
            return
