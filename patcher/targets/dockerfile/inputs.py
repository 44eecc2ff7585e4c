"""What a step depends on besides its text. An answer to a doubt lapses when any of it changes."""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice

from patcher.errors import CannotRun
from patcher.syntax.shell_words import best_guess
from patcher.targets.dockerfile.changes import Files, Unknown
from patcher.targets.dockerfile.patterns import has_wildcard, matching

MAX_FILES = 20_000

_MAX_PATH_LENGTH = 4096
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_PATH = re.compile(r"[\w./*+@-]+")
_SCRIPTS = (".py", ".sh", ".bash", "Makefile")
_CODE = (*_SCRIPTS, ".diff", ".patch", ".toml")
_NOT_INPUTS = (".git", "accepted.toml", "__pycache__")


class Inputs:
    """The variables that a text uses, and a digest of each file that it names.

    A script is searched in turn. Only the files that the build has brought count, so a new base
    image alone asks nothing again.
    """

    def __init__(
        self,
        text: str,
        files: Files,
        working_folder: str,
        variables: Mapping[str, str],
        folders: Sequence[str] = (),
    ) -> None:
        """All the code in `folders` counts too."""
        self._text = best_guess(text)
        self._files = files
        self._working_folder = working_folder
        self._variables = variables
        self._folders = folders
        self._names: dict[str, set[str]] = {}
        self._seen: set[str] = set()

    @cached_property
    def found(self) -> set[str]:
        found: set[str] = set()
        for folder in filter(None, self._folders):
            for path in islice(self._code_in(folder), MAX_FILES):
                found.update(self._of_file(path))
        on_path = self._variables.get("PATH", "").split(":")
        waiting = [(self._text, [self._working_folder, *on_path])]
        while waiting and len(self._seen) < MAX_FILES:
            text, places = waiting.pop()
            used = self._variables.keys() & set(re.findall(r"\w+", text)) - {"PATH"}
            found.update(f"{name}={self._variables[name]}" for name in used)
            for path in set(self._named_in(text, places)) - self._seen:
                self._seen.add(path)
                found.update(self._of_file(path))
                content = _content(path, self._files) if self._files.is_from_build(path) else b""
                if path.endswith(_SCRIPTS) or content.startswith(b"#!"):
                    places = [self._working_folder, posixpath.dirname(path)]
                    waiting.append((content.decode(errors="replace"), places))
        return found

    @cached_property
    def _made(self) -> set[str]:
        """Return the paths that earlier steps have filled, as with a download."""
        return {change.path for change in self._files.changes if isinstance(change, Unknown)}

    def _of_file(self, path: str) -> Iterator[str]:
        if posixpath.basename(path) in _NOT_INPUTS:
            return
        for maker in self._files.makers_of(path):
            yield maker.digest
        if self._files.is_from_build(path):
            yield digest_of_file(path, self._files)

    def _named_in(self, text: str, places: Sequence[str]) -> Iterator[str]:
        """Yield the paths that a text may name, as a path, a pattern or a Python module."""
        places = [place for place in set(places) if self._files.may_be_from_build(place)]
        text = _VARIABLE.sub(self._value_of, text.replace('"', ""))
        for word in set(_PATH.findall(text)):
            if not word.strip("*/.") or len(word) > _MAX_PATH_LENGTH:
                continue
            if word.startswith("/") and self._files.may_be_from_build(word):
                yield from self._matching("", word.lstrip("/"))
            yield from self._made & {word, f"{self._working_folder}/{word.removeprefix('./')}"}
            # A path that starts with a variable or a `$(…)` mostly starts in the script's folder.
            relative = word.removeprefix("*/").lstrip("/")
            module = relative.replace(".", "/")
            names = [relative, f"{module}.py", f"{module}/__main__.py"]
            if word == "make":
                names.append("Makefile")
            for place in places:
                for name in names[:1] if has_wildcard(word) else names:
                    yield from self._matching(place, name)

    def _value_of(self, variable: re.Match[str]) -> str:
        return self._variables.get(variable[1], "*")[:_MAX_PATH_LENGTH]

    def _matching(self, folder: str, pattern: str) -> Iterable[str]:
        if folder not in self._names:
            self._names[folder] = {".", "..", *self._files.disk.names_in(folder)}
        first = pattern.partition("/")[0]
        if first not in self._names[folder] and not has_wildcard(first):
            return ()
        paths = matching(posixpath.normpath(f"{folder}/{pattern}"), self._files.disk)
        return filter(self._files.is_from_build, paths)

    def _code_in(self, folder: str) -> Iterator[str]:
        if not self._files.disk.is_folder(folder):
            yield folder
            return
        for name, is_folder in self._files.disk.scan(folder):
            if name not in _NOT_INPUTS and (is_folder or name.endswith(_CODE)):
                yield from self._code_in(f"{folder}/{name}")


def digest_of_file(path: str, files: Files) -> str:
    """Return a file's path and digest. Line ends do not count, since git may change them."""
    digest = hashlib.sha256()
    if content := _content(path, files):
        digest.update(content.replace(b"\r\n", b"\n"))
    elif file := files.file_on_this_machine(path):
        with suppress(OSError), open(file, "rb") as stream:
            while chunk := stream.read(2**20):
                digest.update(chunk)
    return f"{path} {digest.hexdigest()}"


def _content(path: str, files: Files) -> bytes:
    """Return a file's bytes. One that is too large for a script has none."""
    try:
        return files.disk.read_file(path) or b""
    except CannotRun:
        return b""
