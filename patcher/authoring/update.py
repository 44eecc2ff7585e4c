"""Take further edits into a patch that exists, and keep all of it that still holds."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product, starmap

from patcher.authoring.forms import Form
from patcher.authoring.snapshot import Snapshot, result_of, without_blocks
from patcher.authoring.toml_text import Keys, PatchToml, Value
from patcher.authoring.trial import Trial
from patcher.authoring.wanted import Revision, Wanted, problems_of, quick_plan, source_of
from patcher.blocks.block import Block
from patcher.blocks.document import Document
from patcher.blocks.markers import find_markers
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import Fit, Match, State
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.discovery import Registry
from patcher.registry.load import PATCH_FILE
from patcher.registry.patch import Binding, Edit, EditShape, Patch, Shape
from patcher.registry.paths import OWN_FOLDER
from patcher.registry.schema import EditTable, PatchTable
from patcher.registry.textfile import parse_toml, read_bytes, read_text
from patcher.syntax.differences import Difference, differences
from patcher.syntax.source import Source
from patcher.syntax.text import decode, is_python, with_newlines

_WORD = re.compile(r"\w+")
_SAME_INSERTION = 0.5
"""A hand edit that adds this share of the words of an insertion is that insertion, reworked."""


@dataclass(frozen=True)
class OldPatch:
    """A patch before its update, and what it does to the base."""

    patch: Patch
    toml: str
    table: PatchTable
    files: Mapping[str, bytes]
    """The files of its folder that its `patch.toml` names."""
    made: Sequence[Match]
    """The matches of those parts that change the base. Any other part stays as it is."""
    outdated: Mapping[str, str]
    """The files whose blocks are not from this text of the patch, each with the text it gives."""

    @property
    def sources(self) -> dict[str, str]:
        """For each file that it adds or overlays, the name of the copy in its folder."""
        return {file.path: file.source for file in self.table.file}

    def shapes_in(self, path: str) -> list[Shape]:
        return [match.shape for match in self.made if match.shape and match.file == path]

    def has_need(self, path: str, keys: Keys) -> bool:
        """Return whether the patch says already that a name must be bound in a scope."""
        wanted = (keys.get("scope", ""), Binding(str(keys["binds"])))
        shapes = self.patch.shapes_by_file.get(path, ())
        return any((shape.scope, shape.anchor) == wanted for _, shape in shapes)

    def dropped_edits(self, forms: Mapping[str, Form]) -> list[Edit]:
        """Return the edits that change the base, and that no form keeps."""
        dropped = []
        for match in self.made:
            is_kept = match.file in forms and match.shape in forms[match.file].kept
            if isinstance(match.part, Edit) and not is_kept:
                dropped.append(match.part)
        return dropped

    def heirs(self, revision: Revision, form: Form, dropped: Collection[Edit]) -> dict[int, Edit]:
        """Return the dropped edit that a form's edit takes the place of, by the latter's index."""
        old = source_of(revision.path, revision.old or b"")
        trial = Trial(old, old, needs_evidence=False)
        rows_of_dropped = {}
        for match in self.made:
            if isinstance(match.part, Edit) and match.part in dropped and match.file == old.path:
                assert match.shape
                result = trial.result((), [_without_imports(match.shape)])
                rows_of_dropped[match.part] = _changed_rows(old, result)
        if not rows_of_dropped:
            return {}
        heirs: dict[int, Edit] = {}
        for index, keys in enumerate(form.edits):
            rows = _changed_rows(old, trial.result([keys]))
            near = []
            for edit, old_rows in rows_of_dropped.items():
                if any(starmap(_is_near, product(old_rows, rows))):
                    near.append(edit)
            for edit in near:
                if len(near) > 1 and self._own_fixed(edit):
                    raise self._would_lose(edit)
                if edit not in heirs.values():
                    heirs.setdefault(index, edit)
        return heirs

    def inherited(self, edit: Edit, keys: Keys) -> Keys:
        """Return the keys that a new edit takes over from the one that it takes the place of."""
        table = self._table_of(edit)
        inherited: dict[str, Value] = {}
        if table.name:
            inherited["name"] = table.name
        if fixed := self._own_fixed(edit):
            if "fixed" in keys or ("find_text" in keys) != bool(table.find_text):
                raise self._would_lose(edit)
            inherited["fixed"] = fixed
        return inherited

    def _own_fixed(self, edit: Edit) -> list[str]:
        """Return an edit's `fixed`, unless that only repeats its code, as `new` writes it."""
        table = self._table_of(edit)
        if table.fixed == [table.replace]:
            return []
        return table.fixed

    def _table_of(self, edit: Edit) -> EditTable:
        return self.table.edit[self.patch.edits.index(edit)]

    def remainder(
        self, forms: Mapping[str, Form], top: Keys, remade: Mapping[Edit, Keys]
    ) -> tuple[PatchToml, dict[str, bytes]]:
        """Return the `patch.toml` and the files without all that the forms say anew.

        `remade` has the new keys of those dropped edits that keep their table.
        """
        toml, files = PatchToml(self.toml), dict(self.files)
        dropped = self.dropped_edits(forms)
        self._refuse_unseen(forms, dropped)
        for index, edit in reversed(list(enumerate(self.patch.edits))):
            if edit in dropped and (len(edit.shapes) > 1 or edit.optional or edit.only_with):
                raise self._would_lose(edit)
            if edit in remade:
                toml.rewrite_table("edit", index, remade[edit])
            elif edit in dropped:
                toml.remove_table("edit", index)
        for index, whole in reversed(list(enumerate(self.patch.files))):
            if any(match.part is whole for match in self.made):
                toml.remove_table("file", index)
                files.pop(self.table.file[index].source, None)
        if self.table.diff:
            toml.remove_key("diff")
            del files[self.table.diff]
        for key, value in top.items():
            if key != "follows":
                toml.set_key(key, value)
            elif isinstance(value, list) and not self.patch.follows.issuperset(value):
                toml.set_key(key, list(dict.fromkeys(self.table.follows + value)))
        return toml, files

    def _refuse_unseen(self, forms: Mapping[str, Form], dropped: Collection[Edit]) -> None:
        """Stop rather than drop what was written into the patch after it was put in place."""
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
                    f"what it does to {match.file}. Run `patcher apply {self.patch.id}` first, or "
                    f"take that part out of {self.patch.path}. Nothing was written."
                )

    def _would_lose(self, edit: Edit) -> PatchFailed:
        return PatchFailed(
            f"Your change is in the code of `{edit.name}`, which also says what to do on other "
            f"releases. An update would lose that, so change the edit in {self.patch.path}. "
            "Nothing was written."
        )


def patch_to_update(patch_id: str, registry: Registry) -> Patch:
    """Return the patch with this ID. Raise CannotRun unless hand edits can say all that it does."""
    patch = registry.get(patch_id)
    has_diff = any(part.kind != "delete" for part in patch.diffs + patch.outside)
    if patch.built_in:
        why = "is built in. Make a patch of your own on top of it"
    elif patch.parameters:
        why = f"has parameters, of which an install shows only the values. Edit {patch.path}"
    elif has_diff or patch.path.name != PATCH_FILE:
        why = "is a diff. Turn it into anchors first, with `patcher new ID --from-diff`"
    else:
        return patch
    raise CannotRun(f"{patch_id} cannot be updated: it {why}.")


def standing_alone(patch: Patch) -> Patch:
    """Return a patch for a trial in which the code of those that it requires is plain text."""
    return replace(patch, requires=frozenset())


def as_hand_edit(target: Target, patch: Patch, registry: Registry) -> Snapshot:
    """Return the target as if the patch's blocks, edited or not, had been typed by hand."""
    inventory = Inventory(target)
    _refuse_followers(inventory, patch, registry)
    replaced: dict[str, bytes | None] = {}
    for path, document in inventory.documents.items():
        owners = {block.patch for block in document.blocks}
        owners.update(damage.patch for damage in document.damage)
        if patch.id not in owners:
            continue
        if f"/{OWN_FOLDER}/" in path:
            if document.damage:
                raise PatchFailed(
                    f"{path} was edited, and is only a copy of a helper of {patch.id}. Make the "
                    f"change in {patch.path.parent}, and run `patcher revert --force {patch.id}`."
                )
            replaced[path] = None
        elif is_python(path) and document.disk is not None:
            replaced[path] = _without_markers(document, patch.id)
        elif owners == {patch.id}:
            replaced.update(dict.fromkeys(undo.path for undo in document.undo_files))
        else:
            others = " ".join(sorted(owners - {patch.id}))
            raise PatchFailed(
                f"{path} has no markers to tell the lines of {patch.id} from those of others. "
                f"Run `patcher revert {others}` first."
            )
    return Snapshot(target, replaced)


def old_patch(patch: Patch, wanted: Wanted, inventory: Inventory) -> OldPatch:
    """Return what a patch does to the base, once it is clear that the target started from it."""
    planned = quick_plan(wanted.base, [standing_alone(patch)])
    if not planned.ok:
        lines = "".join(f"  {problem}\n" for problem in problems_of(planned))
        raise PatchFailed(
            f"{patch.id} does not fit {wanted.base.location}:\n{lines}"
            f"Nothing was written. Run `patcher rebase {patch.id}` first."
        )
    outdated = {}
    if patch.id in inventory.in_place():
        outdated = _outdated_files(planned, inventory, patch.id)
    else:
        for place in _changes_not_made(result_of(planned), wanted):
            raise PatchFailed(
                f"The target lacks what {patch.id} does at {place}, so an update would drop that. "
                f"Run `patcher apply {patch.id}` first. Nothing was written."
            )
    toml = with_newlines(read_text(patch.path))
    table = parse_toml(toml, patch.path, PatchTable)
    names = [*table.helpers, table.vet, table.diff, *(file.source for file in table.file)]
    files = {name: read_bytes(patch.path.parent / name) for name in filter(None, names)}
    made = [match for match in planned.outcomes[0].matches if match.fit is Fit.SITES]
    return OldPatch(patch, toml, table, files, made, outdated)


def _outdated_files(planned: Plan, inventory: Inventory, patch_id: str) -> dict[str, str]:
    """Return the text that a plan gives each file whose blocks in the target are from another."""
    outdated = {}
    for path, draft in planned.drafts.items():
        if not draft.blocks or f"/{OWN_FOLDER}/" in path:
            continue
        document = inventory.document(path)
        blocks = [block for block in document.blocks if block.patch == patch_id]
        is_same = _recipes(blocks) == _recipes(draft.blocks)
        # The lines of a block that was edited by hand say nothing of where it came from.
        if is_same and not document.damage:
            is_same = _words(blocks) == _words(draft.blocks)
        if not is_same:
            outdated[path] = with_newlines("".join(draft.lines or ()))
    return outdated


def _recipes(blocks: Sequence[Block]) -> set[str]:
    return {block.recipe for block in blocks}


def _words(blocks: Sequence[Block]) -> list[list[str]]:
    return ["".join(block.new).split() for block in blocks]


def _refuse_followers(inventory: Inventory, patch: Patch, registry: Registry) -> None:
    """Stop if the target holds a patch on top of this one, since its code would be taken too."""
    followers = [other for other in registry.patches.values() if patch.id in other.follows]
    for other in followers:
        if other.id in inventory.in_place():
            raise PatchFailed(
                f"{other.id} is in place on top of {patch.id}. Run `patcher revert {other.id}` "
                "first, and apply it again afterwards."
            )
        if other.parameters:
            continue
        planned = quick_plan(without_blocks(inventory), [standing_alone(other)])
        if planned.outcomes[0].state is State.UPSTREAM:
            raise PatchFailed(
                f"The target holds the edit of {other.id}, which follows {patch.id}. Put both in "
                f"place with `patcher new {other.id} --update --apply`, and revert {other.id}."
            )


def _without_markers(document: Document, patch_id: str) -> bytes:
    lines, codec = decode(document.path, document.disk or b"")
    rows = {mark.row for mark in find_markers(document.path, lines) if mark.patch == patch_id}
    return codec.encode([line for row, line in enumerate(lines) if row not in rows])


def _changes_not_made(result: Snapshot, wanted: Wanted) -> Iterator[str]:
    """Yield each place where the patch changes the base, and the hand edit changes nothing."""
    for path, patched in result.replaced.items():
        old, edited = wanted.base.read(path), wanted.edited.read(path)
        if patched == old or f"/{OWN_FOLDER}/" in path:
            continue
        if edited == old:
            yield path
        base, by_hand, by_patch = (source_of(path, data or b"") for data in (old, edited, patched))
        hand_edits = differences(base.lines, by_hand.lines)
        for rows, new_rows in differences(base.lines, by_patch.lines):
            # The same insertion may be placed on either side of some blank lines.
            near = [hand_edit for hand_edit in hand_edits if _is_near(rows, hand_edit[0])]
            inserted = set()
            if not rows:
                inserted = _added_words(base, by_patch, [(rows, new_rows)])
            shared = inserted & _added_words(base, by_hand, near)
            if not near or len(shared) < _SAME_INSERTION * len(inserted):
                yield f"{path}:{rows.start + 1}"


def _added_words(old: Source, new: Source, differing: Iterable[Difference]) -> set[str]:
    """Return the words that a text gains in some of the stretches in which it differs."""
    words = Counter[str]()
    for old_rows, new_rows in differing:
        words.update(_WORD.findall("".join(new.lines[new_rows.start : new_rows.stop])))
        words.subtract(_WORD.findall("".join(old.lines[old_rows.start : old_rows.stop])))
    return set(+words)


def _without_imports(shape: Shape) -> Shape:
    if isinstance(shape, EditShape):
        return replace(shape, imports=())
    return shape


def _changed_rows(old: Source, new: Source | None) -> list[range]:
    if new is None:
        return []
    return [rows for rows, _ in differences(old.lines, new.lines)]


def _is_near(one: range, other: range) -> bool:
    if one:
        return one.start < other.stop and other.start < one.stop
    return other.start - 2 <= one.start <= other.stop + 2
