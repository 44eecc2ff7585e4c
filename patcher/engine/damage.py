"""Say what was done to a block, and how to get out of it."""

from patcher.blocks.block import differences
from patcher.blocks.markers import Damage
from patcher.engine.draft import Draft
from patcher.engine.outcome import Problem, State

_MOST_LINES = 20


def describe_damage(damage: Damage, draft: Draft) -> Problem:
    found = [line.rstrip() for line in damage.body]
    shown = [f"  | {line}" for line in found]
    fresh = [b for b in draft.blocks if (b.patch, b.edit) == (damage.patch, damage.edit)]
    if len(fresh) == 1 and tuple(damage.body) != fresh[0].new and damage.can_undo:
        ours = [line.rstrip() for line in fresh[0].new]
        shown = [
            line
            for a, b, c, d in differences(ours, found)
            for line in (
                *(f"  - {old}" for old in ours[a:b]),
                *(f"  + {new}" for new in found[c:d]),
            )
        ]
    if len(shown) > _MOST_LINES:
        shown[_MOST_LINES:] = [f"  and {len(shown) - _MOST_LINES} more lines"]
    way_out = (
        f"Undo that by hand, or drop the block with `patcher revert --force {damage.patch}`."
        if damage.can_undo
        else "Its old lines cannot be told for sure. Restore the marker, or reinstall the package."
    )
    lines = (f"{draft.document.path}:{damage.line}", *shown, way_out)
    return Problem(State.DAMAGED, f"its block `{damage.edit}` {damage.reason}", lines)


def dropped_lines(damage: Damage, draft: Draft) -> list[str]:
    """What `--force` takes out, since the edit in it is kept nowhere else."""
    head = f"the damaged block at {draft.document.path}:{damage.line} goes with it:"
    return [head, *(f"  | {line.rstrip()}" for line in damage.body)]
