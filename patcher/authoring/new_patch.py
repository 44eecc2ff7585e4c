"""Make the files of a new patch from edited files, and prove that it reproduces them."""

import hashlib
import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from patcher.authoring.pattern_edits import pattern_edits
from patcher.authoring.snapshot import result_of
from patcher.authoring.toml_text import Keys, Value, toml_table
from patcher.authoring.trial import Trial, text_edits
from patcher.authoring.wanted import Revision, Wanted, from_hand_edit, problems_of, source_of
from patcher.checks import checked_plan
from patcher.engine.outcome import Outcome, State
from patcher.engine.target import Target
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.discovery import Registry
from patcher.registry.load import PATCH_FILE, check_id, parse_patch
from patcher.registry.patch import Selection
from patcher.registry.textfile import FORMAT
from patcher.syntax.source import Source, unparsable
from patcher.syntax.text import COMMENT, is_python
from patcher.targets.releases.fetch import fetch_release
from patcher.targets.target import OpenTarget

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
    files: Mapping[str, bytes]
    """The patch's own files, by their paths in its folder."""
    ways: Mapping[str, str]
    """How the patch changes each file of the target: `patterns`, `text`, `overlay` and so on."""
    lost_comments: Sequence[str]
    """The files where the patch lacks a comment of the edit."""
    on_base: Outcome
    on_edited: State


@dataclass
class _Parts:
    """What a patch is put together from, collected file by file."""

    edits: list[Keys] = field(default_factory=list)
    whole_files: list[Keys] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    ways: dict[str, str] = field(default_factory=dict)
    tried: dict[str, str] = field(default_factory=dict)
    """For each file with edits, the text that they gave in a trial. It means the wanted code."""


def free_folder(home: Path, patch_id: str, registry: Registry) -> Path:
    """Return the folder for a new patch. Raise CannotRun if its ID is taken."""
    folder = home / check_id(patch_id, home)
    twin = registry.patches.get(patch_id)
    if twin and twin.built_in:
        holder = "a built-in patch"
    elif twin:
        holder = str(twin.path)
    elif folder.exists() or folder.is_symlink():
        holder = str(folder)
    else:
        return folder
    raise CannotRun(f"`{patch_id}` is taken by {holder}. Choose another ID.")


def release_of(target: Target) -> OpenTarget:
    """Return the release of a target's version, to compare the target with."""
    version = (target.version(target.package) or "").partition("+")[0]
    hint = "Give --base the image, commit or wheel that it came from, or a copy of it."
    if not version[:1].isdigit() or "dev" in version:
        name = f"{target.package} {version or 'with no version'}"
        raise CannotRun(f"{name} at {target.location} is no release to compare with. {hint}")
    try:
        return fetch_release(f"{target.package}=={version}", target.package)
    except CannotRun as error:
        raise CannotRun(f"{error}\n{hint}") from None


def unsaved_edits(
    base: OpenTarget,
    target: Target,
    registry: Registry,
    packages: Sequence[str],
    exclude: list[str],
) -> Wanted:
    """Return the edits of a target that none of the user's patches makes."""
    earlier = []
    for patch in registry.patches.values():
        if not patch.built_in and not patch.parameters:
            earlier.append(patch)
    return from_hand_edit(base, target, earlier, packages, exclude, registry.patches)


def with_summary(wanted: Wanted, patch_id: str) -> Wanted:
    """Give a change that has no summary one that is made from the patch's ID."""
    return replace(wanted, summary=wanted.summary or re.sub("[-_]", " ", patch_id).capitalize())


def make_patch(patch_id: str, wanted: Wanted) -> NewPatch:
    """Return the patch that makes the wanted change. Raise PatchFailed for files that none can."""
    made = _make(patch_id, wanted, needs_evidence=False)
    if made.on_edited is State.UPSTREAM:
        return made
    # A patch of removals alone is known to be upstream only by what surrounds them.
    return _make(patch_id, wanted, needs_evidence=True)


def save(folder: Path, patch: NewPatch) -> None:
    """Make the folder appear whole, since half a patch would stop every other command."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as hidden:
        draft = Path(hidden, folder.name)
        for name, content in patch.files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        draft.rename(folder)


def _make(patch_id: str, wanted: Wanted, needs_evidence: bool) -> NewPatch:
    parts = _Parts()
    unreadable = []
    for revision in wanted.revisions:
        try:
            parts.ways[revision.path] = _add(parts, revision, needs_evidence)
        except SyntaxError as error:
            unreadable.append(unparsable(Source(revision.path, ()), error))
    _refuse(patch_id, unreadable)

    package = wanted.base.package
    version = wanted.base.version(package) or "of no known version"
    readme = _README.format(id=patch_id, package=package, version=version)
    toml = _toml(wanted, parts)
    files = {PATCH_FILE: toml.encode(), "README.md": readme.encode(), **parts.files}
    patch = parse_patch(toml, Path(patch_id, PATCH_FILE), package=package, files=files)

    on_base = checked_plan(wanted.base, Selection((patch,)))
    _refuse(patch_id, problems_of(on_base))
    lost_comments = _check_result(patch_id, result_of(on_base), wanted, parts)
    on_edited = checked_plan(wanted.edited, Selection((patch,)))
    return NewPatch(
        files, parts.ways, lost_comments, on_base.outcomes[0], on_edited.outcomes[0].state
    )


def _check_result(patch_id: str, result: Target, wanted: Wanted, parts: _Parts) -> list[str]:
    """Refuse a patch whose result is not the wanted code. Return the files that lost a comment."""
    wrong = []
    lost_comments = []
    for revision in wanted.revisions:
        path = revision.path
        data = result.read(path)
        got, edited = source_of(path, data or b""), source_of(path, revision.new or b"")
        expected = parts.tried.get(path, edited.text)
        if (data is None) != (revision.new is None) or got.text != expected:
            wrong.append(f"{path}: the patch would not give your version of it")
        elif _comments(edited) - _comments(got):
            lost_comments.append(path)
    _refuse(patch_id, wrong)
    return lost_comments


def _add(parts: _Parts, revision: Revision, needs_evidence: bool) -> str:
    """Add the most readable form that reproduces a file, and return the form's name."""
    path, old, new = revision.path, revision.old, revision.new
    if new is None:
        parts.files[_DELETIONS] = parts.files.get(_DELETIONS, b"") + _deletion(path, old or b"")
        return "deleted"
    edited = source_of(path, new)
    ways = {"text": text_edits}
    if is_python(path):
        _ = edited.tree  # An edit that does not parse raises SyntaxError here.
        ways = {"patterns": pattern_edits, **ways}
    whole_file = {"path": path, "source": f"files/{path}"}
    name = "added"
    if old is not None:
        trial = Trial(source_of(path, old), edited, needs_evidence)
        for way, edits_of in ways.items():
            edits = edits_of(trial)
            if edits and (result := trial.result(edits)):
                parts.tried[path] = result.text
                for keys in edits:
                    parts.edits.append({"file": path, **keys})
                return way
        whole_file["base"] = hashlib.sha256(old).hexdigest()
        name = "overlay"
    parts.whole_files.append(whole_file)
    parts.files[f"files/{path}"] = new
    return name


def _deletion(path: str, data: bytes) -> bytes:
    """Return the diff that deletes a file."""
    lines = source_of(path, data).lines
    diff = f"diff --git a/{path} b/{path}\ndeleted file mode 100644\n"
    if lines:
        diff += f"--- a/{path}\n+++ /dev/null\n@@ -1,{len(lines)} +0,0 @@\n"
    for line in lines:
        diff += f"-{line}"
    return diff.encode(errors="replace")


def _toml(wanted: Wanted, parts: _Parts) -> str:
    top: dict[str, Value] = {"format": FORMAT}
    if wanted.summary:
        top["summary"] = wanted.summary
    if wanted.follows:
        top["follows"] = wanted.follows
    if _DELETIONS in parts.files:
        top["diff"] = _DELETIONS
    tables = [toml_table("", top)]
    uses: Counter[str] = Counter()
    for keys in parts.edits:
        name = _name(keys)
        uses[name] += 1
        if uses[name] > 1:
            name += f"-{uses[name]}"
        tables.append(toml_table("[[edit]]", {"name": name, **_laid_out(keys)}))
    for keys in parts.whole_files:
        tables.append(toml_table("[[file]]", keys))
    return "\n".join(tables)


def _name(keys: Keys) -> str:
    """Name an edit after its scope or its file. The name has no `-`, which numbers namesakes."""
    *owners, name = str(keys.get("scope", "")).split(".")
    if owners and name.startswith("__"):
        name = f"{owners[-1]}_{name}"
    name = name or PurePosixPath(str(keys["file"])).stem
    return "_".join(re.findall(r"[A-Za-z0-9]+", name))[:80] or "edit"


def _laid_out(keys: Keys) -> Keys:
    """End a pattern of several lines with a newline, so that its closing quotes stand alone."""
    laid_out = dict(keys)
    for key, value in keys.items():
        if "find" in keys and isinstance(value, str) and "\n" in value:
            laid_out[key] = f"{value}\n"
    return laid_out


def _comments(source: Source) -> set[str]:
    comments = set()
    if is_python(source.path):
        for comment in re.finditer(f"{COMMENT}+", source.masked):
            comments.add(source.text[comment.start() : comment.end()].rstrip())
    return comments


def _refuse(patch: str, problems: Sequence[str]) -> None:
    if problems:
        lines = "".join(f"  {problem}\n" for problem in problems)
        raise PatchFailed(
            f"{patch} cannot be made:\n{lines}"
            "Nothing was written. Mend the edit, or leave a file out with `--exclude PATH`."
        )
