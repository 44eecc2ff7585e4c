"""Try candidate edits on one file's old and new text, with the engine's own matching."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from patcher.authoring.revisions import means_the_same
from patcher.authoring.toml_text import Value
from patcher.engine.fence import with_blocks
from patcher.engine.match import changes_for, match_shape
from patcher.engine.outcome import Fit
from patcher.engine.rewrite import rewrite, share_of
from patcher.registry.patch import Shape
from patcher.registry.schema import EditTable
from patcher.registry.shapes import BadKey, shapes_of
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import find, find_scope
from patcher.syntax.source import Source

Keys = Mapping[str, Value]
"""The keys of an `[[edit]]`, but for its name and file."""

_NAME = "new"


@dataclass(frozen=True)
class Trial:
    old: Source
    new: Source
    needs_evidence: bool
    """Whether even a removal must be recognisable by itself in the new text."""

    def first_fit(self, candidates: Iterable[Keys]) -> list[Keys] | None:
        return next(([keys] for keys in candidates if self.fits(keys)), None)

    def fits(self, keys: Keys) -> bool:
        """Whether the edit has one site in the old text, and reads as made in the new."""
        try:
            shape = self._shape(keys)
        except BadKey:
            return False
        if match_shape(_NAME, shape, self.old)[0].fit is not Fit.SITES:
            return False
        fit = match_shape(_NAME, shape, self.new)[0].fit
        if fit is Fit.RESULT:
            return not self._result_was_there(shape)
        return fit is Fit.GONE and not self.needs_evidence

    def result(self, edits: Sequence[Keys]) -> Source | None:
        """What the edits make of the old text, if that means the same as the new."""
        try:
            changes = [
                change
                for shape in map(self._shape, edits)
                for change in changes_for(
                    _NAME, shape, self.old, match_shape(_NAME, shape, self.old)[1], ()
                )
            ]
        except SyntaxError:
            return None
        made = rewrite(self.old, [share_of(_NAME, 0, (), changes, ())], ())
        result = with_blocks(self.old, made.blocks)
        return result if not made.problems and means_the_same(result, self.new) else None

    def _shape(self, keys: Keys) -> Shape:
        table = EditTable.model_validate({"file": self.old.path, **keys})
        return next(shapes_of(table, _NAME, ()))

    def _result_was_there(self, shape: Shape) -> bool:
        """Then a release where the anchor has drifted would pass for one with the fix."""
        if shape.action != "replace" or not isinstance(shape.code, Pattern):
            return False
        return bool(find(self.old, find_scope(self.old, shape.scope), shape.code, shape.under))
