"""Find the one install that a folder, a venv, a Python or no name at all stands for."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from patcher.errors import CannotRun
from patcher.targets.install.sites import find_package, imported_package, inherits_sites
from patcher.targets.install.writable import Install
from patcher.targets.network import redact
from patcher.targets.target import title_of

_VERSION = re.compile(r"(?:^|[-:@ ])v?(\d+\.\d+\.\d+)$")
"""A version alone, or at the end of a name such as an image's."""
_IMAGE = re.compile(r"\w[\w./:-]*(:\w[\w.-]*|@sha256:\w+)")
_TIMEOUT_SECONDS = 60
_ANSWER = "patcher-answer:"
# `-c` puts the working folder first on the path, where a server's command would not look.
_QUESTION = f"""
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, json
spec = importlib.util.find_spec(sys.argv[1])
print("\\n{_ANSWER}" + json.dumps([spec and spec.origin, sys.path]))
"""


def locate(spec: str | None, package: str) -> Install:
    """Return the install that `spec` names or, with no name, the only one within reach."""
    if not spec:
        return _default_install(package)
    path = os.path.abspath(os.path.expanduser(spec))
    forms = install_forms(package)
    if os.path.isdir(path):
        install = _in_folder(path, package)
    elif python := _python_named(spec, path):
        install = _of_python(python, package)
    elif os.path.exists(path):
        install = None
    else:
        raise CannotRun(_not_there(spec, path, package))
    if install is None:
        raise CannotRun(f"No {title_of(package)} found in {path}. Give --target {forms}.")
    return install


def install_forms(package: str) -> str:
    """Return the ways to name an install, for a message."""
    return (
        f"a folder that holds {package}/, the {package} folder itself, "
        "a venv or a Python executable"
    )


def python_of(script: str) -> str | None:
    """Return the Python that runs a console script."""
    with suppress(OSError, ValueError), open(script, "rb") as stream:
        first_line = os.fsdecode(stream.readline(4096))
        if first_line.startswith("#!"):
            for word in shlex.split(first_line[2:]):
                if os.path.basename(word).startswith("python"):
                    return shutil.which(word)
    # For a long or relocatable path, pip and uv write a shell script that starts its neighbour.
    return shutil.which("python3", path=os.path.dirname(os.path.realpath(script)))


def _not_there(spec: str, path: str, package: str) -> str:
    """Return the message for a name that is no file, with what the user may have meant."""
    if "://" in spec:
        return (
            f"{redact(spec)} is not a target. Write an image as docker://NAME:TAG and a repository "
            "as git+URL@REF; a wheel's URL ends in .whl."
        )
    message = f"The target {path} does not exist."
    if _IMAGE.fullmatch(spec):
        message += f" To try that image, write `docker://{spec}`."
    forms = install_forms(package)
    if version := _VERSION.search(spec):
        return (
            f"{message} To try that release, write `{package}=={version[1]}`; "
            f"to patch an install, give --target {forms}."
        )
    return f"{message} Give --target {forms}."


def _default_install(package: str) -> Install:
    own = _of_python(sys.executable, package)
    candidates = {f"the Python that runs patcher, {sys.executable}": own}
    pythons: dict[str, str | None] = {}
    if command := shutil.which(package):
        pythons[command] = python_of(command)
    if python3 := shutil.which("python3"):
        pythons[python3] = python3
    for program, python in pythons.items():
        if python:
            with suppress(CannotRun):  # A Python that does not start serves no model.
                candidates[f"{program} on PATH"] = _of_python(python, package)
    if install := _the_only(candidates, package):
        return install
    example = {"vllm": "0.31.0"}.get(package, "VERSION")
    raise CannotRun(
        f"No {title_of(package)} found for {sys.executable}, nor for `{package}` or `python3` on "
        f"PATH. Give --target {install_forms(package)}; "
        f"to try a release, `patcher check --target {package}=={example}`."
    )


def _the_only(candidates: Mapping[str, Install | None], package: str) -> Install | None:
    """Return the install that all agree on. Patching one of two would pass as the other serves."""
    distinct: dict[str, Install] = {}
    lines = [f"Found more than one {title_of(package)}:"]
    for source, install in candidates.items():
        if install and os.path.realpath(install.location) not in distinct:
            distinct[os.path.realpath(install.location)] = install
            lines += [f"  {install.location}", f"    from {source}"]
    if len(distinct) > 1:
        raise CannotRun("\n".join([*lines, "Choose with --target."]))
    return next(iter(distinct.values()), None)


def _in_folder(folder: str, package: str) -> Install | None:
    if os.path.basename(folder) == package and os.path.lexists(f"{folder}/__init__.py"):
        folder = os.path.dirname(folder)
    return _in_sites([folder], package) or _under_prefix(folder, package)


def _under_prefix(prefix: str, package: str) -> Install | None:
    """Return the install of a venv, a conda environment or a prefix such as /usr/local."""
    sites = sorted(map(str, Path(prefix).glob("lib*/python*/*-packages")))
    own = _the_only({site: _in_sites([site, *sites], package) for site in sites}, package)
    # Only its Python knows what a venv inherits, and follows unusual editable installs.
    inherits = inherits_sites(prefix)
    python = shutil.which("python", path=os.path.join(prefix, "bin"))
    if python and (inherits or own is None):
        with suppress(CannotRun):
            seen = _of_python(python, package)
            if seen and (own is None or os.path.samefile(seen.location, own.location)):
                return seen
    return own


def _in_sites(sites: list[str], package: str) -> Install | None:
    main = find_package(package, sites)
    if main is None or not main.has_init:
        return None
    return Install(main, sites)


def _python_named(spec: str, path: str) -> str | None:
    """Return the Python at a path or on PATH. No other program is run to find out what it is."""
    python = shutil.which(path) or shutil.which(spec)
    if python and re.search("python|pypy", Path(python).name + Path(python).resolve().name):
        return os.path.abspath(python)
    return None


def _of_python(python: str, package: str) -> Install | None:
    origin, sites = _ask(python, package)
    main = imported_package(package, origin, sites)
    return Install(main, sites) if main else None


def _ask(python: str, package: str) -> tuple[str | None, list[str]]:
    """Return the file that a Python would import the package from, and its import path."""
    # Under `python -m patcher`, a checkout in the working folder would hide the server's install.
    if _runs_patcher(python) and not os.path.isdir(package):
        spec = importlib.util.find_spec(package)
        return spec.origin if spec else None, list(map(os.path.abspath, sys.path))
    advice = "Give --target a Python 3 executable, a venv, or the folder that holds the package."
    command = [python, "-B", "-c", _QUESTION, package]
    try:
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except OSError as error:
        raise CannotRun(f"Cannot run {python}: {error.strerror}. {advice}") from error
    except subprocess.TimeoutExpired as error:
        raise CannotRun(f"{python} gave no answer in {_TIMEOUT_SECONDS} s. {advice}") from error
    # Start-up hooks may print too.
    for line in answer.stdout.decode(errors="replace").splitlines():
        if line.startswith(_ANSWER):
            origin, sites = json.loads(line.removeprefix(_ANSWER))
            return origin, sites
    raise CannotRun(f"{python} did not answer as a Python would. {advice}")


def _runs_patcher(python: str) -> bool:
    # Every venv links to the same executable, so only the folder tells them apart.
    same_folder = os.path.dirname(python) == os.path.dirname(sys.executable)
    return same_folder and os.path.realpath(python) == os.path.realpath(sys.executable)
