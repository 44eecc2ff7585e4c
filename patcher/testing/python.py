"""Find the Python that runs the tests."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from patcher.engine.target import Home
from patcher.errors import CannotRun
from patcher.targets.install.locate import locate, python_of
from patcher.targets.target import OpenTarget


@dataclass(frozen=True)
class Python:
    path: str
    extra_path: tuple[str, ...] = ()
    """Folders that it must import from, besides its own."""


def find_python(given: str | None, spec: str | None, target: OpenTarget) -> Python:
    """Return the Python that `--python` names, or else the install's, or else patcher's own."""
    installed = target.folder_of(target.package)
    extra_path: tuple[str, ...] = ()
    if installed and target.home() is not Home.SITE_PACKAGES:
        # `pip install --target` puts the dependencies beside the package.
        extra_path = (os.path.dirname(installed),)
    if given:
        if path := _python_at(given):
            return Python(path, extra_path)
        raise CannotRun(f"--python {given}: there is no such Python or venv.")
    if not installed:
        return Python(sys.executable)
    if spec and (path := _python_at(spec)):
        return Python(path, extra_path)
    for path in filter(None, _candidates(installed, target.package)):
        with suppress(CannotRun):
            if os.path.samefile(locate(path, target.package).location, installed):
                return Python(path, extra_path)
    return Python(sys.executable, (os.path.dirname(installed),))


def _python_at(name: str) -> str | None:
    """Return the program that a name or a venv stands for. Its links lead out of the venv."""
    name = os.path.expanduser(name)
    if os.path.isdir(name):
        name = os.path.join(name, "bin", "python")
    if found := shutil.which(name) or shutil.which(os.path.abspath(name)):
        return os.path.abspath(found)
    return None


def _candidates(installed: str, package: str) -> Iterator[str | None]:
    """Yield the Pythons that might import a package from a folder, the likeliest first."""
    site = Path(installed).parent
    if site.match("lib*/python*/*-packages"):
        yield shutil.which(site.parent.name, path=site.parents[2] / "bin")
    yield sys.executable
    if command := shutil.which(package):
        yield python_of(command)
    yield shutil.which("python3")
