"""Paths in a target. Each is POSIX and starts with its package, as in `pkg/sub/module.py`."""

OWN_FOLDER = "_patcher"
"""The folder of a patched package that holds helpers and undo files."""


def package_of(path: str, main_package: str) -> str:
    """Return the package that a file belongs to.

    A path with no folder, such as `hook.pth`, lies beside the main package and belongs to it.
    """
    if "/" not in path:
        return main_package
    return path.partition("/")[0]


def check_path(path: str) -> str:
    """Return the path if it is inside a package, or is a `.pth` file. Else raise ValueError."""
    steps = path.split("/")
    if {"", ".", ".."} & set(steps) or "\\" in path or not path.isprintable():
        raise ValueError(f"{path!r} must be a relative path with `/` and no `..`")
    is_in_package = len(steps) > 1 and steps[0].isidentifier()
    is_pth_file = len(steps) == 1 and path.endswith(".pth")
    if not (is_in_package or is_pth_file):
        raise ValueError(f"{path!r} must start with its package, as in `vllm/envs.py`")
    return path
