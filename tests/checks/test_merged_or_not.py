"""A patch neither goes in again after upstream merged it, nor passes for merged when it is not."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from patcher.registry.load import load_patch
from tests.memory import FILE, Memory, outcome, patch, source

WORKER = """
    class W:
        n = 1
        {member}
    """


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("def size(self):\n    return 2", "def size(self, n): return n"),
        ("size: int = 2", "size: float = 3.0"),
        ("size = 2", "size = 3"),
        ("class Size:\n    pass", "class Size(int): pass"),
    ],
)
@pytest.mark.parametrize("action", ["before", "after"])
def test_a_member_that_the_class_has_does_not_go_in_again(ours, theirs, action):
    found = outcome(
        WORKER.format(member=f"m = 0\n        {theirs}"), {"find": "n = 1", action: ours}
    )
    assert found.state in ("unsure", "drifted")
    shown = "\n".join(line for problem in found.problems for line in problem.lines)
    assert theirs in shown and ours.split("\n")[0] in shown


def test_a_key_that_the_dict_has_does_not_go_in_again():
    edit = {"find": "T = {$$$A}", "replace": 'T = {$$$A, "b": 1}'}
    assert outcome('T = {\n    "a": 0,\n    "b": 2,\n    "c": 0,\n}\n', edit).state == "unsure"
    assert outcome('T = {\n    "a": 0,\n    "c": 0,\n}\n', edit).state == "pending"


def test_an_import_that_the_module_has():
    text = "import os\nimport re\nfrom math import log\nx = 1\n"
    again = {"find": "import os", "after": "from math import log"}
    assert outcome(text, again).state == "unsure"
    assert outcome(text, again | {"after": "from cmath import log"}).state == "unsure"
    # Beside a change that is still needed, the same import twice does no harm.
    harmless = outcome(text, again, {"find": "x = 1", "replace": "x = log(2)"})
    assert (harmless.state, harmless.detail) == ("pending", "")


@pytest.mark.parametrize(
    "edit",
    [
        {"find": "def size($$$): $$$", "after": "def size():\n    return 2"},
        {"append": "original = size\ndef size():\n    return original() + 1"},
        {"append": "LIMIT = LIMIT * 2"},
        {"append": "LIMIT = max([LIMIT], key=lambda n: n)"},
        {"find": "def size($$$):", "replace": "def size(n=0):"},
        {"scope": "W", "append": "@n.setter\ndef n(self, value):\n    pass"},
    ],
)
def test_a_second_definition_that_is_meant_passes(edit):
    text = "LIMIT = 1\ndef size():\n    return 1\nclass W:\n    @property\n    def n(self): pass\n"
    found = outcome(text, edit)
    assert (found.state, found.warnings) == ("pending", [])


def test_a_constant_that_overrides_is_doubtful_and_one_that_is_overridden_is_refused():
    text = "a = 0\nb = 0\nLIMIT = 1\n"
    assert outcome(text, {"append": "LIMIT = 2"}).state == "unsure"
    assert outcome(text, {"find": "a = 0", "after": "LIMIT = 2"}).state == "drifted"


@pytest.mark.parametrize("old", ["1", "size(0)"])
def test_a_call_of_a_function_does_not_excuse_defining_it_again(old):
    text = f"def size(n):\n    return n\ndef use():\n    return {old}\n"
    call = {"find": f"return {old}", "replace": "return size(1)"}
    assert outcome(text, call, {"append": "def size(n):\n    return 2"}).state == "unsure"


@pytest.mark.parametrize("new", ['T = {$$$A, "b": 1}', 'T = {"b": 1, $$$A}'])
def test_a_key_does_not_go_again_into_a_dict_on_one_line(new):
    edit = {"find": "T = {$$$A}", "replace": new}
    assert outcome('T = {"a": 0, "b": 2, "c": 0}\n', edit).state == "unsure"
    assert outcome('T = {"a": 0, "c": 0, "c": 1}\n', edit).state == "pending"


def test_a_value_for_a_name_that_is_only_declared_passes():
    found = outcome("class W:\n    size: int\n    n = 1\n", {"find": "n = 1", "after": "size = 3"})
    assert (found.state, found.warnings) == ("pending", [])


def test_a_constant_that_is_read_before_it_is_overridden_is_only_doubtful():
    found = outcome("a = 0\nb = 0\nt = 1\n", {"find": "a = 0", "after": "t = 2\nprint(t)"})
    assert found.state == "unsure"


FAST_PATH = (
    {"name": "helper", "find": "def pick($$$):", "before": "def every(xs):\n    return list(xs)"},
    {"name": "fast", "find": "n = len(xs)", "after": "if n <= 4:\n    return every(xs)"},
)
PICK = "def every(xs):\n    return list(xs)\ndef pick(xs):\n    n = len(xs)\n{}    return xs[:4]\n"


def test_a_reworded_copy_beside_an_upstream_edit_is_drift():
    found = outcome(PICK.format("    if n <= 4:\n        return every(xs), n\n"), *FAST_PATH)
    assert found.state == "unsure"
    assert "return every(xs), n" in "\n".join(found.problems[0].lines)


def test_an_edit_that_upstream_lacks_still_goes_in_beside_one_that_it_has():
    found = outcome(PICK.format(""), *FAST_PATH)
    assert (found.state, found.is_upstream_in_part) == ("pending", True)


DIVIDE = {"scope": "size", "find": "div($X, 16)", "replace": "div($X, 64)"}
SIZE = "def size(n):\n    pages = div(4096, 64)\n    return {}\n"


@pytest.mark.parametrize("faulty", ["div(n, step=16)", "div(n, 16, exact=True)"])
def test_a_result_does_not_excuse_an_anchor_that_was_only_reworded(faulty):
    found = outcome(SIZE.format(faulty), DIVIDE)
    assert found.state == "unsure"
    assert faulty in "\n".join(found.problems[0].lines)
    assert outcome(SIZE.format(faulty), DIVIDE | {"fixed": "div($_, 64)"}).state == "upstream"


def test_a_result_with_no_such_code_beside_it_is_upstream():
    found = outcome(SIZE.format("n"), DIVIDE)
    assert (found.state, found.warnings) == ("upstream", [])


def test_a_look_alike_under_another_name_is_a_doubt():
    edit = {"find": "count // 16", "replace": "count // 64"}
    found = outcome("a = count // 64\nb = total // 16\n", edit)
    assert found.state == "unsure"


STEP = {"scope": "size", "find": "n // 16", "replace": "n // 64"}
DROP = {"scope": "size", "find": "assert n < 100", "replace": ""}


@pytest.mark.parametrize(
    "first", ["pass", 'assert n < 100, "large"', "check(n)", "assert small(n)"]
)
def test_an_upstream_edit_does_not_excuse_a_deletion_that_is_merely_absent(first):
    text = f"def check(n):\n    assert n < 100\ndef size(n):\n    {first}\n    return n // 64\n"
    assert outcome(text, STEP, DROP).state == "unsure"


def diff(text):
    with TemporaryDirectory() as folder:
        path = Path(folder, "d.diff")
        path.write_text(f"--- a/{FILE}\n+++ b/{FILE}\n{source(text)}")
        return load_patch(path)


def test_a_function_that_a_hunk_deletes_may_only_have_moved():
    deletion = diff("""
        @@ -1,4 +1,2 @@
         a = 1
        -def b():
        -    return 2
         c = 3
        """)
    assert Memory("a = 1\nc = 3\n").states(deletion) == {"d": "upstream"}
    assert Memory("a = 1\nc = 3\ndef b():\n    return 2\n").states(deletion) == {"d": "unsure"}


def test_a_method_that_a_hunk_deletes_has_not_moved_if_another_class_has_only_its_name():
    deletion = diff("""
        @@ -1,5 +1,3 @@
         class A:
             a = 1
        -    def b(self):
        -        return 2
             c = 3
        """)
    text = "class A:\n    a = 1\n    c = 3\n{}    def b(self):\n        return 2\n"
    assert Memory(text.format("")).states(deletion) == {"d": "unsure"}
    assert Memory(text.format("class B:\n")).states(deletion) == {"d": "unsure"}
    other = text.format("class B:\n").replace("return 2", "return 3")
    assert Memory(other).states(deletion) == {"d": "upstream"}


def test_a_line_that_another_patch_adds_is_not_gone():
    adds = patch("adds", {"find": "n = 1", "after": "assert n < 100"})
    states = Memory("def size():\n    n = 1\n    return n // 64\n").states(
        adds, patch("p", STEP, DROP)
    )
    assert states["p"] == "conflict"


@pytest.mark.parametrize(
    ("text", "edit"),
    [
        ("X = 64\nX = 32\n", {"find": "X = 16", "replace": "X = 64"}),
        ("X = 64\nX = 32\n", {"append": "X = 64"}),
        (
            "def f(n):\n    return n\n    return n // 64\n",
            {"find": "n // 16", "replace": "n // 64"},
        ),
    ],
)
def test_a_result_that_never_runs_does_not_pass_for_upstream(text, edit):
    assert outcome(text, edit).state == "unsure"
    live = text.replace("X = 32\n", "").replace("    return n\n", "")
    assert outcome(live, edit).state == "upstream"


@pytest.mark.parametrize(
    ("body", "edit"),
    [
        ("pass  # or s.sync()", {"find_text": "s.wait()", "replace": "s.sync()"}),
        ("s.sync_later()", {"find_text": "s.wait", "replace": "s.sync"}),
        ("s.sync()\n    s.work()", {"scope": "f", "append": "s.sync()"}),
    ],
)
def test_a_result_that_may_be_other_code_is_doubtful(body, edit):
    found = outcome(f"def f(s):\n    {body}\n", edit)
    assert found.state == "unsure"
    found = outcome("def f(s):\n    s.work()\n    s.sync()\n", edit)
    assert (found.state, found.warnings) == ("upstream", [])


@pytest.mark.parametrize(
    ("line", "state"),
    [("// #define A B", "pending"), ("#define A BC", "pending"), ("#define A B", "upstream")],
)
def test_appended_text_is_upstream_only_as_whole_lines(line, state):
    edit = {"file": "vllm/k.txt", "append": "#define A B"}
    assert outcome({FILE: "", "vllm/k.txt": f"{line}\nend\n"}, edit).state == state


def test_a_close_copy_with_no_edit_upstream_is_a_doubt():
    edit = {"find": "n = len(xs)", "after": "if n <= 4 and xs:\n    return list(xs)"}
    text = "def pick(xs):\n    n = len(xs)\n    if n <= 4 and xs:\n        return list(xs), n\n"
    assert "much the same code" in outcome(text, edit).problems[0].message
    assert not outcome(text.replace("<= 4", "> 9"), edit).fails


NOTICE = 'print("Loading the spec from outside the tree, which may change soon", name)'
REWORDED = '    print("Loading a spec from outside the tree. That may change soon.", name)\n'
LOAD = "    spec = dict(name)\n"


@pytest.mark.parametrize(
    ("action", "body", "doubts"),
    [
        ("before", REWORDED + LOAD, 1),
        ("after", LOAD + REWORDED, 1),
        ("before", LOAD + REWORDED, 0),
        ("after", LOAD + "    name += 1\n" * 9 + REWORDED, 0),
    ],
)
def test_a_looser_copy_just_where_the_insertion_goes_is_a_doubt(action, body, doubts):
    found = outcome(f"def load(name):\n{body}", {"find": LOAD.strip(), action: NOTICE})
    assert found.state == ("unsure" if doubts else "pending")


@pytest.mark.parametrize(
    ("decorator", "state"), [('ops.register("a")', "unsure"), ("ops.register(int)", "pending")]
)
def test_only_singledispatch_registers_one_name_twice(decorator, state):
    text = f"import ops\n@{decorator}\ndef f(n):\n    return n\n"
    found = outcome(text, {"append": f"@{decorator}\ndef f():\n    return 1"})
    assert found.state == state


SYNC = "def f():\n    a()\n{}    b()\ndef g():\n    c()\n{}"


@pytest.mark.parametrize("heading", ["", " def f():"])
def test_an_insertion_without_context_is_not_upstream_by_a_line_elsewhere(heading):
    insertion = diff(f"@@ -2,0 +3 @@{heading}\n+    sync()\n")
    assert Memory(SYNC.format("", "    sync()\n")).states(insertion) == {"d": "drifted"}
    assert Memory(SYNC.format("    sync()\n", "")).states(insertion) == {"d": "upstream"}


@pytest.mark.parametrize(
    "hunks",
    [
        "@@ -2,0 +3 @@\n+    sync()\n@@ -5 +6 @@\n-    old()\n+    c()\n",
        "@@ -3,0 +4,2 @@\n+def g():\n+    c()\n",
    ],
)
def test_an_insertion_without_context_may_have_moved_where_something_shows_it(hunks):
    moved = "x = 1\ny = 2\n" + SYNC.format("    sync()\n", "")
    assert Memory(moved).states(diff(hunks)) == {"d": "upstream"}


def test_a_change_without_context_is_not_upstream_while_its_line_lives_on():
    change = diff("@@ -2 +2 @@\n-    return div(n, 16)\n+    return div(n, 64)\n")
    text = "def g(n):\n    return div(n, 64)\ndef f(n):\n    return div(n, {})\n"
    assert Memory(text.format("step=16")).states(change) == {"d": "unsure"}
    assert Memory(text.format("32")).states(change) == {"d": "upstream"}


LOW = {"merged": "0.20.0"}


@pytest.mark.parametrize(
    ("body", "doubts"), [("return n // 16", 1), ("return n // 64", 0), ("return n >> 6", 0)]
)
def test_a_merged_version_is_doubted_while_the_patch_fits_and_its_result_is_absent(body, doubts):
    text = f"def size(n):\n    {body}\n"
    change = diff("@@ -1,2 +1,2 @@\n def size(n):\n-    return n // 16\n+    return n // 64\n")
    for made in (patch("p", STEP, **LOW), replace(change, **LOW)):
        (found,) = Memory(text).plan(made).outcomes
        assert found.state == ("unsure" if doubts else "upstream")


@pytest.mark.parametrize(("theirs", "doubts"), [("", 1), ("    if n < 5: return every(xs)\n", 0)])
def test_a_merged_version_settles_an_insertion_that_was_reworded(theirs, doubts):
    found = outcome(PICK.format(theirs), FAST_PATH[1], **LOW)
    assert found.state == ("unsure" if doubts else "upstream")


STATES = """
    def finish(self):
        if self.state == 1:
            self.open()
        elif self.state == 2:
            self.flush(all=True)
        elif self.state == 3:
            self.close()
    """
BRANCH = "elif self.state == 2:\n    pass"


@pytest.mark.parametrize("header", ["elif self.state == 2:", "elif self.state == 3:"])
def test_a_branch_below_one_with_the_same_test_is_refused(header):
    found = outcome(STATES, {"find": header, "after": BRANCH})
    assert found.state == "unsure"
    assert "it adds the branch `self.state == 2`" in found.detail


def test_a_branch_above_one_with_the_same_test_is_doubtful_unless_the_patch_quotes_that():
    edit = {"find": "if self.state == 1:", "after": BRANCH}
    doubted = outcome(STATES, edit)
    assert doubted.state == "unsure"
    assert outcome(STATES, {"find": "elif self.state == 2:", "before": BRANCH}).detail == ""


def test_a_branch_with_another_test_goes_in():
    edit = {"find": "if self.state == 1:", "after": "elif self.state == 4:\n    pass"}
    assert outcome(STATES, edit).detail == ""


OPENS_ALIKE = [
    ("self.fast = False", "# Upstream says why.\n\n# At length.\n#\nself.fast = probe(xs)"),
    ("seen: dict = {}", "seen = getattr(self, '_seen', None)"),
    ("if self.is_cpu():\n    return list(xs)", "if self.is_cpu():\n    xs = sorted(xs)"),
    ("# Check the head weights.\nself.check(xs)", "# Check the head weights.\nvalidate()"),
]


def method_with(code):
    body = "".join(f"    {line}\n" for line in ["start()", *code.splitlines(), "return limit(64)"])
    return f"def run(self, xs):\n{body}"


@pytest.mark.parametrize(("ours", "theirs"), OPENS_ALIKE)
def test_code_that_opens_alike_where_an_insertion_would_go(ours, theirs):
    insertion = {"find": "start()", "after": ours}
    merged_edit = {"find": "limit(16)", "replace": "limit(64)"}
    target = Memory({FILE: method_with(theirs)})
    assert target.states(patch("p", insertion)) == {"p": "unsure"}
    assert target.states(patch("p", insertion, merged_edit)) == {"p": "unsure"}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("xs = list(xs)", "xs = sorted(xs)"),
        ("n = 0", "n = n + 1"),
        ("if self.stats:\n    print()", "if self.stats:\n    a()\nif self.stats:\n    b()"),
        ("n = 0", "a()\nb()\nc(n)\nn = len(xs)"),
        ("# TODO\nprint(xs)", "# TODO\nvalidate()"),
    ],
)
def test_code_that_builds_on_an_insertion_or_lies_further_off_is_no_copy(ours, theirs):
    made = patch("p", {"find": "start()", "after": ours})
    assert Memory({FILE: method_with(theirs)}).plan(made).outcomes[0].detail == ""


def test_several_branches_may_be_switched_off():
    text = "if a:\n    x = 1\nelif False:\n    x = 2\nelif b:\n    x = 3\n"
    assert "branch" not in outcome(text, {"find": "elif b:", "replace": "elif False:"}).detail
