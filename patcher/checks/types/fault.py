"""Code that would fail when it runs, and how sure that is."""

from dataclasses import dataclass

from patcher.checks.types.place import Place


@dataclass(frozen=True)
class Fault:
    place: Place
    message: str
    """What the code does, as in "reads `x.y`, which is not there"."""
    excuse: str = ""
    """Why it may work all the same. A fault without an excuse is certain."""


def fault_at(place: Place, message: str, error: str, excuse: str = "") -> Fault | None:
    """Return the fault of code that would raise an error, or None if the code expects it.

    `except Exception` expects no error in particular. It would only hide that the fix does nothing.
    """
    if place.is_ignored or place.is_for_type_checkers or error in place.caught():
        return None
    if not excuse and place.is_behind_probe:
        excuse = "a test may keep it from running"
    return Fault(place, message, excuse)
