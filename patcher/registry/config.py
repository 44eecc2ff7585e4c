"""Find and read `patcher.toml`, whose values may come from the environment."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import Field, model_validator

from patcher import MAIN_PACKAGE
from patcher.errors import CannotRun
from patcher.registry.schema import Package, Strings
from patcher.registry.textfile import Scalar, Table, check_scalar, parse_toml, read_text
from patcher.registry.values import TYPE_NAMES, TypeName, parse_value, typed
from patcher.syntax.pattern import Value

_ARCHIVE_PREFIXES = ("docker-archive:", "oci-archive:", "oci:")


class Setting(Table):
    """A value in `patcher.toml`: from a variable, with a default. A literal is a bare default."""

    env: str | None = Field(
        default=None, description="The variable to read. Empty counts as unset."
    )
    default: Scalar | None = None
    type: TypeName | None = Field(
        default=None, description="Unless given, the default's or parameter's."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_literal(cls, value: object) -> object:
        if not isinstance(value, dict):
            return {"default": check_scalar(value)}
        if "env" not in value and value.keys() <= {"default", "type"}:
            raise ValueError("a table needs `env`; write a fixed value as a literal")
        name = str(value.get("env", "_"))
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError(
                f'{name!r} is not a variable\'s name; write it bare, as in `env = "CTX"`'
            )
        return value

    def resolve(self, environ: Mapping[str, str], kind: TypeName | None = None) -> Value | None:
        """Return the value, or None if it is unset. Raise ValueError if it has the wrong type."""
        kind = self.type or kind or TYPE_NAMES.get(type(self.default), "str")
        default = None
        if self.default is not None:
            default = typed(self.default, kind)
        text = environ.get(self.env or "")
        if not text:
            return default
        try:
            return parse_value(text, kind)
        except ValueError as error:
            raise ValueError(f"{self.env}: {error}") from None


class RunTable(Table):
    """Settings of `patcher run`."""

    flags: dict[str, Setting] = Field(
        default={}, description="Flags to add to the server's command."
    )
    min_available: Setting | None = Field(
        default=None, description="Kill the server under this much available memory, such as 4G."
    )


class ConfigTable(Table):
    """Which patches to apply, with which parameters, and how to start the server."""

    format: Literal[1]
    package: Package = Field(default=MAIN_PACKAGE, description="The main package.")
    select: Strings | None = Field(
        default=None,
        description="IDs, or patterns with `*`. The default patches come along where they fit.",
    )
    pin: str | None = Field(
        default=None,
        pattern=r"\S",
        description="The target that the recipe builds on, such as `vllm==0.31.0` or `Dockerfile`.",
    )
    patch_dirs: Strings = Field(
        default=[], description="Folders of your patches besides `patches`, relative to this file."
    )
    patch: dict[str, dict[str, Setting]] = Field(
        default={}, description="For each patch's ID: `enabled`, and its parameters."
    )
    run: RunTable | None = None


@dataclass(frozen=True)
class Config:
    """A loaded `patcher.toml`, or the defaults where there is none."""

    path: Path | None = None
    patches: Mapping[str, Mapping[str, Setting]] = field(default_factory=dict)
    flags: Mapping[str, Setting] = field(default_factory=dict)
    package: str = MAIN_PACKAGE
    """The main package: the one that targets are found by, and that holds the helpers."""
    select: Sequence[str] | None = None
    min_available: Setting | None = None
    pin: str | None = None
    """The pinned target, as `--target` would name it in the working folder."""
    patch_dirs: tuple[Path, ...] = ()

    @property
    def home(self) -> Path:
        """Return the folder that holds the user's `patches/`."""
        if self.path:
            return self.path.parent
        return Path.cwd()


def load_config(path: Path | None, environ: Mapping[str, str]) -> Config:
    """Read `path`, else the file that `PATCHER_CONFIG` names, else `./patcher.toml` if any."""
    if path is None and environ.get("PATCHER_CONFIG"):
        path = Path(environ["PATCHER_CONFIG"])
    if path is None:
        path = Path("patcher.toml")
        if not (path.exists() or path.is_symlink()):
            return Config()
    path = path.absolute()
    table = parse_toml(read_text(path), path, ConfigTable)
    run = table.run or RunTable()
    return Config(
        path,
        table.patch,
        run.flags,
        table.package,
        table.select,
        run.min_available,
        pin=table.pin and _from_working_folder(table.pin.strip(), path.parent),
        patch_dirs=tuple(_patch_dir(name, path) for name in table.patch_dirs),
    )


def _from_working_folder(pin: str, home: Path) -> str:
    """Return a pin so that a path in it, which starts at `home`, leads to the same place."""
    is_remote = "://" in pin or pin.startswith("git+")
    is_release = re.match(r"[\w.-]+\s*[=<>~!]", pin)
    if is_remote or is_release or home == Path.cwd():
        return pin
    prefix = next((prefix for prefix in _ARCHIVE_PREFIXES if pin.startswith(prefix)), "")
    return prefix + os.path.join(home, os.path.expanduser(pin.removeprefix(prefix)))


def _patch_dir(name: str, config_path: Path) -> Path:
    folder = config_path.parent / os.path.expanduser(name)
    if not os.path.isdir(folder):
        raise CannotRun(f"{config_path}: patch_dirs: there is no folder {folder}.")
    return folder
