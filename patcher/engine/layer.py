"""Plan one layer: patches with no order among them, each matched on the same text.

Files are taken one at a time, surveyed and rewritten in one go, so that only one syntax tree is
alive. A patch is judged once all its files are done.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from patcher.engine.blocks import Block, apply_blocks
from patcher.engine.change import Change
from patcher.engine.codec import Codec, decode
from patcher.engine.draft import Draft, Drafts
from patcher.engine.fence import claim_of, in_text_order
from patcher.engine.finding import Finding, Fit
from patcher.engine.names import Import
from patcher.engine.order import Order
from patcher.engine.outcome import Problem, State
from patcher.engine.rewrite import Rewritten, rewrite, share_of
from patcher.engine.source import Source
from patcher.engine.survey import IMPORTS, changes_for, import_changes, survey
from patcher.engine.survey_files import survey_diff, survey_file
from patcher.engine.target import OWN_FOLDER
from patcher.engine.verdict import HELPER, Findings, Verdict, judge
from patcher.errors import CannotRun
from patcher.registry.patch import FileDiff, Patch, Shape, WholeFile
from patcher.registry.pattern import Pattern

Part = tuple[str, Shape | WholeFile | FileDiff]
"""Something of a patch to look for in a file, and its edit's name."""


@dataclass
class Layer:
    number: int
    drafts: Drafts
    order: Order
    kept: Collection[str]
    """The patches that are in place and left alone."""

    verdicts: dict[str, Verdict] = field(default_factory=dict)
    problems: dict[str, list[Problem]] = field(default_factory=lambda: defaultdict(list))
    imports: list[Import] = field(default_factory=list)
    stranded: set[tuple[str, str]] = field(default_factory=set)
    """Each kept patch, with the file, whose blocks rest on lines that have changed."""
    findings: dict[str, Findings] = field(default_factory=lambda: defaultdict(Findings))

    def run(self, patches: Sequence[Patch]) -> None:
        inventory = self.drafts.inventory
        work: dict[str, dict[str, list[Part]]] = defaultdict(lambda: defaultdict(list))
        for patch in patches:
            for part in _parts(patch, inventory.target.package):
                work[part[1].file][patch.id].append(part)
        paths = sorted(work.keys() | {p for p, d in self.drafts.items() if d.document.blocks})
        results = {path: self._rewrite(self.drafts[path], work[path]) for path in paths}

        for patch in patches:
            self.verdicts[patch.id] = judge(
                patch, self.findings[patch.id], inventory, self._line_of
            )
        needless = {patch for patch, verdict in self.verdicts.items() if verdict.excuse}
        for path, result in results.items():
            if needless & {*result.problems, *(block.patch for block in result.blocks)}:
                parts = {patch: some for patch, some in work[path].items() if patch not in needless}
                results[path] = self._rewrite(self.drafts[path], parts)
        for patch in patches:
            self._point_out_missing_order(patch.id, results)
        for path, result in results.items():
            self.drafts[path].add_layer(self.number, result.blocks)
            self.imports += result.imports
            for name, problems in result.problems.items():
                self.problems[name] += problems

    def _line_of(self, path: str, row: int) -> int:
        return self.drafts[path].document.line_on_disk(self.number, row)

    def _rewrite(self, draft: Draft, work: dict[str, list[Part]]) -> Rewritten:
        path, source = draft.document.path, draft.source()
        in_place = draft.in_place(self.number)
        kept = [b for patch, blocks in in_place.items() if patch in self.kept for b in blocks if b]
        self.stranded |= {(p, path) for p, bs in in_place.items() if p in self.kept and None in bs}
        damaged = {damage.patch for damage in draft.document.damage}

        shares, refused = [], {}
        for patch, parts in work.items():
            ours = [block for block in in_place.get(patch, ()) if block]
            try:
                findings, changes = self._survey(patch, parts, draft, source, ours)
            except RecursionError:
                raise CannotRun(f"{path} is nested too deeply to be patched.") from None
            except SyntaxError as error:
                message = f"the new code cannot stand in {path}: {error.msg}"
                refused[patch] = [Problem(State.DRIFTED, message)]
                continue
            if source and (problem := self._trespass(patch, draft, source, findings, changes)):
                refused[patch] = [problem]
            elif changes:
                previous = [] if patch in damaged else ours
                shares.append(share_of(patch, self.number, self.order.on[patch], changes, previous))
        result = rewrite(source or Source(path, ()), shares, in_text_order(kept))
        result.problems.update(refused)
        return result

    def _survey(
        self, patch: str, parts: list[Part], draft: Draft, source: Source | None, ours: list[Block]
    ) -> tuple[list[Finding], list[Change]]:
        """Record what a patch's parts find in a file. Gives the findings that fit, and changes."""
        record = self.findings[patch]
        findings, changes, imports = list[Finding](), list[Change](), list[Pattern]()
        fitting = []

        def pins(edit: str) -> list[int]:
            return [block.row for block in ours if block.edit == edit and not block.old]

        for edit, part in parts:
            if isinstance(part, Shape):
                finding, sites = survey(edit, part, source)
                record.by_shape[part] = finding
                if finding.fit is Fit.SITES and part.action:
                    imports += part.imports
                    fitting.append((edit, part, sites))
                    findings.append(finding)
                continue
            data = draft.codec.encode(draft.lines or ())
            if isinstance(part, WholeFile):
                found, made = survey_file(edit, part, source, data, ours)
                draft.codec = draft.codec if source else decode(part.file, part.content)[1]
            else:
                origin = self.drafts[part.origin].source() if part.origin else None
                found, made = survey_diff(part, source, data, ours, origin)
                draft.codec = draft.codec if source else Codec(final_newline=part.final_newline)
            record.of_files += found
            changes += made
        for edit, shape, sites in fitting:
            assert source
            changes += changes_for(edit, shape, source, sites, pins(edit))
        if imports and source:
            changes += import_changes(imports, source, pins(IMPORTS))
        return findings, changes

    def _trespass(
        self,
        patch: str,
        draft: Draft,
        source: Source,
        findings: list[Finding],
        changes: list[Change],
    ) -> Problem | None:
        """A site in the lines of a lower patch that this one is not declared to follow."""
        if not (draft.blocks and changes):
            return None
        owners = [*draft.owners(), ""]
        rows = [row for finding in findings for row in finding.rows]
        for claim in (claim_of(patch, change, source) for change in changes):
            rows += range(max(claim.row, 0), min(claim.stop, len(owners)))
            rows += (
                [claim.row] if claim.row > 0 and owners[claim.row - 1] == owners[claim.row] else []
            )
        for owner in sorted({owners[row] for row in rows} - {""}):
            if not self.order.follows(patch, owner):
                message = f"changes lines that {owner} wrote, with no order declared"
                return Problem(State.CONFLICT, message, (source.path,))
        return None

    def _point_out_missing_order(self, patch: str, results: dict[str, Rewritten]) -> None:
        """A patch whose anchor is in another's new code has not drifted: it lacks a `follows`."""
        verdict = self.verdicts[patch]
        for finding in (problem.finding for problem in verdict.problems):
            if not (finding and finding.shape and finding.shape.action) or finding.found:
                continue
            for other in sorted({b.patch for b in results[finding.file].blocks} - {patch}):
                theirs = [block for block in results[finding.file].blocks if block.patch == other]
                lines = apply_blocks(self.drafts[finding.file].lines, theirs) or ()
                if survey(finding.edit, finding.shape, Source(finding.file, lines))[1]:
                    message = f"its anchor is in code that {other} adds, with no order declared"
                    hint = f'Add `precedes = ["{patch}"]` to {other}, or `follows` to this one.'
                    problem = Problem(State.CONFLICT, message, (hint,))
                    self.verdicts[patch] = replace(verdict, problems=(problem,))
                    return


def _parts(patch: Patch, main: str) -> Iterator[Part]:
    for edit in patch.edits:
        yield from ((edit.name, shape) for shape in edit.shapes)
    for need in patch.needs:
        yield from (("need", shape) for shape in need.shapes)
    yield from (("file", whole) for whole in patch.files)
    yield from (("diff", diff) for diff in patch.diffs)
    for name, content in patch.helpers.items():
        yield HELPER, WholeFile(f"{main}/{OWN_FOLDER}/{name}", content)
