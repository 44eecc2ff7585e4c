"""Find and read `patcher.toml`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import Field

from patcher.registry.textfile import parse_toml, read_text
from patcher.registry.values import Setting, Table


class RunTable(Table):
    """Settings of `patcher run`."""

    flags: dict[str, Setting] = Field(
        default={}, description="Flags to add to the server's command."
    )


class ConfigTable(Table):
    """Which patches to apply, with which parameters, and how to start the server."""

    format: Literal[1]
    patch: dict[str, dict[str, Setting]] = Field(
        default={}, description="For each patch's ID: `enabled`, and its parameters."
    )
    run: RunTable | None = None


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    patches: Mapping[str, Mapping[str, Setting]] = field(default_factory=dict)
    flags: Mapping[str, Setting] = field(default_factory=dict)

    @property
    def home(self) -> Path:
        """The folder that holds the user's `patches/`."""
        return self.path.parent if self.path else Path.cwd()


def load_config(path: Path | None, environ: Mapping[str, str]) -> Config:
    """`path`, else `PATCHER_CONFIG`, else `./patcher.toml` if there is one."""
    if path is None and environ.get("PATCHER_CONFIG"):
        path = Path(environ["PATCHER_CONFIG"])
    if path is None:
        path = Path("patcher.toml")
        if not (path.exists() or path.is_symlink()):
            return Config()
    path = path.absolute()
    table = parse_toml(read_text(path), path, ConfigTable)
    return Config(path, table.patch, table.run.flags if table.run else {})
