"""This source, this edit, this result. Each also goes through apply, apply again and revert."""

import pytest

from tests.memory import Memory, outcome, patch, rewritten, source


@pytest.mark.parametrize(
    ("before", "find", "replace", "after"),
    [
        ("x = f(a.b)", "f($X)", "g($X, 1)", "x = g(a.b, 1)"),
        ("x = f(a + b)", "f($X)", "$X * 2", "x = (a + b) * 2"),
        ("x = f(a) * 2", "f($X)", "$X + 1", "x = (a + 1) * 2"),
        ("x = (f(a)) * 2", "f($X)", "$X + 1", "x = (a + 1) * 2"),
        ("x = a - f(b)", "f($X)", "$X - 1", "x = a - (b - 1)"),
        ("x = f(a) ** 2", "f($X)", "-$X", "x = (-a) ** 2"),
        ("x = f(a).b", "f($X)", "1", "x = (1).b"),
        ("x = g(f(a))", "f($X)", "$X, 1", "x = g((a, 1))"),
        ("x = f(n for n in a)", "f($X)", "g($X, 1)", "x = g((n for n in a), 1)"),
        ("x = f(n for n in a)", "(n for n in $X)", "$X", "x = f(a)"),
        ("x = f(a) if b else 0", "f($X)", "lambda: $X", "x = (lambda: a) if b else 0"),
        ("x = 'é😀' + f(a)  # é", "f($X)", "g($X)", "x = 'é😀' + g(a)  # é"),
        ("x = f('a')", 'f("a")', 'g("a")', 'x = g("a")'),
        ("x = f(a, a), f(a, b)", "f($X, $X)", "g($X)", "x = g(a), f(a, b)"),
        ("x = f(1), f(1.0), f(True)", "f(1)", "f(2)", "x = f(2), f(1.0), f(True)"),
        ("x = a.size", "a.$NAME", "g($NAME=b.$NAME)", "x = g(size=b.size)"),
        ("x = f(a, k=1)", "f($$$A)", "f($$$A, z=2)", "x = f(a, k=1, z=2)"),
        ("x = f()", "f($$$A)", "f($$$A, z=2)", "x = f(z=2)"),
        ("x = f()", "f($$$A)", "g(a, $$$A)", "x = g(a)"),
        ("x = f((a), (b))", "f($$$A)", "g($$$A)", "x = g((a), (b))"),
        ("x = f(a, k=1, z=2)", "f($$$A, k=$_, $$$B)", "f($$$A, $$$B)", "x = f(a, z=2)"),
        ("x = ()", "x = ($$$A,)", "x = ($$$A, 1)", "x = (1,)"),
        ("x = {}", "x = {$$$A}", "x = {$$$A, 'k': 1}", "x = {'k': 1}"),
        ("x = {**a, (1): (b)}", "x = {$$$A}", "x = {$$$A, 2: 3}", "x = {**a, (1): (b), 2: 3}"),
        ("x = {a}", "x = {$$$A}", "x = {b, $$$A}", "x = {b, a}"),
        ("from os import sep", "from os import $$$N", "from os import $$$N, name", None),
        ("def h(p=1): pass", "def h(p=1):", "def h(p=2):", "def h(p=2): pass"),
        (
            "def h(p, /, *, q=(1)) -> int: pass",
            "def h($$$P):",
            "def h($$$P, r=2):",
            "def h(p, /, *, q=(1), r=2) -> int: pass",
        ),
        ("def h(*p, **k): pass", "def h($$$P, **k):", "def h($$$P, r, **k):", None),
        ("class C: pass", "class C($$$B):", "class C($$$B, a):", "class C(a): pass"),
        ("for n in a: pass", "for $N in $X:", "for $N in f($X):", "for n in f(a): pass"),
    ],
)
def test_replace_on_one_line(before, find, replace, after):
    names = "a = b = f = g = None\n"
    expected = after or {"f": "from os import sep, name", "d": "def h(*p, r, **k): pass"}[before[0]]
    result = rewritten(f"{names}{before}\n", {"find": find, "replace": replace})
    assert result == f"{names}{expected}\n"


def test_only_the_lines_of_the_site_change():
    before = """
        def f(a):
            return max(  # why
                a
                - 1,
                0,
            )
    """
    assert rewritten(before, {"find": "$X - 1", "replace": "$X - 2"}) == source("""
        def f(a):
            return max(  # why
                a - 2,
                0,
            )
    """)


def test_a_capture_keeps_its_line_breaks():
    before = """
        def f(a):
            return abs(a
                       + 1)
    """
    assert rewritten(before, {"find": "abs($X)", "replace": "$X"}) == source("""
        def f(a):
            return (a
                       + 1)
    """)


def test_an_entry_joins_a_long_collection_on_a_line_of_its_own():
    before = """
        MODELS = {
            # Text
            "a": 1,
            "b": 2,  # the last
        }
    """
    edit = {"find": "MODELS = {$$$ALL}", "replace": "MODELS = {$$$ALL, 'c': 3}"}
    assert rewritten(before, edit) == source("""
        MODELS = {
            # Text
            "a": 1,
            "b": 2,  # the last
            'c': 3,
        }
    """)


def test_before_and_after_go_around_the_statement():
    before = """
        def f(a):
            if a:
                # About b.
                b = max(
                    a, 1
                )  # still b
            return a
    """
    edits = {"find": "max(a, 1)", "before": "a += 1"}, {"find": "b = $X", "after": "print(b, $X)"}
    assert rewritten(before, *edits) == source("""
        def f(a):
            if a:
                a += 1
                # About b.
                b = max(
                    a, 1
                )  # still b
                print(b, max(
                    a, 1
                ))
            return a
    """)


def test_a_run_of_statements_is_wrapped_with_its_comments():
    before = '''
        def f(a):
            a.lock()
            # Work.
            a.run("""
          kept
            """)
            a.log()  # done
            a.unlock()
    '''
    edit = {"find": "a.lock()\n$$$BODY\na.unlock()", "replace": "with a:\n    $$$BODY"}
    assert rewritten(before, edit) == source('''
        def f(a):
            with a:
                # Work.
                a.run("""
          kept
            """)
                a.log()  # done
    ''')


def test_after_a_header_is_first_in_the_body_below_the_docstring():
    before = '''
        def f(a):
            """Doc."""
            return a
    '''
    assert rewritten(before, {"find": "def f($$$):", "after": "a += 1"}) == source('''
        def f(a):
            """Doc."""
            a += 1
            return a
    ''')


def test_a_replaced_function_keeps_its_decorators_and_annotation():
    before = """
        class C:
            @staticmethod
            def f(a) -> int:
                return a
    """
    edit = {"find": "def f($$$P): $$$", "replace": "def f($$$P):\n    return 0"}
    assert rewritten(before, edit) == source("""
        class C:
            @staticmethod
            def f(a) -> int:
                return 0
    """)


def test_decorators_are_never_handed_to_other_code():
    edit = {"find": "def f(): $$$", "replace": "def g(): pass\ndef f(): pass"}
    assert "decorators" in outcome("@staticmethod\ndef f(): return 1\n", edit).detail


def test_a_new_method_goes_above_the_decorators_or_below_the_body():
    before = """
        class C:
            @property
            def f(self):
                return 1
    """
    edits = (
        {"find": "def f($$$): $$$", "before": "def e(self):\n    return 0"},
        {"find": "def f($$$): $$$", "after": "def g(self):\n    return 2"},
    )
    assert rewritten(before, *edits) == source("""
        class C:
            def e(self):
                return 0

            @property
            def f(self):
                return 1

            def g(self):
                return 2
    """)


@pytest.mark.parametrize("where", [{"find": "if a == 1:"}, {"find": "elif a == 3:"}])
def test_a_new_elif(where):
    before = """
        def f(a):
            if a == 1:
                return 1
            elif a == 3:
                return 3
            else:
                return 0
    """
    action = "after" if where["find"].startswith("if") else "before"
    edit = where | {action: "elif a == 2:\n    return 2"}
    after = rewritten(before, edit)
    assert after == source(before).replace(
        "    elif", "    elif a == 2:\n        return 2\n    elif"
    )
    assert outcome(after, edit).state == "upstream"


def test_an_elif_and_a_handler_are_headers_too():
    before = "try:\n    a = 1\nexcept KeyError :\n    a = 2\nif a: pass\nelif a > 1: pass\n"
    edits = (
        {"find": "except KeyError:", "replace": "except (KeyError, OSError):"},
        {"find": "elif a > 1:", "replace": "elif a > 2:"},
    )
    assert rewritten(before, *edits) == (
        "try:\n    a = 1\nexcept (KeyError, OSError):\n    a = 2\nif a: pass\nelif a > 2: pass\n"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a = 1\nassert a  # why\nb = 2\n", "a = 1\nb = 2\n"),
        ("a = 1\nif a:\n    assert a\n", "a = 1\nif a:\n    pass\n"),
    ],
)
def test_deletion(before, after):
    assert rewritten(before, {"find": "assert a", "replace": ""}) == after


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        ("if 1: a = 1\n", {"after": "b = 2"}, "if 1:\n    a = 1\n    b = 2\n"),
        ("if 1: a = 1; c = 3\n", {"after": "b = 2"}, "if 1:\n    a = 1\n    b = 2\n    c = 3\n"),
        ("c = 3; a = 1\n", {"before": "b = 2"}, "c = 3\nb = 2\na = 1\n"),
        ("c = 3; a = 1\n", {"replace": "if c:\n    a = 2"}, "c = 3\nif c:\n    a = 2\n"),
    ],
)
def test_statements_that_share_a_line(before, edit, after):
    assert rewritten(before, {"find": "a = 1"} | edit) == after


def test_several_sites_even_on_one_line():
    edit = {"find": "abs($X)", "replace": "int($X)", "count": 3}
    assert (
        rewritten("a = abs(1) + abs(2)\nb = abs(3)\n", edit) == "a = int(1) + int(2)\nb = int(3)\n"
    )


def test_insertions_at_nested_sites():
    edit = {"find": "abs($X)", "after": "print($X)", "count": 2}
    assert rewritten("if abs(1):\n    abs(2)\n    pass\n", edit) == (
        "if abs(1):\n    abs(2)\n    print(2)\n    pass\nprint(1)\n"
    )


def test_a_block_grows_out_of_a_string_and_a_continued_line():
    before = 'a = """\n""" + str(1) + \\\n    "b"\n'
    edit = {"find": "str(1)", "replace": "repr(1)"}
    assert rewritten(before, edit) == before.replace("str", "repr")


def test_imports_go_below_those_that_open_the_module_unless_they_are_there():
    before = '"""Doc."""\nimport os, sys\n\na = 1\n'
    edit = {"find": "a = 1", "replace": "a = re, os", "imports": ["import re", "import os"]}
    assert rewritten(before, edit) == '"""Doc."""\nimport os, sys\nimport re\n\na = re, os\n'


def test_tabs_stay_tabs():
    edit = {"find": "a = 1", "after": "if a:\n    a = 2"}
    assert rewritten("def f():\n\ta = 1\n", edit) == "def f():\n\ta = 1\n\tif a:\n\t\ta = 2\n"


def test_exact_text_reaches_comments_and_docstrings():
    before = 'def f():\n    """One.\n\n    Two.\n    """  # old\n'
    edits = {"find_text": "Two.", "after": " Three."}, {"find_text": "# old", "replace": "# new"}
    assert rewritten(before, *edits) == 'def f():\n    """One.\n\n    Two. Three.\n    """  # new\n'


def test_exact_text_and_patterns_in_one_file():
    edits = {"find_text": "# a\n", "after": "c = 0\n"}, {"find": "a = 1", "replace": "a = c"}
    assert rewritten("# a\na = 1\n", *edits) == "# a\nc = 0\na = c\n"


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"find": "a = 1", "after": "await a"}, "'await' outside async function"),
        ({"find": "def f($$$P):", "replace": "def f($$$P, p=1):"}, "duplicate argument"),
        ({"find": "a", "replace": "abs(1)"}, "cannot assign to function call"),
        ({"find_text": "a = 1", "replace": "a = ("}, "never closed"),
    ],
)
def test_new_code_that_cannot_stand_there_is_drift(edit, reason):
    found = outcome("def f(p):\n    a = 1\n", edit)
    assert found.state == "drifted"
    assert reason in found.detail


def test_a_rewrite_that_means_something_else_is_not_written(monkeypatch):
    from patcher.engine import render

    monkeypatch.setattr(render, "needs_parentheses", lambda *_: False)
    found = outcome("a = abs(1) * 2\n", {"find": "abs($X)", "replace": "$X + 1"})
    assert found.state == "drifted"
    assert "would not mean what the patch says" in found.detail


def test_sites_inside_one_another_are_refused():
    edit = {"find": "abs($X)", "replace": "int($X)", "count": 2}
    assert outcome("a = abs(abs(1))\n", edit).state == "conflict"


def test_many_spreads_in_one_call_are_matched_without_trying_every_way():
    arguments = ", ".join(["1"] * 300)
    edit = {"find": "max($$$A, 1, $$$B, 1, $$$C, 1, $$$D, 2)", "replace": "max($$$B, 3)"}
    assert outcome(f"max({arguments})\n", edit).state == "drifted"
    assert rewritten("max(0, 1, 5, 1, 1, 1, 2)\n", edit) == "max(5, 3)\n"


def test_a_repeated_hole_is_still_tried_at_every_place():
    edit = {"find": "max($$$, $X, $$$, $X)", "replace": "abs($X)"}
    assert rewritten("max(1, 2, 3, 2)\n", edit) == "abs(2)\n"


def test_running_out_of_memory_is_no_drift(monkeypatch):
    made = patch("p", {"find": "a = 1", "replace": "a = 2"})

    def no_room(*_):
        raise MemoryError

    monkeypatch.setattr("patcher.syntax.source.with_newlines", no_room)
    assert Memory("a = 1\n").states(made) == {"p": "drifted"}  # the parser's limit on nesting
    monkeypatch.setattr("patcher.syntax.source.bytes", no_room, raising=False)
    with pytest.raises(MemoryError):
        Memory("a = 1\n").plan(made)


@pytest.mark.parametrize("action", ["append", "after"])
def test_a_future_import_below_other_code_is_refused(action):
    edit = {action: "from __future__ import annotations"}
    if action == "after":
        edit["find"] = "import os"
    found = outcome("import os\n", edit)
    assert found.state == "drifted" and "__future__" in found.detail
