"""The releases that a drifted patch is likely to have been made for."""

from collections.abc import Generator

from packaging.version import InvalidVersion, Version

from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.targets.releases.fetch import recent_releases

MOST_TRIED = 5


def releases_up_to(target: Target) -> Generator[Target, None, None]:
    """Newest first, from the target's own, which it may differ from. Raises CannotRun."""
    reported = target.version(target.package) or ""
    try:
        wanted = f"{target.package}<={Version(reported).public}"
    except InvalidVersion:
        raise CannotRun(f"{reported or 'This one'} is not a release's version.") from None
    yield from recent_releases(wanted, target.package, MOST_TRIED)
