"""Make the files of a new patch from edited files, and prove that it reproduces them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from patcher.authoring.forms import Form, Forms
from patcher.authoring.snapshot import result_of
from patcher.authoring.toml_text import Keys, PatchToml, Value, toml_table
from patcher.authoring.update import OldPatch, standing_alone
from patcher.authoring.wanted import (
    Revision,
    Wanted,
    lost_comments,
    problems_of,
    quick_plan,
    source_of,
)
from patcher.checks import checked_plan
from patcher.checks.merged import would_refuse_copies
from patcher.checks.stale_caches import stale_caches
from patcher.engine.outcome import Outcome, State
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import PatchFailed
from patcher.registry.load import PATCH_FILE, parse_patch
from patcher.registry.patch import Edit, EditShape, Patch, Selection
from patcher.registry.textfile import FORMAT
from patcher.syntax.source import Source, unparsable
from patcher.syntax.text import is_python

_DELETIONS = "deletions.diff"
_README = """\
# {id}

## The fault

What goes wrong without this patch, and how to see it happen.

## The change

Why this mends it. Made from {package} {version}.

## Upstream

The issue or pull request, if there is one, and when this patch can go.
"""


@dataclass(frozen=True)
class NewPatch:
    patch: Patch
    files: Mapping[str, bytes]
    """The patch's own files, by their paths in its folder."""
    ways: Mapping[str, str]
    """How the patch changes each file of the target: `patterns`, `text`, `overlay` and so on."""
    on_base: Outcome
    on_edited: State
    lost_comments: Sequence[str] = ()
    """The files where the patch lacks a comment of the edit."""
    dropped_edits: Sequence[str] = ()
    """For an update, the names of the earlier edits that are gone or made anew."""
    dropped_files: Collection[str] = ()
    """For an update, the files of the patch's folder that are no longer used."""
    stops_refusing_copies: bool = False
    """For an update, whether it has had to switch `refuse_copies` off."""


@dataclass(frozen=True)
class _NewEdit:
    file: str
    index: int
    """Its index among the edits of that file's form."""
    keys: Keys
    replaces: Edit | None
    """The edit of the patch's earlier text whose table it takes."""


@dataclass
class _Folder:
    """A patch's folder as it is put together."""

    toml: PatchToml
    files: dict[str, bytes]
    edits: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For the name of each new edit, its file and its index among that form's edits."""

    def all_files(self) -> dict[str, bytes]:
        return {**self.files, PATCH_FILE: self.toml.text.encode()}

    def load(self, patch_id: str, package: str) -> Patch:
        path = Path(patch_id, PATCH_FILE)
        return parse_patch(self.toml.text, path, package=package, files=self.all_files())


def with_summary(wanted: Wanted, patch_id: str) -> Wanted:
    """Give a change that has no summary one that is made from the patch's ID."""
    return replace(wanted, summary=wanted.summary or re.sub("[-_]", " ", patch_id).capitalize())


def make_patch(
    patch_id: str,
    wanted: Wanted,
    old: OldPatch | None = None,
    *,
    keep_comments: bool = False,
    type_check: bool = True,
) -> NewPatch:
    """Return the patch that makes the wanted change. Raise PatchFailed for files that none can.

    `old` is the patch's earlier text, of which all stays that still holds.
    """
    choices = {}
    for revision in wanted.revisions:
        choices[revision.path] = Forms(revision, keep_comments)
        if old:
            choices[revision.path] = Forms(revision, keep_comments, old.shapes_in(revision.path))
    forms = _best_forms(patch_id, choices)

    # Each round gives a doubted edit a `fixed`, or its file a later form, so the rounds end.
    while True:
        folder = _put_together(patch_id, wanted, forms, old, type_check)
        patch = folder.load(patch_id, wanted.base.package)
        # The edited target has no helpers, and with them the patch would not read as made.
        without_helpers = replace(standing_alone(patch), helpers={})
        on_edited = quick_plan(wanted.edited, [without_helpers]).outcomes[0]
        doubted = _doubted_edits(on_edited, folder)
        if not doubted:
            break
        for file, indexes in doubted.items():
            forms[file] = choices[file].clearer(forms[file], indexes)

    lenient = replace(standing_alone(patch), refuse_copies=False)
    on_base = checked_plan(wanted.base, Selection((lenient,)))
    _refuse(patch_id, problems_of(on_base))
    lost = _check_result(patch_id, result_of(on_base), wanted, forms)
    refuses_copies = _can_refuse_copies(patch, on_base, old)
    if refuses_copies != patch.refuse_copies:
        folder.toml.set_key("refuse_copies", refuses_copies)
        patch = folder.load(patch_id, wanted.base.package)
    files = folder.all_files()
    ways = {file: form.way for file, form in forms.items()}
    made = NewPatch(patch, files, ways, own_outcome(on_base), on_edited.state, lost)
    if old is None:
        return made
    dropped = [edit.name for edit in old.dropped_edits(forms)]
    return replace(
        made,
        dropped_edits=dropped,
        dropped_files=old.files.keys() - files.keys(),
        stops_refusing_copies=old.patch.refuse_copies and not refuses_copies,
    )


def own_outcome(alone: Plan) -> Outcome:
    """Return the outcome of a patch that was planned alone, without the warning that it is."""
    outcome = alone.outcomes[0]
    of_selection = set(stale_caches(alone))
    own = [warning for warning in outcome.warnings if warning not in of_selection]
    return replace(outcome, _warnings=own)


def readme_of(patch_id: str, base: Target) -> bytes:
    """Return a README for the author to fill in."""
    version = base.version(base.package) or "of no known version"
    return _README.format(id=patch_id, package=base.package, version=version).encode()


def _best_forms(patch_id: str, choices: Mapping[str, Forms]) -> dict[str, Form]:
    forms = {}
    unreadable = []
    for path, choice in choices.items():
        try:
            forms[path] = choice.best()
        except SyntaxError as error:
            unreadable.append(unparsable(Source(path, ()), error))
    _refuse(patch_id, unreadable)
    return forms


def _doubted_edits(on_edited: Outcome, folder: _Folder) -> dict[str, set[int]]:
    """Return, by file, the indexes of the new edits that do not surely read as made."""
    doubted = defaultdict(set)
    for problem in (*on_edited.problems, *on_edited.warnings):
        if isinstance(problem.part, Edit) and problem.part.name in folder.edits:
            file, index = folder.edits[problem.part.name]
            doubted[file].add(index)
    return doubted


def _can_refuse_copies(patch: Patch, on_base: Plan, old: OldPatch | None) -> bool:
    """Say whether a patch is to have `refuse_copies`. Its base must pass with that key."""
    if would_refuse_copies(on_base):
        return False
    if old and (old.patch.refuse_copies or _inserts(old.patch)):  # its author has had the choice
        return old.patch.refuse_copies
    return _inserts(patch)


def _inserts(patch: Patch) -> bool:
    shapes = [shape for edit in patch.edits for shape in edit.shapes]
    return any(isinstance(shape, EditShape) and shape.action != "replace" for shape in shapes)


def _check_result(
    patch_id: str, result: Target, wanted: Wanted, forms: Mapping[str, Form]
) -> list[str]:
    """Refuse a patch whose result is not the wanted code. Return the files that lost a comment."""
    wrong = []
    lost = []
    for revision in wanted.revisions:
        path = revision.path
        data = result.read(path)
        got = source_of(path, data or b"")
        if (data is None) != (revision.new is None) or got.text != forms[path].text:
            wrong.append(f"{path}: the patch would not give your version of it")
        elif lost_comments(source_of(path, revision.new or b""), got):
            lost.append(path)
    _refuse(patch_id, wrong)
    return lost


def _put_together(
    patch_id: str, wanted: Wanted, forms: Mapping[str, Form], old: OldPatch | None, type_check: bool
) -> _Folder:
    top = _top_keys(wanted, forms, type_check)
    edits = _new_edits(wanted, forms, old)
    sources: Mapping[str, str] = {}
    if old is None:
        toml = PatchToml(toml_table("", {"format": FORMAT, **top}))
        folder = _Folder(toml, {"README.md": readme_of(patch_id, wanted.base)})
    else:
        remade = {edit.replaces: edit.keys for edit in edits if edit.replaces}
        folder = _Folder(*old.remainder(forms, top, remade))
        sources = old.sources

    for edit in edits:
        folder.edits[str(edit.keys["name"])] = edit.file, edit.index
        if not edit.replaces:
            folder.toml.add_table("edit", edit.keys)
    for revision in wanted.revisions:
        _add_whole_file(folder, revision, forms[revision.path], sources.get(revision.path))
    for path, form in forms.items():
        for keys in form.needs:
            if not (old and old.has_need(path, keys)):
                folder.toml.add_table("need", {"file": path, **keys})
    return folder


def _new_edits(wanted: Wanted, forms: Mapping[str, Form], old: OldPatch | None) -> list[_NewEdit]:
    edits = []
    taken_names = set()
    if old:
        taken_names = {edit.name for edit in old.patch.edits}
    for revision in wanted.revisions:
        path, form = revision.path, forms[revision.path]
        heirs = {}
        if old:
            heirs = old.heirs(revision, form, old.dropped_edits(forms))
        for index, keys in enumerate(form.edits):
            table = {"name": _name(path, keys, taken_names), "file": path, **_laid_out(path, keys)}
            if old and index in heirs:
                table.update(old.inherited(heirs[index], keys))
            taken_names.add(str(table["name"]))
            edits.append(_NewEdit(path, index, table, heirs.get(index)))
    return edits


def _top_keys(wanted: Wanted, forms: Mapping[str, Form], type_check: bool) -> Keys:
    given: Keys = {
        "summary": wanted.summary,
        "origin": wanted.origin,
        "merged": wanted.merged,
        "follows": wanted.follows,
    }
    top: dict[str, Value] = {key: value for key, value in given.items() if value}
    if not type_check:
        top["type_check"] = False
    if any(form.way == "deleted" for form in forms.values()):
        top["diff"] = _DELETIONS
    return top


def _add_whole_file(folder: _Folder, revision: Revision, form: Form, source: str | None) -> None:
    """Add a file that is deleted, added or overlaid. `source` is the name that its copy has had."""
    path = revision.path
    if revision.new is None:
        deletion = _deletion(path, revision.old or b"")
        folder.files[_DELETIONS] = folder.files.get(_DELETIONS, b"") + deletion
    elif form.way in ("added", "overlay"):
        keys = {"path": path, "source": source or f"files/{path}"}
        if revision.old is not None:
            keys["base"] = hashlib.sha256(revision.old).hexdigest()
        folder.toml.add_table("file", keys)
        folder.files[keys["source"]] = revision.new


def _deletion(path: str, data: bytes) -> bytes:
    """Return the diff that deletes a file."""
    lines = source_of(path, data).lines
    diff = f"diff --git a/{path} b/{path}\ndeleted file mode 100644\n"
    if lines:
        diff += f"--- a/{path}\n+++ /dev/null\n@@ -1,{len(lines)} +0,0 @@\n"
    for line in lines:
        diff += f"-{line}"
    return diff.encode(errors="replace")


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


def _refuse(patch: str, problems: Sequence[str]) -> None:
    if problems:
        lines = "".join(f"  {problem}\n" for problem in problems)
        raise PatchFailed(
            f"{patch} cannot be made:\n{lines}"
            "Nothing was written. Mend the edit, or leave a file out with `--exclude PATH`."
        )
