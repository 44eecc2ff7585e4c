"""Write new edits into the tables of the old ones, so that older code goes on fitting."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from patcher.authoring import quoting
from patcher.authoring.forms import Form
from patcher.authoring.old_patch import OldPatch, is_near
from patcher.authoring.toml_text import Keys, PatchToml, Value
from patcher.authoring.trial import shape_of
from patcher.authoring.wanted import source_of
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit, Match
from patcher.engine.target import Target
from patcher.errors import PatchFailed
from patcher.registry.patch import Edit, EditShape, FixedShape, Shape
from patcher.syntax.differences import differences
from patcher.syntax.pattern import BadPattern, parse_pattern
from patcher.syntax.source import Source
from patcher.syntax.text import is_python
from patcher.syntax.tree import DEFINITIONS

_UNSET: Keys = {"scope": "", "under": [], "imports": [], "fixed": [], "count": 1}
"""What a variant has to say in order not to inherit a key."""


@dataclass(frozen=True)
class Variants:
    """The edits of an old patch, on their way to the code of `target`."""

    old: OldPatch
    target: Target

    def doubles(self, edit: Edit, path: str, keys: Keys) -> bool:
        """Return whether a new variant would have a site in the older code, beside the old one."""
        stuck = self.old.stuck_edits.get(edit)
        if stuck is None or stuck.found:
            return False
        return self._match_earlier(shape_of(path, keys)).has_anchor

    def write(self, toml: PatchToml, heirs: Mapping[Edit, Keys], forms: Mapping[str, Form]) -> None:
        """Give each edit that does not stay as it is its new keys, or take it out."""
        dropped = self.old.dropped_edits(forms)
        stuck = self.old.stuck_edits
        for index, edit in reversed(list(enumerate(self.old.patch.edits))):
            if edit in heirs:
                match = dropped.get(edit) or stuck[edit]
                self._write_heir(toml, index, match, heirs[edit], forms)
            elif edit in stuck:
                self._give_up(toml, index, edit)
            elif edit in dropped and len(edit.shapes) > 1:
                raise self.old.would_lose(edit)
            elif edit in dropped:
                toml.remove_table("edit", index)

    def exempt_older_code(self, toml: PatchToml, index: int, keys: Keys) -> None:
        """Let an edit that the bump has added pass on the older code, where it has no site."""
        earlier = self.old.earlier
        if not earlier or self._match_earlier(shape_of(str(keys["file"]), keys)).has_anchor:
            return
        for edit in self.old.stuck_edits:
            if site := self._earlier_site(edit):
                mark = _mark(_source(earlier, site.file), site.covered, self.target)
                if mark:
                    resets = {key: _UNSET[key] for key in ("scope", "under") if key in keys}
                    toml.add_variant("edit", index, None, {**resets, **mark}, label_of(earlier))
                    return

    def _write_heir(
        self, toml: PatchToml, index: int, match: Match, keys: Keys, forms: Mapping[str, Form]
    ) -> None:
        edit = self.old.patch.edits[index]
        path = str(keys["file"])
        # Only one variant may have a site, so an old shape that would compete has to make way.
        rival = match if match.has_anchor else None
        if self.doubles(edit, path, keys):
            rival = self._earlier_site(edit)
        keys = self.old.with_parameters(edit, keys)
        if isinstance(match.shape, EditShape) and match.shape in forms[path].kept:
            keys = {**keys, "imports": [pattern.text for pattern in match.shape.imports]}
        if rival is None:
            toml.add_variant(
                "edit", index, None, self._as_variant(edit, keys), label_of(self.target)
            )
        elif rival.shape and rival.shape.variant is not None:
            toml.rewrite_table("edit", index, self._as_variant(edit, keys), rival.shape.variant)
        else:
            toml.rewrite_table("edit", index, {**keys, **self.old.inherited(edit, keys)})

    def _give_up(self, toml: PatchToml, index: int, edit: Edit) -> None:
        """Record that the target needs no change where a stuck edit was, or else take that out."""
        if not self.old.was_shown:
            name = self.old.patch.id
            raise PatchFailed(
                f"`{edit.name}` of {name} does not fit, and none of your edits takes its place. "
                f"Make it again, or run `patcher edit {name}`. Nothing was written."
            )
        earlier, site = self.old.earlier, self._earlier_site(edit)
        if earlier and site and not self.old.stuck_edits[edit].found:
            before, now = _source(earlier, site.file), _source(self.target, site.file)
            rows: list[int] = []
            for old_rows, new_rows in differences(before.lines, now.lines):
                if any(is_near(old_rows, range(row, row + 1)) for row in site.covered):
                    rows += new_rows
            if mark := _mark(now, rows, earlier):
                variant = self._as_variant(edit, mark)
                toml.add_variant("edit", index, None, variant, label_of(self.target))
                return
        toml.remove_table("edit", index)

    def _as_variant(self, edit: Edit, keys: Keys) -> Keys:
        """Return what a variant of an edit must say in order to have exactly these keys."""
        table = self.old.table_of(edit)
        unset = dict(_UNSET)
        if self.old.own_fixed(edit) and ("find_text" in keys) == bool(table.find_text):
            del unset["fixed"]
        variant: dict[str, Value] = {}
        for key, value in {"file": "", **unset, **keys}.items():
            if key == "file":
                is_inherited = table.file == [value]
            elif key in unset and key in table.model_fields_set:
                is_inherited = getattr(table, key) == value and not (key == "fixed" and value)
            else:
                is_inherited = key == "name" or value == unset.get(key)
            if not is_inherited:
                variant[key] = value
        return variant

    def _earlier_site(self, edit: Edit) -> Match | None:
        matches = map(self._match_earlier, edit.shapes)
        return next((match for match in matches if match.fit is Fit.SITES), None)

    def _match_earlier(self, shape: Shape) -> Match:
        source = None
        if self.old.earlier and self.old.earlier.read(shape.file) is not None:
            source = _source(self.old.earlier, shape.file)
        return match_shape("", shape, source)


def label_of(target: Target) -> str:
    return f"{target.package} {target.version(target.package) or 'of no known version'}"


def _source(target: Target, path: str) -> Source:
    return source_of(path, target.read(path) or b"")


def _mark(source: Source, rows: Sequence[int], other: Target) -> Keys | None:
    """Return the keys of a `fixed` that finds the code at some rows, and nothing in other code."""
    elsewhere = _source(other, source.path)
    for scope, text in _quotes(source, set(rows)):
        try:
            fixed = parse_pattern(text) if is_python(source.path) else text
        except BadPattern:
            continue
        shape = FixedShape(file=source.path, scope=scope, fixed=(fixed,))
        fits = [match_shape("", shape, side).fit is Fit.FIXED for side in (source, elsewhere)]
        if fits == [True, False]:
            return {"file": source.path, **({"scope": scope} if scope else {}), "fixed": [text]}
    return None


def _quotes(source: Source, rows: set[int]) -> Iterator[tuple[str, str]]:
    """Yield the scope and the text of each statement or header that has one of the rows."""
    if not is_python(source.path):
        yield from (("", source.lines[row]) for row in sorted(rows) if source.lines[row].strip())
        return

    def walk(parent: ast.AST, scope: str) -> Iterator[tuple[str, str]]:
        for node in ast.iter_child_nodes(parent):
            if not isinstance(node, quoting.Statement) or rows.isdisjoint(source.rows(node)):
                continue
            if isinstance(node, DEFINITIONS):
                yield from walk(node, f"{scope}.{node.name}".removeprefix("."))
            elif hasattr(node, "body"):
                yield from walk(node, scope)
                if quoting.has_header(node):
                    yield scope, quoting.header(source, node)
            else:
                yield scope, quoting.statements(source, [node])

    yield from walk(source.tree, "")
