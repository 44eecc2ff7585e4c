"""Blocks undo themselves, converge, and never cost anyone else an edit."""

import base64
import codecs

import pytest

from patcher.errors import CannotRun
from tests.memory import FILE, Memory, patch

TEXT = "def f():\n    a = 1\n    return a\n"
AFTER = patch("p", {"find": "a = 1", "after": "a += 1"})
REPLACE = patch("p", {"find": "a = 1", "replace": "a = 2"})


def without(target, word):
    lines = target.text().splitlines(keepends=True)
    target.data[FILE] = "".join(line for line in lines if word not in line).encode()


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        b"def f():\n    a = 1",
        b"# coding: latin-1\n# \xe9\n" + TEXT.encode(),
        "\f\nb = '\u2028'\n".encode() + TEXT.encode(),
    ],
)
@pytest.mark.parametrize("made", [AFTER, REPLACE])
def test_files_as_they_are_saved_come_back_to_the_byte(data, made):
    target = Memory(data)
    assert target.apply(made)["p"].state == "pending"
    compile(target.data[FILE], FILE, "exec")
    assert target.states(made) == {"p": "applied"}
    assert b"\r\n" not in data or b"\n" not in target.data[FILE].replace(b"\r\n", b"")
    target.revert()
    assert target.data[FILE] == data


def test_text_that_the_files_encoding_lacks_is_refused():
    made = patch("p", {"find": "a = 1", "replace": "a = '😀'"})
    assert Memory("# coding: latin-1\na = 1\n").states(made) == {"p": "drifted"}


def test_the_old_lines_cannot_be_found_by_grep():
    target = Memory(TEXT)
    target.apply(REPLACE)
    assert "a = 1" not in target.text()
    assert base64.b64encode(b"    a = 1\n").decode() in target.text()


def test_a_marker_inside_a_string_is_not_one():
    target = Memory(TEXT)
    target.apply(REPLACE)
    quoted = Memory(f'doc = """\n{target.text()}"""\n')
    assert quoted.revert() == {}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def f():\n", "# theirs\ndef f():\n"),
        ("    # patcher:begin", "    print('theirs')\n    # patcher:begin"),
        ("    return a\n", "    print('theirs')\n    return a\n"),
    ],
)
def test_others_edits_survive_apply_a_change_and_revert(old, new):
    target = Memory(TEXT)
    target.apply(AFTER)
    target.change(old, new)
    edited = target.code()
    assert target.plan(AFTER).writes == ()
    assert target.apply(patch("p", {"find": "a = 1", "after": "a += 2"}))["p"].state == "outdated"
    assert target.code() == edited.replace("a += 1", "a += 2")
    target.revert()
    assert target.text() == edited.replace("    a += 1\n", "")


def test_a_block_of_imports_stays_put_among_new_ones():
    made = patch("p", {"find": "a = 1", "replace": "a = re", "imports": "import re"})
    target = Memory("import os\na = 1\n")
    target.apply(made)
    target.change("# patcher:begin p/edit-1", "import sys\n# patcher:begin p/edit-1")
    assert target.states(made) == {"p": "applied"}


def test_a_block_that_was_moved_away_is_not_in_place():
    target = Memory(TEXT + "def g():\n    a = 0\n")
    target.apply(AFTER)
    lines = target.text().splitlines(keepends=True)
    target.data[FILE] = "".join(lines[:2] + lines[5:] + lines[2:5]).encode()
    assert target.apply(AFTER)["p"].state == "outdated"
    assert target.code().startswith("def f():\n    a = 1\n    a += 1\n")


def test_a_new_comment_in_the_patch_converges():
    target = Memory(TEXT)
    target.apply(AFTER)
    commented = patch("p", {"find": "a = 1", "after": "a += 1  # why"})
    assert target.apply(commented)["p"].state == "outdated"
    assert "# why" in target.text()


def test_one_original_file_copied_back_is_mended():
    edit = {"find": "a = 1", "after": "a += 1"}
    made, target = (
        patch("p", edit, edit | {"file": "vllm/n.py"}),
        Memory({FILE: TEXT, "vllm/n.py": TEXT}),
    )
    target.apply(made)
    patched = dict(target.data)
    target.data["vllm/n.py"] = TEXT.encode()
    assert target.apply(made)["p"].state == "outdated"
    assert target.data == patched


def test_an_edit_inside_a_block_is_damage_that_only_force_drops():
    target = Memory(TEXT)
    target.apply(REPLACE)
    target.change("a = 2", "a = 3")
    found = target.apply(REPLACE)["p"]
    assert found.state == "damaged"
    assert found.problems[0].lines[1:3] == ("  -     a = 2", "  +     a = 3")
    assert target.revert()["p"].state == "damaged"
    assert "a = 3" in target.text()
    target.revert(force=True)
    assert target.text() == TEXT


@pytest.mark.parametrize(("made", "side"), [(AFTER, "begin"), (AFTER, "end"), (REPLACE, "begin")])
def test_a_block_that_lost_a_marker_can_be_forced_out_where_its_sum_holds(made, side):
    target = Memory(TEXT)
    target.apply(made)
    without(target, f"patcher:{side}")
    assert target.states(made) == {"p": "damaged"}
    target.revert(force=True)
    assert target.text() == TEXT


@pytest.mark.parametrize(
    "harm",
    [
        lambda target: without(target, "patcher:end"),
        lambda target: target.change("was=", "was=AAAA"),
        lambda target: target.change(" was=", " saw="),
    ],
)
def test_old_lines_are_never_guessed(harm):
    target = Memory(TEXT)
    target.apply(REPLACE)
    harm(target)
    harmed = target.text()
    assert target.revert(force=True)["p"].state == "damaged"
    assert target.text() == harmed


def test_damage_is_not_sealed_by_another_patch_in_the_file():
    target = Memory(TEXT + "b = 1\n")
    target.apply(REPLACE)
    target.change("a = 2", "a = 3")
    other = patch("other", {"find": "b = 1", "replace": "b = 2"})
    assert target.states(other) == {"other": "conflict", "p": "damaged"}


def test_revert_works_on_a_file_that_someone_has_broken():
    target = Memory(TEXT)
    target.apply(REPLACE)
    target.change("return a", "return (")
    target.revert()
    assert target.text() == TEXT.replace("return a", "return (")


def test_markers_of_a_newer_format_are_left_to_a_newer_patcher():
    target = Memory(TEXT)
    target.apply(REPLACE)
    target.change(" v2 ", " v3 ")
    with pytest.raises(CannotRun, match="newer patcher"):
        target.revert()


def test_a_patch_that_is_not_selected_is_left_alone_unless_switched_off():
    other, target = patch("other", {"find": "return a", "before": "a += 5"}), Memory(TEXT)
    target.apply(AFTER)
    assert not target.apply(other)["p"].selected
    assert "a += 1" in target.text()
    assert target.apply(other, unwanted=["p"])["p"].state == "unwanted"
    assert "a += 1" not in target.text()


class TestOtherLanguages:
    PATH, TEXT = "vllm/k.cu", "// top\nint a = 1;\nint b = 1;\n// end"

    def made(self, value=2):
        return patch("p", {"file": self.PATH, "find_text": "a = 1", "replace": f"a = {value}"})

    def applied(self):
        target = Memory({self.PATH: self.TEXT})
        target.apply(self.made())
        return target

    def test_the_file_gets_no_marker(self):
        target = self.applied()
        assert target.text(self.PATH) == self.TEXT.replace("a = 1", "a = 2")
        assert target.plan(self.made()).writes == ()
        target.revert()
        assert target.data == {self.PATH: self.TEXT.encode()}

    @pytest.mark.parametrize(("old", "new"), [("// top\n", "// top\n// new\n"), ("b = 1", "b = 9")])
    def test_others_edits_survive(self, old, new):
        target = self.applied()
        target.change(old, new, self.PATH)
        assert target.states(self.made()) == {"p": "applied"}
        assert target.apply(self.made(3))["p"].state == "outdated"
        target.revert()
        assert target.data == {self.PATH: self.TEXT.replace(old, new).encode()}

    def test_an_edit_of_our_line_is_damage(self):
        target = self.applied()
        target.change("a = 2", "a = 7", self.PATH)
        assert target.states(self.made()) == {"p": "damaged"}

    @pytest.mark.parametrize("extra", ["", "// new\n"])
    def test_the_original_copied_back_is_pending(self, extra):
        target = self.applied()
        target.data[self.PATH] = (extra + self.TEXT).encode()
        assert target.apply(self.made())["p"].state == "pending"
        assert target.states(self.made()) == {"p": "applied"}

    @pytest.mark.parametrize("stop", [1, 2])
    def test_a_change_that_was_cut_short_is_finished(self, stop):
        whole, cut = self.applied(), self.applied()
        whole.apply(self.made(3))
        for write in cut.plan(self.made(3)).writes[:stop]:
            cut.data[write.path] = write.new
        cut.apply(self.made(3))
        assert cut.data == whole.data

    def test_changed_undo_data_is_refused(self):
        target = self.applied()
        target.change("utf-8", "ascii", next(path for path in target.data if "undo" in path))
        with pytest.raises(CannotRun, match="Reinstall"):
            target.revert()


def test_another_package_is_found_again_without_its_patch():
    files = {FILE: TEXT, "flashinfer/m.py": TEXT}
    edit, target = {"find": "a = 1", "after": "a += 1"}, Memory(files)
    target.apply(patch("p", edit, edit | {"file": "flashinfer/m.py"}))
    assert "a += 1" in target.text("flashinfer/m.py")
    target.revert()
    assert target.data == Memory(files).data


class TestHelpers:
    @pytest.fixture
    def made(self, tmp_path):
        (tmp_path / "p").mkdir()
        (tmp_path / "p" / "aid.py").write_text("def aid(): pass\n")
        edit = {"find": "a = 1", "after": "from vllm._patcher.aid import aid", "fixed": "a = 5"}
        return patch("p", edit, folder=tmp_path, helpers=["aid.py"], unaffected="<0.25")

    def test_the_helper_lands_first_and_leaves_last(self, made):
        target, helper = Memory(TEXT), "vllm/_patcher/aid.py"
        assert [write.path for write in target.plan(made).writes] == [helper, FILE]
        target.apply(made)
        assert [write.path for write in target.plan(unwanted=["p"]).writes] == [FILE, helper]

    def test_a_result_without_its_helper_is_not_upstream(self, made):
        target = Memory(TEXT)
        target.apply(made)
        assert Memory(target.code()).states(made) == {"p": "pending"}
        del target.data["vllm/_patcher/aid.py"]
        assert target.states(made) == {"p": "outdated"}

    @pytest.mark.parametrize("text", ["a = 5\n", "b = 1\n"])
    def test_a_needless_patch_brings_no_helper(self, made, text):
        planned = Memory(text, version="0.24.0").plan(made)
        assert (planned.ok, planned.writes) == (True, ())
