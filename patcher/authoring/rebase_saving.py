"""Say which of the user's files a rebase changes, for the one writer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import starmap
from pathlib import Path

from patcher.authoring.rebase_patch import Rebased, files_in
from patcher.authoring.writer import FileChange, text_change
from patcher.errors import CannotRun
from patcher.registry.answers import folder_for_answers, texts_with_answers
from patcher.registry.load import PATCH_FILE
from patcher.registry.patch import Answer, Patch


def destination_of(patch: Patch, own_patches: Path) -> Path:
    """Return where a rebased patch is saved. A built-in one goes among the user's own."""
    if patch.built_in:
        return own_patches.absolute() / patch.id / PATCH_FILE
    return patch.path


def file_changes(
    results: Sequence[Rebased], folders: Sequence[Path], own_patches: Path
) -> Iterator[FileChange]:
    """Yield the changes that save each patch, after the answers and older texts that it needs.

    `folders` are the user's folders of patches.
    """
    to_save = [rebased for rebased in results if rebased.is_to_be_saved]
    answers: dict[Path, list[Answer]] = defaultdict(list)
    for rebased in to_save:
        answers[folder_for_answers(rebased.patch, folders, own_patches)] += rebased.answers
    for folder, here in answers.items():
        yield from starmap(text_change, texts_with_answers(folder, here))
    for rebased in to_save:
        if rebased.patch.built_in:
            yield from _copy(rebased, destination_of(rebased.patch, own_patches).parent)
            continue
        yield from rebased.kept.changes
        for path, (old, new) in rebased.texts.items():
            yield text_change(path, old, new)


def _copy(rebased: Rebased, folder: Path) -> Iterator[FileChange]:
    """Yield the files of the user's own copy of a built-in patch."""
    if folder.exists():
        raise CannotRun(f"{folder} is taken. Name another folder for your copy with --patch-dir.")
    for name, path in files_in(rebased.patch.path.parent):
        content = rebased.texts[path][1].encode() if path in rebased.texts else path.read_bytes()
        yield FileChange(folder / name, None, content)
