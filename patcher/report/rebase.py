"""The reports of `patcher rebase`: of one patch, and of a whole bump with its table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path

from patcher.authoring.rebase_patch import Rebased, Verdict
from patcher.authoring.rebase_saving import destination_of
from patcher.drift.beneath import ChangedFunction
from patcher.drift.merge import Conflict
from patcher.engine.outcome import State
from patcher.engine.phrases import count
from patcher.registry.load import PATCH_FILE
from patcher.report import markdown
from patcher.report.console import Line, Prose, Span, plain, show
from patcher.report.diagnosis import diagnoses_of, diagnosis_json, diagnosis_lines
from patcher.report.diffs import file_diff, print_diff
from patcher.report.doubts import answer_lines
from patcher.report.machine import Json, outcome_json, plan_json, print_json, target_json
from patcher.report.setup import Setup, heading, quoted
from patcher.report.states import state_lines
from patcher.syntax.differences import unified_hunks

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
    base: str | None
    selecting: Sequence[str]
    """The options that chose the patches and their values, quoted for a shell."""
    is_ahead_of_pin: bool
    deleted: Sequence[Path]
    """The older texts that were kept for a merge which is done."""

    def print_one(self, rebased: Rebased, *, as_json: bool) -> None:
        """Print the change to one patch, its proof, and what to do next."""
        if as_json:
            planned = rebased.before
            if self._is_written(rebased):
                planned = rebased.plan
            report = plan_json(planned, rebased.ok, rebased.diagnoses) | self.setup.as_json()
            print_json(report | self._json(rebased))
            return
        base = [Prose(line, "dim") for line in [_base_line(rebased)] if line]
        show([*heading(rebased.plan.target, self.setup), *base, ""])
        _show_change(rebased)
        show([*_proof(rebased), *self._hints(rebased), ""])
        for function in rebased.beneath:
            show([Prose(f"Since {function.base}, upstream has changed {function.name}:")])
            print_diff(_upstream_diff(function) + "\n\n")
        show([*map(Prose, self._closing(rebased)), Prose(self._next([rebased], rebased.patch.id))])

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
            elif not rebased.ok and not rebased.waits_for:
                show([_title(rebased), *self._what_is_left(rebased), ""])
        state_width = max(len(rebased.verdict.value) for rebased in results)
        id_width = max(len(rebased.patch.id) for rebased in results)
        for rebased in _in_table_order(results):
            state = rebased.verdict.value.ljust(state_width), _STYLES.get(rebased.verdict, "green")
            row: list[Span] = ["  ", state, f"  {rebased.patch.id}"]
            if remark := _remark(rebased):
                padding = " " * (id_width - len(rebased.patch.id) + 2)
                row += [padding, Prose(remark, hang=state_width + 4)]
            show([row])
        show(_beneath_lines(results))
        notes = map(Prose, self._notes(results))
        show(["", *notes, Prose(self._summary(results)), Prose(self._next(results))])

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
        for note in self._notes(results):
            lines += ["", markdown.cell(note)]
        lines += ["", self._summary(results), markdown.cell(self._next(results))]
        for rebased in results:
            if not rebased.ok:
                text = "\n".join(map(plain, [_base_line(rebased), *self._what_is_left(rebased)]))
                lines += ["", f"#### `{rebased.patch.id}`", "", *markdown.code_block(text)]
        show([*lines, *_beneath_markdown(results)])

    def _what_is_left(self, rebased: Rebased) -> Iterator[Line]:
        yield from _steps(rebased)
        yield from _proof(rebased)
        yield from self._hints(rebased)

    def _hints(self, rebased: Rebased) -> Iterator[Line]:
        """Yield the ways on for a failing patch, other than to edit it."""
        if rebased.ok or rebased.waits_for:
            return
        diagnoses = diagnoses_of(rebased.outcome, rebased.diagnoses)
        wants_base = rebased.patch.diff_path or any(found.wants_base for found in diagnoses)
        if rebased.lacks_a_base and wants_base:
            yield Prose("A release that it fits may settle this: name one with --base.")
        if rebased.patch.built_in:
            yield Prose(f"{rebased.patch.id} is built in: a newer patcher may know this release.")
        if not rebased.texts:  # An answer is for the text that is on disk.
            yield from answer_lines([rebased.outcome], rebased.diagnoses, self.setup.arguments)

    def _next(self, results: Sequence[Rebased], *named: str) -> str:
        """Return the sentence that names the command to run next."""
        base = [f"--base {quoted(self.base)}"] if self.base else []
        if not self.write and any(rebased.is_to_be_saved for rebased in results):
            return f"Next: {self._command('rebase', *named, '--write', *base, *self.selecting)}"
        failing = [rebased for rebased in results if not rebased.ok]
        if not failing:
            check = self._command("check", *named, *self.selecting)
            if self.is_ahead_of_pin:
                return f"Next, once you have changed the pin: {check}"
            return f"Next: {check}"
        first = min(failing, key=lambda rebased: bool(rebased.waits_for))
        if first.outcome.state is State.UNSURE and not first.texts:
            accept = self._command("accept", first.patch.id, *self.selecting)
            return f"Next, if you have read the doubt above and it is no fault: {accept}"
        values = [option for option in self.selecting if option.startswith("--set")]
        return f"Next: {self._command('edit', first.waits_for or first.patch.id, *base, *values)}"

    def _notes(self, results: Sequence[Rebased]) -> Iterator[str]:
        """Yield what the changes mean for other pins, and each answer that is carried over."""
        by_note = defaultdict(list)
        for rebased in results:
            if rebased.is_to_be_saved:
                answers = dict.fromkeys(
                    f"still accepted: {answer.doubt}" for answer in rebased.answers
                )
                for note in (*rebased.kept.notes, *answers):
                    by_note[note].append(rebased.patch.id)
        for note, ids in by_note.items():
            yield f"{', '.join(ids)}: {note}"
        for path in self.deleted:
            yield f"Deleted {path.name}, which no merge needs any more."

    def _command(self, *words: str) -> str:
        return f"`{' '.join(['patcher', *words, *self.setup.arguments])}`"

    def _is_written(self, rebased: Rebased) -> bool:
        return self.write and rebased.is_to_be_saved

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
            "older_texts": [str(change.path) for change in rebased.kept.changes],
            "notes_on_pins": list(rebased.kept.notes),
            "changed_upstream": list(map(asdict, rebased.beneath)),
            "base": rebased.past.base and target_json(rebased.past.base.target),
            "rebased": outcome_json(rebased.outcome, rebased.diagnoses),
        }

    def _closing(self, rebased: Rebased) -> Iterator[str]:
        if not rebased.ok:
            yield "Nothing was written."
            return
        if not rebased.texts:
            yield from self._notes([])
            yield f"{rebased.patch.id} has not drifted: there is nothing to rebase."
            return
        if rebased.merged:
            yield f"Upstream has had {rebased.patch.id} since {rebased.merged}."
        yield from self._notes([rebased])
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
        changed = sum(rebased.is_to_be_saved for rebased in results)
        if not changed:
            summary = "No patch was changed." if self.deleted else "Nothing was written."
        elif self.write:
            summary = f"Saved {count(changed, 'patch')}."
        else:
            summary = f"Nothing was written: add `--write` to save {count(changed, 'patch')}."
        if left := sum(not rebased.ok for rebased in results):
            summary += f" Left for you: {count(left, 'patch')}."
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
        return rebased.outcome.problems[0].message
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
    return [(rebased.patch.id, "bold"), (f"  {_base_line(rebased)}".rstrip(), "dim")]


def _base_line(rebased: Rebased) -> str:
    if rebased.past.base:
        return f"base: {rebased.past.base.target.location}"
    if rebased.past.why_no_base:
        return f"base: none. {rebased.past.why_no_base}".strip(". ")
    return ""


def _diff(rebased: Rebased) -> str:
    """Return the change to the patch's own files."""
    folder = rebased.patch.path.parent
    if rebased.patch.path.name == PATCH_FILE:
        folder = folder.parent
    lines: list[str] = []
    for path, (old, new) in rebased.texts.items():
        name = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else path.name
        lines += file_diff(name, old.encode() if old else None, new.encode())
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


def _beneath_lines(results: Sequence[Rebased]) -> Iterator[Line]:
    changed = [rebased for rebased in results if rebased.beneath]
    if not changed:
        return
    yield ""
    yield Prose(
        f"Upstream has changed these patched functions since {changed[0].beneath[0].base}. "
        "`patcher rebase ID` shows how."
    )
    width = max(len(rebased.patch.id) for rebased in changed)
    for rebased in changed:
        names = ", ".join(function.name for function in rebased.beneath)
        yield [f"  {rebased.patch.id:{width}}  ", Prose(names)]


def _beneath_markdown(results: Sequence[Rebased]) -> Iterator[str]:
    changed = [(rebased.patch.id, function) for rebased in results for function in rebased.beneath]
    if changed:
        base = markdown.cell(changed[0][1].base)
        yield from ("", f"#### Patched functions that upstream has changed since {base}")
    for name, function in changed:
        summary = f"<code>{escape(name)}</code>: <code>{escape(function.name)}</code>"
        block = markdown.code_block(_upstream_diff(function), "diff")
        yield from ("", f"<details><summary>{summary}</summary>", "", *block, "", "</details>")


def _upstream_diff(function: ChangedFunction) -> str:
    return f"--- a/{function.file}\n+++ b/{function.file}\n{function.diff}"


def _proof(rebased: Rebased) -> Iterator[Line]:
    """Yield the patch's state on the target, and the conflicts that are left."""
    if any(conflict.ours != conflict.base for conflict in rebased.conflicts):
        yield f"  The diff has {count(len(rebased.conflicts), 'conflict')} with upstream."
    else:
        if rebased.texts:
            yield "With this change:"
        yield from state_lines(rebased.plan, rebased.diagnoses)
    for conflict in _to_show(rebased.conflicts):
        yield ["  ", Prose(f"{conflict.file}:{conflict.row + 1}: {conflict.reason}", hang=4)]
        yield from _side("the diff", conflict.base, conflict.ours)
        yield from _side("upstream", conflict.base, conflict.theirs)
    if len(rebased.conflicts) > _MOST_CONFLICTS:
        yield f"  and {len(rebased.conflicts) - _MOST_CONFLICTS} more, which `patcher edit` shows"
    if rebased.objection:
        yield ["  ", Prose(rebased.objection)]


def _to_show(conflicts: Sequence[Conflict]) -> list[Conflict]:
    """Return a few conflicts, in their order. No file gets a second while another has none."""
    first_of_file = {conflict.file: conflict for conflict in reversed(conflicts)}
    by_rank = sorted(conflicts, key=lambda conflict: conflict is not first_of_file[conflict.file])
    return sorted(by_rank[:_MOST_CONFLICTS], key=conflicts.index)


def _side(label: str, base: Sequence[str], changed: Sequence[str]) -> Iterator[Line]:
    """Yield the lines that one side of a conflict removes and adds."""
    lines = [line for hunk in unified_hunks(base, changed, context=0) for line in hunk.lines]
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
