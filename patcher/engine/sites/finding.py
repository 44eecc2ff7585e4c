"""What one part of a patch found in one file."""

from dataclasses import dataclass
from enum import Enum, auto

from patcher.registry.patch import Hunk, Shape

HELPER = "helper"
"""The edit's name on a helper's block."""


class Fit(Enum):
    SITES = auto()
    """The sites are there, in the expected number."""
    FIXED = auto()
    """Upstream has a fix of its own."""
    RESULT = auto()
    """The edit's own result is there."""
    GONE = auto()
    """What it removes is absent, which alone proves nothing."""
    MISS = auto()
    NO_SCOPE = auto()
    NO_FILE = auto()
    UNREADABLE = auto()


@dataclass(frozen=True)
class Excerpt:
    """What tells one of several sites from the others."""

    scope: str
    code: str


@dataclass(frozen=True, eq=False)
class Finding:
    edit: str
    file: str
    fit: Fit
    rows: tuple[int, ...] = ()
    """Of the sites that were found; for a recognised fix, of that."""
    expected: int | None = 1
    found: int = 0
    message: str = ""
    """Why it does not fit, where the counts do not say it."""
    shape: Shape | None = None
    hunk: Hunk | None = None
    excerpts: tuple[Excerpt, ...] = ()
    """One for each row, where an edit has too many sites."""
    twin: int | None = None
    """For an edit that fits, a row where other code reads as its result already."""

    @property
    def is_upstream(self) -> bool:
        return self.fit in (Fit.FIXED, Fit.RESULT)

    @property
    def has_anchor(self) -> bool:
        """Whether the anchor is there, in whatever number, and not as part of the result."""
        return self.found > 0 and not self.is_upstream

    @property
    def scope(self) -> str:
        return self.shape.scope if self.shape else ""
