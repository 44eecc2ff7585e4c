"""The one writer: all or nothing, and nothing changes that was not asked for."""

import codecs
import os
from pathlib import Path

import pytest

from patcher.authoring.writer import FileChange, text_change, write_all
from patcher.errors import CannotRun


def everything_in(folder):
    files = sorted(folder.rglob("*"))
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in files}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.diff").write_bytes(b"old\n")
    return tmp_path / "a.diff"


def test_files_are_changed_added_and_deleted(tmp_path, file):
    (tmp_path / "gone").write_bytes(b"x")
    added = [FileChange(tmp_path / "new" / name, None, b"1") for name in ("deep/a", "b")]
    write_all(
        [FileChange(file, b"old\n", b"new\n"), *added, FileChange(tmp_path / "gone", b"x", None)]
    )
    names = [str(path.relative_to(tmp_path)) for path in everything_in(tmp_path)]
    assert names == ["a.diff", "new", "new/b", "new/deep", "new/deep/a"]
    assert file.read_bytes() == b"new\n"


@pytest.mark.parametrize("failing", range(4))
def test_a_failure_at_any_step_leaves_every_file_as_it_was(tmp_path, file, monkeypatch, failing):
    (tmp_path / "gone").write_bytes(b"x")
    file.chmod(0o640)
    before = everything_in(tmp_path)
    calls = iter(range(100))

    def rename(source, destination):
        if next(calls) == failing:
            raise OSError(28, "No space left on device")
        os.replace(source, destination)

    monkeypatch.setattr(Path, "rename", rename)
    monkeypatch.setattr(Path, "replace", rename)
    changes = [
        FileChange(file, b"old\n", b"new\n"),
        FileChange(tmp_path / "gone", b"x", None),
        FileChange(tmp_path / "folder/b", None, b"1"),
        FileChange(tmp_path / "c", None, b"1"),
    ]
    with pytest.raises(CannotRun, match="No space left on device"):
        write_all(changes)
    assert everything_in(tmp_path) == before


@pytest.mark.parametrize("read", [b"older\n", None])
def test_a_file_that_changed_meanwhile_stops_all(tmp_path, file, read):
    before = everything_in(tmp_path)
    with pytest.raises(CannotRun, match="diff was changed while"):
        write_all([FileChange(tmp_path / "b", None, b"1"), FileChange(file, read, b"new\n")])
    assert everything_in(tmp_path) == before


def test_a_text_that_changed_meanwhile_is_refused(file):
    with pytest.raises(CannotRun, match="was changed while"):
        text_change(file, "older\n", "new\n")


def test_mode_and_owner_stay(file):
    file.chmod(0o750)
    if os.geteuid() == 0:
        os.chown(file, 1234, 1234)
    before = file.stat()
    write_all([text_change(file, "old\n", "new\n")])
    after = file.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (
        before.st_mode,
        before.st_uid,
        before.st_gid,
    )


@pytest.mark.parametrize("make_link", [os.symlink, os.link])
@pytest.mark.parametrize("new", ["n\n", "a longer text\n"])
def test_a_link_is_written_through(tmp_path, file, make_link, new):
    make_link(file, tmp_path / "link")
    write_all([text_change(tmp_path / "link", "old\n", new)])
    assert file.read_text() == new
    assert file.samefile(tmp_path / "link")


def test_a_link_can_be_replaced(tmp_path, file):
    link = tmp_path / "link"
    link.symlink_to(file)
    write_all([FileChange(link, b"old\n", b"new\n", replaces_link=True)])
    assert (file.read_text(), link.read_text()) == ("old\n", "new\n")


def test_two_texts_for_one_file_are_refused(tmp_path, file):
    (tmp_path / "link").symlink_to(file)
    with pytest.raises(CannotRun, match="are one file"):
        write_all([FileChange(file, b"old\n", b"1"), FileChange(tmp_path / "link", b"old\n", b"2")])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"a\r\nb\r\n", b"a\r\nnew\r\nb\r\n"),
        (b"a\r\nb\n\n\n", b"a\r\nnew\nb\n\n\n"),
        (b"a\nb", b"a\nnew\nb"),
        (codecs.BOM_UTF8 + b"a\nb\n", codecs.BOM_UTF8 + b"a\nnew\nb\n"),
        ("a\r\nb\r\n".encode("utf-16"), "a\r\nnew\r\nb\r\n".encode("utf-16")),
    ],
)
def test_a_text_keeps_its_encoding_and_line_ends(file, old, new):
    file.write_bytes(old)
    encoding = "utf-16" if b"\0" in old else "utf-8-sig"
    text = file.read_text(encoding)
    write_all([text_change(file, text, text.replace("b", "new\nb"))])
    assert file.read_bytes() == new
