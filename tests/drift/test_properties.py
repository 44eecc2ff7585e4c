"""Any anchor against any code: a diagnosis never fails, and what it proposes fits."""

from hypothesis import given, settings
from hypothesis import strategies as st

from patcher.drift.adapt import adapted
from patcher.drift.diagnose import diagnose
from patcher.engine.match import match_shape
from patcher.report.diagnosis import diagnosis_lines
from patcher.syntax.source import Source
from patcher.syntax.text import split_lines
from tests.memory import FILE, Memory, patch

FORMS = [
    ("{0}.{1}({2}, k={3})", "{0}.{1}({2}, k=$X)"),
    ("{0}.{1}(*{2}, ({3}), **{0})", "{0}.{1}($$$, ({3}))"),
    ("{0} = {{{1}: {2}, **{3}}}", "{0} = {{{1}: $X}}"),
    ("{0}(f'{{{1}}} é {{{2}.{3}()}}')", "{0}(f'{{{1}}} é {{{2}.{3}(1)}}')"),
    ("{0} = [{1} for {1} in {2} if {3}]", "[$X for $X in {2}]"),
    ("{0} = lambda {1}, k=1: {2}", "lambda {1}: {2}"),
    ("from {0} import {1} as {2}", "from {0} import {1}"),
    ("{0} = {1}\n{2} += 1\ndel {3}", "{0} = {1}\n$$$\ndel {3}"),
    ("if {0}: pass\nelif {1} < {2}: pass", "elif {1} < $X:"),
    ("try: pass\nexcept {0} as {1}: pass", "except {0} as {1}:"),
    ("with {0}({1}) as {2}: pass", "with {0}() as {2}:"),
    ("for {0} in {1}: {2}({3})", "for {0} in {1}: $$$"),
    ("@{0}\ndef {1}({2}, /, *, k: int = 1) -> {3}: pass", "def {1}({2}):"),
    ("class {0}({1}, k={2}): pass", "class {0}({1}):"),
]
NAMES = st.tuples(*[st.sampled_from(["a", "b", "size", "page_size"])] * 4)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(FORMS), st.sampled_from(FORMS), NAMES, st.integers(0, 3), st.booleans())
def test_any_anchor_against_any_code(form, other, names, renamed, is_text):
    upstream = [*names[:renamed], "fresh", *names[renamed + 1 :]]
    text = f"{form[0].format(*upstream)}\n{other[0].format(*names)}\n"
    anchor = {"find_text": form[0].format(*names)} if is_text else {"find": form[1].format(*names)}
    planned = Memory(text).plan(patch("p", anchor | {"after": "done = 1"}))
    for diagnosis in diagnose(planned).values():
        assert list(diagnosis_lines(diagnosis))
        if found := diagnosis.proposal:
            shape = adapted(found.shape, found)
            assert match_shape("", shape, Source(FILE, split_lines(text))).sites
