"""The code that is run: the unpatched target with a patch, and with the patches that it follows."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from threading import Lock

from patcher.authoring.snapshot import without_blocks
from patcher.authoring.source_folder import Files
from patcher.blocks.document import writes_for
from patcher.checks import checked_plan
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import Outcome, State
from patcher.engine.plan import Plan
from patcher.registry.patch import Patch, Selection


@dataclass(frozen=True)
class Pair:
    """Two sets of changed files, which differ by one patch."""

    with_patch: Files
    without: Files


class Stacks:
    """Plans sets of patches on a target from which every patch in place has been taken off."""

    def __init__(self, inventory: Inventory, selection: Selection, lower: Iterable[Patch]) -> None:
        """The selected patches are tested. One of `lower` only goes under those that follow it."""
        self.bare = without_blocks(inventory)
        self._selection = selection
        self._patches = {patch.id: patch for patch in (*lower, *selection.selected)}
        self._plans: dict[frozenset[str], Plan] = {}
        self._planning = Lock()
        wanted = [patch.id for patch in selection.selected]
        self.whole = self._plan(self._with_lower(wanted))
        """The plan of all the tested patches, which gives their states."""
        # That plan has left out each companion that does not fit, as `apply` would.
        self._patches = {patch.id: patch for patch in self.whole.selection.selected}
        self._plans[frozenset(self._patches)] = self.whole
        self.tested = [patch_id for patch_id in wanted if patch_id in self._patches]

    def obstacle_below(self, patch_id: str) -> Outcome | None:
        """Return a patch that this one follows and that does not fit, if there is one."""
        for lower in sorted(self._with_lower([patch_id]) - {patch_id}):
            if not fits(self.whole.by_id[lower]):
                return self.whole.by_id[lower]
        return None

    def can_go_in(self, patch_id: str) -> bool:
        """Return whether a patch changes the target, and fits with all that it follows."""
        outcome = self.whole.by_id[patch_id]
        return fits(outcome) and not outcome.skip_reason and not self.obstacle_below(patch_id)

    def pair(self, patch_id: str) -> Pair:
        """Return the code with a patch and without it, both with the patches that it follows."""
        made = self._plan(self._with_lower([patch_id]))
        return Pair(_files_of(made), _files_of(made, leaving_out=patch_id))

    def together(self) -> Files:
        """Return the code with every tested patch that can go in."""
        return _files_of(self._plan(self._with_lower(filter(self.can_go_in, self.tested))))

    def paths_of(self, patch_id: str) -> list[str]:
        """Return the files that a patch changes or adds."""
        paths = []
        for path, draft in self.whole.drafts.items():
            if draft.lines is not None and any(block.patch == patch_id for block in draft.blocks):
                paths.append(path)
        return sorted(paths)

    def unpatched(self) -> Files:
        """Return the text without patches of each file that a patch has changed or may change."""
        paths = set(self.bare.replaced)
        for outcome in self.whole.outcomes:
            paths.update(outcome.patch.paths if outcome.patch else ())
        return {path: self.bare.read(path) for path in paths}

    def _with_lower(self, ids: Iterable[str]) -> set[str]:
        found = list(ids)
        for patch_id in found:
            found += (self._patches[patch_id].follows & self._patches.keys()).difference(found)
        return set(found)

    def _plan(self, ids: Collection[str]) -> Plan:
        selected = tuple(self._patches[patch_id] for patch_id in sorted(ids))
        known = (*self._selection.selected, *self._selection.others)
        others = tuple(patch for patch in known if patch.id not in ids)
        # The type check only guesses at what is about to be run.
        selection = replace(self._selection, selected=selected, others=others, type_check=False)
        key = frozenset(ids)
        selection = replace(selection, companions=selection.companions & key)
        with self._planning:
            if key not in self._plans:
                self._plans[key] = checked_plan(self.bare, selection)
            return self._plans[key]


def fits(outcome: Outcome) -> bool:
    """Return whether a patch can be run. A doubt is no obstacle, since a test may settle it."""
    return not outcome.problems or outcome.state is State.UNSURE


def _files_of(made: Plan, leaving_out: str = "") -> Files:
    """Return the files that a plan changes as `apply` would write them, markers included."""
    files: dict[str, bytes | None] = {}
    for path, draft in made.drafts.items():
        if blocks := [block for block in draft.blocks if block.patch != leaving_out]:
            package = made.inventory.package_of(path)
            for write in writes_for(draft.document, blocks, draft.codec, package):
                files[write.path] = write.new
    for write in made.drafts.flag_writes():
        files[write.path] = write.new
    return files
