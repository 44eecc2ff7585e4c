"""Find the place for a patch, and work out which of the user's files change with it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from patcher.authoring.new_patch import NewPatch
from patcher.authoring.old_patch import OldPatch
from patcher.authoring.writer import FileChange, text_change, write_all
from patcher.errors import CannotRun
from patcher.registry.answers import texts_with_answers
from patcher.registry.discovery import Registry
from patcher.registry.load import PATCH_FILE, check_id
from patcher.registry.patch import Answer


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


def changes_in(
    folder: Path, files: Mapping[str, bytes], old: OldPatch | None = None
) -> list[FileChange]:
    """Return the changes that give a patch's folder these files. `old` is what it was read as."""
    before: Mapping[str, bytes] = old.files if old else {}
    changes = []
    for name in sorted(files.keys() - {PATCH_FILE}):
        path = folder / name
        if old and old.diff and path == old.diff.path and files[name] != before.get(name):
            changes.append(text_change(path, old.diff.text, files[name].decode()))
        elif name not in before and path.exists():
            raise CannotRun(f"{path} is in the way of a file of the patch. Move it away.")
        else:
            changes.append(FileChange(path, before.get(name), files[name]))
    # This comes once all that it names is there, and before anything that it named is gone.
    toml = files[PATCH_FILE].decode()
    if old is None:
        changes.append(FileChange(folder / PATCH_FILE, None, files[PATCH_FILE]))
    elif toml.removesuffix("\n") != old.toml.removesuffix("\n"):
        changes.append(text_change(folder / PATCH_FILE, old.toml, toml))
    return changes + [FileChange(folder / n, before[n], None) for n in before.keys() - files.keys()]


def answer_changes(patches_folder: Path, answers: Sequence[Answer]) -> list[FileChange]:
    return [text_change(*texts) for texts in texts_with_answers(patches_folder, answers)]


def save(folder: Path, made: NewPatch, old: OldPatch | None = None) -> Path:
    """Write a patch, and return its folder. A bare diff goes beside that, and is returned."""
    if PATCH_FILE in made.files:
        saved, changes = folder, changes_in(folder, made.files, old)
    else:
        [(name, content)] = made.files.items()
        saved = folder.parent / name
        changes = [FileChange(saved, None, content)]
    write_all([*changes, *answer_changes(folder.parent, made.answers)])
    return saved
