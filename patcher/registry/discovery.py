"""Find the patches: the built-in ones, then those in the user's folders."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from patcher import MAIN_PACKAGE
from patcher.errors import CannotRun, did_you_mean
from patcher.registry.load import DIFF_SUFFIXES, PATCH_FILE, load_patch
from patcher.registry.patch import Patch

BUILT_IN = Path(import_module("patcher._patches").__file__ or "").parent
_PATCH_LIKE_SUFFIXES = (".py", ".sh", ".sed", ".toml", *DIFF_SUFFIXES)


@dataclass(frozen=True)
class Registry:
    """Every patch that was found, by ID."""

    patches: Mapping[str, Patch]
    folders: tuple[Path, ...] = ()
    """The user's folders that were read."""
    replaced: frozenset[str] = frozenset()
    """The IDs of built-in patches that the user has replaced with one of their own."""

    def get(self, patch_id: str, named_in: str = "") -> Patch:
        """Return a patch. `named_in` is the file that asks for it, for the error."""
        if patch_id in self.patches:
            return self.patches[patch_id]
        hint = did_you_mean(patch_id, self.patches) or " `patcher list` shows them all."
        message = f"There is no patch `{patch_id}`.{hint}"
        if named_in:
            message = f"{named_in}: {message}"
        raise CannotRun(message)


def discover(home: Path, patch_dirs: Sequence[Path] = (), package: str = MAIN_PACKAGE) -> Registry:
    """Load the built-in patches, those in `home/patches` if any, and those in `patch_dirs`."""
    folders = _users_folders(home, patch_dirs)
    built_in = {}
    for path in sorted(BUILT_IN.glob(f"*/{PATCH_FILE}")):
        built_in[path.parent.name] = load_patch(path, built_in=True)
    users: dict[str, Patch] = {}
    for folder in folders:
        for path in _patch_files(folder):
            patch = load_patch(path, package=package)
            if patch.id in users:
                raise CannotRun(f"{users[patch.id].path} and {path} have the same ID. Rename one.")
            users[patch.id] = patch
    patches = dict(sorted((built_in | users).items()))
    replaced = frozenset(built_in.keys() & users.keys())
    return _resolve_order(Registry(patches, folders, replaced))


def _users_folders(home: Path, patch_dirs: Sequence[Path]) -> tuple[Path, ...]:
    """Return each folder of the user's patches once."""
    for folder in patch_dirs:
        if not folder.is_dir():
            raise CannotRun(f"--patch-dir {folder}: there is no such folder.")
    folders = []
    for given in (home / "patches", *patch_dirs):
        folder = given.resolve()
        if folder.is_dir() and not _is_built_in(folder) and folder not in folders:
            folders.append(folder)
    return tuple(folders)


def _is_built_in(folder: Path) -> bool:
    """Return whether a folder holds the built-in patches, of this patcher or of any checkout."""
    in_checkout = (folder.parent / "patcher" / "registry" / "discovery.py").is_file()
    return folder == BUILT_IN.resolve() or (folder.name == "patches" and in_checkout)


def _patch_files(folder: Path) -> Iterator[Path]:
    """Yield each `patch.toml` and bare diff of a folder."""
    try:
        for path in sorted(folder.iterdir()):
            if path.name.startswith((".", "__")):
                continue
            if (path / PATCH_FILE).exists():
                yield path / PATCH_FILE
            elif path.is_dir():
                _refuse_stray_folder(path)
            elif path.suffix in DIFF_SUFFIXES:
                yield path
            else:
                _refuse_stray_file(path)
    except OSError as error:
        raise CannotRun(f"Cannot read {error.filename}: {error.strerror}.") from None


def _refuse_stray_folder(folder: Path) -> None:
    """Refuse a folder that is no patch, but holds a file that seems meant as one."""
    for path in sorted(folder.rglob("*")):
        if _looks_like_a_patch(path):
            raise CannotRun(
                f"{path} looks meant as a patch, but {folder} has no {PATCH_FILE}. "
                "Add one, or move the folder away."
            )


def _refuse_stray_file(path: Path) -> None:
    """Refuse a file that is no patch, but seems meant as one."""
    if path.name == PATCH_FILE:
        raise CannotRun(
            f"{path} must lie one folder further down, in a folder named by its ID. "
            f"If {path.parent.name} is that folder, pass its parent to --patch-dir."
        )
    if _looks_like_a_patch(path) and path.name != "patcher.toml":
        raise CannotRun(
            f"{path} looks meant as a patch, but would do nothing. A patch is "
            f"ID/{PATCH_FILE}, ID.patch or ID.diff: convert it (`patcher new`), or move it."
        )


def _looks_like_a_patch(path: Path) -> bool:
    name = path.name.lower().removesuffix(".txt")
    return Path(name).suffix in _PATCH_LIKE_SUFFIXES


def _resolve_order(registry: Registry) -> Registry:
    """Check the IDs that patches name, and restate each `precedes` as a `follows`."""
    patches = dict(registry.patches)
    for patch in registry.patches.values():
        for other in sorted(patch.follows | patch.precedes | patch.conflicts):
            registry.get(other, str(patch.path))
        for later in patch.precedes:
            patches[later] = replace(patches[later], follows=patches[later].follows | {patch.id})
    return replace(registry, patches=patches)
