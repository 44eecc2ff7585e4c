"""What a diagnosis says."""

from dataclasses import dataclass

from patcher.drift.align import Difference
from patcher.registry.patch import Shape


@dataclass(frozen=True, eq=False)
class Candidate:
    """Code that an anchor or a hunk may have become."""

    file: str
    row: int
    scope: str = ""
    wanted: str = ""
    found: str = ""
    """Both as they are shown. The same, where the code has only moved."""
    likeness: float = 1.0
    distance: float = 0.0
    """About two for each name that differs."""
    differences: tuple[Difference, ...] = ()
    doubt: str = ""
    """Why these differences do not show that it is the same code."""
    is_right_if_new: bool = False
    """Whether the doubt goes, once an earlier release shows that this code is new."""
    is_fix: bool = False
    """Whether it looks like the new code, which is then what `wanted` shows."""
    remoteness: float = 0.0
    """How little speaks for its place being the one that the patch names; in the same unit."""
    shape: Shape | None = None
    """The one that was looked for."""
    line: int = 0
    """On disk."""


@dataclass(frozen=True)
class Allowance:
    """Uses of a tripwire's text that have come to a file from another, where they were allowed."""

    file: str
    count: int
    origin: str


@dataclass(frozen=True, eq=False)
class Diagnosis:
    candidates: tuple[Candidate, ...] = ()
    """The nearest, and any that are as near. None, where nothing is."""
    obstacle: str = ""
    """Why the nearest cannot be adopted."""
    wants_base: bool = False
    """Whether an earlier release to compare with could remove the obstacle."""
    allowances: tuple[Allowance, ...] = ()

    @property
    def proposal(self) -> Candidate | None:
        """Where the anchor can be moved without a guess."""
        return self.candidates[0] if self.candidates and not self.obstacle else None

    @property
    def can_rebase(self) -> bool:
        return bool(self.proposal or self.allowances)
