"""Map the paths in a diff, which are a repository's or a scratch folder's, to installed ones."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from posixpath import basename, normpath

from patcher import MAIN_PACKAGE
from patcher.registry.paths import check_path

_NOT_INSTALLED = frozenset(
    "benchmarks doc docker docs examples requirements scripts test tests tools".split()  # noqa: SIM905
)
_COMPILED = frozenset({"csrc", "cmake", "rust", "CMakeLists.txt"})
_SITE = re.compile(r"^(.*/)?(site|dist)-packages/")
_ABOVE_PACKAGES = re.compile(rf"^(src|python|{MAIN_PACKAGE}(?=/{MAIN_PACKAGE}/))/")
_MAIN_FOLDER = re.compile(rf"(?:.*/)?({MAIN_PACKAGE}/.*)")

Roots = Mapping[str, str]
"""Each folder that a diff compares, and what it is under site-packages: mostly nothing."""


def roots_of(pairs: Iterable[tuple[str, str]]) -> Roots:
    """`pairs` are the two names of each file that is not renamed. They differ in their roots."""
    splits = [_split(*map(normpath, pair)) for pair in pairs]
    holds_package = any(
        _ABOVE_PACKAGES.sub("", rest).startswith(f"{MAIN_PACKAGE}/") for *_, rest in splits
    )
    roots = {"a/": "", "b/": ""}
    for old, new, rest in splits:
        if rest:
            package = "" if holds_package else _package_folder(old, new)
            roots |= dict.fromkeys(filter(None, (old, new)), package)
    return roots


def installed_path(path: str, roots: Roots) -> str:
    """A path of the diff, as it would be under site-packages."""
    path = normpath(path)
    if _SITE.match(path):
        return _SITE.sub("", path)
    if root := max(filter(path.startswith, roots), key=len, default=""):
        path = roots[root] + path.removeprefix(root)
    elif path.startswith(("/", "../")) and (inside := _MAIN_FOLDER.match(path)):
        path = inside[1]
    return _ABOVE_PACKAGES.sub("", path)


def _split(old: str, new: str) -> tuple[str, str, str]:
    """The folders that two paths start with, and the end that they share."""
    olds, news, shared = old.split("/"), new.split("/"), list[str]()
    while olds and news and olds[-1] == news[-1]:
        shared.insert(0, news.pop())
        olds.pop()
    return "".join(f"{s}/" for s in olds), "".join(f"{s}/" for s in news), "/".join(shared)


def _package_folder(old: str, new: str) -> str:
    """Which folder of a package two roots stand for, as `vllm.orig/` and `vllm/` do; else ""."""
    for root in (new, old):
        if _SITE.match(root):
            return _SITE.sub("", root)
        if inside := _MAIN_FOLDER.match(root):
            return inside[1]
    name, copy = sorted((basename(old[:-1]), basename(new[:-1])), key=len)
    return f"{name}/" if name and re.match(rf"{re.escape(name)}[._-]", copy) else ""


def is_excluded(path: str, exclude: Sequence[str]) -> bool:
    return any(fnmatchcase(path, g) or path.startswith(g.rstrip("/") + "/") for g in exclude)


def is_left_out(path: str, exclude: Sequence[str]) -> bool:
    """Whether a path is excluded or never installed. Raises ValueError if it cannot be patched."""
    if is_excluded(path, exclude):
        return True
    top, *rest = steps = path.split("/")
    if top in _COMPILED:
        raise ValueError(
            f"{path} is compiled into the wheel, so changing it needs a rebuild. If the rest "
            "works without it, make the patch a folder whose patch.toml has "
            f'`exclude = ["{top}"]`, or run `patcher new --from-diff` with `--exclude {top}`'
        )
    beside_packages = not rest and not top.endswith(".pth")
    hidden = top.startswith(".") and top != ".."
    if beside_packages or hidden or top in _NOT_INSTALLED or "__pycache__" in steps:
        return True
    check_path(path)
    return False
