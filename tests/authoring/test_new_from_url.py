"""`patcher new --from-diff URL` and `--keep-diff`, against a server on loopback."""

import pytest

from patcher.authoring.download import diff_address
from tests.files import write
from tests.memory import FILE
from tests.targets.releases.fixtures import home
from tests.targets.releases.servers import _Handler, _Server, basic

__all__ = ["home"]

DIFF = f"""\
diff --git a/{FILE} b/{FILE}
--- a/{FILE}
+++ b/{FILE}
@@ -1,2 +1,2 @@
 def size(count):
-    return count // 2
+    return count // 4
"""
MAIL = f"From {'1' * 40} Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Quarter it\n\n---\n{DIFF}"


class _Forge(_Handler):
    def do_GET(self):
        if self.server.login and self.headers["Authorization"] != basic(self.server.login):
            self.answer(401)
        elif self.path == "/o/r/pull/7.diff":
            self.answer(302, headers={"Location": "/raw/7.diff"})
        elif self.path.startswith("/raw/7.diff"):
            self.answer(200, DIFF.encode())
        elif self.path == "/o/r/pull/7.patch":
            self.answer(200, MAIL.encode())
        elif self.path == "/cut.diff":
            self.answer(200, DIFF.encode(), cut=True)
        elif self.path == "/login":
            self.answer(200, b"<html>", {"Content-Type": "text/html; charset=utf-8"})
        else:
            self.answer(404)


@pytest.fixture
def forge(cli, home, monkeypatch):
    write(
        home,
        {"site/vllm/__init__.py": "", f"site/{FILE}": "def size(count):\n    return count // 2\n"},
    )
    monkeypatch.setenv("PATCHER_TARGET", "site")
    with _Server(_Forge).running() as server:
        yield server


@pytest.mark.parametrize("page", ["7/files", "7.patch"])
@pytest.mark.parametrize(
    ("options", "file"),
    [
        ((), "fix/patch.toml"),
        (("--keep-diff",), "fix.diff"),
        (("--keep-diff", "--exclude", "vllm/x.py"), "fix/fix.diff"),
    ],
)
def test_a_pull_request_is_saved_with_its_origin(cli, forge, home, page, options, file):
    url = f"{forge.origin}/o/r/pull/{page}"
    ran = cli("new", "fix", "--from-diff", url, *options)
    assert ran.code == 0, ran.err
    forge.stop()
    assert (home / "patches" / file).read_text().endswith(DIFF) == bool(options)
    assert url in cli("show", "fix").out
    assert cli("apply", "fix", "--json").states == {"fix": "applied"}
    assert "count // 4" in (home / "site" / FILE).read_text()


def test_a_login_and_a_token_are_used_but_not_kept(cli, forge, home):
    forge.login = "me:s3cret"
    ran = cli("new", "fix", "--from-diff", f"http://me:s3cret@{forge.host}/raw/7.diff?token=s3cret")
    saved = (home / "patches/fix/patch.toml").read_text()
    assert f'origin = "{forge.origin}/raw/7.diff"' in saved
    assert "s3cret" not in saved + ran.out + ran.err


@pytest.mark.parametrize(
    ("path", "message"),
    [("/o/r/pull/8", "HTTP 404"), ("/login", "is a web page"), ("/cut.diff", "Cannot get")],
)
def test_a_bad_answer_is_named_and_nothing_is_written(cli, forge, home, path, message):
    ran = cli("new", "fix", "--from-diff", forge.origin + path, "--keep-diff")
    assert ran.code == 2
    assert message in ran.err
    assert not (home / "patches").exists()


def test_an_answer_over_the_limit_is_refused(cli, forge, monkeypatch):
    monkeypatch.setattr("patcher.authoring.download.MAX_BYTES", 10)
    assert "over the limit" in cli("new", "fix", "--from-diff", f"{forge.origin}/raw/7.diff").err


def test_a_files_header_goes_into_the_patch(cli, forge, home):
    write(home, {"d.diff": f"Origin: a list\nApplied-Upstream: 9.0.0\n\n{DIFF}"})
    assert cli("new", "fix", "--from-diff", "d.diff").code == 0
    assert 'origin = "a list"\nmerged = "9.0.0"' in (home / "patches/fix/patch.toml").read_text()


def test_a_series_that_lacks_the_kept_diff_is_pointed_out(cli, forge, home):
    write(home, {"d.diff": DIFF, "patches/series": ""})
    assert "Add fix.diff to" in cli("new", "fix", "--from-diff", "d.diff", "--keep-diff").out


@pytest.mark.parametrize(
    ("page", "diff"),
    [
        ("/o/r/pull/7/#issuecomment-1", "/o/r/pull/7.diff"),
        ("/o/r/pull/7/commits/0123abc", "/o/r/commit/0123abc.diff"),
        ("/o/r/commit/0123abc", "/o/r/commit/0123abc.diff"),
        ("/o/r/compare/v1...me:fix", "/o/r/compare/v1...me:fix.diff"),
        ("/o/r/compare/v1...fix.patch", "/o/r/compare/v1...fix.patch"),
        ("/g/o/r/-/merge_requests/7/diffs", "/g/o/r/-/merge_requests/7.diff"),
        ("/o/r/pull/7/files?w=1", "/o/r/pull/7.diff"),
        ("/o/r/pull/7/files/0123abc", "/o/r/pull/7/files/0123abc"),
        ("/o/r/-/merge_requests/7/diffs?diff_id=5&w=1", "/o/r/-/merge_requests/7.diff?diff_id=5"),
        (
            "/o/r/-/merge_requests/7/diffs?commit_id=0123abc",
            "/o/r/-/commit/0123abc.diff?commit_id=0123abc",
        ),
        ("/o/r/blob/main/mods/a.diff", "/o/r/raw/main/mods/a.diff"),
        ("/files/a.diff?token=1", "/files/a.diff?token=1"),
    ],
)
def test_the_address_of_a_pages_diff(page, diff):
    assert diff_address(f"https://forge.example{page}") == f"https://forge.example{diff}"
