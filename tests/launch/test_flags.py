"""Reading and completing flags. test_real_vllm.py holds the reading to vLLM's own parser."""

import shlex

import pytest

from patcher.launch.command import server_arguments
from patcher.launch.flags import Flags, declared_names
from patcher.launch.review import configured_flags
from patcher.launch.rules import Problems
from patcher.registry.config import load_config
from patcher.targets.install.locate import locate


def all_flags(command, names):
    return Flags(tuple(server_arguments(command)), names).with_config_file()


@pytest.fixture
def names(container, monkeypatch):
    monkeypatch.chdir(container.folder)
    return declared_names(locate(str(container.site), "vllm"))


@pytest.fixture
def added(container, names):
    """The arguments that a `[run.flags]` table adds to a command, or else the refusals."""

    def complete(table, typed="", **environ):
        config = load_config(container.write("x.toml", f"format = 1\n[run.flags]\n{table}"), {})
        command, problems = shlex.split(f"vllm serve M {typed}"), Problems()
        arguments = configured_flags(command, config, environ, names, problems)
        return problems.refusals or arguments

    return complete


@pytest.mark.parametrize(
    ("command", "caching"),
    [
        ("vllm serve M", None),
        ("vllm serve M --no-enable-prefix-caching", False),
        ("vllm serve M --no_enable_prefix_caching", False),
        ("vllm serve M --disable-prefix-caching", False),
        ("vllm serve M --no-enable-prefix-caching --enable-prefix-c", True),
        ("vllm serve M --chat-template=--no-enable-prefix-caching", None),
        ("wrap --no-enable -- vllm serve M", None),
        ("python -m vllm.entrypoints.openai.api_server --no-enable-prefix-caching", False),
        ("env A=1 sh -c 'vllm serve M' sh --no-enable-prefix-caching", None),
        ("sh -c 'vllm serve M' sh --no-enable-prefix-caching", None),
        ("""bash -ec 'vllm serve M "$@"' --no-enable-prefix-caching""", None),
        ("""bash -ec 'vllm serve M "$@"' bash --no-enable-prefix-caching""", False),
    ],
)
def test_a_switch_is_read_as_the_server_will_get_it(names, command, caching):
    assert all_flags(shlex.split(command), names).switch("--enable-prefix-caching") is caching


@pytest.mark.parametrize(
    ("line", "caching"),
    [("no-enable-prefix-caching: true", False), ("enable-prefix-caching: false", None)],
)
def test_false_in_a_config_file_is_ignored_as_vllm_ignores_it(container, names, line, caching):
    container.write("off.yaml", line)
    command = ["vllm", "serve", "M", "--config", "off.yaml"]
    assert all_flags(command, names).switch("--enable-prefix-caching") is caching


@pytest.mark.parametrize(
    ("flag", "typed", "wins"),
    [
        ("--max-model-len", "--max-model-len 1", True),
        ("--max-model-len", "--max_model_len=1", True),
        ("--max-model-len", "--max-model 1", True),
        ("--max_model_len", "--max-model-len 1", True),
        ("--gpu-memory-utilization", "--device-memory-utilization 1", True),
        ("--device-memory-utilization", "--gpu-mem 1", True),
        ("--tensor-parallel-size", "-tp 1", True),
        ("--speculative-config.method", "--speculative-config {}", True),
        ("--speculative-config.method", "--speculative-config.model x", False),
        ("--speculative-config", "-sc.method=mtp", True),
        ("--compilation-config.mode", "-cc.mode=0", True),
        ("--compilation-config.pass_config.fuse", "-cc.pass_config {}", True),
        ("--compilation-config.custom_ops", "-cc.custom_ops+ all", True),
        ("--optimization-level", "-O0", True),
        ("--optimization-level", "-O=0", True),
        ("--optimization-level", "-O 0", True),
        ("--tokenizer-mode", "--tokenizer x", False),
        ("--chat-template-content-format", "--chat-template x", False),
        ("--async-scheduling", "--async-scheduling-depth 2", False),
    ],
)
def test_a_typed_flag_wins_under_any_spelling(added, flag, typed, wins):
    expected = [] if wins else [flag, "7"]
    assert added(f'"{flag}" = {{ env = "X" }}', typed, X="7") == expected


def test_vllms_config_file_outranks_a_default_but_not_a_variable(container, added):
    container.write("vllm.yaml", "max_model_len: 100")
    table = '"--max-model-len" = { env = "X", default = 1 }'
    assert added(table, "--config vllm.yaml", X="") == []
    assert added(table, "--config vllm.yaml", X="2") == ["--max-model-len", "2"]


@pytest.mark.parametrize(("text", "expected"), [("1", ["--a"]), ("0", ["--no-a"]), ("", [])])
def test_a_switch(added, text, expected):
    assert added('"--a" = { env = "X", type = "switch" }', X=text) == expected


def test_a_value_never_becomes_a_flag(added):
    table = '"--name" = { env = "X" }'
    assert added(table, X="a b; $(c)") == ["--name", "a b; $(c)"]
    assert added(table, X="--trust-remote-code") == ["--name=--trust-remote-code"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('"max-model-len" = 1', "long name"),
        ('"--a b" = 1', "long name"),
        ('"--a" = "\\u0000"', "NUL"),
        ('"--a" = { env = "X", default = true }', "X: expected 0 or 1"),
    ],
)
def test_a_bad_entry_is_refused(added, table, cause):
    (refusal,) = added(table, X="true")
    assert cause in refusal


def test_a_key_is_added_under_the_spelling_of_the_typed_keys(added):
    table = '"--speculative-config.num_speculative_tokens" = 3'
    assert added(table, "-sc.method=mtp") == ["-sc.num_speculative_tokens", "3"]


def test_a_key_that_is_true_or_false_gets_a_value(added):
    assert added('"--compilation-config.a" = false') == ["--compilation-config.a", "false"]


@pytest.mark.parametrize(
    ("table", "environ"),
    [
        ('"--api-key" = { env = "K", default = 0 }', {"K": "sk-4711"}),
        ('"--api-key" = { env = "K", type = "str", default = 4711 }', {}),
        ('"--seed" = { env = "HF_TOKEN", type = "switch" }', {"HF_TOKEN": "hf_4711"}),
        ('"--max-model-len" = { env = "MY_SECRET" }', {"MY_SECRET": "x4711"}),
        ('"--port" = { env = "URL", default = 80 }', {"URL": "https://me:4711@host"}),
    ],
)
def test_a_value_of_the_wrong_type_shows_no_secret(added, table, environ):
    (refusal,) = added(table, **environ)
    reason = refusal.partition("run.flags.")[2]
    assert "expected" in reason and "***" in reason and "4711" not in reason
