"""Tell whether a step of a start script would change a package after patcher has patched it."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from patcher.launch.invocation import PYTHON, Invocation
from patcher.launch.script import script_in
from patcher.syntax.shell_words import UNSURE, best_guess, is_unknown

_READERS = {"cat", "head", "tail", "grep", "ls", "stat", "diff", "cmp", "wc", "du", "file", "awk"}
_READERS |= {"md5sum", "sha256sum", "dirname", "basename", "realpath", "readlink", "mkdir", "chmod"}
_READERS |= {"chown", "which", "command", "pwd"}
"""These leave the content of the files that they are given as it is."""

_COPIERS = ("cp", "mv", "ln", "install", "rsync", "scp")
_UNPACKERS = ("patch", "tar", "unzip", "git")
"""These write files that their arguments do not name."""

_INSTALLER = re.compile(r"pip[\d.]*|uv|conda|mamba|micromamba|poetry|pdm|pixi|setup\.py")
_INSTALLING = {"install", "uninstall", "add", "remove", "update", "upgrade", "sync", "develop"}
_GIT_WRITING = {"apply", "am", "checkout", "switch", "restore", "reset", "pull", "merge", "rebase"}
_GIT_WRITING |= {"cherry-pick", "stash", "revert", "clean"}
_PYTHON_WRITES = re.compile(
    r"""\.write_(text|bytes)\(|\bopen\(.*["'](w|a|r\+)b?["']|\bshutil\.(copy|move)|\bos\.replace"""
)
_DEEPEST_REQUIREMENTS = 4
_START_UP_HOOK = re.compile(r".*(\.pth|/sitecustomize\.py)")
_DATA = re.compile(r".*(\.(json|jinja|ya?ml|txt|log|pid|pyc|bak|orig)|/__pycache__)")


@dataclass(frozen=True)
class Patched:
    """A package that must reach the server as patcher leaves it."""

    name: str
    folders: Collection[str]
    """The real paths of its folder, and of those where another copy would hide it."""
    files: Collection[str]
    """The real paths of the files that hold patches."""

    def is_changed_by(self, step: Invocation) -> bool:
        if step.program in _READERS:
            return False
        names = list(map(os.path.basename, step.words))
        if any(map(_INSTALLER.fullmatch, names)) and not _INSTALLING.isdisjoint(step.words):
            return self._is_installed_by(step)
        if "patcher" in names:
            return "revert" in step.words and "--dry-run" not in step.words
        if step.program in _COPIERS:
            return any(self._is_copied_over(step, *pair) for pair in _copies(step))
        if step.program in _UNPACKERS:
            return self._is_unpacked_over(step)
        if PYTHON.fullmatch(step.program) and self._is_edited_by(_code_of(step)):
            return True
        paths = [_path(step, word) for word in _written_arguments(step)]
        return any(self._holds(path) or self._is_site(path) for path in paths)

    def _is_edited_by(self, code: str) -> bool:
        """Return whether Python code both finds the package's files and writes some file."""
        finds = rf"\b{self.name}(/[\w/]+\.py\b|[\w.]*\.__(file|path)__)|-packages/{self.name}\b"
        finds += rf"|find_spec\(\W{self.name}\b"
        return bool(re.search(finds, code) and _PYTHON_WRITES.search(code))

    def _holds(self, path: str) -> bool:
        """Return whether a path is the package's folder, code or a patched file in it, or a hook.

        Python runs a hook at start-up, where it can lead to another copy of the package.
        """
        if path in self.files:
            return True
        if _START_UP_HOOK.fullmatch(path):
            return self._is_site(os.path.dirname(path))
        if _DATA.fullmatch(path):
            return False
        # Scripts ask Python or pip where the package is, or where its site is.
        asked = rf"(show |find_spec\W+|[)`]/|-packages/){self.name}(?![\w-])"
        asked += rf"|\b{self.name}[\w.]*\.__(file|path)__|getfile\({self.name}"
        if is_unknown(path) and re.search(asked, path):
            return True
        return any(f"{path}/".startswith(f"{folder}/") for folder in self.folders)

    def _is_site(self, folder: str) -> bool:
        """Return whether a folder holds the package, and is no checkout with other uses."""
        if is_unknown(folder):
            return folder.endswith((")", "`")) and self._is_right_below(folder)
        installed = os.path.join(folder, self.name)
        is_checkout = os.path.exists(os.path.join(folder, "pyproject.toml"))
        return installed in self.folders and os.path.isdir(installed) and not is_checkout

    def _is_right_below(self, folder: str) -> bool:
        """Return whether the package lies directly in a folder."""
        if is_unknown(folder):
            return bool(re.search(r"sitepackages|purelib|platlib", folder))
        return os.path.realpath(os.path.join(folder, self.name)) in self.folders

    def _is_copied_over(self, step: Invocation, source: str, destination: str) -> bool:
        if self._holds(destination) or (step.program == "mv" and self._holds(source)):
            return True
        for folder in self.folders:
            # The source's name may not be known, or be a pattern that matches nothing yet.
            unnamed = rf"{re.escape(os.path.dirname(folder))}/({UNSURE}|\*$)"
            if os.path.isdir(folder) and re.match(unnamed, destination):
                return True
            below = os.path.relpath(folder, destination)
            if not below.startswith("..") and os.path.exists(os.path.join(source, below)):
                return True
        return self._is_right_below(destination) and not os.path.exists(source)

    def _is_unpacked_over(self, step: Invocation) -> bool:
        arguments = step.words[1:]
        if {"--dry-run", "--check"} & set(arguments):
            return False
        if step.program == "git" and "clone" in arguments:
            folder = _path(step, os.path.basename(arguments[-1]).removesuffix(".git"))
            is_ours = any(map(self._is_requirement, arguments))
            return is_ours and any(map(self._is_right_below, [folder, _path(step, arguments[-1])]))
        if step.program == "git" and _GIT_WRITING.isdisjoint(arguments):
            return False
        if step.program == "tar" and not any(re.match(r"-?\w*x|--ex", it) for it in arguments[:3]):
            return False
        folder = _path(step, _option(arguments, "-C", "-d", "--directory") or ".")
        if self._holds(folder) or any(self._holds(_path(step, word)) for word in arguments):
            return True
        # A folder where the package could only come to lie is written for many other reasons.
        is_there = is_unknown(folder) or os.path.isdir(os.path.join(folder, self.name))
        if is_there and self._is_right_below(folder):
            return True
        is_root = step.program == "patch" and folder == os.sep
        return is_root or (self._is_right_below(folder) and any(map(self._is_named, arguments)))

    def _is_installed_by(self, step: Invocation) -> bool:
        start = next(index for index, word in enumerate(step.words) if word in _INSTALLING)
        arguments = list(map(best_guess, step.words[start + 1 :]))
        if "--dry-run" in arguments:
            return False
        names = set(map(os.path.basename, step.words[:start]))
        if "setup.py" in names:
            arguments.append(".")
        elif step.words[start] == "sync" or "poetry" in names:
            return True
        # What cannot be read could be anything.
        if "xargs" in names or any(is_unknown(it) and "://" not in it for it in step.words[start:]):
            return True
        for word in _requirements(arguments, step.folder):
            path = os.path.join(step.folder, word.partition("[")[0])
            if self._is_requirement(word) or os.path.isfile(f"{path}/{self.name}/__init__.py"):
                return True
        return False

    def _is_requirement(self, text: str) -> bool:
        """Return whether a text asks for the package by name, by wheel or by repository."""
        name = re.escape(self.name).replace("_", "[-_]") + "([-_]python)?"
        by_name = rf"{name}([\[=<>~!@; ].*)?"
        by_file = rf"([^#]*/)?{name}(-[\d*][^/]*|\*[^/]*|(\.git)?([@#].*)?/?)"
        return bool(re.fullmatch(f"{by_name}|{by_file}|.*#egg={name}", text, re.IGNORECASE))

    def _is_named(self, path: str) -> bool:
        return bool(re.match(rf"{self.name}([-_.]\W*\d|\.|\*|$)", os.path.basename(path)))


def _path(step: Invocation, word: str) -> str:
    """Return the real path that a word names. One that is not known stays as it is."""
    path = os.path.join(step.folder, word if is_unknown(word) else best_guess(word))
    if is_unknown(path):
        return path
    path = best_guess(path)
    if os.path.isfile(path):
        # uv's files may be links to its cache.
        return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return os.path.realpath(path)


def _requirements(arguments: Sequence[str], folder: str, depth: int = 0) -> Iterator[str]:
    """Yield what an installer is asked for, on its command line and in files of requirements."""
    words: list[str] = []
    for argument in arguments:
        attached = re.fullmatch(r"(-[re]|--requirement=|--editable=)(.+)", argument)
        words += [attached[1].rstrip("="), attached[2]] if attached else [argument]
    for before, word in pairwise(["", *words]):
        if before in ("-r", "--requirement") and depth < _DEEPEST_REQUIREMENTS:
            file = os.path.join(folder, word)
            listed = re.sub(r"(^|\s)#.*", " ", script_in(file) or "", flags=re.MULTILINE).split()
            yield from _requirements(listed, os.path.dirname(file), depth + 1)
        elif not word.startswith("-"):
            yield word


def _code_of(step: Invocation) -> str:
    """Return the code that a Python is given: after `-c`, as a script, or as a here-document."""
    _, entry = step.python_arguments()
    return _option(step.words, "-c") or script_in(entry) or step.document


def _option(arguments: Sequence[str], *names: str) -> str | None:
    """Return the value of the first option that has one of the names."""
    for word, following in zip(arguments, [*arguments[1:], None], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            return value if equals else following
    return None


def _copies(step: Invocation) -> Iterator[tuple[str, str]]:
    """Yield the path of each source of a `cp` or its kin, with the path that it gets."""
    operands = [word for word in step.words[1:] if not word.startswith("-")]
    folder = _option(step.words, "--target-directory", *["-t"] * (step.program != "rsync"))
    if not operands:
        return
    destination = folder or operands[-1]
    path = _path(step, destination)
    is_folder = folder or os.path.isdir(path) or destination.endswith("/")
    for source in operands:
        if source == destination:
            continue
        is_content = (step.program == "rsync" and source.endswith("/")) or "-T" in step.words
        name = os.path.basename(source.rstrip("/"))
        if "--parents" in step.words:
            name = source.lstrip("/")
        elif is_content or not (
            is_folder or (is_unknown(path) and not destination.endswith(".py"))
        ):
            name = "."
        yield _path(step, source), os.path.normpath(os.path.join(path, name))


def _written_arguments(step: Invocation) -> Iterator[str]:
    """Yield the arguments of any other program that could name a file which it writes."""
    arguments = step.words[1:]
    if step.program in ("sed", "perl") and not any(re.match(r"-\w*i|--in", it) for it in arguments):
        return
    if step.program == "find" and not any(re.match(r"-exec|-delete", it) for it in arguments):
        return
    if step.program == "find" and {"__pycache__", "*.pyc"} & set(arguments):
        return
    if PYTHON.fullmatch(step.program):
        arguments = step.words[2:]
    for word in arguments:
        value = re.sub(r"^(--?[\w-]+|of)=", "", word)
        if "/" in value or value.endswith(".py") or is_unknown(value):
            yield value
