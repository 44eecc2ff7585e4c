"""Paths with wildcards: those of a COPY, of a shell, and of `.dockerignore`."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from patcher.targets.image.overlay import Overlay

_WILDCARD = re.compile(r"[*?[]")


def has_wildcard(path: str) -> bool:
    return bool(_WILDCARD.search(path))


def is_under(path: str, folder: str) -> bool:
    """Return whether a path is a folder or lies in it. The root folder is the empty string."""
    return f"{path}/".startswith(f"{folder}/")


def overlaps(pattern: str, path: str) -> bool:
    """Return whether a pattern may name a path, a folder above it, or something in it."""
    pairs = zip(pattern.split("/"), path.split("/"), strict=False)
    return all(_matches(name, part) or _matches(part, name) for part, name in pairs)


def matching(pattern: str, disk: Overlay) -> list[str]:
    """Return the paths on a disk that an absolute pattern names."""
    if not has_wildcard(pattern):
        return [pattern] if not pattern or disk.exists(pattern) else []
    paths = [""]
    for part in pattern.split("/")[1:]:
        if has_wildcard(part):
            named = [(path, name) for path in paths for name in disk.names_in(path)]
            paths = [f"{path}/{name}" for path, name in named if _matches(name, part)]
        else:
            paths = [f"{path}/{part}" for path in paths]
    return list(filter(disk.exists, paths))


class Exclusions:
    """The lines of a `.dockerignore`, or the values of `COPY --exclude`."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self._rules: list[tuple[list[str], bool]] = []
        for line in lines:
            if line.strip() and not line.startswith("#"):
                excludes = not line.strip().startswith("!")
                pattern = posixpath.normpath(line.strip().removeprefix("!").strip()).lstrip("/")
                # At the start of a name, two stars also stand for any folders above it.
                pattern = re.sub(r"^\*\*(?=[^/])", "**/*", pattern)
                self._rules.append((pattern.split("/"), excludes))

    @property
    def has_exceptions(self) -> bool:
        return not all(excludes for _, excludes in self._rules)

    def hide(self, path: str) -> bool:
        """Return whether the last rule that names a path, or a folder above it, excludes it."""
        names = path.strip("/").split("/")
        for parts, excludes in reversed(self._rules):
            if _names_start_of(parts, names):
                return excludes
        return False


def _names_start_of(parts: list[str], names: list[str]) -> bool:
    """Return whether a pattern's parts match the first names of a path. `**` takes any number."""
    if parts[-1] == "**":
        parts = [*parts, "*"]
    taken = {0}
    for part in parts:
        if part == "**":
            taken = set(range(min(taken), len(names) + 1))
        else:
            taken = {n + 1 for n in taken if n < len(names) and _matches(names[n], part)}
        if not taken:
            return False
    return True


def _matches(name: str, pattern: str) -> bool:
    if name == pattern:
        return True
    return has_wildcard(pattern) and fnmatchcase(name, pattern.replace("[^", "[!"))
