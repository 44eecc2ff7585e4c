"""Find the patches: the built-in ones, then those in the user's folders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from patcher import MAIN_PACKAGE
from patcher.errors import CannotRun, did_you_mean
from patcher.registry.answers import with_stored_answers
from patcher.registry.folder import load_folder, refuse_dangling
from patcher.registry.load import PATCH_FILE, load_patch
from patcher.registry.patch import Patch

BUILT_IN = Path(import_module("patcher._patches").__file__ or "").parent
BUILT_IN_FOR = "vllm"


@dataclass(frozen=True)
class Registry:
    """Every patch that was found, by ID."""

    patches: Mapping[str, Patch]
    folders: tuple[Path, ...] = ()
    """The user's folders that were read."""
    replaced: frozenset[str] = frozenset()
    """The IDs of built-in patches that the user has replaced with one of their own."""

    @property
    def not_in_series(self) -> list[str]:
        """The IDs of the bare diffs that a `series` leaves out, which makes them opt-in."""
        patches = self.patches.values()
        return [patch.id for patch in patches if patch.opt_in and patch.path == patch.diff_path]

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
    built_in_files = sorted(BUILT_IN.glob(f"*/{PATCH_FILE}"))
    built_in = {}
    if package == BUILT_IN_FOR:
        for path in built_in_files:
            built_in[path.parent.name] = load_patch(path, built_in=True, package=package)

    folders = _given_folders(home, patch_dirs)
    read_folders = []
    users: dict[str, Patch] = {}
    for folder in folders:
        ignored = set(folders)
        is_built_in = _is_built_in(folder)
        if is_built_in:
            ignored.update(folder / path.parent.name for path in built_in_files)
        patches = load_folder(folder, package, ignored)
        if patches or not is_built_in:
            read_folders.append(folder)
        for patch in patches:
            if twin := users.get(patch.id):
                raise CannotRun(f"{twin.path} and {patch.path} have the same ID. Rename one.")
            users[patch.id] = patch
    by_id = dict(sorted((built_in | users).items()))
    by_id = with_stored_answers(by_id.values(), folders)
    replaced = frozenset(built_in.keys() & users.keys())
    return _resolve_order(Registry(by_id, tuple(read_folders), replaced))


def _given_folders(home: Path, patch_dirs: Sequence[Path]) -> list[Path]:
    """Return each folder of the user's patches once."""
    for folder in patch_dirs:
        if not folder.is_dir():
            raise CannotRun(f"--patch-dir {folder}: there is no such folder.")
    refuse_dangling(home / "patches")
    folders = []
    for given in (home / "patches", *patch_dirs):
        folder = given.resolve()
        if folder.is_dir() and folder not in folders:
            folders.append(folder)
    return folders


def _is_built_in(folder: Path) -> bool:
    """Return whether a folder holds the built-in patches, of this patcher or of any checkout."""
    in_checkout = (folder.parent / "patcher" / "registry" / "discovery.py").is_file()
    return folder == BUILT_IN.resolve() or (folder.name == "patches" and in_checkout)


def _resolve_order(registry: Registry) -> Registry:
    """Check the IDs that patches name, and restate each `precedes` as a `follows`."""
    patches = dict(registry.patches)
    for patch in registry.patches.values():
        for other in sorted(patch.follows | patch.precedes | patch.conflicts):
            registry.get(other, str(patch.path))
        for later in patch.precedes:
            patches[later] = replace(patches[later], follows=patches[later].follows | {patch.id})
    return replace(registry, patches=patches)
