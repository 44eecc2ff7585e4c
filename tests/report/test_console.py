"""A terminal gets wrapped prose, but nothing that one would copy is ever broken."""

import pytest

from patcher.report.console import Prose, plain, wrapped


def on_terminal(line, width=24):
    return "".join(text for text, _ in wrapped(line, width)).split("\n")


def test_prose_is_wrapped_after_its_label_and_hangs_under_it():
    line = ["  ", ("error: ", "red"), Prose("one two three four five six seven eight", hang=2)]
    assert on_terminal(line) == ["  error: one two three", "    four five six seven", "    eight"]
    assert plain(line) == "  error: one two three four five six seven eight"


@pytest.mark.parametrize(
    "whole",
    [
        "`patcher rebase mine --target vllm==0.31.0`.",
        "/usr/local/lib/python3.12/dist-packages/vllm/some-file.py:12",
        "/home/me/My Old Recipes/patches/patch.toml",
        "'a value that has many spaces in it'",
        '"a value that has many spaces in it"',
    ],
)
def test_what_one_would_copy_stays_whole(whole):
    assert on_terminal(Prose(f"Look at {whole} next")) == ["Look at", whole, "next"]


def test_apostrophes_and_a_lone_backtick_quote_nothing():
    text = "the patch's edit and upstream's ` fix are both in place"
    assert on_terminal(Prose(text)) == [
        "the patch's edit and",
        "upstream's ` fix are",
        "both in place",
    ]


def test_code_is_not_wrapped():
    code = "  total = first_argument + second_argument"
    assert on_terminal(code.strip()) == [code.strip()]
    assert on_terminal(Prose(f"It has:\n{code}")) == ["It has:", code]


def test_a_label_keeps_its_first_word():
    assert on_terminal(["error: ", Prose("x" * 30)]) == ["error: " + "x" * 30]


def test_wide_characters_take_two_columns():
    assert on_terminal(Prose("補丁補丁 補丁補丁 補丁補丁")) == ["補丁補丁 補丁補丁", "補丁補丁"]
