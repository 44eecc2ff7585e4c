"""Find the files of settings by which a build may send pip or uv to another index."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from patcher.targets.dockerfile.call import Arguments, Call
from patcher.targets.dockerfile.patterns import matching

_INDEX_SETTING = re.compile(
    r"^[^#;\n]*\b((index|pypi)[-_]url|find[-_]links|no[-_]index|index\s*(=|\]\]))",
    re.IGNORECASE | re.MULTILINE,
)


def follow_pip_config(call: Call, arguments: Arguments) -> None:
    """Record that `pip config set` writes an index into one of pip's files."""
    if arguments.operands[:1] == ["set"] and any(map(_INDEX_SETTING.search, arguments.operands)):
        call.may_write(["/root/.config/pip/pip.conf"])


def index_files(call: Call, arguments: Arguments, site: str, *, is_uv: bool) -> Iterator[str]:
    """Yield each file that an install reads, if the build has made it and it may name an index."""
    files = call.files
    for name in filter(None, _uv_paths(call, arguments) if is_uv else _pip_paths(call, site)):
        path = call.path(name)
        text = files.disk.text_of(path) if files.is_from_build(path) else ""
        if files.makers_of(path) or _INDEX_SETTING.search(text):
            yield path


def _pip_paths(call: Call, site: str) -> Iterator[str]:
    yield call.variables.get("PIP_CONFIG_FILE", "")
    prefix = site.rpartition("/lib/")[0]
    for folder in "/etc", prefix:
        yield f"{folder}/pip.conf"
    for home in _homes(call):
        yield f"{home}/.pip/pip.conf"
    for folder in _config_folders(call):
        yield f"{folder}/pip/pip.conf"


def _uv_paths(call: Call, arguments: Arguments) -> Iterator[str]:
    if chosen := arguments.value("--config-file") or call.variables.get("UV_CONFIG_FILE"):
        yield chosen
    elif not arguments.has("--no-config"):
        for folder in "/etc", *_config_folders(call):
            yield f"{folder}/uv/uv.toml"
        working = PurePosixPath(call.absolute(".") or "/")
        for project in working, *working.parents:
            yield str(project / "uv.toml")
            yield str(project / "pyproject.toml")


def _homes(call: Call) -> list[str]:
    """Return every home folder, since the user who runs a step is not followed."""
    return [call.variables.get("HOME", "/root"), "/root", *matching("/home/*", call.files.disk)]


def _config_folders(call: Call) -> list[str]:
    folders = call.variables.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
    folders += [f"{home}/.config" for home in _homes(call)]
    if own := call.variables.get("XDG_CONFIG_HOME"):
        folders.append(own)
    return folders
