"""What a step depends on besides its text. An answer to a doubt lapses when any of it changes."""

import hashlib
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from patcher.errors import CannotRun
from patcher.syntax.shell_words import best_guess
from patcher.targets.dockerfile.changes import Files
from patcher.targets.dockerfile.patterns import matching

MAX_FILES = 20_000

_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_PATH = re.compile(r"[\w./*+@-]+")
_CODE = (".py", ".sh", ".bash", ".diff", ".patch", ".toml", "Makefile")
_NOT_INPUTS = (".git", "accepted.toml", "__pycache__")


def inputs_of(
    texts: Sequence[str],
    folders: Sequence[str],
    files: Files,
    working_folder: str,
    variables: Mapping[str, str],
) -> list[str]:
    """Return the variables that some texts use, and a digest of each file that they name.

    A script is searched in turn. Only the files that the build has brought count, so a new base
    image alone asks nothing again. Of `folders`, all the code counts.
    """
    inputs: set[str] = set()
    seen: set[str] = set()
    on_path = variables.get("PATH", "").split(":")
    waiting = [(best_guess(text), [working_folder, *on_path]) for text in texts]
    code = (path for folder in filter(None, folders) for path in _code_in(folder, files))
    paths = list(islice(code, MAX_FILES))
    in_folders = set(paths)
    while waiting or paths:
        if not paths:
            text, places = waiting.pop()
            used = variables.keys() & set(re.findall(r"\w+", text)) - {"PATH"}
            inputs.update(f"{name}={variables[name]}" for name in used)
            paths = list(_named_in(text, places, files, variables))
            continue
        path = paths.pop()
        if path in seen or len(seen) == MAX_FILES:
            continue
        seen.add(path)
        for maker in files.unknown_at(path):
            if maker.path or maker not in files.changes:  # Any other is a doubt of its own.
                inputs.update(maker.subject)
        if files.is_from_build(path) and posixpath.basename(path) not in _NOT_INPUTS:
            inputs.add(digest_of_file(path, files))
            content = _content(path, files)
            is_script = path.endswith((".sh", ".py", "Makefile")) or content.startswith(b"#!")
            if is_script and path not in in_folders:
                places = [working_folder, posixpath.dirname(path)]
                waiting.append((content.decode(errors="replace"), places))
    return sorted(inputs)


def _named_in(
    text: str, places: Sequence[str], files: Files, variables: Mapping[str, str]
) -> Iterator[str]:
    """Yield the paths that a text may name, as a path, a pattern or a Python module."""
    text = _VARIABLE.sub(lambda found: variables.get(found[1], "*")[:4096], text.replace('"', ""))
    for word in set(_PATH.findall(text)):
        if not word.strip("*/.") or len(word) > 4096:
            continue
        # A path that starts with a variable or a `$(…)` mostly starts in the script's folder.
        relative = word.removeprefix("*/").lstrip("/")
        names = [relative, f"{relative.replace('.', '/')}.py", f"{relative}/__main__.py"]
        if word == "make":
            names.append("Makefile")
        patterns = [f"{place}/{name}" for place in places for name in names]
        for pattern in [word] * word.startswith("/") + patterns:
            path = posixpath.normpath("/" + pattern.lstrip("/"))
            if files.may_be_from_build(path):
                yield from filter(files.is_from_build, matching(path, files.disk))
            if any(each.path == path for each in files.changes):
                yield path


def _code_in(folder: str, files: Files) -> Iterator[str]:
    if not files.disk.is_folder(folder):
        yield folder
        return
    for name, is_folder in files.disk.scan(folder):
        if name not in _NOT_INPUTS and (is_folder or name.endswith(_CODE)):
            yield from _code_in(f"{folder}/{name}", files)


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
