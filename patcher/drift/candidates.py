"""What a diagnosis says: the code that an anchor may have become, and how sure that is."""

from dataclasses import dataclass

from patcher.drift.likeness import Difference
from patcher.registry.patch import Shape


@dataclass(frozen=True, eq=False)
class Candidate:
    """Code that an anchor or a hunk may have become."""

    file: str
    row: int
    scope: str = ""
    wanted: str = ""
    """The anchor as a report shows it."""
    found: str = ""
    """The code as a report shows it. It equals `wanted` where the code has only moved."""
    likeness: float = 1.0
    distance: float = 0.0
    """How much the code differs from the anchor: about two for each name."""
    remoteness: float = 0.0
    """How little ties its file and scope to those that the patch names, in the same unit."""
    differences: tuple[Difference, ...] = ()
    doubt: str = ""
    """Why it may be a look-alike."""
    is_right_if_new: bool = False
    """Whether the doubt goes once a base release shows that this code is new."""
    assigns_the_same: bool = False
    """Whether it assigns to the name that the anchor does, which says more than likeness does."""
    is_fix: bool = False
    """Whether it looks like the patch's new code, which is then what `wanted` shows."""
    shape: Shape | None = None
    """The shape that was looked for."""
    line: int = 0
    """Its line number on disk, where patcher's markers count too."""

    @property
    def cost(self) -> float:
        return self.remoteness + self.distance


@dataclass(frozen=True)
class Allowance:
    """Uses of a tripwire's text that have come to a file from another, where they were allowed."""

    file: str
    count: int
    origin: str


@dataclass(frozen=True, eq=False)
class Diagnosis:
    candidates: tuple[Candidate, ...] = ()
    """The nearest code, and any that is as near."""
    obstacle: str = ""
    """Why the nearest cannot be adopted."""
    wants_base: bool = False
    """Whether a base release to compare with could remove the obstacle."""
    allowances: tuple[Allowance, ...] = ()

    @property
    def proposal(self) -> Candidate | None:
        """Return the candidate that the anchor can be moved to without a guess, if there is one."""
        if self.obstacle or not self.candidates:
            return None
        return self.candidates[0]

    @property
    def can_rebase(self) -> bool:
        return bool(self.proposal or self.allowances)

    @property
    def looks_fixed(self) -> bool:
        return any(candidate.is_fix for candidate in self.candidates)
