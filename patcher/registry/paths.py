"""Paths in a target. Each is POSIX and starts with its package, as in `pkg/sub/module.py`."""

OWN_FOLDER = "_patcher"
"""The folder of a patched package that holds helpers and undo files."""

_REPOSITORY_FOLDERS = frozenset(
    "benchmarks doc docker docs examples requirements scripts test tests tools".split()  # noqa: SIM905
)


def package_of(path: str, main_package: str) -> str:
    """Return the package that a file belongs to.

    A path with no folder, such as `hook.pth`, lies beside the main package and belongs to it.
    """
    if "/" not in path:
        return main_package
    return path.partition("/")[0]


def check_path(path: str) -> str:
    """Return the path if it is in a package, or is a top-level module or `.pth` file.

    Else raise ValueError.
    """
    steps = path.split("/")
    if {"", ".", ".."} & set(steps) or "\\" in path or not path.isprintable():
        raise ValueError(f"{path!r} must be a relative path with `/` and no `..`")
    is_in_package = len(steps) > 1 and steps[0].isidentifier()
    is_module = path.endswith(".py") and path.removesuffix(".py").isidentifier()
    is_pth_file = len(steps) == 1 and path.endswith(".pth")
    if not (is_in_package or is_module or is_pth_file):
        raise ValueError(f"{path!r} must start with its package, as in `vllm/envs.py`")
    return path


def is_target_path(path: str) -> bool:
    """Return whether `check_path` accepts a path."""
    try:
        check_path(path)
    except ValueError:
        return False
    return True


def is_repository_only(path: str) -> bool:
    """Return whether a repository's path is of a sort that wheels leave out, such as a test's."""
    top, slash, _ = path.partition("/")
    if top in ("", ".."):
        return False
    if not slash:
        return not top.endswith(".pth") and top != "CMakeLists.txt"
    return top.startswith(".") or top in _REPOSITORY_FOLDERS


def may_be_in_package(path: str) -> bool:
    """Return whether such a path could still be installed, if it is relative to a package."""
    is_documentation = path.endswith((".md", ".rst"))
    return not is_documentation and not path.startswith((".", "tests/", "docs/", "examples/"))
