"""Plan a run: from a target and a selection to every patch's state, and the writes."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from patcher.blocks.document import writes_for
from patcher.engine.damage import describe_damage, dropped_lines
from patcher.engine.draft import Drafts
from patcher.engine.inventory import Inventory
from patcher.engine.layer import Layer
from patcher.engine.order import arrange
from patcher.engine.outcome import Outcome, Problem, State
from patcher.engine.phrases import some_of
from patcher.engine.target import Target, Write
from patcher.engine.verdict import Verdict
from patcher.engine.writes import flag_writes, in_safe_order
from patcher.registry.patch import Selection
from patcher.syntax.exports import Exports
from patcher.syntax.names import Import

_LOST = "no such patch is left, and only this takes it out"
_WORST_FIRST = (State.DAMAGED, State.CONFLICT, State.DRIFTED)


@dataclass(frozen=True)
class Plan:
    inventory: Inventory
    outcomes: tuple[Outcome, ...]
    """The selected patches, and any other that is in place."""
    writes: tuple[Write, ...]
    """None at all, unless the plan is `ok`."""
    drafts: Drafts
    layers: Mapping[str, int]
    """With `drafts`, the text that each patch was matched on."""
    switched_off: tuple[str, ...] = ()
    """The patches that are not wanted, and not in place either."""

    @property
    def target(self) -> Target:
        return self.inventory.target

    @property
    def ok(self) -> bool:
        return not any(outcome.fails for outcome in self.outcomes)

    @property
    def has_work(self) -> bool:
        return any(outcome.state.has_work for outcome in self.outcomes)

    def diagnosed(self) -> "Plan":
        """The plan with what became of each anchor that missed. May search the whole package."""
        if not any(outcome.state is State.DRIFTED for outcome in self.outcomes):
            return self
        from patcher.drift.plans import diagnose

        return diagnose(self)

    def uncommitted(self) -> "Plan":
        """The plan as it reads if its writes are not made: what was to be reverted is in place."""
        stay = (
            replace(o, state=State.APPLIED) if o.selected and o.state is State.UNWANTED else o
            for o in self.outcomes
        )
        return replace(self, outcomes=tuple(stay))

    def committed(self) -> "Plan":
        """The plan as it reads once its writes are on disk."""

        def after(outcome: Outcome) -> Outcome:
            if not outcome.state.has_work:
                return outcome
            if outcome.state is State.UNWANTED:
                return replace(outcome, state=State.PENDING, changed=True)
            return replace(outcome, state=outcome.settles_as, changed=True)

        return replace(self, outcomes=tuple(map(after, self.outcomes)))


def plan(target: Target, selection: Selection) -> Plan:
    """Bring the selected patches into place, and take the unwanted ones out."""
    return _Planner(Inventory(target), selection, force=False).plan()


def plan_revert(inventory: Inventory, ids: Collection[str], *, force: bool = False) -> Plan:
    """Take patches out. With `force`, even blocks that someone has edited."""
    return _about(_Planner(inventory, Selection(unwanted=frozenset(ids)), force).plan(), ids)


def plan_report(inventory: Inventory, ids: Collection[str]) -> Plan:
    """Change nothing: only say what is in place."""
    return _about(_Planner(inventory, Selection(), force=False).plan(), ids)


def _about(made: Plan, ids: Collection[str]) -> Plan:
    """The plan with `ids` as what the user has chosen."""
    chosen = (replace(o, selected=True) if o.id in ids else o for o in made.outcomes)
    return replace(made, outcomes=tuple(chosen))


class _Planner:
    def __init__(self, inventory: Inventory, selection: Selection, force: bool) -> None:
        self.inventory, self.selection, self.force = inventory, selection, force
        self.selected = {patch.id: patch for patch in selection.selected}
        self.drafts = Drafts(inventory)
        self.in_place = inventory.in_place()
        self.managed = self.selected.keys() | (selection.unwanted & self.in_place)
        self.kept = {
            block.patch: (block.layer, block.on)
            for document in inventory.documents.values()
            for block in document.blocks
            if block.patch not in self.managed
        }
        self.problems: dict[str, list[Problem]] = defaultdict(list)
        self.verdicts: dict[str, Verdict] = {}
        self.dropped: dict[str, list[str]] = defaultdict(list)

    def plan(self) -> Plan:
        order = arrange(self.selection, self.kept)
        self.problems.update(order.problems)
        numbers = {block.layer for d in self.drafts.values() for block in d.document.blocks}
        imports, stranded = list[Import](), set[tuple[str, str]]()
        for number in sorted(numbers | set(order.layers.values())):
            layer = Layer(number, self.drafts, order, self.kept)
            layer.run(
                [patch for patch in self.selection.selected if order.layers[patch.id] == number]
            )
            self.verdicts |= layer.verdicts
            imports += layer.imports
            stranded |= layer.stranded

        self._check_imports(imports)
        changed = {patch for draft in self.drafts.values() for patch in draft.changed_patches()}
        self._protect_kept(changed & self.managed, stranded)
        self._check_damage()
        writes = list(self._writes()) if not self._has_failed() else []
        outcomes = tuple(self._outcomes(changed))
        ordered = () if self._has_failed() else in_safe_order(writes)
        off = tuple(sorted(self.selection.unwanted - self.in_place))
        return Plan(self.inventory, outcomes, ordered, self.drafts, order.layers, off)

    def _has_failed(self) -> bool:
        return any(self._problems_of(patch) for patch in self.managed)

    def _problems_of(self, patch: str) -> list[Problem]:
        verdict = self.verdicts.get(patch, Verdict())
        problems = [*verdict.problems, *self.problems[patch]]
        if any(problem.state is State.DAMAGED for problem in problems):
            return [problem for problem in problems if problem.state is State.DAMAGED]
        return sorted(problems, key=lambda problem: _WORST_FIRST.index(problem.state))

    def _refuse(self, patch: str, state: State, message: str, *lines: str) -> None:
        if (problem := Problem(state, message, lines)) not in self.problems[patch]:
            self.problems[patch].append(problem)

    def _check_imports(self, imports: list[Import]) -> None:
        inventory = self.inventory
        patched = (path for path, draft in self.drafts.items() if draft.blocks)
        packages = {inventory.target.package, *map(inventory.package_of, patched)}
        ours = [found for found in imports if found.module.partition(".")[0] in packages]
        if not ours:
            return
        files = {path for package in packages for path in inventory.files(package)}
        files |= self.drafts.keys()
        files -= {path for path, draft in self.drafts.items() if draft.lines is None}
        exports = Exports(files, lambda path: self.drafts[path].lines)
        for found in ours:
            # A failed patch has not written all that its other files import.
            if not self.verdicts[found.patch].problems and exports.lacks(found):
                what = f"`{found.name}` from {found.module}" if found.name else found.module
                message = f"the new code imports {what}, which is not there"
                self._refuse(found.patch, State.DRIFTED, message, found.file)

    def _protect_kept(self, changed: set[str], stranded: set[tuple[str, str]]) -> None:
        """Refuse to change what a patch that is left alone rests on."""
        under = {(lower, upper) for upper, (_, on) in self.kept.items() for lower in on}
        for upper, path in stranded:
            under |= {(lower, upper) for lower in self.drafts[path].changed_patches()}
        for lower, upper in sorted(under):
            if lower in changed:
                message = f"{upper} is in place on top of it"
                self._refuse(
                    lower, State.CONFLICT, message, f"Name {upper} too, or revert it first."
                )

    def _check_damage(self) -> None:
        for draft in self.drafts.values():
            standing = set()
            for damage in draft.document.damage:
                if not (self.force and damage.can_undo and damage.patch in self.managed):
                    self.problems[damage.patch].append(describe_damage(damage, draft))
                    standing.add(damage.patch)
                else:
                    self.dropped[damage.patch] += dropped_lines(damage, draft)
            # Writing the file again would seal the damage under a fresh checksum.
            for other in sorted(standing - self.managed):
                for patch in draft.changed_patches() - standing:
                    message = f"{draft.document.path} holds a damaged block of {other}"
                    self._refuse(patch, State.CONFLICT, message)

    def _writes(self) -> Iterator[Write]:
        for path, draft in self.drafts.items():
            document, changed = draft.document, draft.changed_patches() & self.managed
            has_stale_undo = (
                len(document.undo_files) > bool(document.blocks) and not document.damage
            )
            if not (changed or has_stale_undo):
                continue
            try:
                package = self.inventory.package_of(path)
                yield from writes_for(document, draft.blocks, draft.codec, package)
            except ValueError as error:
                for patch in changed:
                    self._refuse(patch, State.DRIFTED, f"{path} cannot be written safely: {error}")
        yield from flag_writes(self.drafts)

    def _outcomes(self, changed: set[str]) -> Iterator[Outcome]:
        known = {patch.id: patch for patch in self.selection.others} | self.selected
        for name in sorted(self.selected.keys() | self.in_place):
            verdict, patch = self.verdicts.get(name, Verdict()), known.get(name)
            managed = name in self.managed
            problems = [p for p in self._problems_of(name) if managed or p.state is State.DAMAGED]
            settled = verdict.excuse or State.APPLIED
            notes = verdict.notes + (() if problems else verdict.cautions)
            if problems:
                state = problems[0].state
            elif not managed:
                state = State.APPLIED
                notes = () if patch or not known else (f"{_LOST}: `patcher revert {name}`",)
            elif name not in self.selected:
                state, notes = State.UNWANTED, tuple(self.dropped[name])
            elif name in changed:
                state = State.OUTDATED if name in self.in_place else State.PENDING
            else:
                state = settled
            if patch and patch.skipped and name in self.selected:
                notes += (f"skipped, as not installed or excluded: {some_of(patch.skipped)}",)
            selected = name in self.selected
            yield Outcome(
                name,
                state,
                selected,
                managed,
                patch,
                tuple(problems),
                notes,
                verdict.sites,
                settled,
            )
