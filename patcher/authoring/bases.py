"""Find each patch's base, and the release after it that has merged the patch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property

from packaging.version import InvalidVersion, Version

from patcher.authoring.stack import Stacked, by_itself
from patcher.checks import checked_plan
from patcher.engine.outcome import State
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.registry.patch import Patch, Selection
from patcher.targets.kinds import open_target
from patcher.targets.releases.fetch import recent_releases
from patcher.targets.target import TargetOptions

MOST_RELEASES = 20
"""How many releases a patch is traced back through."""


@dataclass(frozen=True)
class Bump:
    """Where the patches are to go, and what may be used on the way."""

    target: Target
    base: Target | None = None
    """The base that the user has named. No other is ever used in its place."""
    pin: str | None = None
    """The pin, if the target is another. It is the base of each patch that fits it."""
    options: TargetOptions | None = None
    may_fetch: bool = True

    @cached_property
    def known_base(self) -> Target | None:
        """The named base, or else the pin."""
        if self.base or not (self.pin and self.may_fetch):
            return self.base
        return open_target(self.pin, self.options or TargetOptions(self.target.package))


@dataclass
class Past:
    """What the releases up to a target show of one patch."""

    patch: Patch
    base: Plan | None = None
    """The patch's unchecked plan on a release that it fits, with the patches under it."""
    stacked: Stacked | None = None
    """That release, with the whole recipe."""
    why_no_base: str = ""
    merged: Plan | None = None
    """Its plan on the first release after the base that has its result."""
    later: list[tuple[str, Mapping[str, bytes | None]]] = field(default_factory=list)
    """Each release after the base, oldest first: its version, and the patch's files in it."""

    def merging_release(self) -> str:
        """Return the first release that has the patch's result, if no check doubts that."""
        if not self.merged:
            return ""
        release = self.merged.target
        alone = Selection((by_itself(self.patch),), type_check=False)
        outcome = checked_plan(release, alone).by_id[self.patch.id]
        if outcome.state is not State.UPSTREAM or outcome.warnings:
            return ""
        return version_of(release)


def trace(patches: Iterable[Patch], recipe: Sequence[Patch], bump: Bump) -> dict[str, Past]:
    """Return the past of some of a recipe's patches, by their IDs.

    The releases are read newest first, each once, until every patch has met one that it fits.
    """
    pasts = {patch.id: Past(patch) for patch in patches}
    if not pasts:
        return pasts
    if known := bump.known_base:
        stacked = Stacked(known, recipe)
        for past in pasts.values():
            if _has_sites(made := stacked.fit(past.patch)):
                past.base, past.stacked = made, stacked
            elif bump.base:
                past.why_no_base = f"It does not fit {known.location}."
    if not bump.may_fetch:
        return pasts
    is_settled = bump.base or all(past.base for past in pasts.values())
    try:
        releases = _releases(bump.target, known if is_settled else None)
        _walk(pasts.values(), releases, recipe, may_choose=not bump.base)
        reason = "The patch fits none of the last releases."
    except CannotRun as error:  # A rebase goes on without the releases, and has less to go by.
        reason = str(error).partition("\n")[0]
    for past in pasts.values():
        past.why_no_base = past.why_no_base or reason
    return pasts


def base_of_recipe(pasts: Iterable[Past], bump: Bump) -> Target | None:
    """Return where the whole recipe comes from, as far as that is known or can be guessed.

    With no base and no pin, that is the oldest base of a patch, or else the release before.
    """
    with suppress(CannotRun):
        if bump.known_base or not bump.may_fetch:
            return bump.known_base
        version = _public_version(bump.target)
        bases = [past.stacked.target for past in pasts if past.stacked]
        if older := [base for base in bases if _public_version(base) < version]:
            return min(older, key=_public_version)
        package = bump.target.package
        with closing(recent_releases(f"{package}<{version}", package, 1)) as releases:
            return next(releases, None)
    return None


def version_of(target: Target) -> str:
    return target.version(target.package) or ""


def _releases(target: Target, after: Target | None) -> Iterator[Target]:
    """Yield the releases after a base up to the target's own, which the target may differ from."""
    newest = _public_version(target)
    requirement = f"{target.package}<={newest}"
    if after:
        if _public_version(after) >= newest:
            return
        requirement += f",>{_public_version(after)}"
    with closing(recent_releases(requirement, target.package, MOST_RELEASES)) as releases:
        yield from releases


def _public_version(target: Target) -> Version:
    version = version_of(target)
    try:
        return Version(Version(version).public)
    except InvalidVersion:
        raise CannotRun(f"{version or 'This one'} is not a release's version.") from None


def _walk(
    pasts: Iterable[Past], releases: Iterable[Target], recipe: Sequence[Patch], may_choose: bool
) -> None:
    still_open = list(pasts)
    for release in releases:
        stacked = Stacked(release, recipe)
        still_open = [past for past in still_open if not _is_done_at(past, stacked, may_choose)]
        if not still_open:
            return


def _is_done_at(past: Past, stacked: Stacked, may_choose: bool) -> bool:
    """Note what a release shows of a patch, and return whether the older ones no longer matter."""
    release = stacked.target
    if past.base and not _is_after(release, past.base.target):
        return True
    made = stacked.fit(past.patch)
    if _has_sites(made):
        if may_choose and not past.base:
            past.base, past.stacked = made, stacked
        return True
    if made and made.outcomes[0].state is State.UPSTREAM:
        past.merged = made
    elif past.merged:
        return True
    files = {path: release.read(path) for path in stacked.paths_of(past.patch)}
    past.later.insert(0, (version_of(release), files))
    return False


def _is_after(release: Target, base: Target) -> bool:
    try:
        return _public_version(release) > _public_version(base)
    except CannotRun:
        return False


def _has_sites(made: Plan | None) -> bool:
    return made is not None and made.outcomes[0].state_after is State.APPLIED
