"""Reading diffs: as the real tools write them, and as people then save them."""

import os
import subprocess

import pytest

from patcher.errors import CannotRun
from patcher.registry.diff import parse_diff
from patcher.registry.textfile import read_text

HUNK = "@@ -1,3 +1,3 @@\n a = 1\n-b = 'é'\n+b = 'ü'\n \n"
LINES = ((" ", "a = 1"), ("-", "b = 'é'"), ("+", "b = 'ü'"), (" ", ""))


def section(old, new=None):
    return f"--- {old}\n+++ {new or old}\n{HUNK}"


def of_git(path):
    return f"diff --git a/{path} b/{path}\n" + section(f"a/{path}", f"b/{path}")


CLEAN = of_git("vllm/m.py")
MAIL = f"From {'a' * 40} Mon Sep 17 00:00:00 2001\n"


@pytest.fixture
def read(tmp_path):
    def read(text, *exclude):
        (tmp_path / "fix.diff").write_bytes(text.encode() if isinstance(text, str) else text)
        return parse_diff(read_text(tmp_path / "fix.diff"), tmp_path / "fix.diff", exclude, "vllm")

    return read


def kinds(diff):
    return {part.file: part.kind for part in diff.files}


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "-q")

    def git(self, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
        environ = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.run(command, cwd=self.folder, env=environ, capture_output=True).stdout

    def write(self, files):
        for path, text in files.items():
            file = self.folder / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink() if text is None else file.write_text(text)

    def commit(self, files, message="Change"):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-qm", message)


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "checkout")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n \n", "\n\n"),
        CLEAN.replace("\n", " \n"),
        CLEAN.rstrip(),
        CLEAN + "\n\n",
        "From: a\nSubject: Fix\n\n- a list\n+ of things\n---\n m.py | 2 +-\n\n"
        + CLEAN
        + "-- \n2.4\n",
        "```diff\n" + CLEAN + "```\n",
    ],
)
def test_as_people_save_it(read, saved):
    (part,) = read(saved).files
    assert (part.file, [(hunk.row, hunk.lines) for hunk in part.hunks]) == (
        "vllm/m.py",
        [(0, LINES)],
    )


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.replace("+b = 'ü'\n \n", ""), r"fix.diff:6: the hunk at line 4 .* cut short"),
        (CLEAN + "+c = 3\n", r"fix.diff:9: the hunk at line 4 .* edited"),
        (CLEAN.replace(" a = 1", "a = 1"), r"fix.diff:5: the hunk at line 4"),
        (CLEAN.replace(HUNK, ""), r"fix.diff:1: no hunk follows"),
        (CLEAN + "diff --g", r"fix.diff:9: .* inside a header"),
        (CLEAN + "diff --git a/vllm/n.py b/v", r"fix.diff:9: .* inside a header"),
        (CLEAN + "diff --git a/vllm/n.py b/vllm/n.py\nnew file mode 100644\n", "inside a header"),
        (CLEAN.replace("'ü'\n \n", "'é'"), r"fix.diff:1: the last hunk .* cut short"),
        (HUNK, r"fix.diff:1: a hunk with no `---`"),
        (CLEAN.replace("@@ -1,3", "@@@ -1,3 -1,3"), r"fix.diff:4: not the header"),
        ("".join("  " + line for line in CLEAN.splitlines(True)), r"fix.diff:1: .* indented"),
        ("\x1b[1m" + CLEAN, r"fix.diff:1: the diff is in colour"),
        (CLEAN.encode("latin-1"), r"fix.diff:6: this is not UTF-8"),
        ("<!DOCTYPE html>\n", r"it is no unified diff"),
        ("", r"it is no unified diff"),
        (CLEAN + "Only in b/vllm: n.py\n", r"fix.diff:9: .* vllm/n.py .* `diff -ruN`"),
        (section("a/vllm/../../m.py", "b/vllm/../../m.py"), r"fix.diff"),
        (CLEAN + "*** a/n\n--- b/n\n" + "*" * 15 + "\n*** 1 ****\n", r"diff:11: .* context diff"),
        (CLEAN + "diff a/n b/n\n5c5\n< a\n---\n> b\n", r"fix.diff:10: .* without context"),
        ("diff --cc vllm/m.py\n" + CLEAN, r"fix.diff:1: .* combined diff"),
        (MAIL + "Content-Transfer-Encoding: base64\n\nLS0t\n", r"fix.diff:2: .* base64"),
        (
            MAIL + "Content-Transfer-Encoding: quoted-printable\n\n" + CLEAN.replace("=", "=3D"),
            r"fix.diff:2: .* quoted-printable",
        ),
        (section("/etc/m.py"), r"fix.diff:1: .* must be a relative path"),
    ],
)
def test_what_cannot_be_read_is_refused_with_file_and_line(read, saved, message):
    with pytest.raises(CannotRun, match=message):
        read(saved)


@pytest.mark.parametrize(
    ("old", "new", "installed"),
    [
        ("vllm/v1/m.py", "vllm/v1/m.py", "vllm/v1/m.py"),
        ("i/vllm/v1/m.py", "w/vllm/v1/m.py", "vllm/v1/m.py"),
        ("./old/vllm/m.py\t2026-01-02 10:00:00", "./new/vllm/m.py\t2026-01-02", "vllm/m.py"),
        ("vllm.orig/v1/m.py", "vllm/v1/m.py", "vllm/v1/m.py"),
        ("vllm/benchmarks/m.py", "mine/benchmarks/m.py", "vllm/benchmarks/m.py"),
        ("vllm.orig/vllm/m.py", "vllm/vllm/m.py", "vllm/m.py"),
        ("vllm/v1/m.py.orig", "vllm/v1/m.py", "vllm/v1/m.py"),
        ("vllm/v1/m.py", "vllm/v1/m.py.new", "vllm/v1/m.py"),
        ("/tmp/m.py", "/opt/vllm/vllm/v1/m.py", "vllm/v1/m.py"),
        ("/opt/vllm/vllm/m.py.orig", "/opt/vllm/vllm/m.py", "vllm/m.py"),
        ("/usr/lib/dist-packages/vllm/v1/m.py", "m.py", "vllm/v1/m.py"),
        ("a/lib/site-packages/vllm/m.py", "b/lib/site-packages/vllm/m.py", "vllm/m.py"),
        ("a/src/transformers/m.py", "b/src/transformers/m.py", "transformers/m.py"),
        ("triton.orig/runtime/m.py", "triton/runtime/m.py", "triton/runtime/m.py"),
        ("a/lmcache/integration/vllm/m.py", "b/lmcache/integration/vllm/m.py", None),
        ('"a/vllm/\\303\\251 x.py"', '"b/vllm/\\303\\251 x.py"', "vllm/é x.py"),
    ],
)
def test_paths_become_installed_ones(read, old, new, installed):
    assert kinds(read(section(old, new))) == {installed or new.removeprefix("b/"): "change"}


def test_a_pull_request_skips_tests_and_docs_and_says_so(read):
    diff = read("".join(map(of_git, ["tests/t.py", "vllm/m.py", "docs/a.md", "setup.py"])))
    assert kinds(diff) == {"vllm/m.py": "change"}
    assert diff.skipped == ("tests/t.py", "docs/a.md", "setup.py")
    with pytest.raises(CannotRun, match=r"changes no installed file: it only touches tests/t\.py"):
        read(of_git("tests/t.py"))


def test_a_folder_or_a_pattern_can_be_excluded(read):
    for exclude in ("csrc", "csrc/", "csrc/*.cu"):
        assert read(CLEAN + of_git("csrc/k.cu"), exclude).skipped == ("csrc/k.cu",)


BEFORE = {"vllm/m.py": "a = 1\n", "vllm/gone.py": "b = 2\n", "vllm/old.py": "c = 3\n" * 9}
CHANGES = {"vllm/m.py": "a = 2\n", "vllm/gone.py": None, "vllm/added.py": "d = 4\n"}
KINDS = {"vllm/m.py": "change", "vllm/gone.py": "delete", "vllm/added.py": "add"}


@pytest.mark.parametrize(
    "command", ["diff HEAD^", "diff --no-prefix HEAD^", "show", "format-patch --stdout HEAD^"]
)
def test_gits_own_output(read, repository, command):
    repository.commit(BEFORE)
    moved = {"vllm/old.py": None, "vllm/new.py": BEFORE["vllm/old.py"], "vllm/p/__init__.py": ""}
    repository.commit(CHANGES | moved)
    assert kinds(read(repository.git(*command.split()))) == KINDS | {
        "vllm/old.py": "drop",
        "vllm/new.py": "copy",
        "vllm/p/__init__.py": "add",
    }


@pytest.mark.parametrize("command", ["git diff --no-index", "diff -ruN"])
def test_two_folders(read, repository, command):
    for side, files in (("old", BEFORE), ("new", BEFORE), ("new", CHANGES)):
        repository.write({f"{side}/{path}": text for path, text in files.items()})
    ran = subprocess.run(
        [*command.split(), "old", "new"], cwd=repository.folder, capture_output=True
    )
    assert kinds(read(ran.stdout)) == KINDS


def test_the_commits_of_a_pull_request_are_squashed(read, repository):
    lines = [f"x = {number}\n" for number in range(30)]
    repository.commit({"vllm/m.py": "".join(lines)})
    lines[2:3] = ["y = 1\n", "y = 2\n"]
    repository.commit({"vllm/m.py": "".join(lines), "vllm/tmp.py": "t = 1\n"}, "Mend the fault")
    lines[3], lines[20] = "y = 3\n", "z = 1\n"
    repository.commit({"vllm/m.py": "".join(lines), "vllm/tmp.py": None})
    series = read(repository.git("format-patch", "--stdout", "HEAD~2"))
    (part,), (whole,) = series.files, read(repository.git("diff", "HEAD~2")).files
    assert [(h.row, h.old, h.new) for h in part.hunks] == [
        (h.row, h.old, h.new) for h in whole.hunks
    ]
    assert (part.blobs, series.subject) == (whole.blobs, "Mend the fault")


def test_commits_that_do_not_follow_one_another_are_refused(read):
    with pytest.raises(CannotRun, match=r"vllm/m\.py do not follow one another"):
        read(CLEAN + CLEAN)


def test_a_file_moved_out_of_the_package_is_deleted(read, repository):
    repository.commit(BEFORE)
    repository.commit({"vllm/old.py": None, "tests/old.py": BEFORE["vllm/old.py"]})
    assert kinds(read(repository.git("show"))) == {"vllm/old.py": "drop"}


def test_binary_files_and_symlinks_are_refused_by_name(read, repository):
    repository.commit(BEFORE)
    (repository.folder / "vllm/link.py").symlink_to("m.py")
    repository.commit({"vllm/blob.bin": "\0", "vllm/m.py": "a = 2\n"})
    text = repository.git("show")
    with pytest.raises(CannotRun, match=r"names vllm/blob\.bin but does not hold its text"):
        read(text)
    with pytest.raises(CannotRun, match=r"vllm/link\.py is a symlink"):
        read(text, "*.bin")


def test_a_change_to_the_final_newline_alone_matters_only_outside_python(read):
    hunk = "--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-a\n+a\n\\ No newline at end of file\n"
    assert read(CLEAN + hunk.format("vllm/n.py")).skipped == ("vllm/n.py",)
    with pytest.raises(CannotRun, match=r"only line ends in vllm/t\.jinja"):
        read(hunk.format("vllm/t.jinja"))


@pytest.mark.parametrize("command", ["show", "show --stat -p", "format-patch -1 --stdout"])
def test_a_diff_that_a_commit_message_quotes_is_not_applied(read, repository, command):
    repository.commit(BEFORE)
    repository.commit(CHANGES, "Fix\n\n@@ reviewers\n\n" + of_git("vllm/quoted.py"))
    diff = read(repository.git(*command.split()))
    assert (kinds(diff), diff.warnings) == (KINDS, ())


def test_the_diffstat_shows_a_missing_end_and_allows_a_part_that_was_taken_out(read, repository):
    repository.commit(BEFORE)
    repository.commit(CHANGES)
    mail = repository.git("format-patch", "-1", "--stdout").decode()
    head, added, gone, changed = mail.split("diff --git")
    with pytest.raises(CannotRun, match=r"counts 2 changed lines in vllm/m\.py.* cut short"):
        read("diff --git".join([head, added, gone]))
    assert read("diff --git".join([head, added, gone]), "vllm/m.py").warnings == ()
    assert read("diff --git".join([head, added, changed])).warnings == ()


def test_the_diffstat_may_shorten_quote_and_rename_paths(read, repository):
    deep = "vllm/" + "long_folder/" * 9 + "m.py"
    repository.commit(BEFORE | {deep: "a = 1\n"})
    moved = {"vllm/old.py": None, "vllm/sub/old.py": BEFORE["vllm/old.py"] + "d = 4\n"}
    repository.commit(moved | {deep: "a = 2\n", "vllm/é.py": "e = 5\n"})
    assert read(repository.git("format-patch", "-1", "--stdout", "--no-signature")).warnings == ()


@pytest.mark.parametrize(("first_line", "warnings"), [("#!/bin/sh", 1), ("import os", 0)])
def test_the_mode_of_a_program_is_warned_of(read, first_line, warnings):
    header = "diff --git a/vllm/t.py b/vllm/t.py\nnew file mode 100755\n"
    diff = read(header + f"--- /dev/null\n+++ b/vllm/t.py\n@@ -0,0 +1 @@\n+{first_line}\n")
    assert len(diff.warnings) == warnings
