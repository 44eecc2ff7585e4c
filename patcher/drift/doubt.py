"""Tell a site that upstream has edited from a look-alike beside one that it has deleted."""

from collections.abc import Collection

from patcher.drift.align import Alignment, Changed, Listed, Renamed, Role

Spelled = Collection[tuple[Role, str, str]]
"""The names in use around a site, each with its role and its owner."""

NEAR = 0.5
"""Code that is less alike is not worth showing."""


def doubt_of(aligned: Alignment, spelled: Spelled) -> tuple[str, bool]:
    """Why it could as well be other code, if it could; and whether not, should that code be new."""
    renames = [d for d in aligned.differences if isinstance(d, Renamed)]
    kept = next((r for r in renames if (r.role, r.old, r.owner) in spelled), None)
    if any(
        isinstance(d, Changed) or (isinstance(d, Listed) and not d.added)
        for d in aligned.differences
    ):
        least, doubt = 0.8, "more has changed than names and added arguments"
    elif kept:
        least, doubt = (
            0.7,
            f"`{kept.old}` is still used there, so `{kept.new}` may be another thing",
        )
    elif len({(rename.old, rename.new) for rename in renames}) > 1:
        least, doubt = 0.6, ""
    else:
        least, doubt = 0.3, "" if aligned.likeness >= 0.4 else "too little of it is left"
    return (
        (doubt, True) if aligned.likeness >= least else (doubt or "too much of it differs", False)
    )
