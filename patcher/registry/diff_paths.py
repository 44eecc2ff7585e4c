"""Map the paths in a diff, which are a repository's or a scratch folder's, to installed ones."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from patcher.registry.schema import check_path

_MAIN_PACKAGE = "vllm"
_NOT_INSTALLED = frozenset(
    "benchmarks doc docker docs examples requirements scripts test tests tools".split()  # noqa: SIM905
)
_COMPILED = frozenset({"csrc", "cmake", "rust", "CMakeLists.txt"})
_ABOVE_PACKAGES = re.compile(r"^.*/(site|dist)-packages/|^(src|python)/")


def installed_path(old: str, new: str, git: bool) -> tuple[str, str]:
    """Both sides' paths as they would be under site-packages."""
    old, new = (new if old == "/dev/null" else old), (old if new == "/dev/null" else new)
    old_top, _, old_rest = old.removeprefix("./").partition("/")
    new_top, _, new_rest = new.removeprefix("./").partition("/")
    # `a/` and `b/`, or the two folders given to `diff -r`.
    two_trees = old_top != new_top and new_top != _MAIN_PACKAGE and (git or old_rest == new_rest)
    if new_rest and (new_top in ("a", "b") or (two_trees and not new_top.startswith(".."))):
        old, new = old_rest, new_rest
    return _from_package(old, git), _from_package(new, git)


def _from_package(path: str, git: bool) -> str:
    path = _ABOVE_PACKAGES.sub("", path.removeprefix("./"))
    steps = path.split("/")
    if git or steps[0] in _NOT_INSTALLED | _COMPILED or _MAIN_PACKAGE not in steps[:-1]:
        return path
    steps = steps[steps.index(_MAIN_PACKAGE) :]
    # A checkout and the package inside it have the same name.
    return "/".join(steps[1:] if steps[1] == _MAIN_PACKAGE else steps)


def is_left_out(path: str, exclude: Sequence[str]) -> bool:
    """Whether a path is excluded or never installed. Raises ValueError if it cannot be patched."""
    if any(fnmatchcase(path, glob) or path.startswith(glob.rstrip("/") + "/") for glob in exclude):
        return True
    top, *rest = steps = path.split("/")
    if top in _COMPILED:
        raise ValueError(
            f"{path} is compiled into the wheel, so changing it needs a rebuild. If the rest "
            f'works without it, make the patch a folder whose patch.toml has `exclude = ["{top}"]`'
        )
    beside_packages = not rest and not top.endswith(".pth")
    hidden = top.startswith(".") and top != ".."
    if beside_packages or hidden or top in _NOT_INSTALLED or "__pycache__" in steps:
        return True
    check_path(path)
    return False
