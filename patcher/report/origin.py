"""What a report is about, and what it read: the lines that every report starts with."""

from dataclasses import dataclass
from typing import Any

from patcher.engine.target import Target
from patcher.registry.config import Config
from patcher.registry.discovery import Registry
from patcher.report.console import Line


@dataclass(frozen=True)
class Origin:
    """The configuration and the patches of a run."""

    config: Config
    registry: Registry
    arguments: tuple[str, ...] = ()
    """The options that a suggested command must repeat, quoted for a shell."""

    def lines(self) -> list[Line]:
        folders = ", ".join(["built-in", *map(str, self.registry.folders)])
        lines = [f"config: {self.config.path or 'none'}", f"patches: {folders}"]
        lines += [
            f"{name}: yours replaces the built-in one" for name in sorted(self.registry.replaced)
        ]
        return [[(line, "dim")] for line in lines]

    def as_json(self) -> dict[str, Any]:
        return {
            "config": self.config.path and str(self.config.path),
            "patch_dirs": [str(folder) for folder in self.registry.folders],
            "replaced": sorted(self.registry.replaced),
        }


def heading(target: Target, origin: Origin) -> list[Line]:
    version = target.version(target.package) or "(no version)"
    return [[(f"{target.package} {version}", "bold"), f" at {target.location}"], *origin.lines()]
