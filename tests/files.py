"""Folders of files, for tests that go through the disk."""

from pathlib import Path

from tests.memory import patch_text

ROOT = Path(__file__).parent.parent


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def write_patch(folder, name, *edits, **keys):
    return write(folder / name, {"patch.toml": patch_text(*edits, **keys)})


def contents(folder):
    """Every file's bytes, and every folder."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def edit(path, old, new):
    text = path.read_bytes().decode()
    assert old in text
    path.write_bytes(text.replace(old, new).encode())
