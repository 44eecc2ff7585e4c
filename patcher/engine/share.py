"""One patch's share of one file: what its parts find there, and the changes that they make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from patcher.blocks.block import Block
from patcher.blocks.codec import Codec, decode
from patcher.engine.draft import Drafts
from patcher.engine.edits.change import Change
from patcher.engine.edits.inserting import IMPORTS, import_changes
from patcher.engine.sites.finding import HELPER, Finding, Fit
from patcher.engine.sites.survey import changes_for, survey
from patcher.engine.sites.survey_files import survey_diff, survey_file
from patcher.registry.patch import FileDiff, Patch, Shape, WholeFile
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.pattern import Pattern
from patcher.syntax.source import Source

Part = tuple[str, Shape | WholeFile | FileDiff]
"""Something of a patch to look for in a file, and its edit's name."""


@dataclass
class Surveyed:
    findings: list[Finding] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    site_rows: list[int] = field(default_factory=list)
    """Of the anchors that the changes rest on."""
    refusal: str = ""
    """Why new code cannot stand at a site that fits."""


def parts_of(patch: Patch, main: str) -> Iterator[Part]:
    for edit in patch.edits:
        yield from ((edit.name, shape) for shape in edit.shapes)
    for need in patch.needs:
        yield from (("need", shape) for shape in need.shapes)
    yield from (("file", whole) for whole in patch.files)
    yield from (("diff", diff) for diff in patch.diffs)
    for name, content in patch.helpers.items():
        yield HELPER, WholeFile(f"{main}/{OWN_FOLDER}/{name}", content)


def survey_parts(
    parts: Sequence[Part], source: Source | None, ours: Sequence[Block], drafts: Drafts
) -> Surveyed:
    """`ours` are the patch's blocks that are on the file already."""
    result, imports = Surveyed(), list[Pattern]()

    def pins(edit: str) -> list[int]:
        return [block.row for block in ours if block.edit == edit and not block.old]

    for edit, part in parts:
        if not isinstance(part, Shape):
            findings, changes = _survey_whole(edit, part, source, ours, drafts)
            result.findings += findings
            result.changes += changes
            continue
        finding, sites = survey(edit, part, source)
        result.findings.append(finding)
        if source and part.action and finding.fit is Fit.SITES:
            imports += part.imports
            result.site_rows += finding.rows
            try:
                result.changes += changes_for(edit, part, source, sites, pins(edit))
            except SyntaxError as error:
                result.refusal = error.msg
    if source and imports:
        result.changes += import_changes(imports, source, pins(IMPORTS))
    return result


def _survey_whole(
    edit: str,
    part: WholeFile | FileDiff,
    source: Source | None,
    ours: Sequence[Block],
    drafts: Drafts,
) -> tuple[list[Finding], list[Change]]:
    """A file that is new also gets its encoding here."""
    draft = drafts[part.file]
    data = draft.codec.encode(draft.lines or ())
    if isinstance(part, WholeFile):
        draft.codec = draft.codec if source else decode(part.file, part.content)[1]
        return survey_file(edit, part, source, data, ours)
    draft.codec = draft.codec if source else Codec(final_newline=part.final_newline)
    origin = drafts[part.origin].source() if part.origin else None
    return survey_diff(part, source, data, ours, origin)
