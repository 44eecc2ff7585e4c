"""`--help` reads well under every typer, and its examples are real command lines."""

import re
import shlex

import pytest
import typer

from patcher.cli.help import EXAMPLES, GROUPS
from patcher.cli.main import COMMANDS, _app


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_the_commands_are_in_groups_with_whole_summaries(cli):
    out = cli("--help").out
    assert sorted(name for names in GROUPS.values() for name in names) == sorted(COMMANDS)
    for title, names in GROUPS.items():
        rows = out.partition(f"\n{title}:\n")[2].partition("\n\n")[0].splitlines()
        assert tuple(row.split()[0] for row in rows) == names
        assert all(re.search(r"\w\.$", row) for row in rows), rows


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_a_page_has_examples_and_no_python_types(cli, command):
    ran = cli(*command.split(), "--help")
    assert ran.code == 0
    assert "\nExamples:\n  # " in ran.out and f"\n  patcher {command}" in ran.out
    assert not re.search(
        r"<[a-z]|\b(TEXT|FLOAT|INTEGER)\b|[{}\\]", ran.out.replace("--why TEXT", "")
    )
    assert max(map(len, ran.out.splitlines())) <= 80
    assert cli(*command.split(), "-h").out == ran.out


@pytest.mark.parametrize(
    ("command", "usage"),
    [("apply", "[ID]..."), ("show", "ID"), ("matrix", "SPEC..."), ("run", "-- COMMAND...")],
)
def test_the_usage_line(cli, command, usage):
    assert cli(command, "--help").out.startswith(f"Usage: patcher {command} [OPTIONS] {usage}\n")


@pytest.mark.parametrize("example", [line for page in EXAMPLES.values() for line in page.values()])
def test_an_example_parses(example):
    name, *arguments = shlex.split(example)
    command = typer.main.get_command(_app([name])).commands[name]
    assert command.make_context(name, arguments).args == []


def test_a_servers_own_h_is_not_taken_for_help():
    command = typer.main.get_command(_app(["run"])).commands["run"]
    context = command.make_context("run", ["--", "vllm", "-h"])
    assert list(context.params["command"]) == ["vllm", "-h"]
