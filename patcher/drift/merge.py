"""Carry a patch's changes from a base's version of a file to a target's, by a three-way merge.

A change is carried only if upstream left its lines alone, and it stays in the same branch.
It may touch a change of upstream's, which `git merge-file` does not allow.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from patcher.drift.branches import (
    CLAUSE,
    DEFINITION,
    branch_at,
    code_on,
    is_in_same_brackets,
    is_same_branch,
)
from patcher.drift.likeness import of_texts
from patcher.drift.pairing import Kept, Pairing, pairing_of, window_of
from patcher.drift.scopes import contract_of, defined
from patcher.drift.three_way import LineChange, PlainMerge, bare_lines, with_changes
from patcher.syntax.source import Source
from patcher.syntax.text import first_filled, indentation, is_python
from patcher.syntax.tree import same

_LIKE_OURS = 0.6
_LIKE_REMOVED = 0.75
_TELLING = 12
"""A shorter line, such as `return None`, says little about who wrote it."""
_IMPORT = re.compile(r"(import|from) ")
_KEYWORD_ALONE = re.compile(r"\W*(else|try|finally|pass|break|continue|return|raise)?\W*")
_MEMBER = re.compile(r"""([A-Z][A-Za-z0-9_]*) = (-?\d\w*|1 << \d+|"[^"]*"|'[^']*')( *#.*)?""")
_LEAVES = re.compile(r"\b(return|yield)\b")


@dataclass(frozen=True)
class Conflict:
    file: str
    change: LineChange
    """The diff's change, on the rows of the base."""
    reason: str
    base_row: int
    """Where the base's lines start in the base."""
    row: int
    """Where upstream's lines start in the target."""
    base: tuple[str, ...]
    ours: tuple[str, ...]
    theirs: tuple[str, ...]
    """One stretch of the file: in the base, with the diff's change, and in the target."""
    may_be_fix: bool = False
    """Whether upstream may have made the change its own way, so that it must not go in again."""


@dataclass(frozen=True)
class Merge:
    carried: Mapping[LineChange, LineChange]
    """For each change that the target still needs, the same change on the target's rows."""
    undoing: tuple[LineChange, ...]
    """For each change that upstream has made too, the change that takes it out of the target."""
    conflicts: tuple[Conflict, ...]


def merge(base: Source, changes: Sequence[LineChange], target: Source) -> Merge:
    """Return where in the target each change of the base belongs, or why it has no place."""
    mergers = _Mergers(base, changes, target)
    carried = {}
    undoing = []
    conflicts = []
    for change in changes:
        merger = mergers.of(change)
        if reason := merger.where_removed_lines_went(change):
            conflicts.append(merger.conflict(change, reason))
        elif undo := merger.made_upstream(change):
            undoing.append(undo)
        elif not merger.is_spare_import(change):
            placed = merger.place(change)
            if isinstance(placed, Conflict):
                conflicts.append(_noting_same_code(placed, target))
            else:
                carried[change] = placed
    for change in _disputed(base, carried, target):
        reason = "a plain three-way merge puts these lines elsewhere"
        conflicts.append(mergers.of(change).conflict(change, reason))
        del carried[change]
    conflicts.sort(key=lambda conflict: conflict.change)
    return Merge(carried, tuple(undoing), tuple(conflicts))


def _noting_same_code(conflict: Conflict, target: Source) -> Conflict:
    """Return a conflict, with a reason that says so if either side gives the same syntax tree."""
    if not is_python(target.path) or _letters(conflict.ours) != _letters(conflict.theirs):
        return conflict
    ours = LineChange(conflict.row, conflict.row + len(conflict.theirs), conflict.ours)
    with_ours = [f"{line}\n" for line in with_changes(bare_lines(target), [ours])]
    resolved = Source(target.path, with_ours)
    if not (target.parses and resolved.parses and same(target.tree, resolved.tree)):
        return conflict
    return replace(conflict, reason="upstream has the same code, with other comments or layout")


def _letters(lines: Sequence[str]) -> str:
    """Return the letters and digits before each `#`, which are quicker to compare than trees."""
    return re.sub(r"#.*|\W", "", "\n".join(lines))


def _disputed(
    base: Source, carried: Mapping[LineChange, LineChange], target: Source
) -> list[LineChange]:
    """Return the carried changes of which a plain merge makes other code, without a conflict."""
    if not carried:
        return []
    old, new = bare_lines(base), bare_lines(target)
    plain_merge = PlainMerge(old, new)
    disputed = []
    # They are asked about one by one, so that a conflict at one does not hide another's fault.
    for change, placed in carried.items():
        plain = plain_merge.with_ours(with_changes(old, [change]))
        if plain is not None and _filled(plain) != _filled(with_changes(new, [placed])):
            disputed.append(change)
    return disputed


def _filled(lines: Sequence[str]) -> list[str]:
    return list(filter(str.strip, lines))


def conflict_at(base: Source, rows: range, target: Source, reason: str) -> Conflict:
    """Return a conflict that only shows what upstream did to some rows of the base."""
    unchanged = LineChange(rows.start, rows.stop, tuple(bare_lines(base)[rows.start : rows.stop]))
    return conflict_of(base, unchanged, target, reason)


def conflict_of(base: Source, change: LineChange, target: Source, reason: str) -> Conflict:
    """Return a conflict that shows a change beside what upstream did there."""
    return _Mergers(base, [change], target).of(change).conflict(change, reason)


def scope_of(change: LineChange, base: Source) -> str:
    """Return the dotted name of the function or class that a change lies in."""
    first = first_filled([*bare_lines(base)[change.start : change.stop], *change.lines])
    if not is_python(base.path):
        return ""
    scope = branch_at(base, change.start, len(indentation(first))).scope
    if change.start < change.stop and (definition := DEFINITION.match(first)):
        return f"{scope}.{definition[1]}".lstrip(".")
    return scope


class _Mergers:
    """Gives each change the comparison that suits it: of the whole files, or of its function."""

    def __init__(self, base: Source, changes: Sequence[LineChange], target: Source) -> None:
        self._base = base
        self._target = target
        self._within = cache(
            lambda window: _Merger(base, changes, target, pairing_of(base, target, window))
        )

    def of(self, change: LineChange) -> "_Merger":
        scope = scope_of(change, self._base)
        whole = self._within(None).pairing
        return self._within(window_of(scope, change, self._base, self._target, whole))


class _Merger:
    def __init__(
        self, base: Source, changes: Sequence[LineChange], target: Source, pairing: Pairing
    ) -> None:
        self.base = base
        self.changes = changes
        self.target = target
        self.pairing = pairing
        self.old = pairing.old
        self.new = pairing.new
        self.old_code = Counter(map(str.strip, self.old))
        self.new_code = Counter(map(str.strip, self.new))

    @cached_property
    def kept_of_ours(self) -> list[Kept]:
        """What the target shares with the base once all the changes are made to that."""
        return Pairing(with_changes(self.old, self.changes), self.new).kept

    def where_removed_lines_went(self, change: LineChange) -> str:
        """Return a reason if lines that a change removes have left their place, but live on."""
        if change.start == change.stop or self.pairing.holding(change):
            return ""
        _, own_rows = self.pairing.stretch_of(change)
        written = set(map(str.strip, change.lines))
        removed = set(_code(self.old[change.start : change.stop])) - written
        for row in self._rows_added_upstream():
            added = self.new[row].strip()
            if row in own_rows or added in written:
                continue
            if added in removed or self._is_reworded(change, removed, row):
                return f"upstream has moved a line that the patch removes to line {row + 1}"
        return ""

    def _rows_added_upstream(self) -> Iterator[int]:
        for _, new_rows in self.pairing.changed:
            yield from new_rows

    def _is_reworded(self, change: LineChange, removed: set[str], row: int) -> bool:
        """Return whether a new line is like one of which a change leaves nothing."""
        added = self.new[row].strip()
        if change.lines or added in self.old_code or len(added) < _TELLING:
            return False
        return any(of_texts(line, added) >= _LIKE_REMOVED for line in removed)

    def made_upstream(self, change: LineChange) -> LineChange | None:
        """Return how to take a change out of the target, if upstream made the very same one."""
        if not all(line.strip() in self.new_code for line in change.lines):
            return None
        if change.start < change.stop and self.pairing.holding(change):
            return None
        start = change.start
        for earlier in self.changes[: self.changes.index(change)]:
            start += len(earlier.lines) - (earlier.stop - earlier.start)
        stop = start + len(change.lines)
        for kept in self.kept_of_ours:
            if not (kept.rows.start <= start and stop <= kept.rows.stop):
                continue
            # A removal is known by what is on both sides of it, and new lines by one side.
            sides = (kept.rows.start < start) + (stop < kept.rows.stop)
            if sides < 2 and not (sides and any(map(str.strip, change.lines))):
                continue
            removed = tuple(self.old[change.start : change.stop])
            undo = LineChange(start + kept.shift, stop + kept.shift, removed)
            if self._is_upstreams_work(undo) and not self._why_astray(change, undo.start):
                return undo
        return None

    def _is_upstreams_work(self, undo: LineChange) -> bool:
        """Return whether the rows differ from the base, so that they are no old look-alike."""
        for kept in self.pairing.kept:
            start, stop = kept.rows.start + kept.shift, kept.rows.stop + kept.shift
            if undo.start < undo.stop and start <= undo.start and undo.stop <= stop:
                return False
        return True

    def is_spare_import(self, change: LineChange) -> bool:
        """Return whether a change only adds top-level imports that upstream has added too."""
        added = list(filter(None, change.lines))
        if change.start < change.stop or not added or not is_python(self.base.path):
            return False
        gained = set(self.new) - set(self.old)
        return all(_IMPORT.match(line) and line in gained for line in added)

    def place(self, change: LineChange) -> LineChange | Conflict:
        """Return the change on the rows of the target, or the conflict that it is in."""
        if reason := self._why_it_may_be_fixed(change):
            return replace(self.conflict(change, reason), may_be_fix=True)
        if rival := self._rival_member(change):
            reason = f"upstream has given the value of a new member to `{rival}`"
            return replace(self.conflict(change, reason), may_be_fix=True)
        if self._has_company(change):
            return self.conflict(change, "upstream added lines at the same point")
        sure = list(filter(self._is_unique, self.pairing.holding(change)))
        if not sure:
            return self.conflict(change, "upstream changed these lines")
        shift = sure[0].shift
        placed = LineChange(change.start + shift, change.stop + shift, change.lines)
        if reason := self._why_astray(change, placed.start):
            return self.conflict(change, reason)
        if self._splits_a_statement(change, placed):
            return self.conflict(change, "the statement that it follows goes on in the target")
        if self._decorates_another(change, placed):
            return self.conflict(change, "what it decorates is no longer below it")
        if self._has_changed_sides(change, placed):
            return self.conflict(change, "a line next to it has moved to its other side")
        return placed

    def _rival_member(self, change: LineChange) -> str:
        """Return the member of an enumeration that has come to share a value with a new one."""
        added = _members(line.strip() for line in change.lines)
        if not added or not (scope := scope_of(change, self.base)):
            return ""
        had, has = (_members(_code_in(side, scope)) for side in (self.base, self.target))
        # Constants that shared values before are no enumeration.
        if len(set(had.values())) < len(had):
            return ""
        values = set(added.values()) - set(had.values())
        return next((name for name in sorted(has.keys() - added.keys()) if has[name] in values), "")

    def _has_company(self, change: LineChange) -> bool:
        """Return whether upstream too has added lines where a change does, in whatever order."""
        if change.start < change.stop:
            return False
        depth = len(indentation(first_filled(change.lines)))
        for old_rows, new_rows in self.pairing.changed:
            if old_rows.start <= change.start <= old_rows.stop:
                had = _count_at_depth(self.base, old_rows, depth)
                if not old_rows or _count_at_depth(self.target, new_rows, depth) > had:
                    return True
        return False

    def _decorates_another(self, change: LineChange, placed: LineChange) -> bool:
        """Return whether new lines end in a decorator, and another definition now follows them."""
        is_open = False
        for line in change.lines:
            if line.lstrip().startswith("@"):
                is_open = True
            elif DEFINITION.match(line):
                is_open = False
        if not (is_open and is_python(self.base.path)):
            return False
        old_below = _defined_in(self.old[change.stop :])
        new_below = _defined_in(self.new[placed.stop :])
        return old_below[:1] != new_below[:1]

    def _has_changed_sides(self, change: LineChange, placed: LineChange) -> bool:
        """Return whether the line above new lines is now below them, or the one below is above."""
        first = next(filter(str.strip, change.lines), "")
        if change.start < change.stop or not first:
            return False
        depth = len(indentation(first))
        old_above, old_below = _code_around(self.base, change.start, depth)
        new_above, new_below = _code_around(self.target, placed.start, depth)
        if old_above and old_above[-1] not in new_above + old_below and old_above[-1] in new_below:
            return True
        if old_below and old_below[0] not in new_below + old_above:
            return old_below[0] in new_above
        return False

    def _is_unique(self, kept: Kept) -> bool:
        """Return whether both files have the rows once, so that they were not paired by chance."""
        text = "\n".join(["", *self.old[kept.rows.start : kept.rows.stop], ""])
        if not re.search(r"\w", text):
            return False
        return all("\n".join(["", *lines, ""]).count(text) == 1 for lines in (self.old, self.new))

    def _why_it_may_be_fixed(self, change: LineChange) -> str:
        """Return the sign, if there is one, that upstream has made a change in its own way."""
        telling = set()
        for line in map(str.strip, change.lines):
            if definition := DEFINITION.match(line):
                name = definition[1]
                if _defined_in(self.new).count(name) > _defined_in(self.old).count(name):
                    return f"upstream now defines `{name}` itself"
            if len(line) >= _TELLING and line not in self.old_code and not _IMPORT.match(line):
                telling.add(line)
        if telling and 2 * len(telling & self.new_code.keys()) >= len(telling):
            return "upstream has added much of this code itself"
        if self._is_gained_in_scope(change):
            return "upstream has added much of this code itself"
        if change.start == change.stop and telling:
            around = self.conflict(change, "")
            gained = "\n".join(line for line in around.theirs if line not in around.base)
            likeness = of_texts("\n".join(change.lines), gained)
            if likeness >= _LIKE_OURS and likeness > of_texts("\n".join(around.base), gained):
                return "upstream has added code like this at the same point"
        return ""

    def _is_gained_in_scope(self, change: LineChange) -> bool:
        """Return whether a change's function has gained most of its lines, however common."""
        added = Counter(_code(change.lines)) - Counter(_code(self.old[change.start : change.stop]))
        if not added or all(_IMPORT.match(line) for line in added):
            return False
        scope = scope_of(change, self.base)
        gained = _code_in(self.target, scope) - _code_in(self.base, scope)
        return 2 * (added & gained).total() > added.total()

    def _why_astray(self, change: LineChange, row: int) -> str:
        """Return how the place at a row of the target differs from the change's own, if it does."""
        code = [*change.lines, *self.old[change.start : change.stop]]
        first = next(filter(str.strip, code), "")
        if not first or not is_python(self.base.path):
            return ""
        # Earlier changes of the diff are in neither text, so both sides lack their headers alike.
        depth = len(indentation(first))
        if change.start == change.stop and CLAUSE.match(first):
            depth += 1  # A new `else` depends on the header of the clause above it.
        old = branch_at(self.base, change.start, depth)
        new = branch_at(self.target, row, depth)
        old_scope, new_scope = old.scope, new.scope
        if old_scope != new_scope:
            is_renamed = not defined(self.target, old_scope) and not defined(self.base, new_scope)
            if not (is_renamed and old_scope and new_scope):
                return f"these lines are now in {new_scope or 'the module'}"
        if not is_same_branch(old, new):
            return "upstream changed the statements around these lines"
        if not is_in_same_brackets(old, change.start, new, row):
            return "these lines are now in other brackets"
        has_same_contract = contract_of(self.base, old_scope) == contract_of(self.target, new_scope)
        if not has_same_contract and any(map(_LEAVES.search, change.lines)):
            return f"{new_scope} no longer returns what it did"
        return ""

    def _splits_a_statement(self, change: LineChange, placed: LineChange) -> bool:
        """Return whether the code below a change now continues the statement above it."""
        was_next = _first_code(self.base, change.stop)
        is_next = _first_code(self.target, placed.stop)
        if was_next == is_next or not is_python(self.base.path):
            return False
        added = [len(indentation(line)) for line in change.lines if line.strip()]
        depth = max(len(indentation(was_next)), min(added, default=0))
        if CLAUSE.match(is_next) and not CLAUSE.match(was_next):
            return len(indentation(is_next)) >= depth
        return len(indentation(is_next)) > depth

    def conflict(self, change: LineChange, reason: str) -> Conflict:
        """Return a conflict with a change's rows, and with what upstream has in their place."""
        old_rows, new_rows = self.pairing.stretch_of(change)
        start, stop = old_rows.start, old_rows.stop
        if not new_rows:  # Of a long deletion, only the part around the change matters.
            start, stop = max(start, change.start - 3), min(stop, change.stop + 3)
        return Conflict(
            self.target.path,
            change,
            reason,
            base_row=start,
            row=new_rows.start,
            base=tuple(self.old[start:stop]),
            ours=(*self.old[start : change.start], *change.lines, *self.old[change.stop : stop]),
            theirs=tuple(self.new[new_rows.start : new_rows.stop]),
        )


def _code(lines: Sequence[str]) -> list[str]:
    """Return the stripped lines that say something: no comment, bracket or bare keyword."""
    stripped = [line.strip() for line in lines if not _KEYWORD_ALONE.fullmatch(line)]
    return [line for line in stripped if not line.startswith("# ")]


def _members(stripped_lines: Iterable[str]) -> dict[str, str]:
    """Return the constants that some lines give a number or a text, with their values."""
    return {found[1]: found[2] for found in map(_MEMBER.fullmatch, stripped_lines) if found}


def _code_in(source: Source, scope: str) -> Counter[str]:
    """Count the lines of a function or class, or of the whole file if it has no such scope."""
    rows = range(len(source.lines))
    for node in defined(source, scope):
        rows = source.rows(node)
    return Counter(line.strip() for line in source.lines[rows.start : rows.stop])


def _count_at_depth(source: Source, rows: range, depth: int) -> int:
    """Return how many of the rows start a statement or an entry at some depth."""
    starts = [source.lines[row] for row in rows if re.match(r"\s*[^\s#)\]}]", source.lines[row])]
    return sum(len(indentation(line)) == depth for line in starts)


def _defined_in(lines: Sequence[str]) -> list[str]:
    """Return the names of the functions and classes that the lines define, in their order."""
    return [found[1] for found in map(DEFINITION.match, lines) if found]


def _first_code(source: Source, row: int) -> str:
    for at in range(row, len(source.lines)):
        if line := code_on(source, at):
            return line
    return ""


def _code_around(source: Source, row: int, depth: int) -> tuple[list[str], list[str]]:
    """Return the stripped lines of code above a row and from it on, within the row's scope."""
    rows = branch_at(source, row, depth).scope_rows
    above = [source.lines[at].strip() for at in rows if at < row and code_on(source, at)]
    below = [source.lines[at].strip() for at in rows if at >= row and code_on(source, at)]
    return above, below
