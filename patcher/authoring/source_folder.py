"""A target's sources with a chosen set of patches and no markers, in memory or in a folder."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from patcher.authoring.snapshot import Snapshot
from patcher.errors import CannotRun
from patcher.registry.paths import package_of
from patcher.syntax.text import is_python
from patcher.targets.target import OpenTarget

Files = Mapping[str, bytes | None]
"""Contents by their paths in a target. None stands for no file."""

_COMPILED = (".so", ".a", ".o", ".cubin", ".hsaco", ".co", ".dylib", ".bin")


def write_sources(
    target: OpenTarget,
    files: Files,
    folder: Path,
    *,
    packages: Iterable[str] = (),
    link: bool = False,
) -> dict[str, bytes]:
    """Lay out a target, with `files` in the place of its own, and return the files written.

    The folder gets the main package, `packages`, and each package that `files` changes. It holds
    copies of their sources, so that editing it changes nothing else. With `link`, an install's
    other files are symbolic links instead, the compiled ones too: such a folder is only to be run.
    """
    sources = Snapshot(target, files)
    contents = {path: data for path, data in files.items() if data is not None}
    links = {}
    for package in {target.package, *packages, *(package_of(p, target.package) for p in files)}:
        on_disk = target.folder_of(package)
        others = [path for path in sources.files(package) if path not in files]
        if link and on_disk:
            for path in others:
                links[path] = os.path.abspath(on_disk) + path.removeprefix(package)
        else:
            contents.update(_sources_among(others, target, is_on_disk=on_disk is not None))
    try:
        for parent in {os.path.dirname(path) for path in (*contents, *links)}:
            os.makedirs(folder / parent, exist_ok=True)
        for path, data in contents.items():
            (folder / path).write_bytes(data)
        for path, original in links.items():
            os.symlink(original, f"{folder}/{path}")
    except OSError as error:
        raise CannotRun(f"Cannot write the sources into {folder}: {error.strerror}.") from None
    return contents


def write_metadata(target: OpenTarget, folder: Path) -> None:
    """Give a folder of sources a dist-info, from which Python reads the main package's version."""
    version = target.version(target.package)
    if not version:
        return
    name = f"{target.package}-{version}.dist-info"
    files = {f"{name}/METADATA": f"Name: {target.package}\nVersion: {version}\n".encode()}
    for path in target.files(name):
        if path.endswith(("/METADATA", "/entry_points.txt")):
            files[path] = target.read(path) or b""
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)


def _sources_among(paths: Sequence[str], target: OpenTarget, is_on_disk: bool) -> dict[str, bytes]:
    """Return the Python files, and every other text that can be read without a download."""
    contents = {}
    for path in paths:
        if is_python(path):
            contents[path] = target.read(path) or b""
        elif is_on_disk and (data := _text_at(path, target)) is not None:
            contents[path] = data
    return contents


def _text_at(path: str, target: OpenTarget) -> bytes | None:
    if path.endswith(_COMPILED) or ".so." in path:
        return None
    try:
        data = target.read(path)
    except CannotRun:  # It is too large to be a source, or is no regular file.
        return None
    if data is None or b"\0" in data:
        return None
    return data
