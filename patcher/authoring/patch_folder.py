"""Put together the files of a `patch.toml` that makes a wanted change."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from patcher.authoring.forms import Form, Forms
from patcher.authoring.old_diff import OldDiff
from patcher.authoring.old_patch import OldPatch, is_helper
from patcher.authoring.toml_text import Keys, PatchToml, Value, toml_table
from patcher.authoring.variants import Variants
from patcher.authoring.wanted import ChangedFile, Wanted, quick_plan, standing_alone
from patcher.engine.outcome import Outcome, State
from patcher.engine.target import Target
from patcher.errors import PatchFailed
from patcher.registry.load import PATCH_FILE, parse_patch
from patcher.registry.patch import Edit, Patch
from patcher.registry.textfile import FORMAT
from patcher.syntax.source import Source, unparsable
from patcher.syntax.text import is_python

_DELETIONS = "deletions.diff"
_MOST_SHUNNED = 8
"""How many anchors of a file are passed over in search of one that the older code lacks."""
_README = """\
# {id}

## The fault

What goes wrong without this patch, and how to see it happen.

## The change

Why this mends it. Made from {package} {version}.

## Upstream

The issue or pull request, if there is one, and when this patch can go.
"""


class CannotBeMade(PatchFailed):
    """No patch gives the wanted code."""

    def __init__(self, patch: str, problems: Sequence[str], advice: str = "") -> None:
        self.problems = problems
        lines = "".join(f"  {problem}\n" for problem in problems)
        super().__init__(f"{patch} cannot be made:\n{lines}Nothing was written. {advice}".rstrip())


@dataclass(frozen=True)
class PatchFolder:
    """A patch in memory. Nothing has checked it on its base yet."""

    patch: Patch
    files: Mapping[str, bytes]
    """The patch's own files, by their paths in its folder."""
    forms: Mapping[str, Form]
    on_edited: State


@dataclass(frozen=True)
class _NewEdit:
    file: str
    index: int
    """Its index among the edits of that file's form."""
    keys: Keys
    replaces: Edit | None
    """The edit of the patch's earlier text whose table it goes into."""

    def is_named(self, name: str) -> bool:
        return name == self.keys["name"] or (
            self.replaces is not None and name == self.replaces.name
        )


@dataclass
class _Texts:
    """A patch's `patch.toml` and its other files, as they are put together."""

    toml: PatchToml
    files: dict[str, bytes] = field(default_factory=dict)

    def all_files(self) -> dict[str, bytes]:
        return {**self.files, PATCH_FILE: self.toml.text.encode()}


def make_folder(
    patch_id: str,
    wanted: Wanted,
    old: OldPatch | None = None,
    *,
    keep_comments: bool = False,
    type_check: bool = True,
) -> PatchFolder:
    """Return the patch for a change. `old` is its earlier text, of which all stays that holds."""
    choices = {changed.path: _choices(changed, old, keep_comments) for changed in wanted.changes}
    forms = _best_forms(patch_id, choices)

    # Each round shuns an anchor, gives an edit a `fixed` or gives a file a later form, so they end.
    while True:
        edits = _new_edits(wanted, forms, old)
        if old and (path := _shun_a_double(edits, forms, choices, Variants(old, wanted.base))):
            forms[path] = choices[path].best(forms[path].rank)
            continue
        texts = _put_together(patch_id, wanted, forms, edits, old, type_check)
        patch = _loaded(patch_id, texts, old, wanted.base.package)
        # The edited target may have no helpers, and then the patch would not read as made.
        without_helpers = replace(standing_alone(patch), helpers={})
        on_edited = quick_plan(wanted.edited, [without_helpers]).outcomes[0]
        doubted = _doubted_edits(on_edited, edits)
        if not doubted:
            return PatchFolder(patch, texts.all_files(), forms, on_edited.state)
        for path, indexes in doubted.items():
            forms[path] = choices[path].clearer(forms[path], indexes)


def readme_of(patch_id: str, base: Target) -> bytes:
    """Return a README for the author to fill in."""
    version = base.version(base.package) or "of no known version"
    return _README.format(id=patch_id, package=base.package, version=version).encode()


def _choices(changed: ChangedFile, old: OldPatch | None, keep_comments: bool) -> Forms:
    """Return the forms that a file's change can take. One that the patch has for it stays."""
    path = changed.path
    if is_helper(path):
        return Forms(changed, way="helper")
    if old is None:
        return Forms(changed, keep_comments)
    if old.whole_file(path) is not None:
        return Forms(changed, way="overlay")
    if old.diff:
        changes_code = any(part.kind != "delete" for part in old.diff.parts)
        if changes_code and (path in old.diff.files or not old.patch.edits):
            return Forms(changed, way="diff")
    return Forms(changed, keep_comments, old.shapes_in(path), old.importing_in(path))


def _best_forms(patch_id: str, choices: Mapping[str, Forms]) -> dict[str, Form]:
    forms = {}
    unreadable = []
    for path, choice in choices.items():
        try:
            forms[path] = choice.best()
        except SyntaxError as error:
            unreadable.append(unparsable(Source(path, ()), error))
    if unreadable:
        raise CannotBeMade(patch_id, unreadable)
    return forms


def _shun_a_double(
    edits: Sequence[_NewEdit],
    forms: Mapping[str, Form],
    choices: dict[str, Forms],
    variants: Variants,
) -> str:
    """Shun one anchor that would compete with an old variant, and return its file, if any."""
    for edit in edits:
        choice = choices[edit.file]
        if edit.replaces and len(choice.shunned) < _MOST_SHUNNED:
            keys = forms[edit.file].edits[edit.index]
            if variants.doubles(edit.replaces, edit.file, keys):
                choices[edit.file] = replace(choice, shunned=(*choice.shunned, keys))
                return edit.file
    return ""


def _doubted_edits(on_edited: Outcome, edits: Sequence[_NewEdit]) -> dict[str, set[int]]:
    """Return, by file, the indexes of the new edits that do not surely read as made."""
    doubted = defaultdict(set)
    for problem in (*on_edited.problems, *on_edited.warnings):
        for edit in edits:
            if isinstance(problem.part, Edit) and edit.is_named(problem.part.name):
                doubted[edit.file].add(edit.index)
    return doubted


def _loaded(patch_id: str, texts: _Texts, old: OldPatch | None, package: str) -> Patch:
    path = old.patch.path if old else Path(patch_id, PATCH_FILE)
    patch = parse_patch(texts.toml.text, path, package=package, files=texts.all_files())
    if old is None:
        return patch
    # Other patches' `precedes`, and a series, are part of the order too.
    follows = patch.follows | old.patch.follows
    return replace(patch.bind(old.patch.values), follows=follows, older=old.patch.older)


def _new_edits(wanted: Wanted, forms: Mapping[str, Form], old: OldPatch | None) -> list[_NewEdit]:
    edits = []
    taken_names = set()
    heirs = {}
    if old:
        taken_names = {edit.name for edit in old.patch.edits}
        heirs = old.heirs(wanted.changes, forms)
    for path, form in forms.items():
        for index, keys in enumerate(form.edits):
            table = {"name": _name(path, keys, taken_names), "file": path, **_laid_out(path, keys)}
            replaces = heirs.get((path, index))
            if not (old and replaces and old.table_of(replaces).name):
                taken_names.add(str(table["name"]))
            elif replaces:
                table["name"] = replaces.name
            edits.append(_NewEdit(path, index, table, replaces))
    return edits


def _put_together(
    patch_id: str,
    wanted: Wanted,
    forms: Mapping[str, Form],
    edits: Sequence[_NewEdit],
    old: OldPatch | None,
    type_check: bool,
) -> _Texts:
    if old is None:
        toml = PatchToml(toml_table("", {"format": FORMAT}))
        texts = _Texts(toml, {"README.md": readme_of(patch_id, wanted.base)})
    else:
        old.refuse_unseen(forms)
        texts = _Texts(PatchToml(old.toml), dict(old.files))
    _set_top_keys(texts.toml, wanted, old, type_check)
    _set_diff(texts, wanted, forms, old)
    _set_helpers(texts, wanted, old)
    _set_edits(texts.toml, wanted, forms, edits, old)
    _set_whole_files(texts, wanted, forms, old)
    for path, form in forms.items():
        for keys in form.needs:
            if not (old and old.has_need(path, keys)):
                texts.toml.add_table("need", {"file": path, **keys})
    return texts


def _set_top_keys(toml: PatchToml, wanted: Wanted, old: OldPatch | None, type_check: bool) -> None:
    given: dict[str, Value] = {
        "summary": wanted.summary,
        "origin": wanted.origin,
        "merged": wanted.merged,
        "follows": list(wanted.follows),
    }
    if old and old.patch.follows.issuperset(wanted.follows):
        del given["follows"]
    elif old:
        given["follows"] = list(dict.fromkeys([*old.table.follows, *wanted.follows]))
    for key, value in given.items():
        if value:
            toml.set_key(key, value)
    if not type_check:
        toml.set_key("type_check", False)


def _set_edits(
    toml: PatchToml,
    wanted: Wanted,
    forms: Mapping[str, Form],
    edits: Sequence[_NewEdit],
    old: OldPatch | None,
) -> None:
    further = [edit.keys for edit in edits if not edit.replaces]
    for keys in further:
        toml.add_table("edit", keys)
    if old:
        variants = Variants(old, wanted.base)
        for index, keys in enumerate(further, len(old.patch.edits)):
            variants.exempt_older_code(toml, index, keys)
        variants.write(toml, {edit.replaces: edit.keys for edit in edits if edit.replaces}, forms)


def _set_diff(
    texts: _Texts, wanted: Wanted, forms: Mapping[str, Form], old: OldPatch | None
) -> None:
    """Write the patch's diff, which is the only way to delete a file."""
    changes = [each for each in wanted.changes if forms[each.path].way in ("diff", "deleted")]
    if old and old.diff:
        name = old.diff.path.relative_to(old.patch.path.parent).as_posix()
        text = old.diff.giving(changes)
        if not changes and text != old.diff.text:
            texts.toml.remove_key("diff")
            del texts.files[old.table.diff or name]
        elif text != old.diff.text:
            texts.files[name] = text.encode()
    elif changes:
        name = _free_name(_DELETIONS, old)
        texts.toml.set_key("diff", name)
        texts.files[name] = OldDiff(Path(name)).giving(changes).encode()


def _set_helpers(texts: _Texts, wanted: Wanted, old: OldPatch | None) -> None:
    known = old.table.helpers if old else []
    names = list(known)
    for changed in wanted.changes:
        if is_helper(changed.path) and changed.new is not None:
            name = changed.path.split("/", 2)[2]
            texts.files[name] = changed.new
            if name not in names:
                names.append(name)
    if names != known:
        texts.toml.set_key("helpers", names)


def _set_whole_files(
    texts: _Texts, wanted: Wanted, forms: Mapping[str, Form], old: OldPatch | None
) -> None:
    """Write each file that is added or overlaid. A table that the patch has for it stays."""
    whole = [each for each in wanted.changes if forms[each.path].way in ("added", "overlay")]
    for changed in whole:
        base = None
        if changed.old is not None:
            base = hashlib.sha256(changed.old).hexdigest()
        index = old.whole_file(changed.path) if old else None
        if old and index is not None:
            source = old.table.file[index].source
            if not any(match.part is old.patch.files[index] for match in old.made):
                texts.toml.set_table_key("file", index, "base", base)
        else:
            source = _free_name(f"files/{changed.path}", old)
            keys = {"path": changed.path, "source": source}
            texts.toml.add_table("file", {**keys, "base": base} if base else keys)
        texts.files[source] = changed.new or b""
    if old:
        in_use = {*wanted.left_out, *(changed.path for changed in whole)}
        for index in sorted(old.unused_files(in_use), reverse=True):
            texts.toml.remove_table("file", index)
            texts.files.pop(old.table.file[index].source, None)


def _free_name(wanted: str, old: OldPatch | None) -> str:
    """Return a name for a new file of the patch, with a number if its folder has that one."""
    path = name = PurePosixPath(wanted)
    number = 1
    while old and (old.patch.path.parent / name).exists():
        number += 1
        name = path.with_stem(f"{path.stem}-{number}")
    return str(name)


def _name(path: str, keys: Keys, taken: Collection[str]) -> str:
    """Name an edit after its scope or its file, with a number if that name is taken."""
    *owners, name = str(keys.get("scope", "")).split(".")
    if owners and name.startswith("__"):
        name = f"{owners[-1]}_{name}"
    name = name or PurePosixPath(path).stem
    # Edits with no name are called `edit-1`, `edit-2` and so on.
    if name == "edit":
        name = ""
    stem = name = "_".join(re.findall(r"[A-Za-z0-9]+", name))[:80] or "change"
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return name


def _laid_out(path: str, keys: Keys) -> Keys:
    """End a pattern of several lines with a newline, so that its closing quotes stand alone."""
    if "find_text" in keys or not is_python(path):
        return keys
    laid_out = dict(keys)
    for key, value in keys.items():
        if isinstance(value, str) and "\n" in value:
            laid_out[key] = f"{value}\n"
    return laid_out
