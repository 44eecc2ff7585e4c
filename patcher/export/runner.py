"""What an exported file does: see that the install is its build, and write its plan there.

This code is copied into the file with all that it uses. So it must run on Python 3.9, with the
standard library alone.
"""

import hashlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypedDict

from patcher.blocks.document import Write
from patcher.errors import CannotRun, PatcherError, PatchFailed
from patcher.targets.install.commit import commit, lock
from patcher.targets.install.disk import read_file
from patcher.targets.install.footprint import ignores_its_source
from patcher.targets.install.layout import Layout
from patcher.targets.install.sites import find_package, imported_package

if TYPE_CHECKING:

    class Change(TypedDict):
        """One write. `old` and `new` are digests, and None stands for no file."""

        path: str
        old: str | None
        new: str | None
        like: str | None
        edits: list[tuple[int, int, list[str]]]
        """The offsets in the old bytes at which each edit starts and ends, and its new lines."""

    class Exported(TypedDict):
        """The data of an exported file."""

        format: int
        package: str
        patches: list[str]
        versions: dict[str, str]
        stated_version: str | None
        """The version in the main package's sources. A copy over them leaves the dist-info."""
        home: str | None
        """The kind of folder that the package must lie in, where a patch depends on that."""
        relies_on: dict[str, str | None]
        """The digests of the files that the plan has read, and does not change."""
        tripwires: list[tuple[str, str]]
        """Each package with a text that only the files named elsewhere here may have."""
        routes: list[list[Change]]
        """The writes in their order, from each state of the build that is known."""


_MOST_DIFFERENCES = 10
_INTERRUPTED = 130


def main(plan: str, arguments: Sequence[str]) -> int:
    """Write a plan, which is JSON, to the install. Return the exit code."""
    exported: Exported = json.loads(plan)
    usage = f"usage: python3 {sys.argv[0]} [SITE-PACKAGES]"
    try:
        if any(argument in ("-h", "--help") for argument in arguments):
            _say(f"{usage}\nIt writes these patches: {', '.join(exported['patches'])}")
            return 0
        if len(arguments) > 1 or any(not word or word[0] == "-" for word in arguments):
            raise CannotRun(usage)
        install = _find_install(exported["package"], *arguments)
        waiting = f"Waiting for another run of patcher on {install.location}"
        with lock(install, lambda: _say(waiting), shared=False):
            writes = _writes_left(exported, install)
            commit(install, writes)
    except PatcherError as error:
        _say(f"error: {error}")
        return error.exit_code
    except KeyboardInterrupt:
        return _INTERRUPTED
    done = "Applied to" if writes else "Already in place in"
    _say(f"{done} {install.location}: {', '.join(exported['patches']) or 'no patch is needed'}")
    return 0


def digest_of(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def _say(message: str) -> None:
    """Print on standard error. A log that has gone does not change what was done."""
    with suppress(OSError):
        os.write(2, f"{message}\n".encode(errors="backslashreplace"))


def _find_install(package: str, site: str | None = None) -> Layout:
    if site is None:
        sites = list(map(os.path.abspath, sys.path))
        spec = importlib.util.find_spec(package)
        found = imported_package(package, spec.origin if spec else None, sites)
    else:
        sites = [os.path.abspath(site)]
        found = find_package(package, sites)
    if found is None or not found.has_init:
        raise CannotRun(
            f"No {package} found in {site or sys.executable}. Run this file with the server's "
            f"Python, or give it the folder that holds {package}/."
        )
    return Layout(found, sites)


def _writes_left(exported: "Exported", install: Layout) -> list[Write]:
    """Return the writes that are not made yet. Raise PatchFailed if this is another build."""
    differences = list(_other_versions(exported, install))
    if not differences:
        differences += _other_code(exported, install)
        routes = [_follow(route, install) for route in exported["routes"]]
        writes, misfits = min(routes, key=lambda route: len(route[1]))
        differences += misfits
        if not differences:
            return writes
    if len(differences) > _MOST_DIFFERENCES:
        differences[_MOST_DIFFERENCES:] = [f"and {len(differences) - _MOST_DIFFERENCES} more"]
    listed = "".join(f"\n  {difference}" for difference in differences)
    raise PatchFailed(
        f"{install.location} is not the build that this file was exported for:{listed}\n"
        "Nothing was written. Where patcher is installed, export again for this build:\n"
        f"  patcher export {os.path.basename(sys.argv[0])} --target TARGET\n"
        "TARGET is its image as docker://NAME:TAG, its Dockerfile, or its release.\n"
        "If an earlier export has patched this container, create the container anew."
    )


def _other_versions(exported: "Exported", install: Layout) -> Iterator[str]:
    for name, wanted in exported["versions"].items():
        version = install.version(name)
        if version != wanted:
            yield f"{name} is {version or 'not there, or has no version'}, and not {wanted}"
    stated, expected = install.main.source_version(), exported["stated_version"]
    if stated and expected and stated != expected and stated != install.version(install.package):
        yield f"its sources say that they are {stated}, and not {expected}"


def _other_code(exported: "Exported", install: Layout) -> Iterator[str]:
    """Yield each difference in what the plan relies on, and does not change."""
    if exported["home"] and exported["home"] != install.home().name:
        yield f"{install.main.site} is another kind of folder, where a .pth file may not be read"
    for path, digest in exported["relies_on"].items():
        content = install.read(path)
        if digest_of(content) != digest:
            yield _how_it_differs(path, content)
    changed = {change["path"] for route in exported["routes"] for change in route}
    for name, text in exported["tripwires"]:
        wanted = text.encode()
        for path in install.files(name):
            is_known = path in changed or path in exported["relies_on"]
            if path.endswith(".py") and not is_known and wanted in (install.read(path) or b""):
                yield f"{path} has a new use of {text!r}"


def _follow(route: Sequence["Change"], install: Layout) -> tuple[list[Write], list[str]]:
    """Return the writes that a route still needs, and each reason why it does not fit."""
    writes, misfits = [], []
    for change in route:
        path = change["path"]
        old = install.read(path)
        digest = digest_of(old)
        file = install.file_of(path)
        if file and change["new"] and (rival := _run_instead(file, digest == change["new"])):
            misfits.append(f"Python would run {rival} in the place of {path}")
        if digest == change["new"]:
            continue
        if digest != change["old"] or file is None:
            misfits.append(_how_it_differs(path, old))
            continue
        new = _edited(old or b"", change["edits"]) if change["new"] else None
        if digest_of(new) != change["new"]:
            raise CannotRun(f"This file's text for {path} is damaged. Export it again.")
        writes.append(Write(path, old, new, change["like"]))
    return writes, misfits


def _edited(old: bytes, edits: Sequence[tuple[int, int, list[str]]]) -> bytes:
    pieces, position = [], 0
    for start, end, lines in edits:
        pieces += [old[position:start], "".join(lines).encode(errors="surrogateescape")]
        position = end
    return b"".join([*pieces, old[position:]])


def _run_instead(file: str, is_written: bool) -> str | None:
    """Return a package, an extension or old bytecode that Python prefers to a patched source."""
    stem, suffix = os.path.splitext(file)
    if suffix != ".py":
        return None
    for ending in ("/__init__.py", *importlib.machinery.EXTENSION_SUFFIXES):
        if os.path.isfile(stem + ending):
            return stem + ending
    # Writing a file removes its bytecode, but a patched file may also have come by a copy.
    bytecode = importlib.util.cache_from_source(file)
    if is_written and ignores_its_source(bytecode):
        header = (read_file(bytecode) or b"")[:16]
        if header[8:] != importlib.util.source_hash(read_file(file) or b""):
            return bytecode
    return None


def _how_it_differs(path: str, content: bytes | None) -> str:
    return f"{path} is missing" if content is None else f"{path} differs"
