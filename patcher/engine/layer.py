"""Plan one layer: patches with no order among them, each matched on the same text.

Files are taken one at a time, surveyed and rewritten in one go, so that only one syntax tree is
alive. A patch is judged once all its files are done.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from patcher.blocks.block import apply_blocks
from patcher.engine.draft import Draft, Drafts
from patcher.engine.edits.fence import claim_of, in_text_order
from patcher.engine.edits.rewrite import Rewritten, cannot_stand, rewrite, share_of
from patcher.engine.order import Order
from patcher.engine.outcome import Problem, State
from patcher.engine.share import Part, Surveyed, parts_of, survey_parts
from patcher.engine.sites.finding import Finding
from patcher.engine.sites.survey import survey
from patcher.engine.verdict import Verdict, judge
from patcher.errors import CannotRun
from patcher.registry.patch import Patch
from patcher.syntax.names import Import
from patcher.syntax.source import Source


@dataclass
class Layer:
    number: int
    drafts: Drafts
    order: Order
    kept: Collection[str]
    """The patches that are in place and left alone."""

    verdicts: dict[str, Verdict] = field(default_factory=dict)
    imports: list[Import] = field(default_factory=list)
    stranded: set[tuple[str, str]] = field(default_factory=set)
    """Each kept patch, with the file, whose blocks rest on lines that have changed."""
    _findings: dict[str, list[Finding]] = field(default_factory=lambda: defaultdict(list))

    def run(self, patches: Sequence[Patch]) -> None:
        """Judge the patches, and add their blocks to the drafts."""
        inventory = self.drafts.inventory
        work: dict[str, dict[str, list[Part]]] = defaultdict(lambda: defaultdict(list))
        for patch in patches:
            for part in parts_of(patch, inventory.target.package):
                work[part[1].file][patch.id].append(part)
        paths = sorted(work.keys() | {p for p, d in self.drafts.items() if d.document.blocks})
        results = {path: self._rewrite(self.drafts[path], work[path]) for path in paths}

        for patch in patches:
            verdict = judge(patch, self._findings[patch.id], inventory, self._line_of)
            lack = self._missing_order(patch.id, verdict, results)
            self.verdicts[patch.id] = replace(verdict, problems=(lack,)) if lack else verdict
        needless = {name for name, verdict in self.verdicts.items() if verdict.excuse}
        for path, result in results.items():
            # A needless patch may have put a helper or a new file in, which has to go again.
            if needless & {*result.problems, *(block.patch for block in result.blocks)}:
                rest = {name: parts for name, parts in work[path].items() if name not in needless}
                results[path] = self._rewrite(self.drafts[path], rest)
        for path, result in results.items():
            self.drafts[path].add_layer(self.number, result.blocks)
            self.imports += result.imports
            for name in result.problems.keys() & self.verdicts.keys():
                problems = (*self.verdicts[name].problems, *result.problems[name])
                self.verdicts[name] = replace(self.verdicts[name], problems=problems)

    def _line_of(self, path: str, row: int) -> int:
        return self.drafts[path].document.line_on_disk(self.number, row)

    def _rewrite(self, draft: Draft, work: Mapping[str, list[Part]]) -> Rewritten:
        path, source, in_place = draft.document.path, draft.source(), draft.in_place(self.number)
        kept = {name: blocks for name, blocks in in_place.items() if name in self.kept}
        self.stranded |= {(name, path) for name, blocks in kept.items() if None in blocks}
        damaged = {damage.patch for damage in draft.document.damage}

        shares, refused = [], {}
        for name, parts in work.items():
            ours = [block for block in in_place.get(name, ()) if block]
            try:
                found = survey_parts(parts, source, ours, self.drafts)
            except RecursionError:
                raise CannotRun(f"{path} is nested too deeply to be patched.") from None
            self._findings[name] += found.findings
            if source and (problem := self._refusal(name, draft, source, found)):
                refused[name] = [problem]
            elif found.changes:
                intact = [] if name in damaged else ours
                shares.append(
                    share_of(name, self.number, self.order.on[name], found.changes, intact)
                )
        left_alone = in_text_order([block for some in kept.values() for block in some if block])
        result = rewrite(source or Source(path, ()), shares, left_alone)
        result.problems.update(refused)
        return result

    def _refusal(self, name: str, draft: Draft, source: Source, found: Surveyed) -> Problem | None:
        if found.refusal:
            return cannot_stand(source, found.refusal, [name])
        if not (draft.blocks and found.changes):
            return None
        owners, rows = [*draft.owners(), ""], list(found.site_rows)
        for claim in (claim_of(name, change, source) for change in found.changes):
            rows += range(max(claim.row, 0), min(claim.stop, len(owners)))
            if claim.row > 0 and owners[claim.row - 1] == owners[claim.row]:
                rows.append(claim.row)
        for owner in sorted({owners[row] for row in rows} - {""}):
            if not self.order.follows(name, owner):
                message = f"changes lines that {owner} wrote, with no order declared"
                return Problem(State.CONFLICT, message, (source.path,))
        return None

    def _missing_order(
        self, name: str, verdict: Verdict, results: Mapping[str, Rewritten]
    ) -> Problem | None:
        """A patch whose anchor is in another's new code has not drifted: it lacks a `follows`."""
        for finding in (problem.finding for problem in verdict.problems):
            if not (finding and finding.shape and finding.shape.action) or finding.found:
                continue
            blocks = results[finding.file].blocks
            for other in sorted({block.patch for block in blocks} - {name}):
                theirs = [block for block in blocks if block.patch == other]
                lines = apply_blocks(self.drafts[finding.file].lines, theirs) or ()
                if survey(finding.edit, finding.shape, Source(finding.file, lines))[1]:
                    message = f"its anchor is in code that {other} adds, with no order declared"
                    hint = f'Add `precedes = ["{name}"]` to {other}, or `follows` to this one.'
                    return Problem(State.CONFLICT, message, (hint,))
        return None
