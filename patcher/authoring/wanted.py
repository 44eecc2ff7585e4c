"""Work out what a new patch must do, from a hand edit or from a diff."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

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
from patcher.registry.diff_paths import is_excluded
from patcher.registry.patch import Patch, Selection
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, Lines, decode, is_python, with_newlines
from patcher.targets.target import OpenTarget

LEFT_BEHIND = re.compile(r"/[.#]|(\.(pyc|orig|rej|bak|swp)|~)$")
"""The files that editors, `sed -i`, `patch` and Python leave behind."""
NOT_AN_EDIT = re.compile(rf"{LEFT_BEHIND.pattern}|/{OWN_FOLDER}/|\.(so[.\d]*|pyd)$")


@dataclass(frozen=True)
class ChangedFile:
    """One file before and after the edit. None stands for no file."""

    path: str
    old: bytes | None
    new: bytes | None


@dataclass(frozen=True)
class Wanted:
    base: Target
    """The target before the edit."""
    changes: Sequence[ChangedFile]
    left_out: Mapping[str, str]
    """The files that differ but are not changes of the patch, each with the reason."""
    summary: str = ""
    follows: Sequence[str] = ()
    origin: str = ""
    merged: str = ""
    saved: Mapping[Patch, Collection[str]] = field(default_factory=dict)
    """The user's patches that the target holds as hand edits, each with the files it changes."""

    @property
    def edited(self) -> Target:
        return Snapshot(self.base, {changed.path: changed.new for changed in self.changes})


def from_hand_edit(
    base: OpenTarget,
    target: Target,
    earlier: Sequence[Patch],
    packages: Collection[str],
    exclude: Sequence[str],
    known: Collection[str] = (),
    top_level_files: Collection[str] = (),
) -> Wanted:
    """Return how a target differs from its base, in the main package and in what is named.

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
    for path in top_level_files:
        if target.read(path) is None and base.read(path) is None:
            raise CannotRun(f"There is no file {path} beside {target.location}.")
    inventory = Inventory(target)
    _refuse_damage(inventory, exclude)
    edited = without_blocks(inventory)
    before = without_blocks(Inventory(base))
    made = _made_already(before, edited, earlier)
    saved = {}
    if made:
        before = result_of(made)
        saved = _files_by_patch(made)

    paths = _comparable_paths(before, edited, {target.package, *packages}, exclude)
    paths.update(top_level_files)
    untouched = base.known_identical(edited, paths) - before.replaced.keys()
    wanted = _compare(before, edited, paths - untouched)
    revised = {changed.path for changed in wanted.changes}
    follows = []
    left_out = dict(wanted.left_out)
    for patch, files in saved.items():
        if revised & files:
            follows.append(patch.id)
        # A patch may lay its code out otherwise than it was typed. That is no edit.
        for path in files:
            left_out.pop(path, None)
    wanted = replace(wanted, left_out=left_out, follows=follows, saved=saved)
    return _on_top_of_blocks(wanted, inventory, known)


def from_diff(base: Target, diff: Patch, name: str) -> Wanted:
    """Return what a diff does to a base. `name` is the diff's file or address, for errors."""
    before = without_blocks(Inventory(base))
    planned = quick_plan(before, [diff])
    if not planned.ok:
        lines = "".join(f"  {problem}\n" for problem in problems_of(planned))
        raise PatchFailed(
            f"{name} does not fit {base.location}:\n{lines}Nothing was written. Give --base the "
            "release that it was made from, or leave a file out with `--exclude PATH`."
        )
    if not planned.has_work:
        raise CannotRun(
            f"{base.location} has the changes of {name} already. Give --base one that has not."
        )
    after = result_of(planned)
    wanted = _compare(before, after, after.replaced)
    placed = planned.by_id[diff.id].patch or diff
    left_out = {**dict.fromkeys(placed.skipped, "not installed, or excluded"), **wanted.left_out}
    return replace(
        wanted, left_out=left_out, summary=diff.summary, origin=diff.origin, merged=diff.merged
    )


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


def lost_comments(edited: Source, result: Source) -> set[str]:
    """Return the comments that a result with the same code as an edited file lacks, or moves."""
    return {text for text, _ in _placed_comments(edited) - _placed_comments(result)}


def has_the_comments(old: Source, edited: Source, result: Source) -> bool:
    """Return whether a patch's result has each comment of an edit, and adds none of its own."""
    is_added = comments_in(result) - (comments_in(edited) | comments_in(old))
    return not is_added and not lost_comments(edited, result)


def quick_plan(target: Target, patches: Iterable[Patch]) -> Plan:
    """Return a plan with every check but the type check, which is too slow to repeat."""
    return checked_plan(target, Selection(tuple(patches), type_check=False))


def standing_alone(patch: Patch) -> Patch:
    """Return a patch for a trial in which the code of those that it requires is plain text."""
    return replace(patch, requires=frozenset())


def comments_in(source: Source) -> Counter[str]:
    return Counter(text for text, _ in _placed_comments(source).elements())


def _placed_comments(source: Source) -> Counter[tuple[str, int]]:
    """Return each comment with the number of names above it, which no change of layout alters."""
    comments = Counter[tuple[str, int]]()
    if not is_python(source.path):
        return comments
    names = 0
    for found in re.finditer(rf"({COMMENT}+)|\b[^\W\d]\w*", source.masked):
        if found[1]:
            comments[source.text[found.start() : found.end()].rstrip(), names] += 1
        else:
            names += 1
    return comments


def _refuse_damage(inventory: Inventory, exclude: Sequence[str]) -> None:
    """Stop at a block that was edited by hand, since undoing it would drop that edit unseen."""
    for path, document in inventory.documents.items():
        if document.damage and not is_excluded(path, exclude):
            damage = document.damage[0]
            raise PatchFailed(
                f"{path}:{damage.line}: a block of {damage.patch} {damage.reason}, and an edit "
                f"inside a block cannot become another patch. Take it into that patch with "
                f"`patcher new {damage.patch} --update`, or leave the file out with `--exclude`."
            )


def _made_already(base: Target, edited: Target, patches: Sequence[Patch]) -> Plan | None:
    """Return the plan that puts on the base those patches whose result the edited target has."""
    if not patches:
        return None
    made = []
    for outcome in quick_plan(edited, patches).outcomes:
        if outcome.patch and outcome.state is State.UPSTREAM:
            made.append(outcome.patch)
    planned = quick_plan(base, made)
    if not planned.writes:
        return None
    return planned


def _files_by_patch(made: Plan) -> dict[Patch, set[str]]:
    """Return the files that each patch of a plan changes."""
    files = defaultdict(set)
    for path, draft in made.drafts.items():
        for patch in made.selection.selected:
            if patch.id in draft.changed_patches():
                files[patch].add(path)
    return dict(files)


def _comparable_paths(
    base: Target, edited: Target, packages: Iterable[str], exclude: Sequence[str]
) -> set[str]:
    """Return the paths that a person may have edited."""
    paths: set[str] = set()
    for package in packages:
        paths.update(edited.files(package))
        # Slimmed images drop data files, so only a missing module counts as deleted.
        paths.update(filter(is_python, base.files(package)))
    paths = {path for path in paths if not (NOT_AN_EDIT.search(path) or is_excluded(path, exclude))}
    return {path for path in paths if not _is_program(path, edited)}


def _is_program(path: str, target: Target) -> bool:
    """Return whether a file has no extension, and is not text either."""
    if "." in path.rpartition("/")[2]:
        return False
    try:
        return b"\0" in (target.read(path) or b"")
    except CannotRun:  # It is too large to be read.
        return True


def _compare(base: Target, edited: Target, paths: Iterable[str]) -> Wanted:
    """Return the files that differ, leaving out binary ones and changes of layout alone."""
    changes = []
    left_out = {}
    for path in sorted(paths):
        old, new = base.read(path), edited.read(path)
        if old == new:
            continue
        if b"\0" in (old or b"") or b"\0" in (new or b""):
            left_out[path] = "not text"
        elif old is None or new is None:
            changes.append(ChangedFile(path, old, new))
        elif means_the_same(source_of(path, old), source_of(path, new)):
            left_out[path] = "only comments or layout differ"
        else:
            changes.append(ChangedFile(path, old, new))
    return Wanted(base, changes, left_out)


def _on_top_of_blocks(wanted: Wanted, inventory: Inventory, known: Collection[str]) -> Wanted:
    """Put an edited file's blocks on both sides of its change, and follow their patches.

    The edit was made with that code in view: it may stand below it, or read what it binds.
    """
    changes = []
    follows = list(wanted.follows)
    bases = {}
    for changed in wanted.changes:
        document = inventory.document(changed.path)
        patches = [block.patch for block in document.blocks]
        with_blocks = None
        if patches and set(patches) <= set(known):
            with_blocks = _with_blocks(changed, document)
        if with_blocks:
            bases[changed.path] = with_blocks.old
            follows += patches
        changes.append(with_blocks or changed)
    base = Snapshot(wanted.base, bases)
    return replace(wanted, base=base, changes=changes, follows=list(dict.fromkeys(follows)))


def _with_blocks(changed: ChangedFile, document: Document) -> ChangedFile | None:
    """Return the change with the blocks on both sides, or None if a block rests on the edit."""
    old: Lines | None = None
    if changed.old:
        old = source_of(changed.path, changed.old).lines
    new = document.baseline
    for layer in by_layer(document.blocks):
        moved = list(filter(None, at_new_rows(layer, new, old)))
        if len(moved) < len(layer):
            return None
        old, new = apply_blocks(old, moved), apply_blocks(new, layer)
    encode = document.codec.encode
    return ChangedFile(changed.path, encode(old or ()), encode(new or ()))
