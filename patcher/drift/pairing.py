"""Pair the rows of a base's file with those of a target's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from patcher.drift.scopes import defined
from patcher.drift.three_way import LineChange, bare_lines
from patcher.syntax.differences import Difference, code_differences, shared, shifted
from patcher.syntax.source import Source


@dataclass(frozen=True)
class Kept:
    """Rows of one text that are unchanged in another, where they lie `shift` rows further on."""

    rows: range
    shift: int


class Pairing:
    """What upstream changed from one text to another, and what it kept."""

    def __init__(
        self, old: Sequence[str], new: Sequence[str], window: Difference | None = None
    ) -> None:
        """With a `window`, only those rows of the two texts are compared."""
        self.old = old
        self.new = new
        self.window = window or (range(len(old)), range(len(new)))
        old_rows, new_rows = self.window
        self._old_keys, self._new_keys = _keys(old), _keys(new)
        found = code_differences(_part(self._old_keys, old_rows), _part(self._new_keys, new_rows))
        self.changed = shifted(found, old_rows.start, new_rows.start)
        same = shifted(list(shared(found, len(old_rows))), old_rows.start, new_rows.start)
        self.kept = [Kept(was, now.start - was.start) for was, now in same]

    def holding(self, change: LineChange) -> list[Kept]:
        """Return the kept rows that hold a change. An insertion may touch two such stretches."""
        return [k for k in self.kept if k.rows.start <= change.start and change.stop <= k.rows.stop]

    def stretch_of(self, change: LineChange) -> Difference:
        """Return the fewest rows of both texts that hold a change, and upstream's at that place."""
        met = [found for found in self._finely_changed if _meets(change, found[0])]
        start = min([change.start, *(old_rows.start for old_rows, _ in met)])
        stop = max([change.stop, *(old_rows.stop for old_rows, _ in met)])
        shift = self.window[1].start - self.window[0].start
        for found in self._finely_changed:
            if found[0].stop <= start and found not in met:
                shift = found[1].stop - found[0].stop
        growth = sum(len(new_rows) - len(old_rows) for old_rows, new_rows in met)
        return range(start, stop), range(start + shift, stop + shift + growth)

    @cached_property
    def _finely_changed(self) -> list[Difference]:
        """Upstream's changes, cut at each line of which only the indentation has changed."""
        pieces = []
        for old_rows, new_rows in self.changed:
            old = [line.strip() for line in _part(self._old_keys, old_rows)]
            new = [line.strip() for line in _part(self._new_keys, new_rows)]
            found = code_differences(old, new)
            for was, now in list(shared(found, len(old))):
                found += [(was[at : at + 1], now[at : at + 1]) for at in range(len(was))]
            pieces += shifted(found, old_rows.start, new_rows.start)
        return sorted(pieces, key=lambda piece: (piece[0].start, piece[0].stop))


def window_of(
    scope: str, change: LineChange, base: Source, target: Source, whole: Pairing
) -> Difference | None:
    """Return the rows of a change's function in both files, if upstream has moved that function.

    A comparison of the whole files then takes it for removed, and for added elsewhere.
    """
    was, now = defined(base, scope), defined(target, scope)
    if len(was) != 1 or len(now) != 1:
        return None
    old_rows, new_rows = base.rows(was[0]), target.rows(now[0])
    if not (old_rows.start <= change.start and change.stop <= old_rows.stop):
        return None
    header = LineChange(was[0].lineno - 1, was[0].lineno, ())
    if whole.holding(header) and now[0].lineno - 1 in whole.stretch_of(header)[1]:
        return None
    _, landing = whole.stretch_of(change)
    if new_rows.start <= landing.start and landing.stop <= new_rows.stop:
        return None
    return old_rows, new_rows


def pairing_of(base: Source, target: Source, window: Difference | None = None) -> Pairing:
    return Pairing(bare_lines(base), bare_lines(target), window)


def _meets(change: LineChange, rows: range) -> bool:
    """Return whether a change and one of upstream's share rows, or one inserts beside the other."""
    if change.start == change.stop:
        return rows.start <= change.start <= rows.stop
    return rows.start < change.stop and change.start < rows.stop


def _keys(lines: Sequence[str]) -> list[str]:
    """Return the lines to compare, in which the end of a docstring differs from its start."""
    keys = []
    is_in_string = False
    for line in lines:
        keys.append(f"{line} (end)" if is_in_string and line.strip() == '"""' else line)
        is_in_string ^= line.count('"""') % 2 == 1
    return keys


def _part(lines: Sequence[str], rows: range) -> Sequence[str]:
    return lines[rows.start : rows.stop]
