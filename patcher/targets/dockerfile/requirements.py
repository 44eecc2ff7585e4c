"""Read what a `pip install` asks for, down through its requirements files and local projects."""

import configparser
import posixpath
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from patcher.syntax.shell_words import UNSURE, best_guess
from patcher.targets.dockerfile.call import Arguments, Call, arguments_of
from patcher.targets.dockerfile.patterns import has_wildcard, matching

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_WITH_VALUE = """
    -C -P -b -c -e -f -i -p -r -t --abi --build-constraint --cache-dir --cert --client-cert --color
    --config-file --config-setting --config-settings --constraint --constraints --default-index
    --default-timeout --directory --editable --exclude-newer --exists-action --extra
    --extra-index-url --find-links --group --implementation --index --index-strategy --index-url
    --keyring-provider --link-mode --log --no-binary --no-build-isolation-package --only-binary
    --override --overrides --platform --prefix --prerelease --progress-bar --proxy --python
    --python-platform --python-version --reinstall-package --report --requirement --requirements
    --resolution --resume-retries --retries --root --root-user-action --src --target --timeout
    --torch-backend --trusted-host --upgrade-package --upgrade-strategy --use-deprecated
    --use-feature --allow-insecure-host
    """.split()  # noqa: SIM905
"""The options of pip and uv that take a value."""

_FILES = ("-r", "--requirement", "--requirements")
_CONSTRAINTS = ("-c", "--constraint", "--constraints", "--override", "--overrides")
_SWITCH_VARIABLES = {
    "PIP_DRY_RUN": "--dry-run",
    "PIP_FORCE_REINSTALL": "--force-reinstall",
    "PIP_IGNORE_INSTALLED": "--ignore-installed",
    "PIP_NO_DEPS": "--no-deps",
    "PIP_UPGRADE": "--upgrade",
    "PIP_USER": "--user",
}
_VALUE_VARIABLES = {
    "PIP_CONSTRAINT": "--constraint",
    "PIP_PREFIX": "--prefix",
    "PIP_REQUIREMENT": "--requirement",
    "PIP_ROOT": "--root",
    "PIP_TARGET": "--target",
    "PIP_UPGRADE_STRATEGY": "--upgrade-strategy",
    "UV_CONSTRAINT": "--constraint",
    "UV_OVERRIDE": "--override",
    "UV_PYTHON": "--python",
}
_EXTRAS = re.compile(r"\[[\w,. -]*\]$")
_NAMED_ADDRESS = re.compile(r"([\w.-]+)\s*(?:\[[^\]]*\])?\s*@\s*(\w[\w+]*://\S+).*", re.DOTALL)
_SETUP_NAME = re.compile(r"""\bname\s*=\s*["']([\w.-]+)["']""")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass(frozen=True)
class Wanted:
    """One thing that an install asks for."""

    text: str
    name: str | None
    """The project's name, or None if it cannot be known."""
    requirement: Requirement | None = None
    address: str = ""
    """The URL of a wheel or a repository."""
    path: str = ""
    """A wheel or a project's folder in the image, or a file of requirements that is unknown."""
    is_editable: bool = False
    is_constraint: bool = False


def arguments_of_installer(call: Call, *, is_uv: bool) -> Arguments:
    """Return a command's arguments, after the options that its variables stand for."""
    options = []
    for name, setting in call.variables.items():
        if name.startswith("UV_") != is_uv:
            continue
        if name in _SWITCH_VARIABLES and setting.lower() not in ("", "0", "false", "no", "off"):
            options.append((_SWITCH_VARIABLES[name], ""))
        for value in setting.split() if name in _VALUE_VARIABLES else []:
            option = _VALUE_VARIABLES[name]
            if option not in _CONSTRAINTS or not _is_the_bases_own(value, call):
                options.append((option, value))
    arguments = arguments_of(call.words[1:], _WITH_VALUE)
    return Arguments(arguments.operands, [*options, *arguments.options])


def _is_the_bases_own(word: str, call: Call) -> bool:
    """Return whether no step has made a file. The base meets its own constraints already."""
    return "://" not in word and not call.files.is_touched_by_build(call.path(word))


class Request:
    """The requirements and the options of one install."""

    def __init__(self, call: Call, arguments: Arguments) -> None:
        self._call = call
        self._seen: set[str] = set()
        self.arguments = Arguments(options=list(arguments.options))
        """The options of the command, and those in its files."""
        self.has_unread_constraints = False
        self.wanted = list(self._in_arguments(arguments, call, is_constraint=False))

    def _in_arguments(
        self, arguments: Arguments, at: Call, is_constraint: bool
    ) -> Iterator[Wanted]:
        """`at` is in the folder of the file that holds the arguments."""
        for word in arguments.operands:
            yield from self._named(word, is_constraint=is_constraint)
        for word in arguments.values("-e", "--editable"):
            yield from self._named(word, is_editable=True)
        for word in arguments.values(*_FILES):
            yield from self._in_file(word, at, is_constraint)
        for word in arguments.values(*_CONSTRAINTS):
            yield from self._in_file(word, at, is_constraint=True)

    def _in_file(self, word: str, at: Call, is_constraint: bool) -> Iterator[Wanted]:
        path = at.path(word)
        if path in self._seen:
            return
        self._seen.add(path)
        if "://" in word or not self._holds(path):
            if is_constraint:
                self.has_unread_constraints = True
            else:
                yield Wanted(word, None, path=path)
            return
        if path.endswith("pyproject.toml"):
            yield from self._dependencies(posixpath.dirname(path))
            return
        text = self._call.files.disk.text_of(path).lstrip("\N{BYTE ORDER MARK}")
        for line in text.replace("\\\n", " ").splitlines():
            line = re.sub(r"(^|\s)(#|--hash).*", "", line).strip()
            line = re.sub(r"\$\{(\w+)\}", lambda found: at.variables.get(found[1], ""), line)
            arguments = Arguments([line] if line else [])
            if line.startswith("-"):
                with suppress(ValueError):
                    arguments = arguments_of(shlex.split(line), _WITH_VALUE)
                    self.arguments.options.extend(arguments.options)
            yield from self._in_arguments(arguments, at.inside(f"{path}/.."), is_constraint)

    def _holds(self, path: str) -> bool:
        """Return whether a path is there, and its content is known."""
        call = self._call
        if call.files.makers_of(path) or has_wildcard(path):
            return False
        return call.files.disk.exists(path) or call.files.having(path).disk.exists(path)

    def _named(
        self, word: str, *, is_editable: bool = False, is_constraint: bool = False
    ) -> Iterator[Wanted]:
        named = _NAMED_ADDRESS.fullmatch(word)
        name, address = named.groups() if named else (None, word)
        if address.startswith("file://"):
            yield from self._local(address.removeprefix("file://"), is_editable)
        elif "://" in address:
            name = canonicalize_name(name) if name else self._name_at(address)
            yield Wanted(word, name, address=address, is_constraint=is_constraint)
        elif re.match(r"[./~]|[^<>=!;]*/", word) or _EXTRAS.sub("", word).endswith(_ARCHIVES):
            yield from self._local(_EXTRAS.sub("", word), is_editable)
        elif is_editable:
            yield from self._local(word, is_editable)
        else:
            yield _by_name(word, is_constraint)

    def _local(self, word: str, is_editable: bool) -> Iterator[Wanted]:
        call = self._call
        pattern = call.path(word)
        paths = [pattern]
        if has_wildcard(pattern) and not call.files.makers_of(pattern):
            paths = matching(pattern, call.files.disk) or paths
        for path in paths:
            if path.endswith(_ARCHIVES):
                yield Wanted(word, _name_in(path), path=path)
                continue
            name = self._project_in(path)
            yield Wanted(word, name, path=path, is_editable=is_editable)
            if name != call.run.options.package and not self.arguments.has("--no-deps"):
                yield from self._dependencies(path)

    def _project_in(self, folder: str) -> str | None:
        """Return the name of the project in a folder."""
        call, package = self._call, self._call.run.options.package
        if has_wildcard(folder):
            return None
        if not call.files.may_be_from_build(folder) and not call.files.makers_of(folder):
            call.files.having(folder)
        disk = call.files.disk
        name = self._project_table(folder).get("name")
        if not isinstance(name, str):
            settings = configparser.RawConfigParser()
            with suppress(configparser.Error):
                settings.read_string(disk.text_of(f"{folder}/setup.cfg"))
            name = settings.get("metadata", "name", fallback=None)
        for parent in folder, f"{folder}/src":
            if disk.is_file(f"{parent}/{package}/__init__.py"):
                return package
        if not name and (in_setup := _SETUP_NAME.search(disk.text_of(f"{folder}/setup.py"))):
            name = in_setup[1]
        if name:
            return canonicalize_name(name)
        origins = [maker.origin for maker in call.files.makers_of(folder) if maker.origin]
        if origins and origins[0].startswith("git+") and posixpath.basename(folder) != package:
            return self._name_at(origins[0])
        return "vllm-patcher" if folder.endswith("/vllm-patcher") else None

    def _project_table(self, folder: str) -> dict[str, object]:
        with suppress(tomllib.TOMLDecodeError):
            settings = tomllib.loads(self._call.files.disk.text_of(f"{folder}/pyproject.toml"))
            for table in settings.get("project"), settings.get("tool", {}).get("poetry"):
                if isinstance(table, dict):
                    return table
        return {}

    def _dependencies(self, folder: str) -> Iterator[Wanted]:
        listed = self._project_table(folder).get("dependencies")
        if isinstance(listed, list) and folder not in self._seen:
            self._seen.add(folder)
            for each in listed:
                yield from self._named(str(each))

    def _name_at(self, address: str) -> str | None:
        """Return the project that a URL names. A repository named after ours may be a fork."""
        if egg := re.search(r"[#&]egg=([\w.-]+)", address):
            return canonicalize_name(egg[1])
        path = _path_of(address)
        if path.endswith(".whl"):
            return _name_in(path)
        package = self._call.run.options.package
        name = repository_name(address)
        if name in (package, "vllm-patcher"):
            return name
        telling = path.lower()
        if address.startswith("git+"):
            telling = name + address.partition("subdirectory=")[2].lower()
        if not name or package in telling or UNSURE in telling:
            return None
        return name


def repository_name(address: str) -> str:
    """Return the last part of a URL's path, spelled as a project's name."""
    path = _path_of(address).partition("@")[0]
    return canonicalize_name(posixpath.basename(path).removesuffix(".git"))


def _path_of(address: str) -> str:
    return re.split("[?#]", address.partition("://")[2])[0].partition("/")[2]


def _by_name(word: str, is_constraint: bool) -> Wanted:
    try:
        requirement = Requirement(word)
    except InvalidRequirement:
        start = re.match(r"[\w.-]+(?=[<>=!~\[; ])", word)
        name = canonicalize_name(start[0]) if start else None
        return Wanted(best_guess(word), name, is_constraint=is_constraint)
    name = canonicalize_name(requirement.name)
    return Wanted(word, name, requirement, is_constraint=is_constraint)


def _name_in(path: str) -> str | None:
    """Return the project that the name of a wheel or of a source archive starts with."""
    start = re.match(r"([\w.]+(?:-[A-Za-z][\w.]*)*)-[\d*]", posixpath.basename(path))
    return canonicalize_name(start[1]) if start else None
