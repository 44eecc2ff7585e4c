"""--skip outranks a named ID, which outranks patcher.toml, which outranks defaults."""

import pytest

from patcher.errors import CannotRun
from patcher.registry.config import load_config
from patcher.registry.discovery import Registry, discover
from patcher.registry.selection import select
from tests.files import write
from tests.memory import patch

EDIT = {"find": "a = 1", "replace": "a = 2"}
REGISTRY = Registry(
    {
        "usual": patch("usual", EDIT),
        "extra": patch("extra", EDIT, opt_in=True),
        "sized": patch(
            "sized", EDIT | {"replace": "a = $n"}, param={"n": {"type": "int", "multiple_of": 2}}
        ),
    }
)
OFF = "[patch.usual]\nenabled = false"
SWITCH = "[patch.usual]\nenabled = { env = 'ON', default = true }"
SIZE = "[patch.sized]\nn = { env = 'N' }"


@pytest.fixture
def choose(tmp_path):
    def run(config="", env=None, **given):
        path = write(tmp_path, {"patcher.toml": f"format = 1\n{config}"}) / "patcher.toml"
        selection = select(REGISTRY, load_config(path, {}), env or {}, **given)
        names = [p.id + "".join(f"={v}" for v in p.values.values()) for p in selection.selected]
        return " ".join([*names, *(f"-{name}" for name in sorted(selection.unwanted))])

    return run


@pytest.mark.parametrize(
    ("given", "chosen"),
    [
        ({}, "usual"),
        ({"ids": ["extra"]}, "extra"),
        ({"ids": ["usual", "extra"], "skip": ["extra"]}, "usual"),
        ({"assignments": ["sized.n=4"]}, "usual sized=4"),
        ({"config": "[patch.extra]\nenabled = true"}, "usual extra"),
        ({"config": "[patch.sized]\nn = 2", "assignments": ["sized.n=4"]}, "usual sized=4"),
        ({"config": "[patch.sized]\nn = 2\nenabled = false"}, "usual -sized"),
        ({"config": OFF}, "-usual"),
        ({"config": OFF, "ids": ["usual"]}, "usual"),
        ({"config": OFF, "skip": ["usual"]}, ""),
        ({"config": SWITCH, "env": {"ON": "0"}}, "-usual"),
        ({"config": SWITCH, "env": {"ON": ""}}, "usual"),
        ({"config": SIZE, "env": {"N": "6"}}, "usual sized=6"),
        ({"config": SIZE, "env": {"N": ""}}, "usual -sized"),
        ({"config": SIZE, "assignments": ["sized.n=4"]}, "usual sized=4"),
        ({"config": "select = ['ex*']"}, "extra -sized -usual"),
        ({"config": "select = 'usual'\n[patch.extra]\nenabled = true"}, "usual -extra -sized"),
        ({"config": f"select = ['usual', 'extra']\n{OFF}"}, "extra -sized -usual"),
        ({"config": f"select = ['*']\n{SIZE}", "env": {"N": "6"}}, "usual extra sized=6"),
        ({"config": "select = ['extra']", "ids": ["usual"]}, "usual -sized"),
        ({"config": "select = ['extra']", "skip": ["usual"]}, "extra -sized"),
    ],
)
def test_selection(choose, given, chosen):
    assert choose(**given) == chosen


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"ids": ["usul"]}, "Did you mean `usual`"),
        ({"skip": ["usul"]}, "no patch `usul`"),
        ({"config": "[patch.usul]"}, "patcher.toml: There is no patch `usul`"),
        ({"config": "[patch.usual]\nenable = true"}, "Did you mean `enabled`"),
        ({"config": "[patch.usual]\nenabled = 'yes'"}, "expected true or false"),
        ({"config": "[patch.sized]\nn = { evn = 'N' }"}, "Did you mean `env`"),
        ({"config": SWITCH, "env": {"ON": "true"}}, "ON: expected 0 or 1"),
        ({"config": SIZE, "env": {"N": "3"}}, r"\(from N\): expected a multiple of 2"),
        ({"config": "[patch.sized]\nn = { env = '$N' }"}, "not a variable's name"),
        ({"config": "[patch.sized]\nn = '$N'"}, "To read a variable"),
        ({"config": "select = ['usual', 'gemma-*']"}, r"`gemma-\*` matches no patch"),
        ({"config": "select = ['usual']", "assignments": ["sized.n=4"]}, "`select` in .* leaves"),
        ({"config": "package = 'flash-attn'"}, "not the name that Python imports"),
        ({"ids": ["sized"]}, "--set sized.n=VALUE"),
        ({"assignments": ["sized=4"]}, "ID.PARAM=VALUE"),
        ({"assignments": ["sized.m=4"]}, "no parameter `m`"),
        ({"assignments": ["sized.n=4"], "ids": ["usual"]}, "not among the IDs"),
    ],
)
def test_refusals(choose, given, message):
    with pytest.raises(CannotRun, match=message):
        choose(**given)


def test_a_pattern_does_not_take_a_diff_that_the_series_leaves_out(tmp_path):
    diff = "--- a/vllm/m.py\n+++ b/vllm/m.py\n@@ -1 +1 @@\n-a = 1\n+a = 2\n"
    write(tmp_path / "patches", {"x-on.diff": diff, "x-off.diff": diff, "series": "x-on.diff"})

    def chosen(*patterns):
        write(tmp_path, {"patcher.toml": f"format = 1\nselect = {list(patterns)}"})
        config = load_config(tmp_path / "patcher.toml", {})
        selected = select(discover(tmp_path), config, {}).selected
        return [patch.id for patch in selected if not patch.built_in]

    assert chosen("x-*") == ["x-on"]
    assert chosen("x-*", "x-off") == ["x-off", "x-on"]
    with pytest.raises(CannotRun, match="only diffs that `series` leaves out: x-off"):
        chosen("x-of*")


def test_the_configuration_is_the_flags_then_the_variables_then_the_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config(None, {}).path is None
    write(tmp_path, dict.fromkeys(["patcher.toml", "a/env.toml", "flag.toml"], "format = 1"))
    environ = {"PATCHER_CONFIG": "a/env.toml"}
    assert load_config(None, {}).path.name == "patcher.toml"
    assert load_config(None, environ).home == tmp_path / "a"
    assert load_config(tmp_path / "flag.toml", environ).path.name == "flag.toml"
    with pytest.raises(CannotRun, match=r"gone\.toml"):
        load_config(None, {"PATCHER_CONFIG": "gone.toml"})
