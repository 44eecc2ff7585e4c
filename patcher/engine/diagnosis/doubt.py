"""Tell a site that upstream has edited from a look-alike beside one that it has deleted."""

from collections.abc import Collection

from patcher.engine.diagnosis.align import Alignment, Changed, Listed, Renamed, Role

Spelled = Collection[tuple[Role, str, str]]
"""The names of a scope, each with its role and its owner."""

NEAR = 0.5
"""Code that is less alike is not worth showing."""
_LEAST_SHARED = 0.4
_LEAST_WITH_OTHER_CHANGES = 0.8
TOO_FAR = "too much of it differs"


def doubt_of(aligned: Alignment, spelled: Spelled) -> str:
    """Why the differences could as well be those of other code. Empty if they could not."""
    renames = {d for d in aligned.differences if isinstance(d, Renamed)}
    for rename in renames:
        if (rename.role, rename.old, rename.owner) in spelled:
            return f"`{rename.old}` is still used there, so `{rename.new}` may be another thing"
    is_plain = not any(
        isinstance(d, Changed) or (isinstance(d, Listed) and not d.added)
        for d in aligned.differences
    )
    least = _LEAST_SHARED if is_plain else _LEAST_WITH_OTHER_CHANGES
    return TOO_FAR if aligned.likeness < least else ""
