"""Work out what a new patch must do, from a hand edit or from a diff."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patcher.authoring.snapshot import Snapshot, result_of, without_blocks
from patcher.blocks.block import apply_blocks, at_new_rows, by_layer
from patcher.blocks.document import Document
from patcher.checks import checked_plan
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import State
from patcher.engine.plan import Plan
from patcher.engine.proof import prove
from patcher.engine.target import Target
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.diff import read_diff
from patcher.registry.diff_paths import is_excluded
from patcher.registry.load import with_diff
from patcher.registry.patch import Patch, Selection
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.source import Source
from patcher.syntax.text import Lines, decode, is_python, with_newlines
from patcher.targets.target import OpenTarget

# Programs and libraries, and what editors, `sed -i` and `patch` leave behind.
_NOT_AN_EDIT = re.compile(rf"/{OWN_FOLDER}/|/[.#]|(/[^./]+|\.so[.\d]*|\.(pyd|orig|rej|bak|swp)|~)$")


@dataclass(frozen=True)
class Revision:
    """One file before and after the edit. None stands for no file."""

    path: str
    old: bytes | None
    new: bytes | None


@dataclass(frozen=True)
class Wanted:
    base: Target
    """The target before the edit."""
    revisions: Sequence[Revision]
    left_out: Mapping[str, str]
    """The files that differ but are not among the revisions, each with the reason."""
    summary: str = ""
    follows: Sequence[str] = ()

    @property
    def edited(self) -> Target:
        return Snapshot(self.base, {revision.path: revision.new for revision in self.revisions})


def from_hand_edit(
    base: OpenTarget,
    target: Target,
    earlier: Sequence[Patch],
    packages: Collection[str],
    exclude: Sequence[str],
    known: Collection[str] = (),
) -> Wanted:
    """Return how a target differs from its base, in the main package and in `packages`.

    An edit that one of the `earlier` patches makes is not made again. `known` are the IDs of the
    patches that the new one may follow.
    """
    for package in packages:
        for side in (base, target):
            if not side.files(package):
                raise CannotRun(
                    f"There is no package {package} beside {side.location}. "
                    "Give --base and --target environments that both have it."
                )
    inventory = Inventory(target)
    _refuse_damage(inventory, exclude)
    edited = without_blocks(inventory)
    before = without_blocks(Inventory(base))
    made = _made_already(before, edited, earlier)
    if made:
        before = result_of(made)

    paths = _comparable_paths(before, edited, {target.package, *packages}, exclude)
    untouched = base.known_identical(edited, paths) - before.replaced.keys()
    wanted = _compare(before, edited, paths - untouched)
    if made:
        wanted = replace(wanted, follows=_in_the_same_files(made, wanted.revisions))
    return _on_top_of_blocks(wanted, inventory, known)


def from_diff(base: Target, path: Path, exclude: Sequence[str]) -> Wanted:
    """Return what a diff does to a base."""
    diff = read_diff(path, exclude, base.package)
    before = without_blocks(Inventory(base))
    planned = checked_plan(before, Selection((with_diff(Patch("diff", path), diff),)))
    if not planned.ok:
        lines = "".join(f"  {problem}\n" for problem in problems_of(planned))
        raise PatchFailed(
            f"{path} does not fit {base.location}:\n{lines}Nothing was written. Give --base the "
            "release that it was made from, or leave a file out with `--exclude PATH`."
        )
    if not planned.has_work:
        raise CannotRun(
            f"{base.location} has the changes of {path} already. Give --base one that has not."
        )
    after = result_of(planned)
    wanted = _compare(before, after, after.replaced)
    skipped = dict.fromkeys(
        (planned.by_id["diff"].patch or diff).skipped, "not installed, or excluded"
    )
    return replace(wanted, left_out={**skipped, **wanted.left_out}, summary=diff.subject)


def problems_of(planned: Plan) -> list[str]:
    """Return each problem of a plan as one line."""
    lines = []
    for outcome in planned.outcomes:
        for problem in outcome.problems:
            lines.append(": ".join([*problem.lines[:1], problem.message]))
    return lines


def source_of(path: str, data: bytes) -> Source:
    """Return a file's text with plain line ends, since line ends are no part of an edit."""
    lines, _ = decode(path, data)
    return Source(path, list(map(with_newlines, lines)))


def means_the_same(one: Source, other: Source) -> bool:
    """Return whether two files have the same text or, for Python, the same syntax tree."""
    if one.text == other.text:
        return True
    if not is_python(one.path):
        return False
    try:
        prove(one, other, intents=())
    except SyntaxError:
        return False
    return True


def _refuse_damage(inventory: Inventory, exclude: Sequence[str]) -> None:
    """Stop at a block that was edited by hand, since undoing it would drop that edit unseen."""
    for path, document in inventory.documents.items():
        if document.damage and not is_excluded(path, exclude):
            damage = document.damage[0]
            raise PatchFailed(
                f"{path}:{damage.line}: a block of {damage.patch} {damage.reason}, and an edit "
                f"inside a block cannot become a patch. Change {damage.patch} itself, write an "
                "edit that `follows` it, or leave the file out with `--exclude`."
            )


def _made_already(base: Target, edited: Target, patches: Sequence[Patch]) -> Plan | None:
    """Return the plan that puts on the base those patches whose result the edited target has."""
    if not patches:
        return None
    made = []
    for outcome in checked_plan(edited, Selection(tuple(patches))).outcomes:
        if outcome.patch and outcome.state is State.UPSTREAM:
            made.append(outcome.patch)
    planned = checked_plan(base, Selection(tuple(made)))
    if not planned.writes:
        return None
    return planned


def _in_the_same_files(made: Plan, revisions: Sequence[Revision]) -> list[str]:
    """Return the IDs of the patches that a plan puts into any of the revised files."""
    changed = {revision.path for revision in revisions}
    ids = []
    for outcome in made.outcomes:
        if outcome.state is State.PENDING and any(site.file in changed for site in outcome.sites):
            ids.append(outcome.id)
    return ids


def _comparable_paths(
    base: Target, edited: Target, packages: Iterable[str], exclude: Sequence[str]
) -> set[str]:
    """Return the paths that a person may have edited."""
    paths: set[str] = set()
    for package in packages:
        paths.update(edited.files(package))
        # Slimmed images drop data files, so only a missing module counts as deleted.
        paths.update(filter(is_python, base.files(package)))
    return {path for path in paths if not (_NOT_AN_EDIT.search(path) or is_excluded(path, exclude))}


def _compare(base: Target, edited: Target, paths: Iterable[str]) -> Wanted:
    """Return the files that differ, leaving out binary ones and changes of layout alone."""
    revisions = []
    left_out = {}
    for path in sorted(paths):
        old, new = base.read(path), edited.read(path)
        if old == new:
            continue
        if b"\0" in (old or b"") or b"\0" in (new or b""):
            left_out[path] = "not text"
        elif old is None or new is None:
            revisions.append(Revision(path, old, new))
        elif means_the_same(source_of(path, old), source_of(path, new)):
            left_out[path] = "only comments or layout differ"
        else:
            revisions.append(Revision(path, old, new))
    return Wanted(base, revisions, left_out)


def _on_top_of_blocks(wanted: Wanted, inventory: Inventory, known: Collection[str]) -> Wanted:
    """Put an edited file's blocks on both sides of its revision, and follow their patches.

    The edit was made with that code in view: it may stand below it, or read what it binds.
    """
    revisions = []
    follows = list(wanted.follows)
    bases = {}
    for revision in wanted.revisions:
        document = inventory.document(revision.path)
        patches = [block.patch for block in document.blocks]
        with_blocks = None
        if patches and set(patches) <= set(known):
            with_blocks = _with_blocks(revision, document)
        if with_blocks:
            bases[revision.path] = with_blocks.old
            follows += patches
        revisions.append(with_blocks or revision)
    base = Snapshot(wanted.base, bases)
    return replace(wanted, base=base, revisions=revisions, follows=list(dict.fromkeys(follows)))


def _with_blocks(revision: Revision, document: Document) -> Revision | None:
    """Return the revision with the blocks on both sides, or None if a block rests on the edit."""
    old: Lines | None = None
    if revision.old:
        old = source_of(revision.path, revision.old).lines
    new = document.baseline
    for layer in by_layer(document.blocks):
        moved = list(filter(None, at_new_rows(layer, new, old)))
        if len(moved) < len(layer):
            return None
        old, new = apply_blocks(old, moved), apply_blocks(new, layer)
    encode = document.codec.encode
    return Revision(revision.path, encode(old or ()), encode(new or ()))
