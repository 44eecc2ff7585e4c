"""Take a recipe to a target: mend each patch in turn, and then prove them all together.

Each patch is mended by itself and without checks, so that the time grows with their number alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from patcher.authoring.bases import Bump, Past, base_of_recipe, trace
from patcher.authoring.pins import Pin, bases_of_followers, older_texts
from patcher.authoring.rebase_patch import Rebased, Verdict, mend
from patcher.authoring.stack import Stacked, lower_first, patches_under, unchecked_plan
from patcher.checks import checked_plan
from patcher.drift.beneath import Beneath
from patcher.drift.diagnose import diagnose
from patcher.drift.strays import stray_hunks
from patcher.engine.outcome import Kind, Outcome, State
from patcher.engine.plan import Plan
from patcher.engine.questions import answer_to
from patcher.engine.target import Target
from patcher.errors import PatchFailed
from patcher.registry.answers import answered
from patcher.registry.patch import Answer, Patch, Selection

_MISSES = (Kind.MISS, Kind.NEED, Kind.TRIPWIRE)


def rebase_recipe(
    selection: Selection,
    bump: Bump,
    pins: Sequence[Pin] = (),
    *,
    only: str | None = None,
    others: Sequence[Patch] = (),
) -> list[Rebased]:
    """Rebase the selected patches, and return them in the order in which they are to be mended.

    With `only`, that one alone is rebased, and `others` are the rest of its recipe.
    """
    return _Rebase(selection, bump, pins, only, others).run()


class _Rebase:
    def __init__(
        self,
        selection: Selection,
        bump: Bump,
        pins: Sequence[Pin],
        only: str | None,
        others: Sequence[Patch],
    ) -> None:
        self._selection = selection
        self._bump = bump
        self._pins = pins
        self._only = only
        self._others = [patch for patch in others if patch.id != only]
        self._first = checked_plan(bump.target, replace(selection, type_check=False))
        self._recipe = [p for p in selection.selected if p.id in self._first.as_loaded]
        self._stacked = Stacked(bump.target, self._recipe)
        self._results: dict[str, Rebased] = {}
        self._pasts: dict[str, Past] = {}
        self._stuck: set[str] = set()
        """The patches that do not fit, and could not be mended."""
        self._unneeded = {outcome.id for outcome in self._first.outcomes if _is_unneeded(outcome)}

    def run(self) -> list[Rebased]:
        chosen = [patch for patch in self._recipe if patch.id not in self._selection.companions]
        wanted = list(filter(self._is_wanted, chosen))
        to_trace = [patch for patch in wanted if _has_a_past(patch, self._first.by_id[patch.id])]
        self._pasts = trace(to_trace, self._recipe, self._bump)
        for patch in lower_first(self._recipe):
            if self._is_wanted(patch):
                mended = self._mended(patch, self._pasts.get(patch.id))
                self._record(self._unless_astray(mended))
            elif _misses(self._first.by_id[patch.id]):
                self._stuck.add(patch.id)
        self._keep_for_pins()
        while self._has_refused_some(final := self._final_plan()):
            self._keep_for_pins()
        for name, rebased in list(self._results.items()):
            if name not in final.as_loaded:  # It is a default patch, and has made way.
                del self._results[name]
            elif rebased.ok:
                self._results[name] = self._as_proved(rebased, final)
        self._look_beneath(final)
        return list(self._results.values())

    @cached_property
    def _base(self) -> Target | None:
        """Where the whole recipe comes from, without markers."""
        base = base_of_recipe(self._pasts.values(), self._bump)
        return Stacked(base, ()).bare if base else None

    def _is_wanted(self, patch: Patch) -> bool:
        return self._only in (None, patch.id)

    def _record(self, rebased: Rebased) -> None:
        name = rebased.patch.id
        self._results[name] = rebased
        self._stacked.patches[name] = rebased.new if rebased.ok else rebased.patch
        if not rebased.ok:
            self._stuck.add(name)

    def _mended(self, patch: Patch, past: Past | None) -> Rebased:
        """Mend one patch on those under it, as they are by now."""
        planned = _own(self._first, patch.id)
        under = patches_under(patch, self._stacked.patches)
        rests_on_a_change = any(
            self._results[lower.id].texts for lower in under if lower.id in self._results
        )
        if patch.id in self._unneeded:
            return mend(planned, past or Past(patch))
        is_companion = patch.id in self._selection.companions
        if is_companion or not (_misses(planned.outcomes[0]) or rests_on_a_change):
            # It fits. Whatever else stands against it, the final plan will say.
            passing = replace(planned.outcomes[0], problems=[])
            fitting = replace(planned, by_id={patch.id: passing})
            return Rebased(patch, Past(patch), planned, fitting, patch)

        planned = unchecked_plan(self._stacked.below(patch, self._stuck | self._unneeded), patch)
        if planned.ok:
            return Rebased(patch, Past(patch), planned, planned, patch)
        past = past or trace([patch], self._recipe, self._bump)[patch.id]
        stuck = [lower for lower in under if lower.id in self._stuck]
        if self._bump.base and not (past.base or past.merged or stuck):
            diagnoses = diagnose(planned)
            return Rebased(patch, past, planned, planned, patch, diagnoses=diagnoses)
        if stuck and past.stacked:
            # It can be merged if it does without them on the base too.
            if without_them := past.stacked.fit(patch, self._stuck):
                return mend(planned, replace(past, base=without_them))
        elif not any(self._shares_a_file(patch, lower) for lower in stuck):
            return mend(planned, past)
        return self._waiting(Rebased(patch, past, planned, planned, patch))

    def _unless_astray(self, rebased: Rebased) -> Rebased:
        """Object to a diff that passes, if a hunk has come to fit in the wrong function."""
        if not (rebased.ok and rebased.patch.diffs and self._base):
            return rebased
        strays = stray_hunks(rebased.outcome, self._base, self._stacked.bare)
        return replace(rebased, objection=next(strays, ""))

    def _shares_a_file(self, patch: Patch, other: Patch) -> bool:
        return not self._stacked.paths_of(patch).isdisjoint(self._stacked.paths_of(other))

    def _waiting(self, rebased: Rebased) -> Rebased:
        """Return a failing patch with the stuck one that it rests on, if there is one."""
        under = patches_under(rebased.patch, self._stacked.patches)
        stuck = [lower for lower in under if lower.id in self._stuck]
        if not stuck:
            return rebased
        lower = max(stuck, key=lambda lower: self._shares_a_file(rebased.patch, lower))
        objection = f"it follows {lower.id}: mend that one first"
        return replace(rebased, objection=objection, waits_for=lower.id)

    def _refuse(self, refused: Rebased) -> None:
        """Take back the changes to a patch, and those to each patch that was mended on them."""
        self._record(refused)
        for rebased in list(self._results.values()):
            under = patches_under(rebased.patch, self._stacked.patches)
            if rebased.is_to_be_saved and refused.patch in under:
                self._record(self._waiting(rebased))

    def _keep_for_pins(self) -> None:
        """Give each changed patch the older texts that it needs, or refuse the change."""
        for name in self._results:
            rebased = self._results[name]
            if not rebased.is_to_be_saved:
                continue
            try:
                kept = older_texts(rebased.patch, rebased.new, self._pins_of(rebased))
            except PatchFailed as error:
                self._refuse(replace(rebased, objection=str(error)))
                self._keep_for_pins()  # It is stuck now, and may need the texts of those below.
                return
            self._results[name] = replace(rebased, kept=kept)

    def _pins_of(self, rebased: Rebased) -> Iterator[Pin]:
        patch = rebased.patch
        yield from self._pins
        if self._only:
            yield from bases_of_followers(rebased.new, self._others, patch, self._bump)
        for name in sorted(self._stuck & self._results.keys()):
            upper = self._results[name]
            base = upper.past.stacked
            rests_on_it = base and patch in patches_under(upper.patch, base.patches)
            if base and rests_on_it and not base.fit(upper.patch, without=[patch.id]):
                yield Pin.for_merging(base, name)
        if base := rebased.past.stacked:
            if patch.diff_path and patch.diff_path.is_symlink():
                yield Pin.on(base, "those who use the file that it links to")
            yield Pin.on(base, "its base", may_break=True)

    def _final_plan(self) -> Plan:
        """Return the plan that `check` will make once the changes are saved."""
        final = self._plan_of_all()
        is_answered = False
        for rebased in list(self._results.values()):
            if rebased.is_to_be_saved and rebased.patch.answers and not rebased.answers:
                answers = [*_carried_answers(rebased, final), *self._answers_on_pins(rebased)]
                self._record(replace(rebased, answers=answers, new=answered(rebased.new, answers)))
                is_answered |= bool(answers)
        return self._plan_of_all() if is_answered else final

    def _plan_of_all(self) -> Plan:
        patches = tuple(self._stacked.patches.get(p.id, p) for p in self._selection.selected)
        if patches == self._selection.selected and not self._selection.type_check:
            return self._first
        return checked_plan(self._bump.target, replace(self._selection, selected=patches))

    def _answers_on_pins(self, rebased: Rebased) -> Iterator[Answer]:
        """Yield the answers that would lapse on a pin only because the patch's text changes."""
        for pin in self._pins_of(rebased):
            if pin.has(rebased.patch) and pin.stacked.fit(rebased.new):
                patches = (*patches_under(rebased.patch, pin.stacked.patches), rebased.new)
                selection = Selection(patches, type_check=self._selection.type_check)
                yield from _carried_answers(rebased, checked_plan(pin.stacked.target, selection))

    def _has_refused_some(self, final: Plan) -> bool:
        """Refuse each change that fails in the final plan, and return whether there was one."""
        refused: set[str] = set()
        for name in reversed(self._results):
            rebased, outcome = self._results[name], final.by_id.get(name)
            if not outcome:
                continue
            # Of two that clash, the earlier one may pass once the later one is out of its way.
            is_rid_of_rival = any(problem.rival in refused for problem in outcome.problems)
            if rebased.is_to_be_saved and outcome.fails and not is_rid_of_rival:
                refused.add(name)
        for name in refused:
            self._refuse(self._waiting(replace(self._results[name], plan=_own(final, name))))
        return bool(refused)

    def _as_proved(self, rebased: Rebased, final: Plan) -> Rebased:
        proof = _own(final, rebased.patch.id)
        if rebased.texts:
            return replace(rebased, plan=proof)
        rebased = replace(rebased, before=proof, plan=proof)
        if rebased.outcome.state in (State.DRIFTED, State.CONFLICT):
            return self._waiting(rebased)
        return rebased

    def _look_beneath(self, final: Plan) -> None:
        """Note what upstream has changed in the functions of each patch that goes in."""
        going_in = [
            rebased
            for rebased in self._results.values()
            if rebased.verdict in (Verdict.FITS, Verdict.MENDED)
            and (self._only or not rebased.patch.built_in)
        ]
        if not going_in or not self._base:
            return
        beneath = Beneath(self._base, self._stacked.bare)
        for rebased in going_in:
            changed = beneath.changed_functions(final, rebased.patch.id)
            self._results[rebased.patch.id] = replace(rebased, beneath=changed)


def _own(whole: Plan, name: str) -> Plan:
    return replace(whole, by_id={name: whole.by_id[name]})


def _misses(outcome: Outcome) -> bool:
    """Return whether a patch fails because the code that it quotes has changed."""
    return any(problem.kind in _MISSES for problem in outcome.problems)


def _is_unneeded(outcome: Outcome) -> bool:
    return bool(outcome.skip_reason) and not outcome.fails


def _has_a_past(patch: Patch, outcome: Outcome) -> bool:
    """Return whether older releases could mend a patch, or say when upstream merged it."""
    if _misses(outcome):
        return True
    return outcome.state_after is State.UPSTREAM and not patch.built_in and not patch.merged


def _carried_answers(rebased: Rebased, planned: Plan) -> Iterator[Answer]:
    """Yield an answer to each question that the old text had answered for the very same code."""
    name = rebased.patch.id
    given = {answer.key: answer for answer in rebased.patch.answers}
    with_old_text = replace(planned, as_loaded={name: rebased.patch})
    for problem in planned.by_id[name].problems:
        if problem.can_be_accepted and (old := given.get(answer_to(problem, with_old_text).key)):
            yield replace(answer_to(problem, planned), why=old.why)
