"""Keep a patch as it was for the other pins that share its folder, by an older text of its diff."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path

from patcher.authoring.bases import Bump, trace, version_of
from patcher.authoring.snapshot import result_of
from patcher.authoring.stack import Stacked, patches_under
from patcher.authoring.writer import FileChange
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.engine.texts import label_of_version
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.config import Config, load_config
from patcher.registry.discovery import Registry, discover
from patcher.registry.older_texts import older_path, with_older_text
from patcher.registry.patch import Patch
from patcher.registry.selection import select
from patcher.registry.textfile import decode, read_bytes, read_text
from patcher.targets.kinds import open_target
from patcher.targets.target import TargetOptions

_FOR_MERGING = "-base"
"""What ends the label of a text that is kept only until the patches above it are merged."""


@dataclass(frozen=True)
class Pin:
    """A target on which a patch has to go on giving what it gives today."""

    user: str
    """Who needs that, such as `the pin of old.toml`."""
    patches: Sequence[Patch]
    open: Callable[[], Stacked]
    may_break: bool = False
    """Whether it is only a base, where a patch may stop fitting but must not pass with less."""
    suffix: str = ""
    """What follows the version in the label of a text that is kept for it."""

    @cached_property
    def stacked(self) -> Stacked:
        return self.open()

    @classmethod
    def on(cls, stacked: Stacked, user: str, *, may_break: bool = False) -> "Pin":
        return cls(user, list(stacked.patches.values()), lambda: stacked, may_break)

    @classmethod
    def for_merging(cls, stacked: Stacked, follower: str) -> "Pin":
        return replace(cls.on(stacked, f"merging {follower}"), suffix=_FOR_MERGING)

    def has(self, patch: Patch) -> bool:
        """Return whether its patches include this one, or one that is a link to the same file."""
        files = _files_of(patch)
        return any(own.id == patch.id and _files_of(own) & files for own in self.patches)


@dataclass(frozen=True)
class Kept:
    """The older texts to write beside a changed diff, and what to tell the user of them."""

    changes: Sequence[FileChange] = ()
    notes: Sequence[str] = ()


def label_of(target: Target) -> str:
    """Return the label for a text of a diff that is meant for a target."""
    return label_of_version(version_of(target))


def pins_beside(
    config: Config, registry: Registry, options: TargetOptions, target: Target
) -> list[Pin]:
    """Return the pin of each configuration in the folder of this one. None is opened yet."""
    pins = []
    for other in _configurations(config):
        if other.pin and other.pin != target.location:
            user = f"the pin of {other.path.name if other.path else ''}"
            patches = _patches_of(other, config, registry)
            pins.append(Pin(user, patches, partial(_open, other.pin, user, patches, options)))
    return pins


def bases_of_followers(new: Patch, others: Sequence[Patch], old: Patch, bump: Bump) -> list[Pin]:
    """Return the base of each patch that rests on a changed one, and does not fit the target yet.

    Such a patch can be merged only from a base on which the patch under it still fits.
    """
    on_target = Stacked(bump.target, [*others, new])
    followers = [other for other in others if new in patches_under(other, on_target.patches)]
    stuck = [patch for patch in followers if not on_target.fit(patch)]
    pins = []
    for name, past in trace(stuck, [*others, old], bump).items():
        if past.stacked and not past.stacked.fit(past.patch, without=[old.id]):
            pins.append(Pin.for_merging(past.stacked, name))
    return pins


def older_texts(old: Patch, new: Patch, pins: Iterable[Pin], *, same_code: bool = True) -> Kept:
    """Return the older texts with which each pin gets from `new` what it gets from `old`.

    Pins that may break come last. Without `same_code` the change is meant for every pin, and only
    has to fit there. Raise PatchFailed if no older text can help.
    """
    changes = []
    notes = []
    broken = {}
    for pin in pins:
        if not pin.has(old) or not (was := pin.stacked.fit(old)):
            continue
        now = pin.stacked.fit(new)
        if now and (not same_code or _code_of(now) == _code_of(was)):
            continue
        place = pin.stacked.target.location
        if pin.may_break and not now and old.diff_path:
            broken[place] = f"it no longer fits {place}"
            continue
        if source := was.as_loaded[old.id].diff_path:
            new, change = _with_copy(new, source, pin)
            now = pin.stacked.fit(new)
        if not (source and now and (not same_code or _code_of(now) == _code_of(was))):
            raise PatchFailed(f"with the change it would not work as before on {place}, {pin.user}")
        changes.append(change)
        notes.append(f"{change.path.name} keeps the old text for {pin.user}")
    return Kept(changes, [*notes, *broken.values()])


def obsolete_texts(patches: Sequence[Patch], pins: Sequence[Pin], bump: Bump) -> list[FileChange]:
    """Return the deletion of each text that was kept for a merge, and that nothing needs now.

    `patches` are the whole recipe, as it is about to be saved.
    """
    kept = [
        (patch, older.path)
        for patch in patches
        for label, older in patch.older.items()
        if label.endswith(_FOR_MERGING) and older.path.exists()
    ]
    if not kept:
        return []
    on_target = Stacked(bump.target, patches)
    deletions = []
    for patch, path in kept:
        above = [upper for upper in patches if patch in patches_under(upper, on_target.patches)]
        if not all(map(on_target.fit, above)):
            continue
        users = [on_target, *(pin.stacked for pin in pins if pin.has(patch))]
        plans = filter(None, (user.fit(patch) for user in users))
        if all(made.as_loaded[patch.id].diff_path != path for made in plans):
            deletions.append(FileChange(path, read_bytes(path), None))
    return deletions


def _with_copy(patch: Patch, source: Path, pin: Pin) -> tuple[Patch, FileChange]:
    """Return a patch with a copy of a text as its older text for a pin, and that new file."""
    assert patch.diff_path
    target = pin.stacked.target
    numbers = ("" if number == 1 else f"-{number}" for number in count(1))
    labels = (label_of(target) + number + pin.suffix for number in numbers)
    label = next(label for label in labels if label not in patch.older)
    path = older_path(patch.diff_path, label)
    data = read_bytes(source)
    patch = with_older_text(patch, label, decode(data, source), path, target.package)
    return patch, FileChange(path, None, data)


def _code_of(made: Plan) -> Mapping[str, bytes | None]:
    return result_of(made).replaced


def _files_of(patch: Patch) -> set[Path]:
    return {path.resolve() for path in (patch.path, patch.diff_path) if path}


def _configurations(config: Config) -> Iterator[Config]:
    """Yield a configuration, and each other in its folder that has a pin."""
    yield config
    for path in sorted(config.home.glob("*.toml")):
        if path != config.path and path.is_file() and _has_pin(path):
            yield load_config(path, os.environ)


def _has_pin(path: Path) -> bool:
    """Return whether a file has the keys `format` and `pin`, so that it is no other tool's."""
    try:
        top = re.split(r"^\s*\[", read_text(path), maxsplit=1, flags=re.M)[0]
    except CannotRun:
        return False
    return {"format", "pin"} <= set(re.findall(r"""^\s*["']?(\w+)["']?\s*=""", top, re.M))


def _patches_of(other: Config, config: Config, registry: Registry) -> Sequence[Patch]:
    """Return the patches that a configuration may select.

    A variable or a name on the command line can add to its selection, unless it has `select`.
    """
    if other.patch_dirs != config.patch_dirs:
        registry = discover(other.home, other.patch_dirs, other.package)
    plain = {name: patch for name, patch in registry.patches.items() if not patch.parameters}
    try:
        selected = select(registry, other, os.environ, (), (), ()).selected
    except CannotRun:  # It needs values that only its own build has.
        return list(registry.patches.values())
    switched = {name for name, settings in other.patches.items() if "enabled" in settings}
    if other.select is not None:
        plain = {name: patch for name, patch in plain.items() if name in switched}
    return list((plain | {patch.id: patch for patch in selected}).values())


def _open(pin: str, user: str, patches: Sequence[Patch], options: TargetOptions) -> Stacked:
    try:
        return Stacked(open_target(pin, options), patches)
    except CannotRun as error:
        raise CannotRun(
            f"{error}\nThat is {user}, which shares these patches and must go on working. "
            "Nothing was written. Make it readable, or take that pin out."
        ) from None
