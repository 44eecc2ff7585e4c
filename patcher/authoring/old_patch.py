"""A `patch.toml` that is about to be changed: what it does now, and which of it stays."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product, starmap
from pathlib import Path

from patcher.authoring.forms import Form
from patcher.authoring.old_diff import OldDiff
from patcher.authoring.snapshot import drafted
from patcher.authoring.toml_text import Keys, Value
from patcher.authoring.trial import Trial
from patcher.authoring.wanted import ChangedFile, source_of
from patcher.engine.outcome import Fit, Kind, Match
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import PatchFailed
from patcher.registry.patch import Binding, Edit, EditShape, FileDiff, Patch, Shape, WholeFile
from patcher.registry.paths import OWN_FOLDER
from patcher.registry.schema import EditTable, PatchTable
from patcher.registry.textfile import parse_toml, read_bytes, read_text
from patcher.syntax.differences import differences, exact_differences, shared
from patcher.syntax.pattern import Pattern
from patcher.syntax.source import Source
from patcher.syntax.text import with_newlines

ACTIONS = ("replace", "before", "after", "append")
_SAME_CODE = 0.6
"""New code that is this much like an edit's is that edit, made again in another place."""


@dataclass(frozen=True)
class OldPatch:
    """A patch before it is changed, and what it does to the code that the new text is for."""

    patch: Patch
    toml: str
    table: PatchTable
    files: Mapping[str, bytes]
    """The files of its folder that its `patch.toml` names."""
    made: Sequence[Match]
    """The matches of those parts that change the code. Any other part stays as it is."""
    stuck: Sequence[Match]
    """The matches of the edits and whole files that do not fit."""
    diff: OldDiff | None
    earlier: Target | None = None
    """Older code that the stuck edits fit, and that they are to go on fitting."""
    was_shown: bool = False
    """Whether the author has had the stuck edits before their eyes, and so may have dropped one."""
    outdated: Mapping[str, str] = field(default_factory=dict)
    """The files whose blocks are not from this text of the patch, each with the text it gives."""

    @property
    def stuck_edits(self) -> dict[Edit, Match]:
        return {match.part: match for match in self.stuck if isinstance(match.part, Edit)}

    def whole_file(self, path: str) -> int | None:
        """Return the index of the `[[file]]` for a path, if there is one."""
        paths = [whole.file for whole in self.patch.files]
        return paths.index(path) if path in paths else None

    def shapes_in(self, path: str) -> list[Shape]:
        return [match.shape for match in self.made if match.shape and match.file == path]

    def importing_in(self, path: str) -> list[Shape]:
        """Return the stuck edits that bring imports, which their new variants can inherit."""
        shapes: list[Shape] = []
        for match in self.stuck:
            is_here = match.file == path and not match.found
            if is_here and isinstance(match.shape, EditShape) and match.shape.imports:
                shapes.append(match.shape)
        return shapes

    def has_need(self, path: str, keys: Keys) -> bool:
        """Return whether the patch says already that a name must be bound in a scope."""
        wanted = (keys.get("scope", ""), Binding(str(keys["binds"])))
        shapes = self.patch.shapes_by_file.get(path, ())
        return any((shape.scope, shape.anchor) == wanted for _, shape in shapes)

    def dropped_edits(self, forms: Mapping[str, Form]) -> dict[Edit, Match]:
        """Return the edits that change the code, and that no form keeps."""
        dropped = {}
        for match in self.made:
            is_kept = match.file in forms and match.shape in forms[match.file].kept
            if isinstance(match.part, Edit) and not is_kept:
                dropped[match.part] = match
        return dropped

    def heirs(
        self, changes: Sequence[ChangedFile], forms: Mapping[str, Form]
    ) -> dict[tuple[str, int], Edit]:
        """Return the old edit that each new one takes the place of, by its file and its index."""
        dropped = self.dropped_edits(forms)
        heirs = {}
        for changed in changes:
            for index, edit in self._heirs_in(changed, forms[changed.path], dropped).items():
                heirs[changed.path, index] = edit
        pairs = []
        for (edit, match), (path, form) in product(self.stuck_edits.items(), forms.items()):
            for index, keys in enumerate(form.edits):
                if (likeness := self._likeness(match, path, keys)) is not None:
                    pairs.append((likeness, (path, index), edit))
        for _, place, edit in sorted(pairs, key=lambda pair: -pair[0]):
            if place not in heirs and edit not in heirs.values():
                heirs[place] = edit
        return heirs

    def _likeness(self, stuck: Match, path: str, keys: Keys) -> float | None:
        """Return how much a new edit is like a stuck one, or None if it is not to stand for it."""
        old_code = ""
        if isinstance(stuck.shape, EditShape):
            old_code = text_of(stuck.shape.code)
        new_code = "".join(str(keys.get(action, "")) for action in ACTIONS)
        likeness = _share_of_words(old_code, new_code)
        has_file = path == stuck.file
        has_scope = keys.get("scope", "") == stuck.scope
        if self.was_shown or (has_file and has_scope) or likeness >= _SAME_CODE:
            return likeness + (has_file + has_scope) / 4
        return None

    def _heirs_in(
        self, changed: ChangedFile, form: Form, dropped: Mapping[Edit, Match]
    ) -> dict[int, Edit]:
        """Return the dropped edit that changed the same rows as a new one, by that one's index."""
        old = source_of(changed.path, changed.old or b"")
        trial = Trial(old, old, needs_evidence=False)
        rows_of_dropped = {}
        for edit, match in dropped.items():
            if match.shape and match.file == old.path:
                result = trial.result((), [_without_imports(match.shape)])
                rows_of_dropped[edit] = _changed_rows(old, result)
        if not rows_of_dropped:
            return {}
        heirs: dict[int, Edit] = {}
        for index, keys in enumerate(form.edits):
            rows = _changed_rows(old, trial.result([keys]))
            near = []
            for edit, old_rows in rows_of_dropped.items():
                if any(starmap(is_near, product(old_rows, rows))):
                    near.append(edit)
            for edit in near:
                if len(near) > 1 and self.own_fixed(edit):
                    raise self.would_lose(edit)
                if edit not in heirs.values():
                    heirs.setdefault(index, edit)
        return heirs

    def with_parameters(self, edit: Edit, keys: Keys) -> Keys:
        """Return a new edit with `$name` again wherever the old one had a parameter."""
        table = self.table_of(edit)
        written = [str(getattr(t, key) or "") for t in (table, *table.variant) for key in ACTIONS]
        keys = dict(keys)
        for name, value in self.patch.values.items():
            uses = max(len(re.findall(rf"\${name}\b", code)) for code in written)
            if not uses:
                continue
            action = next(action for action in ACTIONS if action in keys)
            spellings = "|".join(map(re.escape, {repr(value), repr(value).replace("'", '"')}))
            code, found = re.subn(
                rf"(?<![\w.])({spellings})(?![\w.])", f"${name}", str(keys[action])
            )
            if found != uses or "find_text" in keys:
                raise PatchFailed(
                    f"`{edit.name}` has the parameter `{name}`, and it is not clear where in your "
                    f"code that goes. Make the change in {self.patch.path}. Nothing was written."
                )
            keys[action] = code
        return keys

    def own_fixed(self, edit: Edit) -> list[str]:
        """Return an edit's `fixed`, unless that only repeats its code, as `new` writes it."""
        table = self.table_of(edit)
        if table.fixed == [table.replace]:
            return []
        return table.fixed

    def inherited(self, edit: Edit, keys: Keys) -> Keys:
        """Return the keys that a new edit takes over from the one whose table it gets."""
        table = self.table_of(edit)
        inherited: dict[str, Value] = {}
        for key in ("name", "optional", "only_with"):
            if key in table.model_fields_set:
                inherited[key] = getattr(table, key)
        if len(table.file) > 1 and keys["file"] in table.file:
            inherited["file"] = table.file
        if fixed := self.own_fixed(edit):
            if "fixed" in keys or ("find_text" in keys) != bool(table.find_text):
                raise self.would_lose(edit)
            inherited["fixed"] = fixed
        return inherited

    def table_of(self, edit: Edit) -> EditTable:
        return self.table.edit[self.patch.edits.index(edit)]

    def unused_files(self, paths: Collection[str]) -> Iterator[int]:
        """Yield the index of each `[[file]]` that changes the code, and is not among the paths."""
        for match in (*self.made, *self.stuck):
            if isinstance(match.part, WholeFile) and match.file not in paths:
                yield self.patch.files.index(match.part)

    def refuse_unseen(self, forms: Mapping[str, Form]) -> None:
        """Stop rather than drop what was written into the patch after it was put in place."""
        dropped = self.dropped_edits(forms)
        for match in self.made:
            if match.file not in self.outdated:
                continue
            if isinstance(match.part, Edit):
                is_lost = match.part in dropped
            else:
                form = forms.get(match.file)
                is_lost = form is None or form.text != self.outdated[match.file]
            if is_lost:
                raise PatchFailed(
                    f"{self.patch.id} is not in place as it is written, so an update would drop "
                    f"what it does to {match.file}. Take that part out of {self.patch.path}, or "
                    f"make your change with `patcher edit {self.patch.id}`. Nothing was written."
                )

    def would_lose(self, edit: Edit) -> PatchFailed:
        return PatchFailed(
            f"Your change is in the code of `{edit.name}`, which also says what to do on other "
            f"releases. An update would lose that, so change the edit in {self.patch.path}. "
            "Nothing was written."
        )


def old_patch(planned: Plan, patch_id: str) -> OldPatch:
    """Return a `patch.toml` as it is on disk, with what it does in a plan that has it alone."""
    outcome = planned.by_id[patch_id]
    patch = outcome.patch
    assert patch
    toml = with_newlines(read_text(patch.path))
    table = parse_toml(toml, patch.path, PatchTable)
    names = [*table.helpers, table.vet, table.diff, *(file.source for file in table.file)]
    files = {name: read_bytes(patch.path.parent / name) for name in filter(None, names)}
    missed = [problem.part for problem in outcome.problems if problem.kind is Kind.MISS]
    stuck = [match for match in outcome.matches if match.part in missed]
    made = [match for match in outcome.matches if match.fit is Fit.SITES and match not in stuck]
    stuck = [match for match in stuck if not isinstance(match.part, FileDiff)]
    diff = None
    if patch.diff_path:
        diff = old_diff(planned, patch_id, patch.diff_path)
    return OldPatch(patch, toml, table, files, made, stuck, diff)


def old_diff(planned: Plan, patch_id: str, path: Path) -> OldDiff:
    """Return a patch's diff as it is on disk, with what it does in a plan that has it alone."""
    outcome = planned.by_id[patch_id]
    assert outcome.patch
    parts = outcome.patch.diffs
    result = drafted(planned).replaced
    given = {part.file: result[part.file] for part in parts if part.file in result}
    stuck = set()
    for problem in outcome.problems:
        if problem.kind is Kind.MISS and isinstance(problem.part, FileDiff):
            stuck.add(problem.part.file)
    # A diff that has to be mended also loses the files in which upstream has made its change.
    if stuck:
        stuck.update(part.file for part in parts if part.file not in given)
    return OldDiff(path, read_text(path), parts, given, stuck)


def is_helper(path: str) -> bool:
    return f"/{OWN_FOLDER}/" in path


def is_near(one: range, other: range) -> bool:
    if one:
        return one.start < other.stop and other.start < one.stop
    return other.start - 2 <= one.start <= other.stop + 2


def text_of(code: Pattern | str) -> str:
    return code if isinstance(code, str) else code.text


def _share_of_words(one: str, other: str) -> float:
    """Return which share of their words two texts have in common, in the same order."""
    words, other_words = re.findall(r"\w+", one), re.findall(r"\w+", other)
    common = shared(exact_differences(words, other_words), len(words))
    return 2 * sum(len(rows) for rows, _ in common) / (len(words) + len(other_words) or 1)


def _without_imports(shape: Shape) -> Shape:
    if isinstance(shape, EditShape):
        return replace(shape, imports=())
    return shape


def _changed_rows(old: Source, new: Source | None) -> list[range]:
    if new is None:
        return []
    return [rows for rows, _ in differences(old.lines, new.lines)]
