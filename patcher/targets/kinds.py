"""The list of the kinds of target, and opening the one that a name stands for.

Each kind is imported when it is opened, so a run on an install never waits for an HTTP client.
"""

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from patcher.errors import CannotRun
from patcher.targets.install.locate import install_forms, locate
from patcher.targets.progress import note
from patcher.targets.target import OpenTarget, TargetOptions


@dataclass(frozen=True)
class Kind:
    """A kind of target that can only be read."""

    is_named: Callable[[str, TargetOptions], bool]
    """Return whether a name, as the user typed it, is of this kind."""
    open: Callable[[str, TargetOptions], OpenTarget]


def _names_wheel(spec: str, options: TargetOptions) -> bool:
    return spec.endswith(".whl") and not os.path.isdir(spec)


def _open_wheel(spec: str, options: TargetOptions) -> OpenTarget:
    from patcher.targets.wheel import open_wheel

    return open_wheel(Path(spec).expanduser(), options.package)


def _names_release(spec: str, options: TargetOptions) -> bool:
    return bool(re.match(rf"\s*{options.package}\s*[=<>~!]", spec, re.IGNORECASE))


def _open_release(spec: str, options: TargetOptions) -> OpenTarget:
    from patcher.targets.releases.fetch import fetch_release

    return fetch_release(spec, options.package)


KINDS = [
    Kind(_names_wheel, _open_wheel),
    Kind(_names_release, _open_release),
]
"""The first kind that knows a name opens it. A name that none knows is an install."""


def open_target(spec: str | None, options: TargetOptions, *, writing: bool = False) -> OpenTarget:
    """Return the target that `spec` names or, with no name, the only install within reach."""
    for kind in KINDS:
        if not spec or not kind.is_named(spec, options):
            continue
        if writing:
            raise CannotRun(
                f"{spec} is not an install, so it cannot be changed. Try it with `patcher check` "
                f"or `patcher apply --dry-run`, or give --target {install_forms(options.package)}."
            )
        return kind.open(spec, options)
    return locate(spec, options.package)


@contextmanager
def locked_target(
    spec: str | None, options: TargetOptions, *, writing: bool
) -> Iterator[OpenTarget]:
    """Open a target, and keep other runs from changing it until the block ends."""
    target = open_target(spec, options, writing=writing)
    waiting = f"Waiting for another run of patcher on {target.location}"
    with target.locked(lambda: note(waiting), shared=not writing):
        yield target


def each_target(
    specs: Iterable[str], options: TargetOptions, *, newest: int | None = None
) -> Generator[OpenTarget, None, None]:
    """Yield each target, locked for reading. A range gives all its releases, or the newest few."""
    from patcher.targets.releases.fetch import fetch_releases

    for are_ranges, group in groupby(specs, lambda spec: _names_range(spec, options)):
        if are_ranges:
            yield from fetch_releases(group, options.package, newest=newest)
            continue
        for spec in group:
            with locked_target(spec, options, writing=False) as target:
                yield target


def _names_range(spec: str, options: TargetOptions) -> bool:
    if os.path.exists(spec):
        return False
    return spec == options.package or bool(re.search("[<=>]", spec))
