"""Find the patches: the built-in ones, then the user's folders."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from patcher.errors import CannotRun
from patcher.registry.load import DIFF_SUFFIXES, PATCH_FILE, load_patch
from patcher.registry.patch import Patch
from patcher.registry.spelling import did_you_mean

BUILT_IN = Path(import_module("patcher._patches").__file__ or "").parent
_LOOKS_LIKE_A_PATCH = (".py", ".sh", ".sed", ".toml", *DIFF_SUFFIXES)


@dataclass(frozen=True)
class Registry:
    patches: Mapping[str, Patch]
    folders: tuple[Path, ...] = ()
    """The user's folders that were read."""
    replaced: frozenset[str] = frozenset()
    """Built-in patches for which the user has one of the same ID."""

    def get(self, patch_id: str, where: str = "") -> Patch:
        """`where` says what named the ID, if not the command line."""
        if patch_id not in self.patches:
            hint = did_you_mean(patch_id, self.patches) or " `patcher list` shows them all."
            raise CannotRun(f"{where}{': ' if where else ''}There is no patch `{patch_id}`.{hint}")
        return self.patches[patch_id]


def discover(home: Path, patch_dirs: Sequence[Path] = ()) -> Registry:
    """Read `home/patches`, if there is one, and each of `patch_dirs`."""
    for folder in patch_dirs:
        if not folder.is_dir():
            raise CannotRun(f"--patch-dir {folder}: there is no such folder.")
    candidates = dict.fromkeys(folder.resolve() for folder in (home / "patches", *patch_dirs))
    folders = tuple(folder for folder in candidates if folder.is_dir() and not _is_built_in(folder))

    built_in = [
        load_patch(path, built_in=True) for path in sorted(BUILT_IN.glob(f"*/{PATCH_FILE}"))
    ]
    users: dict[str, Patch] = {}
    for folder in folders:
        for patch in map(load_patch, _patch_files(folder)):
            if (twin := users.setdefault(patch.id, patch)) is not patch:
                raise CannotRun(f"{twin.path} and {patch.path} have the same ID. Rename one.")
    patches = dict(sorted(({patch.id: patch for patch in built_in} | users).items()))
    replaced = frozenset(patch.id for patch in built_in if patch.id in users)
    return _with_order(Registry(patches, folders, replaced))


def _is_built_in(folder: Path) -> bool:
    """Also true of a checkout of patcher, whichever copy of patcher is running."""
    in_checkout = (folder.parent / "patcher" / "registry" / "discovery.py").is_file()
    return folder == BUILT_IN.resolve() or (folder.name == "patches" and in_checkout)


def _patch_files(folder: Path) -> Iterator[Path]:
    try:
        for path in sorted(folder.iterdir()):
            if path.name.startswith((".", "__")):
                continue
            if (path / PATCH_FILE).exists():
                yield path / PATCH_FILE
            elif path.is_dir():
                for stray in filter(_looks_like_a_patch, sorted(path.rglob("*"))):
                    raise CannotRun(
                        f"{stray} looks meant as a patch, but {path} has no {PATCH_FILE}. "
                        "Add one, or move the folder away."
                    )
            elif path.suffix in DIFF_SUFFIXES:
                yield path
            elif path.name == PATCH_FILE:
                raise CannotRun(
                    f"{path} must lie one folder further down, in a folder named by its ID. "
                    f"If {folder.name} is that folder, pass its parent to --patch-dir."
                )
            elif _looks_like_a_patch(path) and path.name != "patcher.toml":
                raise CannotRun(
                    f"{path} looks meant as a patch, but would do nothing. A patch is "
                    f"ID/{PATCH_FILE}, ID.patch or ID.diff: convert it (`patcher new`), or move it."
                )
    except OSError as error:
        raise CannotRun(f"Cannot read {error.filename}: {error.strerror}.") from None


def _looks_like_a_patch(path: Path) -> bool:
    return Path(path.name.lower().removesuffix(".txt")).suffix in _LOOKS_LIKE_A_PATCH


def _with_order(registry: Registry) -> Registry:
    """Check the IDs that patches name, and restate each `precedes` as a `follows`."""
    patches = dict(registry.patches)
    for patch in registry.patches.values():
        for other in sorted(patch.follows | patch.precedes | patch.conflicts):
            registry.get(other, str(patch.path))
        for upper in patch.precedes:
            patches[upper] = replace(patches[upper], follows=patches[upper].follows | {patch.id})
    return replace(registry, patches=patches)
