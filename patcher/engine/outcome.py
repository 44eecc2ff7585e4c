"""What a plan says of each part of a patch (a match), and of each patch (an outcome)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from patcher.engine.subjects import Subject
from patcher.registry.patch import Answer, Edit, Hunk, Part, Patch, Shape
from patcher.syntax.sites import Site

HELPER = "helper"
"""The name that a helper's match and block have in the place of an edit's."""


class Fit(Enum):
    """How one part of a patch fits one file, from the best to the worst."""

    SITES = auto()
    """The sites are there, in the expected number."""
    FIXED = auto()
    """Upstream has a fix of its own."""
    RESULT = auto()
    """The edit's own result is there."""
    GONE = auto()
    """What the edit removes is absent, which alone proves nothing."""
    MISS = auto()
    NO_SCOPE = auto()
    NO_FILE = auto()
    UNREADABLE = auto()


@dataclass(frozen=True, eq=False)
class Match:
    """What one part of a patch found in one file."""

    edit: str
    """The name that reports give the part."""
    file: str
    fit: Fit
    rows: tuple[int, ...] = ()
    """The rows of the sites or, where the fix is upstream, of that fix."""
    expected: int | None = 1
    found: int = 0
    message: str = ""
    """Why it does not fit, where the two counts do not say it."""
    part: Part | None = None
    shape: Shape | None = None
    hunk: Hunk | None = None
    sites: tuple[Site, ...] = ()
    """The sites to change. They hold the file's tree, so a plan keeps matches without them."""
    excerpts: tuple[tuple[str, str], ...] = ()
    """The scope and the code of each site, where an edit has too many."""
    quoted: Sequence[int] = ()
    """The rows that the patch's author has seen: those of the anchor, or of the whole hunk."""
    covered: Sequence[int] = ()
    """Every row of the code that is to be changed or, if the edit is upstream, of its result."""
    splits_name: str = ""
    """A name of which exact text has matched only a part."""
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
    def lacks_scope(self) -> bool:
        """Whether the file or the scope in it is missing."""
        return self.fit in (Fit.NO_FILE, Fit.NO_SCOPE)

    @property
    def is_optional(self) -> bool:
        return isinstance(self.part, Edit) and self.part.optional

    @property
    def is_of_helper(self) -> bool:
        return self.edit == HELPER and not self.shape

    @property
    def scope(self) -> str:
        return self.shape.scope if self.shape else ""


class State(str, Enum):
    PENDING = "pending"
    APPLIED = "applied"
    OUTDATED = "outdated"
    UNWANTED = "unwanted"
    UPSTREAM = "upstream"
    UNAFFECTED = "unaffected"
    UNSURE = "unsure"
    DRIFTED = "drifted"
    DAMAGED = "damaged"
    CONFLICT = "conflict"

    @property
    def fails(self) -> bool:
        return self in (State.UNSURE, State.DRIFTED, State.DAMAGED, State.CONFLICT)

    @property
    def has_work(self) -> bool:
        return self in (State.PENDING, State.OUTDATED, State.UNWANTED)


class Kind(Enum):
    """The kind of a problem. It decides the patch's state, and the advice that reports give."""

    MISS = auto()
    """An edit, a file or a hunk does not fit."""
    NEED = auto()
    TRIPWIRE = auto()
    BAD_CODE = auto()
    """The patch fits, but its new code cannot stand there, or a check objects to it."""
    NO_ORDER = auto()
    """The patch touches the code of a rival, and neither says which of the two comes first."""
    CLASH = auto()
    """Any other conflict between patches, or between the edits of one."""
    IN_USE = auto()
    """Someone's edit relies on a block that is to go."""
    DAMAGE = auto()
    MERGED = auto()
    """A doubt whether upstream has made the change."""
    DOUBT = auto()
    """Any other sign that the fix may not be in effect, or that new code is unchecked."""
    TARGET = auto()
    """A doubt whether the target holds the code that will run."""
    WARNING = auto()
    """A sign of a fault that would be loud. It leaves the state, and fails only a strict run."""

    @property
    def is_doubt(self) -> bool:
        return self in (Kind.MERGED, Kind.DOUBT, Kind.TARGET)

    @property
    def state(self) -> State:
        if self is Kind.DAMAGE:
            return State.DAMAGED
        if self in (Kind.NO_ORDER, Kind.CLASH, Kind.IN_USE):
            return State.CONFLICT
        if self.is_doubt:
            return State.UNSURE
        return State.DRIFTED


@dataclass(frozen=True)
class Problem:
    patch: str
    kind: Kind
    message: str
    lines: tuple[str, ...] = ()
    """Lines to show under the message, as they are."""
    part: Part | None = None
    """The edit, need, tripwire, file or diff that has the problem, where it is a single one."""
    match: Match | None = None
    """What that part found, where its anchor missed."""
    rival: str = ""
    """The other patch, where no order is declared."""
    name: str = ""
    """The name that is unbound, where that is the problem."""
    file: str = ""
    """The file whose new code has the problem, where it is a single one."""
    about: tuple[Subject, ...] = ()
    """What an answer holds for. If empty, it is the code that `part`, or the patch, touches."""
    question: str = ""
    """What an answer is filed under, where `message` has words that differ from run to run."""
    is_final: bool = False
    """Whether the new code cannot be written or can never run, which no answer changes."""

    @property
    def can_be_accepted(self) -> bool:
        return self.kind.is_doubt or (self.kind is Kind.BAD_CODE and not self.is_final)


@dataclass(frozen=True)
class SiteCount:
    """A site as the JSON report lists it."""

    edit: str
    file: str
    line: int | None
    expected: int
    found: int


class Goal(Enum):
    """What a run is to do with a patch."""

    APPLY = auto()
    REMOVE = auto()
    KEEP = auto()
    """It is in place, and is only reported."""


@dataclass(eq=False)
class Outcome:
    """The facts that planning gathers about one patch. Its state follows from them."""

    id: str
    goal: Goal
    selected: bool = True
    """Whether the user chose it, by selection or by naming it to `revert` or `diff`."""
    in_place: bool = False
    patch: Patch | None = None
    """None for a patch that is in place but not in the registry."""
    skip_reason: State | None = None
    """`upstream` or `unaffected`, where the patch is not needed."""
    blocks_change: bool = False
    strict: bool = False
    """Whether a warning fails the run."""
    matches: list[Match] = field(default_factory=list)
    """The match that counts for each edit, whole file and hunk."""
    passed_over: list[Match] = field(default_factory=list)
    """The misses of edits that pass in one place, in the others where they are looked for."""
    problems: list[Problem] = field(default_factory=list)
    """The worst come first."""
    doubts: list[Problem] = field(default_factory=list)
    """Doubts wait here while the checks run, so that one doubt does not hide the next."""
    accepted: dict[Problem, Answer] = field(default_factory=dict)
    lapsed: list[Answer] = field(default_factory=list)
    """Earlier answers to the questions that it has now, which were for another text or code."""
    notes: list[str] = field(default_factory=list)
    _warnings: list[Problem] = field(default_factory=list)
    sites: list[SiteCount] = field(default_factory=list)

    @property
    def managed(self) -> bool:
        """Whether the run is to apply or remove it. Only such a patch can fail a run."""
        return self.goal is not Goal.KEEP

    @property
    def fails(self) -> bool:
        return self.managed and bool(self.problems or (self.strict and self.warnings))

    @property
    def can_be_accepted(self) -> bool:
        """Whether it has problems, and a person's answer can clear every one."""
        return bool(self.problems) and all(problem.can_be_accepted for problem in self.problems)

    @property
    def warnings(self) -> list[Problem]:
        """The warnings of a patch that otherwise passes."""
        return [] if self.problems else self._warnings

    @property
    def is_upstream_in_part(self) -> bool:
        fits = {match.fit for match in self.matches}
        return Fit.SITES in fits and not self.skip_reason and bool(fits & {Fit.FIXED, Fit.RESULT})

    @property
    def has_work(self) -> bool:
        if self.problems or not self.managed:
            return False
        return self.goal is Goal.REMOVE or self.blocks_change

    @property
    def state(self) -> State:
        """The state before the plan is written."""
        if self.problems:
            return self.problems[0].kind.state
        if self.goal is Goal.REMOVE and not self.selected:
            return State.UNWANTED
        if self.goal is Goal.APPLY and self.blocks_change:
            return State.OUTDATED if self.in_place else State.PENDING
        return self.skip_reason or State.APPLIED

    @property
    def state_after(self) -> State:
        """The state once the plan is written."""
        if not self.has_work:
            return self.state
        if self.goal is Goal.REMOVE:
            return State.PENDING
        return self.skip_reason or State.APPLIED

    @property
    def detail(self) -> str:
        messages = [problem.message for problem in (*self.problems, *self.warnings)]
        return "; ".join(messages + self.notes)

    def add(self, problem: Problem) -> None:
        """Record a problem. Damage hides every other kind, which may be only its consequence."""
        if problem.kind is Kind.WARNING:
            if problem not in self._warnings:
                self._warnings.append(problem)
            return
        if problem.kind.is_doubt:
            if problem not in self.doubts and self.goal is Goal.APPLY:
                self.doubts.append(problem)
            return
        is_damaged = self.state is State.DAMAGED
        if problem.kind is Kind.DAMAGE and not is_damaged:
            self.problems.clear()
        elif problem.kind is not Kind.DAMAGE and (is_damaged or not self.managed):
            return
        if problem not in self.problems:
            self.problems.append(problem)
            self.problems.sort(key=lambda known: known.kind.state is State.DRIFTED)

    def make_a_note_of(self, warning: Problem) -> None:
        self._warnings.remove(warning)
        self.notes.append(warning.message)

    def accept(self, problem: Problem, answer: Answer) -> None:
        """Clear a doubt or an objection that a person has answered."""
        self.problems = [other for other in self.problems if other != problem]
        self.doubts = [other for other in self.doubts if other != problem]
        self.accepted[problem] = answer

    def raise_doubts(self) -> None:
        """Make the doubts problems, unless the patch fails for a reason that no answer clears."""
        if all(problem.can_be_accepted for problem in self.problems):
            self.problems += self.doubts
            self.doubts = []
