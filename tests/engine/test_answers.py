"""An answer survives formatters and edits of other code, and lapses with the code or the patch."""

import ast
from dataclasses import replace

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.memory import Memory, patch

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
