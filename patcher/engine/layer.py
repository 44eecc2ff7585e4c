"""Plan one layer: patches with no order among them, each matched on the same text.

A file is matched and rewritten in one go, so that only one syntax tree is alive at a time. A patch
is judged once all its files are done.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from patcher.blocks.block import Block
from patcher.engine.change import Change
from patcher.engine.draft import Draft, Drafts
from patcher.engine.fence import in_text_order
from patcher.engine.files import Matched, match_diff, match_file
from patcher.engine.insertion import import_changes
from patcher.engine.match import changes_for, match_shape
from patcher.engine.order import Order
from patcher.engine.outcome import HELPER, Fit, Goal, Kind, Match, Outcome, Problem
from patcher.engine.rewrite import FileCheck, Share, cannot_stand, rewrite, share_of
from patcher.engine.verdict import judge
from patcher.errors import CannotRun
from patcher.registry.patch import Edit, EditShape, Part, Patch, PatternEdit, WholeFile
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.pattern import Pattern
from patcher.syntax.source import Source


@dataclass
class Layer:
    number: int
    drafts: Drafts
    order: Order
    outcomes: Mapping[str, Outcome]
    check: FileCheck

    _matches: dict[str, list[Match]] = field(default_factory=lambda: defaultdict(list))
    """The matches of each patch."""
    _blocks: dict[str, list[Block]] = field(default_factory=dict)
    """The blocks of each file."""
    _problems: list[Problem] = field(default_factory=list)

    def plan(self, patches: Sequence[Patch]) -> None:
        """Judge the patches in their outcomes, and add their blocks to the drafts."""
        new_files = {}
        for path, patches_here in sorted(self._by_file(patches).items()):
            source = self.drafts[path].source()
            shares = self._match(self.drafts[path], source, patches_here)
            if any(share.adds_file for share in shares):
                new_files[path] = shares
            else:
                self._rewrite(self.drafts[path], source, shares)

        for patch in patches:
            judge(
                self.outcomes[patch.id], self._matches[patch.id], self.drafts.inventory, self._line
            )

        # A new file or a helper always fits, so it has waited to see whether its patch is needed.
        for path, shares in new_files.items():
            needed = [share for share in shares if not self.outcomes[share.patch].skip_reason]
            self._rewrite(self.drafts[path], self.drafts[path].source(), needed)

        for problem in self._problems:
            self.outcomes[problem.patch].add(problem)
        for path, blocks in self._blocks.items():
            self.drafts[path].add_layer(self.number, blocks, self.drafts.inventory)

    def _line(self, path: str, row: int) -> int:
        return self.drafts[path].document.line_on_disk(self.number, row)

    def _by_file(self, patches: Sequence[Patch]) -> dict[str, list[Patch]]:
        """Return the patches that look at each file. Files with blocks are there in any case."""
        by_file = defaultdict(list)
        for patch in patches:
            for path in patch.paths | {helper.file for helper in self._helpers(patch)}:
                by_file[path].append(patch)
        for path, draft in self.drafts.items():
            if draft.document.blocks:
                by_file.setdefault(path, [])
        return by_file

    def _helpers(self, patch: Patch) -> Iterator[WholeFile]:
        package = self.drafts.inventory.target.package
        for name, content in patch.helpers.items():
            yield WholeFile(f"{package}/{OWN_FOLDER}/{name}", content)

    def _match(self, draft: Draft, source: Source | None, patches: list[Patch]) -> list[Share]:
        """Match each patch in one file, and return the shares of those that change it."""
        in_place = draft.in_place(self.number)
        damaged = {damage.patch for damage in draft.document.damage}
        shares = []
        for patch in patches:
            blocks = list(filter(None, in_place.get(patch.id, ())))
            try:
                changes = self._match_shapes(patch, draft, source, blocks)
                changes += self._match_files(patch, draft, blocks)
            except RecursionError:
                raise CannotRun(f"{draft.path} is nested too deeply to be patched.") from None
            if not changes:
                continue
            if problem := self._touches_other_patch(patch.id, draft, source, changes):
                self._problems.append(problem)
                continue
            if patch.id in damaged:
                blocks = []
            share = share_of(patch.id, changes, self.number, self.order.on[patch.id], blocks)
            shares.append(replace(share, quoted=self._quoted(patch.id, draft)))
        return shares

    def _match_shapes(
        self, patch: Patch, draft: Draft, source: Source | None, in_place: list[Block]
    ) -> list[Change]:
        """Match a patch's edits and needs in one file, and return their changes."""
        to_change = []
        imports: list[Pattern] = []
        for part, shape in patch.shapes_by_file.get(draft.path, ()):
            match = match_shape(part.name, shape, source)
            self._matches[patch.id].append(replace(match, part=part, sites=()))
            if isinstance(shape, EditShape) and match.fit is Fit.SITES:
                to_change.append(match)
                imports += shape.imports
        if not source:
            return []
        changes = []
        try:
            for match in to_change:
                changes += changes_for(match, source, _pins(in_place, match.edit))
        except SyntaxError as error:
            self._problems.append(cannot_stand(source, patch.id, error.msg))
            return []
        if imports:
            changes += import_changes(imports, source, in_place)
        return changes

    def _match_files(self, patch: Patch, draft: Draft, in_place: list[Block]) -> list[Change]:
        """Match a patch's whole files, diffs and helpers in one file, and return their changes."""
        matched: dict[Part, Matched] = {}
        for whole in patch.files:
            if whole.file == draft.path:
                matched[whole] = match_file("file", whole, draft, in_place)
        for diff in patch.diffs:
            if diff.file == draft.path:
                origin = self.drafts[diff.origin or diff.file]
                matched[diff] = match_diff(diff, draft, in_place, origin)
        for helper in self._helpers(patch):
            if helper.file == draft.path:
                matched[helper] = match_file(HELPER, helper, draft, in_place)
        all_changes = []
        for part, (matches, changes) in matched.items():
            self._matches[patch.id] += [replace(match, part=part) for match in matches]
            all_changes += changes
        return all_changes

    def _quoted(self, patch: str, draft: Draft) -> dict[int, str]:
        """Return each row that a patch quotes, with the text by which it does."""
        quoted = {}
        for match in self._matches[patch]:
            if match.file == draft.path and draft.lines:
                for row in match.quoted:
                    quoted[row] = draft.lines[row]
                    if isinstance(match.shape, PatternEdit):  # its holes quote nothing
                        quoted[row] = match.shape.anchor.text
        return quoted

    def _rewrite(self, draft: Draft, source: Source | None, shares: list[Share]) -> None:
        """Work out one file's blocks: those of the shares, and those that are left alone."""
        kept: list[Block] = []
        for patch, blocks in draft.in_place(self.number).items():
            if self.outcomes[patch].goal is Goal.KEEP:
                kept += filter(None, blocks)
                if None in blocks:
                    draft.stranded.add(patch)
        source = source or Source(draft.path, ())
        self._blocks[draft.path], problems = rewrite(
            source, shares, in_text_order(kept), self.check
        )
        self._problems += [replace(problem, file=draft.path) for problem in problems]

    def _touches_other_patch(
        self, patch: str, draft: Draft, source: Source | None, changes: list[Change]
    ) -> Problem | None:
        """Object if a patch rests on the lines of a lower one that it does not say it follows."""
        if not (source and draft.blocks):
            return None
        owners = [*draft.owners(), ""]
        rows: list[int] = []
        for match in self._matches[patch]:
            if match.file == draft.path and match.fit is Fit.SITES and isinstance(match.part, Edit):
                rows += match.rows
        for change in changes:
            touched = change.rows(source)
            rows += range(max(touched.start, 0), min(touched.stop, len(owners)))
            if touched.start > 0 and owners[touched.start - 1] == owners[touched.start]:
                rows.append(touched.start)  # it may insert amid another patch's lines
        for owner in sorted({owners[row] for row in rows} - {""}):
            if not self.order.follows(patch, owner):
                message = f"changes lines that {owner} wrote, with no order declared"
                return Problem(
                    patch, Kind.NO_ORDER, message, (draft.path,), rival=owner, file=draft.path
                )
        return None


def _pins(in_place: Sequence[Block], edit: str) -> list[int]:
    """Return the rows at which an edit's insertions are in place already."""
    return [block.row for block in in_place if block.edit == edit and not block.old]
