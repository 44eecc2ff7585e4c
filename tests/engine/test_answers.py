"""An answer survives formatters and edits of other code, and lapses with the code or the patch."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from patcher.checks.types import ty
from patcher.engine.questions import upstream_answers_for
from patcher.registry.answers import answered
from patcher.registry.load import parse_patch
from tests.checks.test_deletions import diff_of
from tests.memory import FILE, Memory, patch

SEEDED = settings(
    max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate]
)

DOUBTS = [
    (
        "s.begin()\ns.work()\ns.free += len('ab')",
        {"find": "s.begin()", "after": "s.free += len('ab')"},
    ),
    (
        "s.div(s.n, 16)\ns.div(s.m, 16, up=True)",
        {"find": "s.div($N, 16)", "replace": "s.div($N, 64)", "count": "all"},
    ),
    (
        "s.begin()\ns.work()\ns.check('size')",
        {"find": "s.begin()\ns.check('size')\ns.work()", "replace": "s.begin()\ns.work()"},
    ),
    ("s.begin()\ns.limit = 0", {"find": "s.begin()", "after": "s.limit = 5"}),
    ("s.begin()", {"find": "s.begin()", "replace": "s.begin(missing)"}),
]
"""The body of a function, and an edit that has a doubt or an objection there."""

statements = st.builds(
    str.format,
    st.sampled_from(["s.x = {}", "print({}, 'a')", "s.y = [{}, 2]", "if s.z:\n    s.z = -{}"]),
    st.integers(0, 99),
)
suites = st.lists(statements, min_size=1, max_size=3)


def module(body, first, others):
    def method(name, code):
        lines = "\n".join(code).splitlines()
        return f"    def {name}(s):\n" + "".join(f"        {line}\n" for line in lines)

    above = [method(f"other_{number}", suite) for number, suite in enumerate(others)]
    return f"LIMIT = {len(others)}\nclass W:\n" + "".join([*above, method("run", [*first, body])])


FORMATTERS = [
    lambda text: ast.unparse(ast.parse(text)) + "\n",
    lambda text: text.replace("    ", "\t"),
    lambda text: text.replace("'", '"'),
    lambda text: text.replace("\n", "  # A remark.\n\n"),
    lambda text: text.replace("(", "(\n"),
    lambda text: text.replace("\n", "\r\n").replace("\r\r", "\r"),
]


@st.composite
def accepted(draw):
    """A function's body in two parts, its edit, and the patch with the answer to its doubt."""
    body, edit = draw(st.sampled_from(DOUBTS))
    first = draw(suites)
    target = Memory(module(body, first, draw(st.lists(suites, max_size=2))))
    assert not target.plan(patch("p", edit)).ok
    (made,) = target.accept(patch("p", edit))
    return body, first, edit, made


@SEEDED
@given(accepted(), st.lists(suites, max_size=3), st.lists(st.sampled_from(FORMATTERS), max_size=2))
def test_an_answer_survives_formatters_and_edits_of_other_code(case, others, formatters):
    body, first, _, made = case
    text = module(body, first, others)
    for formatter in formatters:
        text = formatter(text)
    with_comment = replace(made, toml=f"# A remark.\n\n{made.toml}".replace(" = ", "  =  ", 1))
    (found,) = Memory(text).plan(with_comment).outcomes
    assert found.accepted and not found.fails


@SEEDED
@given(accepted(), suites)
def test_an_answer_lapses_with_any_change_to_the_code_in_doubt(case, changed):
    body, first, _, made = case
    (found,) = Memory(module(body, changed, [])).plan(made).outcomes
    assert found.fails == bool(found.lapsed) == (changed != first)


@SEEDED
@given(accepted(), st.sampled_from(["code", "scope", "edit", "key"]), st.integers(0, 99))
def test_an_answer_lapses_with_any_change_to_the_patch(case, what, number):
    body, first, edit, made = case
    action = "after" if "after" in edit else "replace"
    changed = {
        "code": patch("p", edit | {action: f"{edit[action]}  # {number}"}),
        "scope": patch("p", edit | {"scope": "W.run"}),
        "edit": patch("p", edit, {"find": "LIMIT = 0", "replace": f"LIMIT = {number + 1}"}),
        "key": patch("p", edit, unaffected=f"<0.0.{number}"),
    }[what]
    (found,) = Memory(module(body, first, [])).plan(replace(changed, answers=made.answers)).outcomes
    assert found.fails and not found.accepted


def is_still_accepted(before, after, *edits, upstream=False, version="0.31.0", **keys):
    """Say whether the answers that were given on one target clear a patch on another."""
    made = patch("p", *edits, **keys) if isinstance(edits[0], dict) else edits[0]
    first = Memory(before, type_check=keys.get("type_check", False))
    planned = first.plan(made)
    assert not planned.ok
    if upstream:
        made = answered(made, upstream_answers_for(planned, "", ["p"]))
    else:
        (made,) = first.accept(made)
    assert first.plan(made).ok
    (found,) = Memory(after, version, first.type_check).plan(made).outcomes
    return not found.fails and found.state == first.plan(made).outcomes[0].state


STEP = {"find": "STEP = 16", "replace": "STEP = 64"}
RARELY = "import os\nSTEP = 16\nif os.getenv('A'):\n    STEP = 8\n"


@pytest.mark.parametrize(
    ("after", "holds"),
    [
        (RARELY + "OTHER = 1\n", True),
        (RARELY.replace("if os", "if not os"), False),
        (RARELY + "if os.getenv('B'):\n    STEP = 4\n", False),
    ],
)
def test_an_answer_is_about_each_later_binding_and_its_condition(after, holds):
    assert is_still_accepted(RARELY, after, STEP) == holds


def test_an_answer_about_one_copy_of_an_insertion_does_not_cover_another():
    text = "def f(s):\n    if s:\n        s.n += 1\n    s.a()\n    g(s)\ndef g(s):\n    s.b()\n"
    edit = {"find": "s.a()", "after": "s.n += 1"}
    assert is_still_accepted(text, text + "    s.c()\n", edit)
    assert not is_still_accepted(text, text + "    s.n += 1\n", edit)


@pytest.mark.parametrize(("old", "holds"), [("64", False), ("32", False), ("99", True)])
def test_upstreams_fix_may_lie_in_what_the_code_uses(old, holds):
    text = "A = 32\nB = 99\ndef step():\n    return 64\ndef f(n):\n    return n // step() + A\n"
    edit = {"scope": "f", "find": "n // 16", "replace": "n // 64"}
    assert is_still_accepted(text, text.replace(old, "7"), edit, upstream=True) == holds


def test_upstreams_fix_may_lie_anywhere_in_a_module_for_a_hunk_outside_functions():
    rest = "a = 1\nb = 2\n{}c = 3\nd = 4\n"
    made = diff_of(rest.format("STEP = 16\n"), rest.format("STEP = 64\n"))
    text = rest.format("") + "STEP = 1 << 6\n"
    assert not is_still_accepted(text, text.replace("<< 6", "<< 4"), made, upstream=True)


def test_a_patch_that_was_called_upstream_for_a_need_goes_in_once_that_is_met():
    need = [{"why": "w", "file": "vllm/n.py", "find": "X = 2"}]
    before, after = ({FILE: "STEP = 16\n", "vllm/n.py": f"X = {n}\n"} for n in (1, 2))
    assert not is_still_accepted(before, after, STEP, upstream=True, need=need)


def test_indentation_matters_in_another_language():
    edit = {"file": "vllm/c.yaml", "find_text": "k: 16", "replace": "k: 64"}
    before, after = ({FILE: "", "vllm/c.yaml": f"a:\n{indent}k: 65\n"} for indent in ("  ", ""))
    assert not is_still_accepted(before, after, edit, upstream=True)


def test_an_answer_about_an_absent_file_is_for_that_version():
    text = f"--- a/{FILE}\n+++ b/{FILE}\n@@ -1,2 +1,2 @@\n-STEP = 16\n+STEP = 64\n A = 1\n"
    text += "--- a/vllm/old.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-X = 1\n"
    made, code = parse_patch(text, Path("p.diff")), "STEP = 64\nA = 1\n"
    assert not is_still_accepted(code, code, made, version="0.32.0")


def test_an_answer_for_a_type_check_that_cannot_run_is_for_that_version(monkeypatch):
    def fail(*_):
        raise ty.CannotCheck("it is broken")

    monkeypatch.setattr(ty, "findings_in", fail)
    code = "STEP = 16\n"
    assert not is_still_accepted(code, code, STEP, version="0.32.0", type_check=True)


def test_an_answer_about_one_broken_caller_does_not_cover_another():
    caller = "from vllm.m import f\n\n\ndef g():\n    return f(1)\n"
    before = {"vllm/__init__.py": "", FILE: "def f(a):\n    return 1\n", "vllm/n.py": caller}
    edit = {"find": "def f(a):", "replace": "def f(a, b):"}
    assert not is_still_accepted(before, before | {"vllm/o.py": caller}, edit, type_check=True)
