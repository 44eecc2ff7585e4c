"""Turn `--target`, or its absence, into the one vLLM that it means."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from patcher import MAIN_PACKAGE
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.targets.installed import Install
from patcher.targets.interpreter import imports_of, python_of
from patcher.targets.reading import text_of
from patcher.targets.sites import Package, find_package, is_package

_REQUIREMENT = re.compile(rf"\s*{MAIN_PACKAGE}\s*[=<>~!]", re.IGNORECASE)
_VERSION = re.compile(r"(?:^|[-:@ ])v?(\d+\.\d+\.\d+)$")
"""Bare, or at the end of a name such as an image's."""
_SYSTEM_SITES = re.compile(r"include-system-site-packages\s*=\s*true", re.IGNORECASE)
_FORMS = "a folder that holds vllm/, the vllm folder itself, a venv or a Python executable"


def open_target(spec: str | None) -> Target:
    """The target of a command that writes nothing to it: an install, a wheel or a release."""
    # These import an HTTP client and zipfile, which a run on an install should not wait for.
    if spec and _is_wheel(spec):
        from patcher.targets.releases.wheel import open_wheel

        return open_wheel(Path(spec).expanduser())
    if spec and _REQUIREMENT.match(spec):
        from patcher.targets.releases.fetch import fetch_release

        return fetch_release(spec)
    return locate(spec)


def locate(spec: str | None) -> Install:
    """The install that `spec` names or, with none, the only one within reach."""
    if not spec:
        return _default_install()
    if _is_wheel(spec) or _REQUIREMENT.match(spec):
        raise CannotRun(
            f"{spec} is not an install, so it cannot be changed. Try it with `patcher check` or "
            f"`patcher apply --dry-run`, or give --target {_FORMS}."
        )
    path = os.path.abspath(os.path.expanduser(spec))
    if os.path.isdir(path):
        install = _in_folder(path)
    elif python := _python_named(spec, path):
        install = _of_python(python)
    elif os.path.exists(path):
        install = None
    elif version := _VERSION.search(spec):
        raise CannotRun(
            f"The target {path} does not exist. To try that release, write "
            f"`{MAIN_PACKAGE}=={version[1]}`; to patch an install, give --target {_FORMS}."
        )
    else:
        raise CannotRun(f"The target {path} does not exist. Give --target {_FORMS}.")
    if install is None:
        raise CannotRun(f"No vLLM found in {path}. Give --target {_FORMS}.")
    return install


def _is_wheel(spec: str) -> bool:
    return spec.endswith(".whl") and not os.path.isdir(spec)


def _python_named(spec: str, path: str) -> str | None:
    """The Python at a path, or on PATH. Other programs are not run to find out what they are."""
    python = shutil.which(path) or shutil.which(spec)
    if python and re.search("python|pypy", Path(python).name + Path(python).resolve().name):
        return os.path.abspath(python)
    return None


def _in_folder(folder: str) -> Install | None:
    if os.path.basename(folder) == MAIN_PACKAGE and is_package(folder):
        folder = os.path.dirname(folder)
    return _in_sites([folder]) or _in_environment(folder)


def _in_environment(prefix: str) -> Install | None:
    """The vLLM of a venv, a conda environment or a prefix such as /usr/local."""
    sites = sorted(str(site) for site in Path(prefix).glob("lib*/python*/*-packages"))
    own = _the_only((site, _in_sites([site, *sites])) for site in sites)
    # Only its Python knows what a venv inherits, and follows unusual editable installs.
    inherits = _SYSTEM_SITES.search(text_of(os.path.join(prefix, "pyvenv.cfg")))
    python = shutil.which("python", path=os.path.join(prefix, "bin"))
    if python and (inherits or own is None):
        with suppress(CannotRun):
            seen = _of_python(python)
            if seen and (own is None or os.path.samefile(seen.location, own.location)):
                return seen
    return own


def _in_sites(sites: list[str]) -> Install | None:
    main = find_package(MAIN_PACKAGE, sites)
    return Install(main, sites) if main and is_package(main.folder) else None


def _of_python(python: str) -> Install | None:
    imports = imports_of(python, MAIN_PACKAGE)
    folder, name = os.path.split(imports.origin or "")
    if name != "__init__.py":
        return None
    main = find_package(MAIN_PACKAGE, imports.sites)
    if main is None or not os.path.samefile(main.folder, folder):
        main = Package(MAIN_PACKAGE, folder, os.path.dirname(folder))
    return Install(main, imports.sites)


def _default_install() -> Install:
    install = _the_only(_installs_within_reach())
    if install is None:
        raise CannotRun(
            f"No vLLM found for {sys.executable}, nor for `vllm` or `python3` on PATH. "
            f"Give --target {_FORMS}; to try a release, `patcher check --target vllm==0.31.0`."
        )
    return install


def _installs_within_reach() -> Iterator[tuple[str, Install | None]]:
    yield f"the Python that runs patcher, {sys.executable}", _of_python(sys.executable)
    command, python3 = shutil.which(MAIN_PACKAGE), shutil.which("python3")
    for program, python in (command, command and python_of(command)), (python3, python3):
        if python:
            # A Python that does not start serves no model.
            with suppress(CannotRun):
                yield f"{program} on PATH", _of_python(python)


def _the_only(candidates: Iterable[tuple[str, Install | None]]) -> Install | None:
    """The install that all agree on. Patching one of two would pass while the other serves."""
    distinct: dict[str, tuple[str, Install]] = {}
    for source, install in candidates:
        if install:
            distinct.setdefault(os.path.realpath(install.location), (source, install))
    if len(distinct) > 1:
        lines = [
            f"  {install.location}\n    from {source}" for source, install in distinct.values()
        ]
        raise CannotRun("\n".join(["Found more than one vLLM:", *lines, "Choose with --target."]))
    return next((install for _, install in distinct.values()), None)
