"""Turn the paths in a diff, which are a repository's or a scratch folder's, into installed ones."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from posixpath import basename, join, normpath

_SITE_PACKAGES = re.compile(r"^(.*/)?(site|dist)-packages/")


class DiffPaths:
    """The rule by which one diff's paths become paths under site-packages.

    A diff compares two folders, such as `a/` and `b/`. They are called its sides here.
    """

    def __init__(
        self, pairs: Iterable[tuple[str, str]], package: str, root: str | None = None
    ) -> None:
        """Work out the sides from the old and new name of each file that is not renamed.

        `root` is the folder that the sides stand for, if the patch states it.
        """
        self._package = package
        self._root = root
        splits = [_split(normpath(old), normpath(new)) for old, new in pairs]
        names_package = False
        for _, _, shared in splits:
            if self._without_source_folder(shared).startswith(f"{package}/"):
                names_package = True

        # Each side, and the folder under site-packages that it stands for.
        self._sides = {"a/": "", "b/": ""}
        for old, new, shared in splits:
            if not shared:
                continue
            folder = ""
            if root is None and not names_package:
                folder = self._folder_of_sides(old, new)
            for side in filter(None, (old, new)):
                self._sides[side] = folder

    def installed(self, path: str) -> str:
        """Return a path of the diff as it would be under site-packages."""
        path = normpath(path)
        if _SITE_PACKAGES.match(path):
            return _SITE_PACKAGES.sub("", path)
        side = max(filter(path.startswith, self._sides), key=len, default="")
        if side:
            path = self._sides[side] + path.removeprefix(side)
        elif path.startswith(("/", "../")):
            path = self._from_package_on(path) or path
        if self._root is not None:
            return normpath(join(self._root, path))
        return self._without_source_folder(path)

    def _without_source_folder(self, path: str) -> str:
        """Drop the folder that a repository keeps its packages in, such as `src/`."""
        top, _, rest = path.partition("/")
        if top in ("src", "python") and rest:
            return rest
        if top == self._package and rest.startswith(f"{self._package}/"):
            return rest
        return path

    def _from_package_on(self, path: str) -> str:
        """Return a path from its last folder named as the main package, or "" if it has none."""
        _, found, rest = f"/{path}".rpartition(f"/{self._package}/")
        if found:
            return f"{self._package}/{rest}"
        return ""

    def _folder_of_sides(self, old: str, new: str) -> str:
        """Return the folder that sides such as `vllm.orig/` and `vllm/` stand for, or ""."""
        for side in (new, old):
            if _SITE_PACKAGES.match(side):
                return _SITE_PACKAGES.sub("", side)
            if folder := self._from_package_on(side):
                return folder
        name, copy = sorted((basename(old[:-1]), basename(new[:-1])), key=len)
        if name and re.match(rf"{re.escape(name)}[._-]", copy):
            return f"{name}/"
        return ""


def _split(old: str, new: str) -> tuple[str, str, str]:
    """Return the folders that the two paths start with, and then the end that they share."""
    old_steps = old.split("/")
    new_steps = new.split("/")
    shared: list[str] = []
    while old_steps and new_steps and old_steps[-1] == new_steps[-1]:
        shared.insert(0, new_steps.pop())
        old_steps.pop()
    return "/".join([*old_steps, ""]), "/".join([*new_steps, ""]), "/".join(shared)


def is_excluded(path: str, exclude: Sequence[str]) -> bool:
    """Return whether a path matches one of the patterns, or lies in a folder that one names."""
    for pattern in exclude:
        if fnmatchcase(path, pattern) or path.startswith(pattern.rstrip("/") + "/"):
            return True
    return False


def names_site_packages(path: str) -> bool:
    """Return whether a path of the diff itself says that it lies in site-packages."""
    return bool(_SITE_PACKAGES.match(path))
