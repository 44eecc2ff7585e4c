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
from patcher.targets.network import redact
from patcher.targets.progress import note
from patcher.targets.target import OpenTarget, TargetOptions

_REQUIREMENT = re.compile(r"\s*(\w[\w.-]*)\s*[=<>~!]")
_DOCKERFILE_NAMES = ("dockerfile", "containerfile")


@dataclass(frozen=True)
class Kind:
    """A kind of target that can only be read."""

    is_named: Callable[[str, TargetOptions], bool]
    """Return whether a name, as the user typed it, is of this kind."""
    open: Callable[[str, TargetOptions], OpenTarget]


def _names_image(spec: str, options: TargetOptions) -> bool:
    is_form = spec.startswith(("docker://", "docker-archive:", "oci-archive:", "oci:"))
    return is_form and not os.path.isdir(spec)


def _open_image(spec: str, options: TargetOptions) -> OpenTarget:
    from patcher.targets.image.forms import open_image

    return open_image(spec, options)


def _names_commit(spec: str, options: TargetOptions) -> bool:
    return spec.startswith("git+") and not os.path.isdir(spec)


def _open_commit(spec: str, options: TargetOptions) -> OpenTarget:
    from patcher.targets.git import open_commit

    return open_commit(spec, options.package)


def _names_wheel_url(spec: str, options: TargetOptions) -> bool:
    return bool(re.fullmatch(r"(https?|file)://.*\.whl([?#].*)?", spec))


def _open_wheel_url(spec: str, options: TargetOptions) -> OpenTarget:
    from patcher.targets.releases.url import open_wheel_url

    return open_wheel_url(spec, options.package)


def _names_dockerfile(spec: str, options: TargetOptions) -> bool:
    path = os.path.expanduser(spec.partition("#/")[0])
    name = os.path.basename(path).lower()
    is_named = name.startswith(_DOCKERFILE_NAMES) or name.rpartition(".")[2] in _DOCKERFILE_NAMES
    return is_named and "://" not in path and not os.path.isdir(path)


def _open_dockerfile(spec: str, options: TargetOptions) -> OpenTarget:
    from patcher.targets.dockerfile.target import open_dockerfile

    return open_dockerfile(spec, options)


def _names_wheel(spec: str, options: TargetOptions) -> bool:
    return spec.endswith(".whl") and not os.path.isdir(spec)


def _open_wheel(spec: str, options: TargetOptions) -> OpenTarget:
    from patcher.targets.wheel import open_wheel

    return open_wheel(Path(spec).expanduser(), options.package)


def _names_release(spec: str, options: TargetOptions) -> bool:
    requirement = _REQUIREMENT.match(spec)
    if not requirement:
        return False
    # A project's name may differ from its package's, as flashinfer-python's does.
    return requirement[1].lower() == options.package or not os.path.exists(spec)


def _open_release(spec: str, options: TargetOptions) -> OpenTarget:
    from patcher.targets.releases.fetch import fetch_release

    return fetch_release(spec, options.package)


KINDS = [
    Kind(_names_image, _open_image),
    Kind(_names_commit, _open_commit),
    Kind(_names_wheel_url, _open_wheel_url),
    Kind(_names_wheel, _open_wheel),
    Kind(_names_dockerfile, _open_dockerfile),
    Kind(_names_release, _open_release),
]
"""The first kind that knows a name opens it. A name that none knows is an install."""


def open_target(spec: str | None, options: TargetOptions, *, writing: bool = False) -> OpenTarget:
    """Return the target that `spec` names or, with no name, the only install within reach."""
    for kind in KINDS:
        if not spec or not kind.is_named(spec, options):
            continue
        if writing:
            if re.search("://[^/]*@|[?]", spec):  # The name may hold a login.
                spec = redact(spec)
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
    if os.path.exists(spec) or ":" in spec.partition("@")[0]:
        return False
    return spec == options.package or bool(re.search("[<=>]", spec))
