"""Load a diff's older texts, which lie beside `ID.diff` as `ID@LABEL.diff`."""

import glob
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from patcher.errors import CannotRun
from patcher.registry.diff import parse_diff
from patcher.registry.load import DIFF_SUFFIXES, with_diff
from patcher.registry.patch import Patch
from patcher.registry.schema import PatchTable
from patcher.registry.textfile import parse_toml, read_text


def is_older_text(path: Path) -> bool:
    return path.suffix in DIFF_SUFFIXES and "@" in path.stem


def refuse_orphan(older: Path) -> None:
    """Refuse an older text whose diff is gone, since nothing would ever try it."""
    name = older.stem.partition("@")[0]
    if not any(older.with_name(name + suffix).exists() for suffix in DIFF_SUFFIXES):
        raise CannotRun(
            f"{older} is an older text of {name}{older.suffix}, which is not there, so it would "
            f"do nothing. Delete it, or rename it to {name}{older.suffix}."
        )


def older_path(diff: Path, label: str) -> Path:
    """Return the place for an older text: beside the diff or, if that is a link, its file."""
    if diff.is_symlink():
        diff = diff.resolve()
    return diff.with_name(f"{diff.stem}@{label}{diff.suffix}")


def with_older_texts(patch: Patch, package: str) -> Patch:
    """Return a patch with the older texts of its diff."""
    if not patch.diff_path:
        return patch
    for label, path in _older_files(patch.diff_path):
        if label not in patch.older:
            patch = with_older_text(patch, label, read_text(path), path, package)
    return patch


def with_older_text(patch: Patch, label: str, text: str, path: Path, package: str) -> Patch:
    """Return a patch with one more older text. The highest label is tried first."""
    exclude, root = [], None
    if patch.toml:
        table = parse_toml(patch.toml, patch.path, PatchTable)
        exclude, root = table.exclude, table.root
    diff = parse_diff(text, path, exclude, package, root)
    older = {**patch.older, label: with_diff(Patch(patch.id, path), diff)}
    labels = sorted(older, key=_in_order_of_numbers, reverse=True)
    return replace(patch, older={label: older[label] for label in labels})


def _older_files(diff: Path) -> Iterator[tuple[str, Path]]:
    """Yield the label and the path of each older text. A link shares those of its file."""
    for main in (diff, diff.resolve()) if diff.is_symlink() else (diff,):
        for name in sorted(glob.glob(f"{glob.escape(main.stem)}@*", root_dir=main.parent)):
            if is_older_text(path := main.with_name(name)):
                yield path.stem.partition("@")[2], path


def _in_order_of_numbers(label: str) -> tuple[list[int], str]:
    return [int(number) for number in re.findall(r"[0-9]+", label)], label
