"""`patcher accept`, `accepted.toml`, and a doubt as each report shows it."""

import shlex
import subprocess
from pathlib import Path

import pytest

from tests.memory import FILE, patch_text

CODE = "def run(s):\n    s.begin()\n    s.work()\n    s.free += 1\n    s.used += 1\n"
ANSWERS = Path("patches/accepted.toml")
AT = ("--target", "site")


def install(folder, code, version="0.31.0"):
    files = {"vllm/__init__.py": "", FILE: code}
    files[f"vllm-{version}.dist-info/METADATA"] = f"Name: vllm\nVersion: {version}\n"
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def write_patch(name, code, **keys):
    Path("patches", name).mkdir(parents=True, exist_ok=True)
    text = patch_text({"find": "s.begin()", "after": code}, **keys)
    Path("patches", name, "patch.toml").write_text(text)


@pytest.fixture(autouse=True)
def recipe(cli):
    install("site", CODE)
    write_patch("free", "s.free += 1")
    write_patch("used", "s.used += 1")


def commands_in(text):
    lines = map(str.strip, text.splitlines())
    return [shlex.split(line)[1:] for line in lines if line.startswith("patcher accept")]


@pytest.mark.parametrize(("answer", "state"), [(0, "applied"), (1, "upstream")])
def test_a_doubt_shows_its_code_and_ends_with_commands_that_settle_it(cli, answer, state):
    stopped = cli("apply", "free", *AT)
    assert stopped.code == 1 and Path("site", FILE).read_text() == CODE
    assert f"{FILE}:4" in stopped.out and "found   s.free += 1" in stopped.out
    assert stopped.out.splitlines()[-1] == "  patcher accept free --upstream --target site"
    assert cli(*commands_in(stopped.out)[answer]).code == 0
    assert cli("apply", "free", *AT, "--json").states == {"free": state}
    assert cli("check", "free", "--applied", *AT).code == 0


def test_the_command_repeats_a_parameter(cli):
    write_patch("free", "s.free += 1\ns.step = $step", param={"step": {"type": "int"}})
    Path("site", FILE).write_text(CODE + "    s.step = 0\n")
    stopped = cli("check", "free", "--set", "free.step=3", *AT)
    assert cli(*commands_in(stopped.out)[0]).code == 0
    assert cli("check", "free", "--set", "free.step=3", *AT).code == 0


def test_json_annotations_matrix_and_run_have_the_commands(cli, monkeypatch):
    command = "patcher accept free --target site"
    (found,) = cli("check", "free", *AT, "--json").json["patches"]
    assert (found["state"], found["answers"][0]["command"]) == ("unsure", command)
    assert found["problems"][0]["doubt"]
    refused = cli("run", *AT, "--dry-run", "--", "vllm", "serve", "model")
    assert refused.code and command in refused.err
    assert "patcher accept free" in cli("matrix", "site", "--patch", "free", "--markdown").out
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert command in cli("check", "free", *AT).out.splitlines()[-1]
    monkeypatch.delenv("GITHUB_ACTIONS")
    grid = cli("matrix", "site", "--patch", "free")
    assert grid.code == 1 and cli(*commands_in(grid.out)[0]).code == 0
    assert cli("matrix", "site", "--patch", "free").code == 0


def test_a_patch_with_a_test_is_told_to_run_it(cli):
    assert "patcher test" not in cli("check", "free", *AT).out
    Path("patches/free/test.py").write_text("")
    assert "`patcher test free --target site`" in " ".join(cli("check", "free", *AT).out.split())


def test_a_lapsed_answer_shows_its_reason_and_answers_stand_side_by_side(cli):
    install("next", CODE + "    s.end()\n", "0.32.0")
    cli("accept", "free", *AT, "--why", "It frees two blocks.")
    lapsed = cli("check", "free", "--target", "next")
    assert lapsed.code == 1 and "The reason was: It frees two" in " ".join(lapsed.out.split())
    cli("accept", "free", "--target", "next")
    assert cli("matrix", "site", "next", "--patch", "free").code == 0


def test_no_plain_answer_clears_a_missing_site(cli):
    Path("site", FILE).write_text(CODE.replace("begin", "start"))
    assert cli("accept", "free", *AT).code == 1 and not ANSWERS.exists()
    assert cli("accept", "free", "--upstream", *AT).code == 0
    assert cli("check", "free", *AT, "--json").states == {"free": "upstream"}
    Path("site", FILE).write_text(CODE.replace("begin", "open"))
    assert cli("check", "free", *AT, "--json").states == {"free": "drifted"}


def test_an_answer_can_be_taken_back_or_changed_while_its_patch_is_in_place(cli):
    cli("accept", "free", *AT)
    assert cli("apply", "free", *AT).code == 0
    ANSWERS.unlink()
    assert cli("check", "free", "--applied", *AT).code == 1
    assert cli("accept", "free", "--upstream", *AT).code == 0
    assert cli("apply", "free", *AT).code == 0 and Path("site", FILE).read_text() == CODE


def test_no_patch_is_called_upstream_without_being_named(cli):
    refused = cli("accept", "--upstream", *AT)
    assert refused.code == 2 and "accept ID --upstream" in refused.err and not ANSWERS.exists()


@pytest.mark.parametrize(
    "why",
    ['"\nanswer.x.upstream = true\n[a]', "\\ '''\r\x00\x1b[31m\u202e é", "## used", "::error::"],
)
def test_a_reason_stays_text(cli, why):
    cli("accept", "free", *AT, "--why", why)
    cli("accept", "used", *AT)
    free, used = cli("check", "free", "used", *AT, "--json").json["patches"]
    assert (free["state"], used["state"], free["accepted"][0]["why"]) == ("pending", "pending", why)
    shown = cli("check", "free", *AT).out
    assert "\x1b" not in shown and not any(line.startswith("::") for line in shown.splitlines())


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-5].rpartition('"')[0],
        lambda text: text + "<<<<<<< HEAD\n",
        lambda text: text.replace("format = 1", "format = 9"),
        lambda text: text.replace(".patch", ".pach"),
        lambda text: text + 'answer.x.upstream = "yes"\n',
    ],
)
def test_a_damaged_file_gets_a_clear_error_and_stays_as_it_is(cli, damage):
    cli("accept", "free", *AT)
    ANSWERS.write_text(damaged := damage(ANSWERS.read_text()))
    for command in ("check", "accept"):
        ran = cli(command, "used", *AT)
        assert ran.code == 2 and "accepted.toml" in ran.err and "restore it" in ran.err
    assert ANSWERS.read_text() == damaged


def git(*arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("start", ["no file", "a file", "a file, and no merge rule"])
def test_two_branches_that_accept_different_patches_merge(cli, start):
    def commit():
        if start.endswith("no merge rule"):  # A forge's own merge may ignore it.
            Path("patches/.gitattributes").unlink(missing_ok=True)
        git("add", "patches")
        git("commit", "-m", "step")

    git("init", "-b", "main")
    if start != "no file":
        write_patch("other", "s.free += 1\ns.used += 1")
        cli("accept", "other", *AT)
    commit()
    for name in ("free", "used"):
        git("checkout", "-b", name, "main")
        assert cli("accept", name, *AT).code == 0
        commit()
    git("merge", "free", "-m", "merge")
    assert cli("check", "free", "used", *AT).code == 0
