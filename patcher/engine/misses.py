"""Put into words the ways in which a patch drifts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from patcher.engine.inventory import Inventory
from patcher.engine.outcome import Problem, State
from patcher.engine.phrases import count, shortened
from patcher.engine.sites.finding import Finding, Fit
from patcher.registry.patch import Need, Patch, Tripwire

LineOf = Callable[[str, int], int]
"""From a file and a row that was found, to the line on disk."""
_EXCERPT = 64
"""Characters of code that fit 80 columns in a report."""


@dataclass(frozen=True)
class Misses:
    patch: Patch
    inventory: Inventory
    line_of: LineOf

    def missed(self, finding: Finding) -> Problem:
        package, lines = self.inventory.package_of(finding.file), self._places(finding)
        if finding.message:
            return Problem(State.DRIFTED, finding.message, lines * (finding.found > 1), finding)
        if finding.fit is Fit.NO_FILE and not self.inventory.files(package):
            within = f"{self.inventory.target.package}/{finding.file}"
            if self.inventory.baseline(within) is not None:
                lines = (f"A path starts with its package. Did you mean {within}?",)
            return Problem(State.DRIFTED, f"the package {package} is not in this target", lines)
        if finding.fit is Fit.NO_FILE:
            shapes = (s for e in self.patch.edits if finding.shape in e.shapes for s in e.shapes)
            files = dict.fromkeys([finding.file, *(shape.file for shape in shapes)])
            lines = tuple(f"there is no {file}" for file in files)
        elif finding.fit is Fit.NO_SCOPE:
            lines = (f"{finding.file} does not define {finding.scope}",)
        elif finding.fit is Fit.GONE:
            lines += ("What it removes is absent, but nothing shows that upstream made this fix.",)
        elif finding.excerpts:
            lines += ("Narrow the anchor, as with `scope` or `under`, or take all with `count`.",)
        wanted = "a site" if finding.expected is None else count(finding.expected, "site")
        where = finding.scope or "the file"
        message = f"expected {wanted} in {where}, found {finding.found}{self._which(finding)}"
        return Problem(State.DRIFTED, message, lines, finding)

    def unmet(self, need: Need, finding: Finding) -> Problem:
        miss = self.missed(finding)
        message = f"a need is not met: {need.why}" if need.why else "a need is not met"
        return Problem(State.DRIFTED, message, (miss.message, *miss.lines), finding)

    def ambiguous(self, variants: Sequence[Finding]) -> Problem | None:
        rivals = [finding for finding in variants if finding.has_anchor]
        if len(rivals) < 2:
            return None
        message = f"{len(rivals)} variants of `{rivals[0].edit}` match, and only one may"
        return Problem(State.DRIFTED, message, sum(map(self._places, rivals), ()))

    def tripped(self, tripwire: Tripwire) -> Problem | None:
        package = tripwire.package or self.inventory.target.package
        lines = tuple(
            f"{file} has it {count(times, 'time')}; {tripwire.allow.get(file, 0)} allowed"
            for file, times in self.inventory.occurrences(package, tripwire.text)
            if times > tripwire.allow.get(file, 0)
        )
        message = f"a new use of `{tripwire.text}`{tripwire.why and ': '}{tripwire.why}"
        return Problem(State.DRIFTED, message, lines, tripwire=tripwire) if lines else None

    def _places(self, finding: Finding) -> tuple[str, ...]:
        shown: list[str] = []
        for row, excerpt in dict(zip_longest(finding.rows, finding.excerpts)).items():
            place = f"{finding.file}:{self.line_of(finding.file, row)}"
            if excerpt and excerpt.scope not in ("", finding.scope):
                place += f", in {excerpt.scope}"
            shown += [place, f"  {shortened(excerpt.code, _EXCERPT)}"] if excerpt else [place]
        return tuple(shown) or (finding.file,)

    def _which(self, finding: Finding) -> str:
        """The hunk or the edit that missed, where there are several."""
        if finding.hunk:
            return f" ({finding.edit.replace('-', ' ')})"
        is_edit = any(finding.shape in edit.shapes for edit in self.patch.edits)
        return f" (edit `{finding.edit}`)" if is_edit and len(self.patch.edits) > 1 else ""
