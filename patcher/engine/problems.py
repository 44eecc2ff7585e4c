"""Put into words the ways in which a patch drifts, and what was done to a damaged block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from patcher.blocks.weave import Damage
from patcher.engine.draft import Draft
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import Fit, Kind, Match, Problem
from patcher.engine.phrases import count, shortened
from patcher.registry.patch import Edit, Need, Patch, Tripwire
from patcher.syntax.differences import differences

LineOf = Callable[[str, int], int]
"""Gives the line on disk, from a file and a row that was matched."""

REINSTALL = "reinstall the package: `pip install --force-reinstall --no-deps NAME==VERSION`"

_EXCERPT_WIDTH = 64
_MOST_DAMAGED_LINES = 20


@dataclass(frozen=True)
class Drifts:
    """Words the problems of one patch."""

    patch: Patch
    inventory: Inventory
    line_of: LineOf

    def missed(self, match: Match) -> Problem:
        problem = Problem(self.patch.id, Kind.MISS, match.message, part=match.part, match=match)
        if match.message and match.found > 1:
            return replace(problem, lines=self.places(match))
        if match.message:
            return problem
        package = self.inventory.package_of(match.file)
        if match.fit is Fit.NO_FILE and not self.inventory.files(package):
            message = f"the package {package} is not in this target"
            return replace(problem, message=message, lines=self._path_hint(match), match=None)
        wanted = "a site" if match.expected is None else count(match.expected, "site")
        message = f"expected {wanted} in {match.scope or 'the file'}, found {match.found}"
        if match.hunk:
            message += f" ({match.edit.replace('-', ' ')})"
        elif isinstance(match.part, Edit) and len(self.patch.edits) > 1:
            message += f" (edit `{match.edit}`)"
        return replace(problem, message=message, lines=self._explanation(match))

    def unmet(self, need: Need, match: Match) -> Problem:
        miss = self.missed(match)
        message = _with_reason("a need is not met", need.why)
        return Problem(self.patch.id, Kind.NEED, message, (miss.message, *miss.lines), need, match)

    def ambiguous(self, edit: Edit, rivals: Sequence[Match]) -> Problem:
        message = f"{len(rivals)} variants of `{edit.name}` match, and only one may"
        lines = sum(map(self.places, rivals), ())
        return Problem(self.patch.id, Kind.MISS, message, lines, edit)

    def tripped(self, tripwire: Tripwire) -> Problem | None:
        package = tripwire.package or self.inventory.target.package
        lines = []
        for file, times in self.inventory.occurrences(package, tripwire.text):
            allowed = tripwire.allow.get(file, 0)
            if times > allowed:
                lines.append(f"{file} has it {count(times, 'time')}; {allowed} allowed")
        if not lines:
            return None
        message = _with_reason(f"a new use of `{tripwire.text}`", tripwire.why)
        return Problem(self.patch.id, Kind.TRIPWIRE, message, tuple(lines), tripwire)

    def doubt(self, match: Match, message: str) -> Problem:
        return Problem(self.patch.id, Kind.DOUBT, message, self.places(match), match.part)

    def places(self, match: Match) -> tuple[str, ...]:
        """Return a line for each row of a match, with the code there if it has an excerpt."""
        lines = []
        for row, excerpt in dict(zip_longest(match.rows, match.excerpts)).items():
            lines.append(f"{match.file}:{self.line_of(match.file, row)}")
            if excerpt:
                scope, code = excerpt
                if scope not in ("", match.scope):
                    lines[-1] += f", in {scope}"
                lines.append(f"  {shortened(code, _EXCERPT_WIDTH)}")
        return tuple(lines) or (match.file,)

    def _path_hint(self, match: Match) -> tuple[str, ...]:
        within = f"{self.inventory.target.package}/{match.file}"
        if self.inventory.baseline(within) is None:
            return ()
        return (f"A path starts with its package. Did you mean {within}?",)

    def _explanation(self, match: Match) -> tuple[str, ...]:
        if match.fit is Fit.NO_FILE:
            files = [match.file]
            if isinstance(match.part, Edit):
                files += [shape.file for shape in match.part.shapes]
            return tuple(f"there is no {file}" for file in dict.fromkeys(files))
        if match.fit is Fit.NO_SCOPE:
            return (f"{match.file} does not define {match.scope}",)
        lines = self.places(match)
        if match.fit is Fit.GONE:
            lines += ("What it removes is absent, but nothing shows that upstream made this fix.",)
        elif match.excerpts:
            lines += ("Narrow the anchor, as with `scope` or `under`, or take all with `count`.",)
        return lines


def twin_question(match: Match) -> str:
    return f"other code reads as the result of `{match.edit}` already"


def left_out_for(problem: Problem, edit: str) -> Problem:
    """Turn the problem of an optional edit into the warning that the edit is left out."""
    message = f"the optional edit `{edit}` is left out: {problem.message}"
    return Problem(problem.patch, Kind.WARNING, message, problem.lines, problem.part)


def _with_reason(message: str, why: str) -> str:
    return f"{message}: {why}" if why else message


def damaged(damage: Damage, draft: Draft) -> Problem:
    """Say what was done to a block, and how to get out of it."""
    shown = _what_was_edited(damage, draft)
    if len(shown) > _MOST_DAMAGED_LINES:
        shown[_MOST_DAMAGED_LINES:] = [f"  and {len(shown) - _MOST_DAMAGED_LINES} more lines"]
    advice = f"Its old lines cannot be told for sure. Restore the marker, or {REINSTALL}."
    if damage.can_undo:
        force = f"`patcher revert --force {damage.patch}`"
        advice = f"Undo that by hand, or drop the block with {force}."
    elif damage.is_edit:
        advice = f"Not every line in it is surely ours. Undo the edit by hand, or {REINSTALL}."
    lines = (f"{draft.path}:{damage.line}", *shown, advice)
    return Problem(damage.patch, Kind.DAMAGE, f"its block `{damage.edit}` {damage.reason}", lines)


def dropped_lines(damage: Damage, draft: Draft) -> list[str]:
    """Quote the block that `--force` takes out, since the edit in it is kept nowhere else."""
    if damage.only_gained_lines:
        return [f"the lines that someone added to the block at {draft.path}:{damage.line} stay"]
    return [f"the damaged block at {draft.path}:{damage.line} goes with it:", *_quoted(damage)]


def _what_was_edited(damage: Damage, draft: Draft) -> list[str]:
    """Show a damaged block against the planned one or, if that is not known, as it stands."""
    name = (damage.patch, damage.edit)
    planned = [block for block in draft.blocks if (block.patch, block.edit) == name]
    if len(planned) != 1 or tuple(damage.body) == planned[0].new or not damage.can_undo:
        return _quoted(damage)
    ours = [line.rstrip() for line in planned[0].new]
    found = [line.rstrip() for line in damage.body]
    shown = []
    for our_rows, found_rows in differences(ours, found):
        shown += [f"  - {ours[row]}" for row in our_rows]
        shown += [f"  + {found[row]}" for row in found_rows]
    return shown


def _quoted(damage: Damage) -> list[str]:
    return [f"  | {line.rstrip()}" for line in damage.body]
