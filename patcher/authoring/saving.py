"""Find the place for a new patch, and write its files so that none is ever seen half written."""

import tempfile
from pathlib import Path

from patcher.authoring.new_patch import NewPatch
from patcher.errors import CannotRun
from patcher.registry.discovery import Registry
from patcher.registry.load import PATCH_FILE, check_id


def free_folder(home: Path, patch_id: str, registry: Registry) -> Path:
    """Return the folder for a new patch. Raise CannotRun if its ID is taken."""
    folder = home / check_id(patch_id, home)
    twin = registry.patches.get(patch_id)
    if twin and twin.built_in:
        raise CannotRun(f"`{patch_id}` is taken by a built-in patch. Choose another ID.")
    if twin:
        raise CannotRun(
            f"`{patch_id}` is taken by {twin.path}. Choose another ID, or add --update."
        )
    for path in (folder, home / f"{patch_id}.diff"):
        if path.exists() or path.is_symlink():
            raise CannotRun(f"`{patch_id}` is taken by {path}. Choose another ID.")
    return folder


def save(folder: Path, patch: NewPatch) -> Path:
    """Write a patch, and return its folder. A bare diff goes beside that, and is returned."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as hidden:
            draft = Path(hidden, folder.name)
            for name, content in patch.files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
            if PATCH_FILE not in patch.files:
                (name,) = patch.files
                return (draft / name).rename(folder.parent / name)
            if folder.exists():
                _update(folder, draft, patch)
            else:
                draft.rename(folder)
    except OSError as error:
        raise CannotRun(f"Cannot write {folder}: {error.strerror}.") from None
    return folder


def _update(folder: Path, draft: Path, patch: NewPatch) -> None:
    """Move in the files that differ. `patch.toml` goes last, once all that it names is there."""
    for name in sorted(patch.files, key=lambda name: name == PATCH_FILE):
        file = folder / name
        if not file.exists() or file.read_bytes() != patch.files[name]:
            file.parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(file)
    for name in patch.dropped_files:
        (folder / name).unlink()
