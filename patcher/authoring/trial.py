"""Try candidate edits on one file's old and new text, with the engine's own matching."""

from collections.abc import Sequence
from dataclasses import dataclass

from patcher.authoring.toml_text import Keys
from patcher.engine.fence import with_blocks
from patcher.engine.insertion import import_changes
from patcher.engine.match import changes_for, match_shape
from patcher.engine.outcome import Fit
from patcher.engine.rewrite import rewrite, share_of
from patcher.registry.patch import EditShape, FixedShape, PatternEdit, Shape
from patcher.registry.schema import EditTable
from patcher.registry.shapes import BadKey, shapes_of
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import find, find_scope
from patcher.syntax.source import Source

_NAME = "new"


def shape_of(path: str, keys: Keys) -> Shape:
    """Return the shape of an edit with no variants. Raise BadKey if the keys make none."""
    table = EditTable.model_validate({**keys, "file": path})
    return next(shapes_of(table, _NAME, ()))


@dataclass(frozen=True)
class Trial:
    """An edit is given as the keys of an `[[edit]]`, without its name and its file."""

    old: Source
    new: Source
    needs_evidence: bool
    """Whether even a removal must be recognisable by itself in the new text."""
    shunned: Sequence[Keys] = ()
    """Edits that would do, but are not to be chosen."""

    def fits(self, keys: Keys) -> bool:
        """Return whether an edit has one site in the old text, and reads as made in the new."""
        if keys in self.shunned:
            return False
        try:
            shape = self._shape(keys)
        except BadKey:
            return False
        match = match_shape(_NAME, shape, self.old)
        if match.fit is not Fit.SITES or match.twin is not None or match.splits_name:
            return False
        fit = match_shape(_NAME, shape, self.new).fit
        if fit is Fit.RESULT:
            return not self._result_was_there(shape)
        return fit is Fit.GONE and not self.needs_evidence

    def is_made(self, shape: Shape) -> bool:
        """Return whether the new text has the result of an edit that exists already."""
        match = match_shape(_NAME, shape, self.new)
        return match.is_upstream or match.fit is Fit.GONE

    def with_fixed(self, keys: Keys) -> Keys | None:
        """Return an edit with its new code under `fixed`, or None if that would prove nothing."""
        if "fixed" in keys or not keys.get("replace"):
            return None
        keys = {**keys, "fixed": keys["replace"]}
        try:
            shape = self._shape(keys)
        except BadKey:
            return None
        alone = FixedShape(file=shape.file, scope=shape.scope, fixed=shape.fixed)
        if match_shape(_NAME, alone, self.old).fit is Fit.FIXED:
            return None
        if match_shape(_NAME, shape, self.new).fit is not Fit.FIXED:
            return None
        return keys

    def result(self, edits: Sequence[Keys], existing: Sequence[Shape] = ()) -> Source | None:
        """Return what new and existing edits make of the old text, or None if they clash."""
        changes = []
        imports: list[Pattern] = []
        try:
            for shape in (*existing, *map(self._shape, edits)):
                changes += changes_for(match_shape(_NAME, shape, self.old), self.old)
                if isinstance(shape, EditShape):
                    imports += shape.imports
            if imports:
                changes += import_changes(imports, self.old, ())
        except SyntaxError:
            return None
        # The checks judge the new code, which no other anchor would change. They run on the patch.
        blocks, problems = rewrite(self.old, [share_of(_NAME, changes)], (), lambda _: ())
        if problems:
            return None
        return with_blocks(self.old, blocks)

    def _shape(self, keys: Keys) -> Shape:
        return shape_of(self.old.path, keys)

    def _result_was_there(self, shape: Shape) -> bool:
        """Return whether the old text has the new code too: a drift would then pass for a fix."""
        if not isinstance(shape, PatternEdit) or shape.action != "replace":
            return False
        return bool(find(self.old, find_scope(self.old, shape.scope), shape.code, shape.under))
