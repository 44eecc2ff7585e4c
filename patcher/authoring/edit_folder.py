"""The folder that `patcher edit` makes, and its record of what `patcher save` needs to know."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from patcher.authoring.source_folder import Files, write_sources
from patcher.authoring.wanted import LEFT_BEHIND
from patcher.authoring.writer import FileChange, current, write_all
from patcher.engine.phrases import some_of
from patcher.errors import CannotRun
from patcher.registry.paths import is_target_path
from patcher.targets.target import OpenTarget

RECORD_FILE = ".patcher-edit.json"
DEFAULT_NAME = "patcher-edit"
_HIDDEN_NAME = ".patcher-edit"
"""The default inside a folder of patches, where any other name would be read as a patch."""

_IGNORE_FILES = {
    ".gitignore": b"# These are someone else's sources, laid out by `patcher edit`.\n*\n",
    ".ignore": b"# ripgrep and editors are to search them all the same.\n!*\n__pycache__\n",
}


class Origin(BaseModel, frozen=True):
    """Digests of what a folder was made from."""

    patch: str
    target: str
    under: str


class Record(BaseModel, frozen=True):
    format: Literal[1] = 1
    id: str
    home: str
    """The way from the folder to where `edit` was run."""
    arguments: Sequence[tuple[str, str]]
    """The options that `edit` was given, without their secrets."""
    base: str = ""
    """The target from which the patch was merged, if it was."""
    under: Sequence[str]
    """The IDs of the other patches that the folder holds."""
    packages: Sequence[str]
    conflicted: Sequence[str] = ()
    """The files that were given conflict markers."""
    origin: Origin | None = None
    """None until the folder is complete."""
    files: Mapping[str, str | None] = {}
    """The digest of each file as it was laid out or last saved. None stands for a deleted one."""


@dataclass(frozen=True)
class EditFolder:
    path: Path
    record: Record

    @property
    def home(self) -> Path:
        return (self.path / self.record.home).resolve()

    @cached_property
    def contents(self) -> Files:
        """The files that belong to the target, as they are now."""
        contents: dict[str, bytes | None] = dict.fromkeys(self.record.files)
        for name in self._names:
            if name in contents or self._is_new_source(name):
                contents[name] = (self.path / name).read_bytes()
        return contents

    @cached_property
    def edited(self) -> list[str]:
        """The files that hold work which has not been saved."""
        known = self.record.files
        return sorted(
            name for name, data in self.contents.items() if digest(data) != known.get(name)
        )

    @property
    def others(self) -> list[str]:
        """The files that someone has put there, and that no patch is to have."""
        others = (name for name in self._names if name not in self.contents)
        return sorted(name for name in others if not LEFT_BEHIND.search(f"/{name}"))

    def as_saved(self, origin: Origin) -> FileChange:
        """Return the change of the record which says that the folder's work is in its patch."""
        files = {name: digest(data) for name, data in self.contents.items()}
        return self._recording(origin=origin, files=files)

    def completed(self, origin: Origin) -> None:
        write_all([self._recording(origin=origin)])

    def _recording(self, **news: object) -> FileChange:
        record = self.record.model_copy(update=news)
        path = self.path / RECORD_FILE
        return FileChange(path, current(path), record.model_dump_json(indent=1).encode())

    def _is_new_source(self, name: str) -> bool:
        package, slash, _ = name.partition("/")
        is_in_package = bool(slash) and package in self.record.packages
        return is_in_package and not LEFT_BEHIND.search(name)

    @cached_property
    def _names(self) -> list[str]:
        return list(_files_in(self.path, self.record.packages))


def digest(data: bytes | None) -> str | None:
    if data is None:
        return None
    return hashlib.sha256(data).hexdigest()[:20]


def default_place(folders_of_patches: Sequence[Path]) -> Path:
    if Path.cwd() in folders_of_patches:
        return Path(_HIDDEN_NAME)
    return Path(DEFAULT_NAME)


def enclosing_folder() -> Path | None:
    """Return the folder of `edit` in which the working folder lies, if there is one."""
    here = Path.cwd()
    return next((path for path in (here, *here.parents) if (path / RECORD_FILE).is_file()), None)


def find_folder(given: Path | None) -> EditFolder:
    """Return the complete folder that is given, or else the one that is at hand."""
    defaults = (Path(name) for name in (DEFAULT_NAME, _HIDDEN_NAME) if Path(name).is_dir())
    path = given or enclosing_folder() or next(defaults, Path(DEFAULT_NAME))
    if not path.is_dir():
        raise CannotRun(
            f"There is no folder {path}. Make one with `patcher edit`, or give the one it made."
        )
    folder = _read(path)
    if folder is None:
        raise CannotRun(
            f"{path} was not made by `patcher edit`: it has no {RECORD_FILE}. Nothing was written. "
            "To make a patch from an edited install or a copy of one, use `patcher new`."
        )
    if folder.record.origin is None:
        raise CannotRun(f"`patcher edit` was cut short while it made {path}. Run it again.")
    return folder


def refuse_taken(path: Path, off_limits: Mapping[Path, str]) -> None:
    """Refuse a place that holds someone's files or unsaved work, or lies in a folder off limits."""
    place = path.resolve()
    for folder, what in off_limits.items():
        if place.is_relative_to(folder) and place != folder / _HIDDEN_NAME:
            raise CannotRun(f"{path} lies in {what}. Give --dir a place outside {folder}.")
    earlier = _read(path)
    if earlier is None:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise CannotRun(
                f"{path} is there already, and `patcher edit` did not make it. "
                "Give --dir an empty or a new folder."
            )
    elif earlier.record.origin and earlier.edited:
        raise CannotRun(
            f"{path} holds work on {earlier.record.id} that is not saved: "
            f"{some_of(earlier.edited)}. Save it with `patcher save {path}`, delete the folder, "
            "or give --dir another."
        )


def lay_out(path: Path, record: Record, target: OpenTarget, files: Files) -> EditFolder:
    """Fill a folder with a target's sources, and `files` over them. It is not complete yet.

    An earlier folder is reused, so that an editor can stay open on it.
    """
    folder = EditFolder(path.resolve(), record)
    earlier = _read(path)
    stale = list(earlier.contents) if earlier else []
    for name in files:
        if earlier and name in earlier.others:
            raise CannotRun(f"{path / name} is in the way of a file of the patch. Move it away.")
    path.mkdir(parents=True, exist_ok=True)
    write_all([folder._recording(files=dict.fromkeys([*stale, *files]))])
    _remove(folder.path, stale)
    for name, data in _IGNORE_FILES.items():
        if not (path / name).exists():
            (path / name).write_bytes(data)
    written = write_sources(target, files, path, packages=record.packages)
    digests = {name: digest(data) for name, data in {**files, **written}.items()}
    return replace(folder, record=record.model_copy(update={"files": digests}))


def _read(path: Path) -> EditFolder | None:
    file = path / RECORD_FILE
    if not file.is_file():
        return None
    try:
        record = Record.model_validate_json(file.read_bytes())
    except ValidationError:
        record = None
    if record is None or not all(map(is_target_path, record.files)):
        raise CannotRun(
            f"{file} is damaged, or is from a newer patcher. Make another folder with "
            "`patcher edit --dir`, and copy your work there."
        )
    return EditFolder(path.resolve(), record)


def _files_in(folder: Path, packages: Sequence[str]) -> Iterator[str]:
    for parent, subfolders, names in os.walk(folder, onerror=_raise):
        subfolders[:] = [name for name in subfolders if name not in ("__pycache__", ".git")]
        prefix = os.path.relpath(parent, folder)
        for name in subfolders:
            is_in_package = Path(prefix, name).parts[0] in packages
            if is_in_package and os.path.islink(link := os.path.join(parent, name)):
                raise CannotRun(f"{link} is a link to a folder. Put a copy in its place.")
        for name in names:
            if os.path.isfile(os.path.join(parent, name)):
                yield f"{prefix}/{name}".removeprefix("./")


def _raise(error: OSError) -> None:
    raise error


def _remove(folder: Path, names: Sequence[str]) -> None:
    """Remove files, the bytecode beside them, and the folders that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
    parents = {parent for name in names for parent in Path(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        shutil.rmtree(folder / parent / "__pycache__", ignore_errors=True)
        with suppress(OSError):
            (folder / parent).rmdir()
