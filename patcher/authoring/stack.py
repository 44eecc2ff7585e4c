"""Plan one patch by itself, on the text that the patches under it leave."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from patcher.authoring.snapshot import Snapshot, result_of, without_blocks
from patcher.engine.draft import Drafts
from patcher.engine.inventory import Inventory
from patcher.engine.order import arrange
from patcher.engine.plan import Plan, plan
from patcher.engine.roots import place_diffs
from patcher.engine.target import Target
from patcher.engine.texts import has_fitting_text
from patcher.errors import CannotRun
from patcher.registry.patch import Patch, Selection


@dataclass(frozen=True)
class Stack:
    """A patch and the others that are applied with it, all with their parameters bound."""

    patch: Patch
    others: tuple[Patch, ...] = ()


@dataclass(frozen=True)
class _Unmarked(Snapshot):
    """Sources that are known to have no markers, so that no plan searches them for any."""

    _listed: dict[str, Sequence[str]] = field(default_factory=dict)

    def files(self, package: str) -> Sequence[str]:
        if package not in self._listed:
            self._listed[package] = super().files(package)
        return self._listed[package]

    def patched_packages(self) -> Sequence[str]:
        return ()


def _inventory_of(text: Target) -> Inventory:
    return Inventory(text if isinstance(text, _Unmarked) else _Unmarked(text, {}))


def by_itself(patch: Patch) -> Patch:
    """Return a patch without what it declares about others."""
    return replace(patch, requires=frozenset(), conflicts=frozenset(), follows=frozenset())


def unchecked_plan(target: Target, *patches: Patch) -> Plan:
    """Plan patches on a text without markers. It shows whether they fit, and what they give.

    No check runs, since new code may need other patches, or names that only another release has.
    """
    selection = Selection(tuple(map(by_itself, patches)))
    return plan(_inventory_of(target), selection, lambda _: ())


def fitting_plan(target: Target, patch: Patch) -> Plan | None:
    """Return the unchecked plan of a patch, if it fits a text or is not needed there."""
    try:
        if not _may_fit(target, patch):
            return None
        made = unchecked_plan(target, patch)
    except CannotRun:  # This target does not show where the diff's paths start.
        return None
    return made if made.ok else None


def _may_fit(target: Target, patch: Patch) -> bool:
    """Rule out a diff by its hunks alone. A plan would also parse every file in which it fits."""
    if patch.merged or patch.unaffected:
        return True
    return has_fitting_text(patch, Drafts(_inventory_of(target)))


def lower_first(patches: Iterable[Patch]) -> list[Patch]:
    by_id = {patch.id: patch for patch in patches}
    graph = {name: sorted(patch.follows & by_id.keys()) for name, patch in by_id.items()}
    try:
        return [by_id[name] for name in TopologicalSorter(graph).static_order()]
    except CycleError:  # The plans report it.
        return list(by_id.values())


def patches_under(patch: Patch, by_id: Mapping[str, Patch]) -> list[Patch]:
    """Return the patches that one follows, directly or not."""
    seen = {patch.id}
    found = [patch]
    for upper in found:  # The list grows as it is read.
        names = sorted(name for name in upper.follows if name in by_id and name not in seen)
        seen.update(names)
        found += [by_id[name] for name in names]
    return found[1:]


class Stacked:
    """A target without its markers, and the patches of a recipe, to be laid on it one by one."""

    def __init__(self, target: Target, patches: Iterable[Patch]) -> None:
        self.target = target
        self.patches = {patch.id: patch for patch in patches}
        """The patches by their IDs. One may be replaced by its mended self."""
        self._layers = arrange(Selection(tuple(self.patches.values())), ()).layers
        self._inventory = Inventory(target, self.patches.values())
        self.bare: Snapshot = _Unmarked(target, without_blocks(self._inventory).replaced)
        self._texts: dict[tuple[Patch, ...], Snapshot] = {}
        self._plans: dict[tuple[Patch, int], Plan | None] = {}

    def below(self, patch: Patch, without: Collection[str] = ()) -> Snapshot:
        """Return the text that a patch finds, with each patch under it that fits."""
        by_layer = defaultdict(list)
        for lower in patches_under(patch, self.patches):
            if lower.id not in without:
                by_layer[self._layers[lower.id]].append(lower)
        text = self.bare
        laid: tuple[Patch, ...] = ()
        for _, layer in sorted(by_layer.items()):
            laid += tuple(sorted(layer, key=lambda lower: lower.id))
            if laid not in self._texts:
                self._texts[laid] = self._with_layer(text, layer)
            text = self._texts[laid]
        return text

    def fit(self, patch: Patch, without: Collection[str] = ()) -> Plan | None:
        """Return the unchecked plan of a patch on the text below it, if it fits there."""
        below = self.below(patch, without)
        key = patch, id(below)  # Each text is kept, so none has the identity of another.
        if key not in self._plans:
            self._plans[key] = fitting_plan(below, patch)
        return self._plans[key]

    def paths_of(self, patch: Patch) -> set[str]:
        """Return the installed files that a patch names."""
        try:
            return place_diffs(patch, self._inventory).paths
        except CannotRun:  # This target does not show where the diff's paths start.
            return set()

    def _with_layer(self, text: Snapshot, layer: Sequence[Patch]) -> Snapshot:
        fitting = [patch for patch in layer if _may_fit(text, patch)]
        made = unchecked_plan(text, *fitting)
        while not made.ok:
            fitting = [patch for patch in fitting if not made.by_id[patch.id].fails]
            made = unchecked_plan(text, *fitting)
        return _Unmarked(self.target, {**text.replaced, **result_of(made).replaced})
