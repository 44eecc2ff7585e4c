"""What a run has read, and the lines about it that every report starts with."""

import os
import shlex
from dataclasses import dataclass

from patcher.engine.target import Target
from patcher.registry.config import Config
from patcher.registry.discovery import BUILT_IN_FOR, Registry
from patcher.report.console import Line, Prose
from patcher.targets.network import without_secrets
from patcher.targets.target import TargetOptions


@dataclass(frozen=True)
class Setup:
    """The configuration and the patches of a run."""

    config: Config
    registry: Registry
    target_options: TargetOptions
    arguments: tuple[str, ...] = ()
    """The options that a suggested command must repeat, quoted for a shell."""

    def lines(self) -> list[Line]:
        """Return the lines that name the configuration and the folders of patches."""
        sources = list(map(str, self.registry.folders))
        if self.config.package == BUILT_IN_FOR:
            sources.insert(0, "built-in")
        folders = ", ".join(sources) or "none"
        lines: list[Line] = [
            [(f"config: {self.config.path or 'none'}", "dim")],
            [(f"patches: {folders}", "dim")],
        ]
        for patch_id in sorted(self.registry.replaced):
            lines.append(Prose(f"{patch_id}: yours replaces the built-in one", "dim"))
        if self.registry.not_in_series:
            unlisted = ", ".join(self.registry.not_in_series)
            lines.append(Prose(f"not listed in `series`: {unlisted}", "dim", hang=2))
        return lines

    def as_json(self) -> dict[str, object]:
        return {
            "config": self.config.path and str(self.config.path),
            "patch_dirs": list(map(str, self.registry.folders)),
            "replaced": sorted(self.registry.replaced),
        }


def heading(target: Target, setup: Setup) -> list[Line]:
    """Return the first lines of a report on one target."""
    version = target.version(target.package) or "(no version)"
    place = f" at {target.location}"
    if is_release(target):
        place = ", as released"
    return [[(f"{target.package} {version}", "bold"), place], *setup.lines()]


def is_release(target: Target) -> bool:
    """Return whether a target is a release from an index, as it was published."""
    return target.location == f"{target.package}=={target.version(target.package)}"


def repeated_target(spec: str | None) -> list[str]:
    """Return the `--target` that a suggested command needs, if it needs one."""
    if spec and spec != os.environ.get("PATCHER_TARGET"):
        return [f"--target {quoted(spec)}"]
    return []


def quoted(value: str) -> str:
    """Return an option's value quoted for a shell, without the secrets of any address in it."""
    return shlex.quote(without_secrets(value))
