"""The reports of `patcher rebase`: of one patch, and of a whole bump with its table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

from patcher.authoring.bump import Rebased, Verdict, destination_of
from patcher.drift.merge import Conflict
from patcher.engine.outcome import State
from patcher.engine.phrases import count
from patcher.registry.load import PATCH_FILE
from patcher.report import markdown
from patcher.report.console import Line, Prose, Span, plain, show
from patcher.report.diagnosis import by_hand, diagnoses_of, diagnosis_json, diagnosis_lines
from patcher.report.diffs import file_diff, print_diff
from patcher.report.machine import Json, outcome_json, plan_json, print_json, target_json
from patcher.report.setup import Setup, heading
from patcher.report.states import state_lines

_MOST_CONFLICTS = 5
_MOST_LINES = 16
_STYLES = {Verdict.NEEDS_YOU: "bold red", Verdict.MENDED: "yellow"}
_SIGNS = {"+": "green", "-": "red"}


@dataclass(frozen=True)
class RebaseReport:
    setup: Setup
    own_patches: Path
    """The folder for the user's copy of a built-in patch."""
    write: bool

    def print_one(self, rebased: Rebased, *, as_json: bool) -> None:
        """Print the change to one patch, its proof, and what to do next."""
        if as_json:
            planned = rebased.before
            if self._is_written(rebased):
                planned = rebased.plan
            report = plan_json(planned, rebased.ok, rebased.diagnoses) | self.setup.as_json()
            print_json(report | self._json(rebased))
            return
        show([*heading(rebased.plan.target, self.setup), Prose(_base_line(rebased), "dim"), ""])
        _show_change(rebased)
        show([*_proof(rebased), "", *map(Prose, self._closing(rebased))])

    def print_all(self, results: Sequence[Rebased], *, as_json: bool) -> None:
        """Print what was done to each patch that did not fit, and then one table of all."""
        target = results[0].plan.target
        if as_json:
            patches = [self._entry(rebased) for rebased in results]
            report = {"ok": all(rebased.ok for rebased in results), "target": target_json(target)}
            print_json(report | {"patches": patches} | self.setup.as_json())
            return
        show([*heading(target, self.setup), ""])
        for rebased in results:
            if rebased.ok and rebased.texts and not self.write:
                show([_title(rebased)])
                _show_change(rebased)
            elif not rebased.ok:
                show([_title(rebased), *_what_is_left(rebased), ""])
        state_width = max(len(rebased.verdict.value) for rebased in results)
        id_width = max(len(rebased.patch.id) for rebased in results)
        for rebased in _in_table_order(results):
            state = rebased.verdict.value.ljust(state_width), _STYLES.get(rebased.verdict, "green")
            row: list[Span] = ["  ", state, f"  {rebased.patch.id}"]
            if remark := _remark(rebased):
                padding = " " * (id_width - len(rebased.patch.id) + 2)
                row += [padding, Prose(remark, hang=state_width + 4)]
            show([row])
        show(["", Prose(self._summary(results))])

    def print_markdown(self, results: Sequence[Rebased]) -> None:
        """Print the table, and under it each patch that needs its author, for a pull request."""
        target = results[0].plan.target
        version = target.version(target.package) or "of no known version"
        rows = []
        for rebased in _in_table_order(results):
            state = rebased.verdict.value
            if not rebased.ok:
                state = f"**{state}**"
            rows.append([f"`{rebased.patch.id}`", state, markdown.cell(_remark(rebased))])
        lines = [f"### Patches on {target.package} {version}", ""]
        lines += markdown.table(["Patch", "Result", "Note"], rows)
        lines += ["", self._summary(results)]
        for rebased in results:
            if not rebased.ok:
                text = "\n".join(map(plain, [_base_line(rebased), *_what_is_left(rebased)]))
                lines += ["", f"#### `{rebased.patch.id}`", "", *markdown.code_block(text)]
        show(lines)

    def _is_written(self, rebased: Rebased) -> bool:
        return self.write and rebased.ok and bool(rebased.texts)

    def _destination(self, rebased: Rebased) -> Path:
        """Return the file that is saved, or the last of them."""
        if rebased.patch.built_in:
            return destination_of(rebased.patch, self.own_patches)
        return list(rebased.texts)[-1]

    def _entry(self, rebased: Rebased) -> Json:
        """Return a patch as it is on disk now, with what the rebase made of it."""
        outcome = rebased.before.outcomes[0]
        if self._is_written(rebased):
            outcome = rebased.outcome
        return outcome_json(outcome, rebased.diagnoses) | self._json(rebased)

    def _json(self, rebased: Rebased) -> Json:
        written = None
        if self._is_written(rebased):
            written = str(self._destination(rebased))
        moved = [{"what": step.what, **diagnosis_json(step.diagnosis)} for step in rebased.steps]
        return {
            "result": rebased.verdict.value,
            "moved": moved,
            "merged": rebased.merged or None,
            "conflicts": list(map(_conflict_json, rebased.conflicts)),
            "objection": rebased.objection,
            "diff": _diff(rebased),
            "written": written,
            "base": rebased.past.base and target_json(rebased.past.base.target),
            "rebased": outcome_json(rebased.outcome, rebased.diagnoses),
        }

    def _closing(self, rebased: Rebased) -> Iterator[str]:
        if not rebased.ok:
            yield "Nothing was written."
            yield from _next_steps(rebased)
            return
        if not rebased.texts:
            yield f"{rebased.patch.id} has not drifted: there is nothing to rebase."
            return
        if rebased.merged:
            yield f"Upstream has had {rebased.patch.id} since {rebased.merged}."
        path = self._destination(rebased)
        if self.write and rebased.patch.built_in:
            yield f"Wrote {path}, which replaces the built-in patch."
        elif self.write:
            yield from (f"Wrote {saved}" for saved in rebased.texts)
        elif rebased.patch.built_in:
            yield f"Read the change, then add --write to save it as your own copy, {path}"
        else:
            yield f"Read the change, then add --write to save it as {path}"

    def _summary(self, results: Sequence[Rebased]) -> str:
        verdicts = Counter(rebased.verdict for rebased in results)
        changed = sum(rebased.ok and bool(rebased.texts) for rebased in results)
        if not changed:
            summary = "Nothing was written."
        elif self.write:
            summary = f"Saved {count(changed, 'patch')}."
        else:
            summary = f"Nothing was written: add `--write` to save {count(changed, 'patch')}."
        if verdicts[Verdict.NEEDS_YOU]:
            summary += f" Left to mend by hand: {count(verdicts[Verdict.NEEDS_YOU], 'patch')}."
        return summary


def _in_table_order(results: Sequence[Rebased]) -> list[Rebased]:
    return sorted(results, key=lambda r: (list(Verdict).index(r.verdict), r.patch.id))


def _remark(rebased: Rebased) -> str:
    """Return the few words that stand beside a patch in the table."""
    if not rebased.ok:
        if rebased.objection:
            return rebased.objection
        for conflict in rebased.conflicts:
            if conflict.ours != conflict.base:
                return f"{conflict.file}:{conflict.row + 1}: {conflict.reason}"
        failing = [outcome for outcome in rebased.plan.outcomes if outcome.fails]
        if not failing:
            return "with the change it would no longer fit the base"
        return failing[0].problems[0].message
    for warning in rebased.outcome.warnings:
        return f"warning: {warning.message}"
    if rebased.verdict is Verdict.MERGED and (release := rebased.merged or rebased.patch.merged):
        return f"since {release}"
    if rebased.verdict is Verdict.MENDED and rebased.past.base:
        return f"from {rebased.past.base.target.location}"
    if rebased.outcome.state is State.UNAFFECTED:
        return "not needed here"
    return ""


def _title(rebased: Rebased) -> Line:
    return [(rebased.patch.id, "bold"), (f"  {_base_line(rebased)}", "dim")]


def _base_line(rebased: Rebased) -> str:
    if rebased.past.base:
        return f"base: {rebased.past.base.target.location}"
    return f"base: none. {rebased.past.why_no_base}".strip(". ")


def _diff(rebased: Rebased) -> str:
    """Return the change to the patch's own files."""
    folder = rebased.patch.path.parent
    if rebased.patch.path.name == PATCH_FILE:
        folder = folder.parent
    lines: list[str] = []
    for path, (old, new) in rebased.texts.items():
        lines += file_diff(path.relative_to(folder).as_posix(), old.encode(), new.encode())
    return "".join(lines)


def _show_change(rebased: Rebased) -> None:
    if rebased.steps:
        show([*_steps(rebased), ""])
    if rebased.texts:
        print_diff(_diff(rebased) + "\n")


def _steps(rebased: Rebased) -> Iterator[Line]:
    for step in rebased.steps:
        first, *rest = diagnosis_lines(step.diagnosis)
        yield ["  ", (f"{step.what}: ", "bold"), *first]
        for line in rest:
            yield ["  ", *line]


def _what_is_left(rebased: Rebased) -> Iterator[Line]:
    yield from _steps(rebased)
    yield from _proof(rebased)
    yield from map(Prose, _next_steps(rebased))


def _proof(rebased: Rebased) -> Iterator[Line]:
    """Yield the patch's state on the target and on the base, and the conflicts that are left."""
    if any(conflict.ours != conflict.base for conflict in rebased.conflicts):
        yield f"  The diff has {count(len(rebased.conflicts), 'conflict')} with upstream."
    else:
        if rebased.texts:
            yield "With this change:"
        yield from state_lines(rebased.plan, rebased.diagnoses)
    if rebased.on_base:
        yield "And on the base:"
        yield from state_lines(rebased.on_base, {})
    for conflict in rebased.conflicts[:_MOST_CONFLICTS]:
        yield ["  ", Prose(f"{conflict.file}:{conflict.row + 1}: {conflict.reason}", hang=4)]
        yield from _side("the diff", conflict.base, conflict.ours)
        yield from _side("upstream", conflict.base, conflict.theirs)
    if len(rebased.conflicts) > _MOST_CONFLICTS:
        yield f"  and {len(rebased.conflicts) - _MOST_CONFLICTS} more, which --json lists"
    if rebased.objection:
        yield ["  ", Prose(rebased.objection)]


def _side(label: str, base: Sequence[str], changed: Sequence[str]) -> Iterator[Line]:
    """Yield the lines that one side of a conflict removes and adds."""
    diff = list(unified_diff(base, changed, n=0, lineterm=""))[2:]
    lines = [line for line in diff if not line.startswith("@@")]
    for line in lines[:_MOST_LINES]:
        yield [f"    {label:8}  ", (line, _SIGNS[line[0]])]
        label = ""
    if len(lines) > _MOST_LINES:
        yield f"              and {count(len(lines) - _MOST_LINES, 'more line')}"


def _conflict_json(conflict: Conflict) -> Json:
    return {
        "file": conflict.file,
        "line": conflict.row + 1,
        "reason": conflict.reason,
        "base": conflict.base,
        "patch": conflict.ours,
        "upstream": conflict.theirs,
    }


def _next_steps(rebased: Rebased) -> Iterator[str]:
    if rebased.objection and not rebased.diagnoses:
        return
    diagnoses = diagnoses_of(rebased.outcome, rebased.diagnoses)
    if rebased.outcome.state is State.DRIFTED:
        is_diff = bool(rebased.patch.diffs)
        if not rebased.past.base and (is_diff or any(found.wants_base for found in diagnoses)):
            yield "A release that it fits may settle this: name one with --base."
        yield from by_hand(rebased.outcome, rebased.diagnoses)
