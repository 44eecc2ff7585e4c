"""Plan a run: from a target and a selection to every patch's outcome, and the writes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from patcher.blocks.block import Block, apply_blocks
from patcher.blocks.document import Write, writes_for
from patcher.engine.blame import blame_other_patches
from patcher.engine.draft import Drafts, in_safe_order
from patcher.engine.inventory import Inventory
from patcher.engine.layer import Layer
from patcher.engine.order import Order, arrange
from patcher.engine.outcome import Goal, Kind, Outcome, Problem, State
from patcher.engine.phrases import one_line, some_of
from patcher.engine.problems import damaged, dropped_lines
from patcher.engine.rewrite import FileCheck
from patcher.engine.roots import place_diffs
from patcher.engine.target import Target, size_limit
from patcher.engine.texts import fitting_text
from patcher.engine.versions import is_merged
from patcher.errors import CannotRun
from patcher.registry.patch import Answer, Patch, Selection
from patcher.syntax.source import Source


@dataclass(frozen=True)
class Plan:
    by_id: Mapping[str, Outcome]
    """The outcomes of the selected patches, and of any other that is in place."""
    selection: Selection
    drafts: Drafts
    order: Order
    as_loaded: Mapping[str, Patch]
    """The selected patches, before their diffs were placed in this target."""
    _writes: list[Write] = field(default_factory=list)

    @property
    def outcomes(self) -> list[Outcome]:
        return list(self.by_id.values())

    @property
    def switched_off(self) -> list[str]:
        """The patches that are not wanted and not in place, other than the default ones."""
        return sorted(self.selection.unwanted - self.by_id.keys() - self.selection.left_out.keys())

    @property
    def left_out(self) -> dict[str, str]:
        """For each default built-in patch that will not be in place, the reason."""
        kept = {outcome.id for outcome in self.outcomes if not outcome.managed}
        return {name: why for name, why in self.selection.left_out.items() if name not in kept}

    @property
    def inventory(self) -> Inventory:
        return self.drafts.inventory

    @property
    def target(self) -> Target:
        return self.inventory.target

    @property
    def ok(self) -> bool:
        return not any(outcome.fails for outcome in self.outcomes)

    @property
    def warnings(self) -> list[Problem]:
        return [warning for outcome in self.outcomes for warning in outcome.warnings]

    @property
    def has_work(self) -> bool:
        return any(outcome.has_work for outcome in self.outcomes)

    @property
    def writes(self) -> tuple[Write, ...]:
        """The writes, in an order that is safe to stop at any point. A failing plan has none."""
        if not self.ok:
            return ()
        return tuple(in_safe_order(self._writes))

    def matched_source(self, patch: str, path: str) -> Source:
        """Return a file as a selected patch was matched on it, with only lower layers in place."""
        draft = self.drafts[path]
        lower = [block for block in draft.blocks if block.layer < self.order.layers[patch]]
        return Source(path, apply_blocks(draft.document.baseline, lower) or ())

    def place(self, patch: str, path: str, row: int) -> str:
        """Return `PATH:LINE` on disk for a row of the text that a patch was matched on."""
        return f"{path}:{self.drafts[path].document.line_on_disk(self.order.layers[patch], row)}"

    def add(self, problem: Problem) -> None:
        self.by_id[problem.patch].add(problem)


def plan(
    inventory: Inventory,
    selection: Selection,
    check: FileCheck,
    *,
    named: Collection[str] = (),
    force: bool = False,
    upstream: Mapping[str, Answer] | None = None,
) -> Plan:
    """Plan to bring the selected patches into place, and to take the unwanted ones out.

    Commands call this through `patcher.checks`, which supplies `check`. The patches in `named` are
    reported as the user's choice. With `force`, even a block that someone has edited is taken out.
    `upstream` has the patches of which a person has said that this code has their fix.
    """
    as_loaded = {patch.id: patch for patch in selection.selected}
    placed = tuple(place_diffs(patch, inventory) for patch in selection.selected)
    selection = replace(selection, selected=placed)
    outcomes = _new_outcomes(inventory, selection, named)
    blocks_in_place: list[Block] = []
    for document in inventory.documents.values():
        blocks_in_place += document.blocks
    kept = [block for block in blocks_in_place if outcomes[block.patch].goal is Goal.KEEP]
    order = arrange(selection, kept)

    unmerged = []
    for patch in selection.selected:
        if is_merged(patch, inventory):
            outcomes[patch.id].skip_reason = State.UPSTREAM
            outcomes[patch.id].notes.append(f"merged in {patch.merged}")
        elif upstream and patch.id in upstream:
            outcomes[patch.id].skip_reason = State.UPSTREAM
            outcomes[patch.id].notes.append(_note_on(upstream[patch.id]))
        else:
            unmerged.append(patch)

    # Each draft starts as its file's baseline, and every layer is built on it afresh.
    drafts = Drafts(inventory)
    for number in sorted({block.layer for block in blocks_in_place} | {*order.layers.values()}):
        patches = [patch for patch in unmerged if order.layers[patch.id] == number]
        for at, patch in enumerate(patches):
            if patch.older:  # Which text fits depends on the layers below.
                text = as_loaded[patch.id] = fitting_text(as_loaded[patch.id], drafts, number)
                patches[at] = outcomes[patch.id].patch = place_diffs(text, inventory)
                if text.diff_path and text.diff_path != patch.diff_path:
                    outcomes[patch.id].notes.append(f"as {text.diff_path.name} has it")
        Layer(number, drafts, order, outcomes, check).plan(patches)
    selection = replace(selection, selected=tuple(outcomes[p.id].patch or p for p in placed))
    blame_other_patches(outcomes, drafts, order)
    for draft in drafts.values():
        for name in draft.changed_patches():
            outcomes[name].blocks_change = True

    made = Plan(outcomes, selection, drafts, order, as_loaded)
    for problem in (*order.problems, *_under_kept_patches(made), *_damage(made, force)):
        made.add(problem)
    if all(
        outcome.can_be_accepted for outcome in made.outcomes if outcome.fails and outcome.problems
    ):
        made._writes.extend(_writes(made))
    for path, copy in inventory.copies.items():
        for name in {block.patch for block in copy.blocks} & outcomes.keys():
            outcomes[name].notes.append(f"{path} is a copy of a patched file, and is left alone")
    for patch in selection.selected:
        outcomes[patch.id].notes += _notes_on_diff(patch)
        for warning in patch.warnings:
            made.add(Problem(patch.id, Kind.WARNING, warning))
    return made


def _note_on(answer: Answer) -> str:
    if answer.why:
        return f"accepted as upstream: {one_line(answer.why)}"
    return "accepted as upstream"


def _notes_on_diff(patch: Patch) -> Iterator[str]:
    if patch.inferred_roots:
        yield f"its paths are taken to start in {' and '.join(patch.inferred_roots)}"
    if patch.skipped:
        yield f"skipped, as not installed or excluded: {some_of(patch.skipped)}"


def _new_outcomes(
    inventory: Inventory, selection: Selection, named: Collection[str]
) -> dict[str, Outcome]:
    selected = {patch.id: patch for patch in selection.selected}
    known = {patch.id: patch for patch in selection.others} | selected
    in_place = inventory.in_place()
    outcomes = {}
    for name in sorted(selected.keys() | in_place):
        goal = Goal.KEEP
        if name in selected:
            goal = Goal.APPLY
        elif name in selection.unwanted:
            goal = Goal.REMOVE
        is_chosen = name in selected or name in named
        outcomes[name] = Outcome(name, goal, is_chosen, name in in_place, known.get(name))
        outcomes[name].strict = selection.strict
        if goal is Goal.KEEP and known and name not in known:
            note = f"no such patch is left, and only this takes it out: `patcher revert {name}`"
            outcomes[name].notes.append(note)
    return outcomes


def _under_kept_patches(made: Plan) -> Iterator[Problem]:
    """Object to changing what a patch that is left alone rests on."""
    pairs: set[tuple[str, str]] = set()
    for upper in made.outcomes:
        if upper.goal is Goal.KEEP:
            pairs.update((lower, upper.id) for lower in made.order.on.get(upper.id, ()))
    for draft in made.drafts.values():
        for stranded in draft.stranded:
            pairs.update((lower, stranded) for lower in draft.changed_patches())
    for lower, name in sorted(pairs):
        if lower in made.by_id and made.by_id[lower].blocks_change:
            advice = f"Name {name} too, or revert it first."
            yield Problem(lower, Kind.CLASH, f"{name} is in place on top of it", (advice,))


def _damage(made: Plan, force: bool) -> Iterator[Problem]:
    """Object to each damaged block that stays, and to writing the file that holds it."""
    for draft in made.drafts.values():
        staying = set()
        for damage in draft.document.damage:
            outcome = made.by_id[damage.patch]
            place = (draft.path, damage.patch)
            if place in made.inventory.reformatted and damage.is_edit:
                continue
            if place in made.inventory.mixed and damage.is_edit:
                damage = replace(damage, can_undo=False)
            if force and damage.can_undo and outcome.managed:
                outcome.notes += dropped_lines(damage, draft)
            else:
                staying.add(damage.patch)
                yield damaged(damage, draft)
        # Writing the file again would seal the damage under a fresh checksum.
        for other in sorted(staying):
            if not made.by_id[other].managed:
                for name in draft.changed_patches() - staying:
                    yield Problem(
                        name, Kind.CLASH, f"{draft.path} holds a damaged block of {other}"
                    )


def _writes(made: Plan) -> Iterator[Write]:
    """Yield the writes of each file that changes. A file that would not read back is a problem."""
    for path, draft in made.drafts.items():
        document = draft.document
        changed = [name for name in draft.changed_patches() if made.by_id[name].managed]
        needed_undo_files = 1 if document.blocks else 0
        has_stale_undo = len(document.undo_files) > needed_undo_files and not document.damage
        if not (changed or has_stale_undo):
            continue
        try:
            package = made.inventory.package_of(path)
            yield from map(_readable, writes_for(document, draft.blocks, draft.codec, package))
        except ValueError as error:
            for name in changed:
                message = f"{path} cannot be written safely: {error}"
                made.add(Problem(name, Kind.BAD_CODE, message, is_final=True))
    yield from made.drafts.flag_writes()


def _readable(write: Write) -> Write:
    """Return a write, unless its file would be too large for a later run to read."""
    if len(write.new or b"") > size_limit(write.path):
        raise CannotRun(
            f"{write.path} would be larger than {size_limit(write.path) >> 20} MiB, so that no "
            "later run could read or revert it. Copy so large a file in by other means."
        )
    return write
