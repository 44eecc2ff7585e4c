"""The contract: commands, exit codes, JSON, and what a report says."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from hashlib import sha256

import pytest

from patcher import __version__
from tests.files import contents, edit, write, write_patch

FILE = "site/vllm/m.py"


@pytest.fixture(autouse=True)
def site(cli, tmp_path, monkeypatch):
    """A small vLLM as the target, and `mine` as a patch for it."""
    metadata = "site/vllm-0.31.0.dist-info/METADATA"
    files = {"site/vllm/__init__.py": "", FILE: "def f():\n    a = 1\n"}
    write(tmp_path, files | {metadata: "Name: vllm\nVersion: 0.31.0\n"})
    one = {"name": "one", "scope": "f", "find": "a = 1", "replace": "a = ['[bold]']"}
    write_patch(tmp_path / "patches", "mine", one, summary="Make [red]a[/red] a list")
    monkeypatch.setenv("PATCHER_TARGET", str(tmp_path / "site"))
    return tmp_path / "site"


def in_subprocess(*arguments, flags=(), env=None, **options):
    command = [sys.executable, *flags, "-m", "patcher", *arguments]
    options = options or {"capture_output": True, "text": True}
    return subprocess.run(command, env=os.environ | (env or {}), check=False, **options)


def test_the_json_of_apply(cli, site):
    report = cli("apply", "mine", "--json").json
    assert (report["format"], report["ok"]) == (1, True)
    assert report["target"] == {"path": str(site / "vllm"), "version": "0.31.0"}
    site_found = {"edit": "one", "file": "vllm/m.py", "line": 2, "expected": 1, "found": 1}
    wanted = {"id": "mine", "state": "applied", "selected": True, "changed": True, "detail": ""}
    assert report["patches"][0].items() >= (wanted | {"sites": [site_found]}).items()


def test_a_dry_run_prints_the_very_diff_that_apply_makes(cli, site, tmp_path):
    before, ran = contents(site), cli("apply", "mine", "--dry-run")
    assert (ran.code, contents(site)) == (0, before)
    copy = write(tmp_path / "copy", {"vllm/m.py": before["vllm/m.py"]})
    subprocess.run(["git", "apply"], input=ran.out, text=True, cwd=copy, check=True)
    cli("apply", "mine")
    assert (copy / "vllm/m.py").read_bytes() == (site / "vllm/m.py").read_bytes()


def test_check_applied_fails_until_nothing_is_left(cli):
    assert (cli("check", "mine").code, cli("check", "mine", "--applied").code) == (0, 1)
    assert cli("check", "mine", "--applied", "--json").json["ok"] is False
    cli("apply", "mine")
    assert cli("check", "mine", "--applied").code == 0


def test_a_report_starts_with_the_target_and_names_what_it_read(cli, site, tmp_path):
    write(tmp_path, {"patcher.toml": "format = 1"})
    write_patch(tmp_path / "patches", "memory-cap", {"find": "a = 1", "after": "pass"})
    assert cli("check", "mine").out.splitlines()[:4] == [
        f"vllm 0.31.0 at {site}/vllm",
        f"config: {tmp_path}/patcher.toml",
        f"patches: built-in, {tmp_path}/patches",
        "memory-cap: yours replaces the built-in one",
    ]


def test_drift_exits_1_and_says_what_to_do(cli, site, tmp_path):
    edit(tmp_path / FILE, "a = 1", "a = 2")
    before, ran = contents(site), cli("apply", "mine")
    assert (ran.code, contents(site)) == (1, before)
    for words in ("drifted  mine: expected 1 site in f, found 0", "vllm/m.py", "--skip mine"):
        assert words in ran.out
    assert cli("apply", "mine", "--json").states == {"mine": "drifted"}


def test_a_renamed_patch_is_told_to_revert_its_old_self(cli, tmp_path):
    cli("apply", "mine")
    (tmp_path / "patches/mine").rename(tmp_path / "patches/ours")
    assert "Take out what is left of the old one: `patcher revert mine`" in cli("apply", "ours").out


def test_what_is_switched_off_or_left_alone_is_said(cli, tmp_path):
    write(tmp_path, {"patcher.toml": "format = 1\n[patch.drafter-compact-block]\nsize.env = 'NO'"})
    write_patch(tmp_path / "patches", "other", {"find": "def f():", "before": "pass"})
    cli("apply", "mine")
    out = cli("check", "other").out
    assert "left alone: mine" in out and "by the configuration: drafter-compact-block" in out
    assert cli("revert", "--dry-run", "--json").states == {"mine": "applied"}


def test_check_mentions_others_edits_and_not_ours(cli, site):
    text = (site / "vllm/m.py").read_bytes()
    rows = f"vllm/m.py,sha256={sha256(text).hexdigest()},1\nvllm/__init__.py,sha256=other,0\n"
    write(site, {"vllm-0.31.0.dist-info/RECORD": rows})
    cli("apply", "mine")
    assert "not by patcher's doing: vllm/__init__.py\n" in cli("check", "mine").out
    edit(site / "vllm/m.py", "def f", "# theirs\ndef f")
    report = cli("check", "mine", "--applied", "--json").json
    assert (report["ok"], report["foreign_edits"]) == (True, ["vllm/m.py"])


def test_diff_shows_code_and_no_markers(cli):
    assert "Nothing is in place" in cli("diff").out
    cli("apply", "mine")
    assert "-    a = 1\n+    a = ['[bold]']\n" in cli("diff").out


def test_revert_takes_out_a_patch_that_the_registry_has_lost(cli, site, tmp_path):
    before = contents(site)
    cli("apply", "mine")
    (tmp_path / "patches/mine/patch.toml").unlink()
    assert "+    a = 1" in cli("revert", "--dry-run").out
    assert contents(site) != before
    assert cli("revert", "mine", "--json").json["patches"][0]["changed"]
    assert contents(site) == before
    assert (cli("revert").code, cli("revert", "mine").code) == (0, 2)


def test_a_damaged_block_is_shown_with_a_way_out(cli, site, tmp_path):
    before = contents(site)
    cli("apply", "mine")
    edit(tmp_path / FILE, "[bold]", "theirs")
    for command in (["apply", "mine"], ["check", "mine"], ["revert"]):
        ran = cli(*command)
        assert ran.code == 1
        assert "theirs" in ran.out and "patcher revert --force mine" in ran.out
    forced = cli("revert", "--force")
    assert (forced.code, "theirs" in forced.out) == (0, True)
    assert contents(site) == before


def test_switching_a_patch_off_takes_it_out(cli, site, tmp_path):
    before = contents(site)
    cli("apply", "mine")
    off = (f"[patch.{p['id']}]\nenabled = false\n" for p in cli("list", "--json").json["patches"])
    write(tmp_path, {"patcher.toml": "format = 1\n" + "".join(off)})
    assert cli("check", "--applied", "--json").states == {"mine": "unwanted"}
    assert (cli("apply").code, contents(site)) == (0, before)
    assert "No patch is selected" in cli("apply").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["apply", "mien"], "Did you mean `mine`?"),
        (["show", "mien"], "Did you mean `mine`?"),
        (["apply", "--nope"], "--nope"),
        (["apply", "--target", "nowhere"], "does not exist"),
        (["apply", "--target", "patches"], "No vLLM"),
        (["apply", "--target", "vllm==0.31.0"], "--dry-run"),
        (["apply", "--patch-dir", "nowhere"], "no such folder"),
        (["apply", "--config", "nowhere.toml"], "nowhere.toml"),
        (["apply", "mine", "--skip", "mine"], "No patch is selected"),
    ],
)
def test_bad_input_exits_2_with_one_json_object(cli, site, arguments, message):
    before, ran = contents(site), cli(*arguments, "--json")
    assert (ran.code, ran.json["ok"], contents(site)) == (2, False, before)
    assert message in ran.err and message in ran.json["error"]


def test_a_source_that_does_not_parse_is_named(cli, tmp_path):
    edit(tmp_path / FILE, "a = 1", "a = = 1")
    ran = cli("apply", "mine")
    assert ran.code == 1
    assert "vllm/m.py:2 does not parse" in ran.out


def test_list_and_show_need_no_vllm(cli, monkeypatch):
    monkeypatch.setenv("PATCHER_TARGET", "nowhere")
    assert "Make [red]a[/red] a list" in cli("list").out
    assert "TORCH_MEM_FRACTION" in cli("show", "memory-cap").out
    assert "a multiple of 64" in cli("show", "drafter-compact-block").out
    assert cli("show", "mine", "--json").json["patches"][0]["sites"][0]["scope"] == "f"


@pytest.mark.parametrize("command", ["apply", "check", "diff", "revert", "list", "show"])
def test_one_set_of_options_serves_every_command(cli, site, command):
    shared = [
        "--target",
        site,
        "--patch-dir",
        "patches",
        "--json",
        "--skip",
        "drafter-compact-block",
    ]
    ids = [] if command == "list" else ["mine"]
    assert cli(command, *ids, *shared, "--set", "drafter-compact-block.size=64").json["ok"]


def test_version(cli):
    assert cli("--version").out == f"patcher {__version__}\n"


def test_the_shell_completes_ids():
    words = {"COMP_WORDS": "patcher apply mi", "COMP_CWORD": "2"}
    assert in_subprocess(env=words | {"_PATCHER_COMPLETE": "complete_bash"}).stdout == "mine\n"


def test_a_run_with_nothing_to_do_loads_no_libcst():
    def loads_libcst():
        return "libcst" in in_subprocess("apply", "mine", flags=["-X", "importtime"]).stderr

    assert [loads_libcst(), loads_libcst()] == [True, False]


def test_output_survives_the_c_locale_and_control_characters(tmp_path):
    write_patch(tmp_path / "patches", "odd", {"find": "a", "after": "a"}, summary="é \x1b[2J")
    ran = in_subprocess("list", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert ran.returncode == 0
    assert r"\xe9 \x1b[2J" in ran.stdout


@pytest.mark.parametrize("no_color", [{}, {"NO_COLOR": "1"}])
def test_a_terminal_gets_colour_and_whole_paths(site, no_color, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    ours, theirs = pty.openpty()
    env = {"COLUMNS": "30", "TERM": "xterm"} | no_color
    in_subprocess("apply", "mine", "--dry-run", env=env, stdout=theirs)
    os.close(theirs)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    assert f"{site}/vllm" in shown and "['[bold]']" in shown
    assert ("\x1b[32m" in shown) == (not no_color)


def test_revert_does_not_need_patches_that_can_be_read(cli, site, tmp_path):
    before = contents(site)
    cli("apply", "mine")
    write(tmp_path, {"patches/draft/patch.toml": "[[edit"})
    assert cli("revert").code == 0
    assert contents(site) == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_report_that_cannot_be_written_fails_no_finished_run(cli, site):
    command = [sys.executable, "-m", "patcher", "apply", "mine"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "The work is done" in done.stderr) == (0, True)
    assert cli("check", "--applied", "mine").code == 0


def test_strict_fails_on_a_warning(cli, site, tmp_path):
    missing = '[[edit]]\nfile = "vllm/none.py"\nappend = "x = 1"\noptional = true\n'
    write(tmp_path, {"patches/maybe/patch.toml": f"format = 1\n{missing}"})
    lenient, strict = cli("apply", "maybe", "--json"), cli("apply", "maybe", "--strict")
    assert (lenient.code, len(lenient.json["warnings"])) == (0, 1)
    assert (strict.code, "--strict fails" in strict.out) == (1, True)


@pytest.mark.parametrize("exact", [[], ["--exact"]])
def test_a_dry_run_on_a_terminal_has_no_markers_unless_asked(cli, site, monkeypatch, exact):
    monkeypatch.setattr("patcher.report.plan.sys.stdout.isatty", lambda: True)
    shown = cli("apply", "mine", "--dry-run", *exact).out
    assert "[bold]" in shown and "+++ b/" in shown
    assert ("# patcher:begin" in shown) == bool(exact)


def on_a_terminal(*arguments):
    """Return the lines that a command prints on a terminal of 60 columns, without colour."""
    ours, theirs = pty.openpty()
    in_subprocess(*arguments, env={"COLUMNS": "60", "TERM": "xterm"}, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # This is how a terminal says that there is no more.
        while chunk := os.read(ours, 1 << 16):
            shown += chunk
    os.close(ours)
    return re.sub(r"\x1b\[[\d;]*m", "", shown.decode()).splitlines()


@pytest.mark.parametrize(
    "arguments", [["apply", "--target", "vllm==0.31.0"], ["check", "memory-cap"], ["list"]]
)
def test_a_terminal_gets_the_words_of_a_log_with_its_prose_wrapped(cli, tmp_path, arguments):
    ran = cli(*arguments)
    log, shown = (ran.out + ran.err).splitlines(), on_a_terminal(*arguments)
    assert " ".join(shown).split() == " ".join(log).split()
    assert len(shown) > len(log)
    for line in shown:
        can_be_copied = (
            str(tmp_path) in line or line.strip().startswith("`") or " " not in line.strip()
        )
        assert len(line) <= 60 or can_be_copied
        assert line.count("`") % 2 == 0
