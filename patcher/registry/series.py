"""Squash the commits of a series that change one file into one diff."""

from dataclasses import dataclass, replace
from itertools import groupby

from patcher.registry.patch import FileDiff, Hunk


@dataclass(eq=False)
class _Line:
    text: str | None = None
    """None until a hunk shows it."""
    removed: bool = False
    added: bool = False


def squash(parts: list[FileDiff]) -> FileDiff | None:
    """One diff with the effect of all, or None if they cancel out. Raises ValueError."""
    first, last = parts[0], parts[-1]
    if len(parts) == 1:
        return first
    kinds = [part.kind for part in parts]
    if set(kinds[1:]) - {"change", "delete"} or set(kinds[:-1]) - {"change", "add"}:
        raise ValueError(f"{first.file} is renamed or added again between its commits")
    lines: list[_Line] = []
    for part in parts:
        for hunk in reversed(part.hunks):
            _play(hunk, lines, part.file)
    hunks = tuple(_hunks([line for line in lines if not (line.added and line.removed)]))
    if (first.kind, last.kind) == ("add", "delete") or (first.kind == "change" and not hunks):
        return None
    kind = last.kind if first.kind == "change" else first.kind
    return replace(last, kind=kind, hunks=hunks, blobs=(first.blobs[0], last.blobs[1]))


def _play(hunk: Hunk, lines: list[_Line], file: str) -> None:
    """Record a hunk in the lines of the file, of which only those that hunks show are known."""
    end = hunk.row + len(hunk.old)
    lines += [_Line() for _ in range(end + 1 - sum(not line.removed for line in lines))]
    index = [n for n, line in enumerate(lines) if not line.removed][hunk.row]
    for sign, text in hunk.lines:
        while lines[index].removed:
            index += 1
        if sign == "+":
            lines.insert(index, _Line(text, added=True))
        elif lines[index].text in (None, text):
            lines[index].text, lines[index].removed = text, sign == "-"
        else:
            raise ValueError(f"the commits that change {file} do not follow one another")
        index += 1


def _hunks(lines: list[_Line]) -> list[Hunk]:
    hunks, row = [], 0
    for known, group in groupby(lines, key=lambda line: line.text is not None):
        run = list(group)
        signed = [("+" if n.added else "-" if n.removed else " ", n.text or "") for n in run]
        hunk = Hunk(row, tuple(signed))
        if known and hunk.old != hunk.new:
            hunks.append(hunk)
        row += len(hunk.old)
    return hunks
