"""Plan one patch among others, and trace it back through the releases before a target."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from packaging.version import InvalidVersion, Version

from patcher.authoring.snapshot import result_of, without_blocks
from patcher.checks import check_file, checked_plan
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import State
from patcher.engine.plan import Plan, plan
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.registry.patch import Patch, Selection
from patcher.targets.releases.fetch import recent_releases

MOST_RELEASES = 20
"""How many releases a patch is traced back through."""


@dataclass(frozen=True)
class Stack:
    """A patch and the others that are applied with it, all with their parameters bound."""

    patch: Patch
    others: tuple[Patch, ...] = ()

    def plan(self, target: Target, *, type_check: bool = False) -> Plan:
        """Return the plan with the patch's own outcome first, and then the others that fail.

        The type check is slow, so only the last plan before a patch is saved asks for it.
        """
        made = checked_plan(target, Selection((*self.others, self.patch), type_check=type_check))
        shown = {self.patch.id: made.by_id[self.patch.id]}
        for outcome in made.outcomes:
            if outcome.fails:
                shown[outcome.id] = outcome
        return replace(made, by_id=shown)

    def lower(self) -> "Stack":
        """Return the stack of the patch and of those that it follows, directly or not."""
        others = {patch.id: patch for patch in self.others}
        found = [self.patch]
        for patch in found:  # The list grows as it is read.
            found += [others.pop(name) for name in sorted(patch.follows & others.keys())]
        return replace(self, others=tuple(found[1:]))

    def that_fits(self, target: Target) -> tuple["Stack", Plan]:
        """Return the stack less those others that fail on a target, and its plan."""
        made = self.plan(target)
        passing = tuple(patch for patch in self.others if patch.id not in made.by_id)
        if len(passing) == len(self.others):
            return self, made
        return replace(self, others=passing).that_fits(target)

    def text_below(self, made: Plan) -> Target:
        """Return a plan's target as the patch finds it: without markers, after what it follows."""
        lower = self.lower().others
        if not lower and not made.inventory.documents:
            return made.target
        bare = Inventory(without_blocks(made.inventory))
        return result_of(plan(bare, Selection(lower), check_file))


@dataclass
class Past:
    """What the releases up to a target show of one patch."""

    stack: Stack
    """The patch, with the patches that it follows on the base."""
    base: Plan | None = None
    """The plan for a release that the patch fits."""
    why_no_base: str = ""
    merged: str = ""
    """The first release after the base that has the patch upstream."""
    later: list[tuple[str, Mapping[str, bytes | None]]] = field(default_factory=list)
    """Each release after the base, oldest first: its version, and the patch's files in it."""


def trace(
    stacks: Sequence[Stack], target: Target, given: Target | None, may_fetch: bool
) -> dict[str, Past]:
    """Return each patch's past by its ID. `given` is a base that the user has named.

    The releases are read newest first, each once, until every patch has met one that it fits.
    """
    pasts = {stack.patch.id: Past(stack.lower()) for stack in stacks}
    if given:
        for past in pasts.values():
            if not _try_as_base(past, *past.stack.that_fits(given)):
                past.why_no_base = f"It does not fit {given.location}."
    if not pasts or not may_fetch:
        return pasts
    try:
        _walk(pasts.values(), _releases(target, given))
        reason = "The patch fits none of the last releases."
    except CannotRun as error:  # A rebase goes on without the releases, and has less to go by.
        reason = str(error).partition("\n")[0]
    for past in pasts.values():
        past.why_no_base = past.why_no_base or reason
    return pasts


def _releases(target: Target, given: Target | None) -> Iterator[Target]:
    """Yield the releases after a base up to the target's own, which the target may differ from."""
    newest = _public_version(target)
    requirement = f"{target.package}<={newest}"
    if given:
        if _public_version(given) >= newest:
            return
        requirement += f",>{_public_version(given)}"
    with closing(recent_releases(requirement, target.package, MOST_RELEASES)) as releases:
        yield from releases


def _public_version(target: Target) -> Version:
    version = target.version(target.package) or ""
    try:
        return Version(Version(version).public)
    except InvalidVersion:
        raise CannotRun(f"{version or 'This one'} is not a release's version.") from None


def _walk(pasts: Iterable[Past], releases: Iterable[Target]) -> None:
    still_open = list(pasts)
    for release in releases:
        still_open = [past for past in still_open if not _is_done_at(past, release)]
        if not still_open:
            return


def _is_done_at(past: Past, release: Target) -> bool:
    """Note what a release shows of a patch, and return whether the older ones no longer matter."""
    try:
        stack, made = past.stack.that_fits(release)
    except CannotRun:  # This release does not show where the diff's paths start.
        return bool(past.merged)
    if _try_as_base(past, stack, made):
        return True
    version = release.version(release.package) or ""
    if made.outcomes[0].state is State.UPSTREAM and not made.outcomes[0].warnings:
        past.merged = version
    elif past.merged:
        return True
    paths = (made.outcomes[0].patch or stack.patch).paths
    past.later.insert(0, (version, {path: release.read(path) for path in paths}))
    return False


def _try_as_base(past: Past, stack: Stack, made: Plan) -> bool:
    """Make a release the base if the patch has its sites there, and return whether it has."""
    if not made.ok or made.outcomes[0].state_after is not State.APPLIED:
        return False
    past.stack = stack
    past.base = made
    return True
