"""Make the files of a new patch from edited files, and prove that it reproduces them."""

import hashlib
import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from patcher.authoring.pattern_edits import pattern_edits
from patcher.authoring.revisions import Revision, source_of
from patcher.authoring.snapshot import result_of
from patcher.authoring.text_edits import text_edits
from patcher.authoring.toml_text import toml_table
from patcher.authoring.trial import Keys, Trial
from patcher.authoring.wanted import Wanted, problems_of
from patcher.checks import checked_plan
from patcher.engine.outcome import Outcome, State
from patcher.errors import PatchFailed
from patcher.registry.load import PATCH_FILE, load_patch
from patcher.registry.patch import Selection
from patcher.registry.textfile import FORMAT
from patcher.syntax.source import Source, unparsable
from patcher.syntax.text import COMMENT, is_python

_DELETIONS = "deletions.diff"
_README = """\
# {id}

## The fault

What goes wrong without this patch, and how to see it happen.

## The change

Why this mends it. Made from {base}.

## Upstream

The issue or pull request, if there is one, and when this patch can go.
"""


@dataclass(frozen=True)
class NewPatch:
    files: Mapping[str, bytes]
    """By their paths in the patch's folder."""
    ways: Mapping[str, str]
    """For each file of the target, how the patch changes it."""
    lost_comments: Sequence[str]
    """The files where the patch lacks a comment of the edit."""
    on_base: Outcome
    on_edited: State


@dataclass
class _Parts:
    edits: list[Keys] = field(default_factory=list)
    whole_files: list[Keys] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    ways: dict[str, str] = field(default_factory=dict)
    tried: dict[str, str] = field(default_factory=dict)
    """For each file with edits, a text that they were seen to give and that is the wanted code."""


def make_patch(patch_id: str, wanted: Wanted) -> NewPatch:
    """Raises PatchFailed, naming each file that no patch can reproduce."""
    made = _make(patch_id, wanted, needs_evidence=False)
    # A patch of removals alone is known to be upstream only by what surrounds them.
    return (
        made if made.on_edited is State.UPSTREAM else _make(patch_id, wanted, needs_evidence=True)
    )


def save(folder: Path, patch: NewPatch) -> None:
    """The folder appears whole or not at all: half a patch would stop every other command."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as hidden:
        _write_files(Path(hidden, folder.name), patch.files)
        Path(hidden, folder.name).rename(folder)


def _write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _make(patch_id: str, wanted: Wanted, needs_evidence: bool) -> NewPatch:
    parts, unreadable = _Parts(), []
    for revision in wanted.revisions:
        try:
            parts.ways[revision.path] = _add(parts, revision, needs_evidence)
        except SyntaxError as error:
            unreadable.append(unparsable(Source(revision.path, ()), error))
    _refuse(patch_id, unreadable)
    version = wanted.base.version(wanted.base.package) or "of no known version"
    readme = _README.format(id=patch_id, base=f"{wanted.base.package} {version}")
    files = {PATCH_FILE: _toml(wanted, parts).encode(), "README.md": readme.encode()} | parts.files

    with tempfile.TemporaryDirectory() as scratch:
        _write_files(Path(scratch, patch_id), files)
        selection = Selection((load_patch(Path(scratch, patch_id, PATCH_FILE)),))
    on_base = checked_plan(wanted.base, selection)
    _refuse(patch_id, problems_of(on_base))
    result, wrong, lost_comments = result_of(on_base), [], []
    for revision in wanted.revisions:
        path, found = revision.path, result.read(revision.path)
        one, other = source_of(path, found or b""), source_of(path, revision.new or b"")
        if (found is None) != (revision.new is None) or one.text != parts.tried.get(
            path, other.text
        ):
            wrong.append(f"{path}: the patch would not give your version of it")
        elif _comments(other) - _comments(one):
            lost_comments.append(path)
    _refuse(patch_id, wrong)
    on_edited = checked_plan(wanted.edited, selection).outcomes[0].state
    return NewPatch(files, parts.ways, lost_comments, on_base.outcomes[0], on_edited)


def _add(parts: _Parts, revision: Revision, needs_evidence: bool) -> str:
    """Add the most readable form that reproduces a file. Gives its name; raises SyntaxError."""
    path, old, new = revision.path, revision.old, revision.new
    if new is None:
        lines = source_of(path, old or b"").lines
        diff = f"diff --git a/{path} b/{path}\ndeleted file mode 100644\n"
        diff += f"--- a/{path}\n+++ /dev/null\n@@ -1,{len(lines)} +0,0 @@\n" * bool(lines)
        diff += "".join(f"-{line}" for line in lines)
        parts.files[_DELETIONS] = parts.files.get(_DELETIONS, b"") + diff.encode(errors="replace")
        return "deleted"
    edited = source_of(path, new)
    if is_python(path):
        _ = edited.tree
    if old is not None:
        trial = Trial(source_of(path, old), edited, needs_evidence)
        for way, edits_of in (("patterns", pattern_edits), ("text", text_edits)):
            edits = edits_of(trial) if is_python(path) or way == "text" else None
            if edits and (result := trial.result(edits)):
                parts.tried[path] = result.text
                parts.edits += ({"file": path, **keys} for keys in edits)
                return way
    base = {} if old is None else {"base": hashlib.sha256(old).hexdigest()}
    parts.whole_files.append({"path": path, "source": f"files/{path}", **base})
    parts.files[f"files/{path}"] = new
    return "overlay" if base else "added"


def _toml(wanted: Wanted, parts: _Parts) -> str:
    top: Keys = {
        "format": FORMAT,
        "summary": wanted.summary,
        "follows": wanted.follows,
        "diff": _DELETIONS if _DELETIONS in parts.files else "",
    }
    tables, used = [toml_table("", {k: v for k, v in top.items() if v})], Counter[str]()
    for keys in parts.edits:
        name = _name(keys)
        used[name] += 1
        name += f"-{used[name]}" * (used[name] > 1)
        tables.append(toml_table("[[edit]]", {"name": name, **_laid_out(keys)}))
    return "\n".join([*tables, *(toml_table("[[file]]", keys) for keys in parts.whole_files)])


def _name(keys: Keys) -> str:
    """After the scope, or else the file. It never ends in `-2`, which tells namesakes apart."""
    steps = str(keys.get("scope", "")).split(".")
    words = steps[-2:] if steps[-1].startswith("__") else steps[-1:]
    name = "_".join(words) or PurePosixPath(str(keys["file"])).stem
    return "_".join(re.findall(r"[A-Za-z0-9]+", name))[:80] or "edit"


def _laid_out(keys: Keys) -> Keys:
    """Code of several lines ends in a newline, so that its closing quotes stand alone."""
    return {
        key: f"{value}\n" if "find" in keys and isinstance(value, str) and "\n" in value else value
        for key, value in keys.items()
    }


def _comments(source: Source) -> set[str]:
    found = re.finditer(f"{COMMENT}+", source.masked) if is_python(source.path) else ()
    return {source.text[comment.start() : comment.end()].rstrip() for comment in found}


def _refuse(patch: str, problems: Sequence[str]) -> None:
    if problems:
        lines = "".join(f"  {problem}\n" for problem in problems)
        raise PatchFailed(
            f"{patch} cannot be made:\n{lines}"
            "Nothing was written. Mend the edit, or leave a file out with `--exclude PATH`."
        )
