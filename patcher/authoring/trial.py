"""Try candidate edits on one file's old and new text, with the engine's own matching."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from patcher.authoring.toml_text import Keys
from patcher.authoring.wanted import means_the_same
from patcher.checks import check_file
from patcher.engine.fence import with_blocks
from patcher.engine.match import changes_for, match_shape
from patcher.engine.outcome import Fit
from patcher.engine.rewrite import rewrite, share_of
from patcher.registry.patch import PatternEdit, Shape
from patcher.registry.schema import EditTable
from patcher.registry.shapes import BadKey, shapes_of
from patcher.syntax.sites import find, find_scope
from patcher.syntax.source import Source

_NAME = "new"
_CONTEXTS = (0, 1, 2, 4, 8)
"""How many lines around a change the anchor of a text edit may take in."""
_NOT_UTF8 = re.compile("[\ud800-\udfff]")
"""Bytes that are not UTF-8 are read as surrogates, which TOML cannot hold."""


@dataclass(frozen=True)
class Trial:
    """An edit is given as the keys of an `[[edit]]`, without its name and its file."""

    old: Source
    new: Source
    needs_evidence: bool
    """Whether even a removal must be recognisable by itself in the new text."""

    def fits(self, keys: Keys) -> bool:
        """Return whether an edit has one site in the old text, and reads as made in the new."""
        try:
            shape = self._shape(keys)
        except BadKey:
            return False
        if match_shape(_NAME, shape, self.old).fit is not Fit.SITES:
            return False
        fit = match_shape(_NAME, shape, self.new).fit
        if fit is Fit.RESULT:
            return not self._result_was_there(shape)
        return fit is Fit.GONE and not self.needs_evidence

    def result(self, edits: Sequence[Keys]) -> Source | None:
        """Return what the edits make of the old text, or None unless that means the new text."""
        changes = []
        try:
            for shape in map(self._shape, edits):
                changes += changes_for(match_shape(_NAME, shape, self.old), self.old)
        except SyntaxError:
            return None
        blocks, problems = rewrite(self.old, [share_of(_NAME, changes)], (), check_file)
        result = with_blocks(self.old, blocks)
        if problems or not means_the_same(result, self.new):
            return None
        return result

    def _shape(self, keys: Keys) -> Shape:
        table = EditTable.model_validate({"file": self.old.path, **keys})
        return next(shapes_of(table, _NAME, ()))

    def _result_was_there(self, shape: Shape) -> bool:
        """Return whether the old text has the new code too: a drift would then pass for a fix."""
        if not isinstance(shape, PatternEdit) or shape.action != "replace":
            return False
        return bool(find(self.old, find_scope(self.old, shape.scope), shape.code, shape.under))


def text_edits(trial: Trial) -> list[Keys] | None:
    """Return `find_text` edits of whole lines, with the least context that makes all unique."""
    old, new = trial.old.lines, trial.new.lines
    for context in _CONTEXTS:
        edits: list[Keys] = []
        for group in SequenceMatcher(None, old, new).get_grouped_opcodes(context):
            _, old_start, _, new_start, _ = group[0]
            _, _, old_stop, _, new_stop = group[-1]
            anchor, code = "".join(old[old_start:old_stop]), "".join(new[new_start:new_stop])
            keys = {"find_text": anchor, "replace": code}
            if not anchor or _NOT_UTF8.search(anchor + code) or not trial.fits(keys):
                break
            edits.append(keys)
        else:
            return edits
    return None
