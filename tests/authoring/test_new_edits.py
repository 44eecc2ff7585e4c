"""The edits that `patcher new` writes: this code, edited so, gives these keys."""

import ast

import pytest
from hypothesis import Phase, assume, given, reject, settings
from hypothesis import strategies as st

from patcher.authoring.new_patch import make_patch
from patcher.authoring.wanted import from_hand_edit
from patcher.errors import PatchFailed
from patcher.registry.answers import answered
from patcher.registry.load import parse_patch
from patcher.registry.textfile import tomllib
from tests.memory import FILE, Memory, source

OLD = source("""
    import os

    from vllm.a import log

    MODELS = {
        # text
        "Alpha": ("alpha", "AlphaForCausalLM"),
        "Beta": ("beta", "BetaForCausalLM"),
        "Gamma": ("gamma", "GammaForCausalLM"),  # a note
        "Delta": ("delta", "DeltaForCausalLM"),
        "Omega": ("omega", "OmegaForCausalLM"),
    }


    class Worker:
        def start(self, rank, *, eager=False):
            \"""Start it.\"""
            self.size = (rank - 1) // self.config.block_size
            if eager:
                log("go")
            elif rank:
                log("go")
            self.runner = self.build(
                rank=rank,
                size=self.size,
                device=self.config.device,
                eager=eager,
            )

        def stop(self):
            try:
                os.sync()
            except OSError:
                return self.config.block_size
""")
OTHERS = {"vllm/a.py": "def log(text): pass\n"}


def made(old, new, type_check=False):
    sides = [Memory(OTHERS | (s if isinstance(s, dict) else {FILE: s})) for s in (old, new)]
    return make_patch("p", from_hand_edit(*sides, [], [], []), type_check=type_check)


def edits(old, new):
    patch = made(old, new)
    assert patch.on_edited == "upstream"
    for side in (old, new):
        files = side if isinstance(side, dict) else {FILE: side}
        assert not Memory(OTHERS | files).plan(patch.patch).outcomes[0].warnings
    tables = tomllib.loads(patch.files["patch.toml"].decode())["edit"]
    return [{k: v for k, v in table.items() if k not in ("name", "file")} for table in tables]


def edited(old, new):
    assert old in OLD
    return edits(OLD, OLD.replace(old, new, 1))


START = {"scope": "Worker.start"}


def test_the_whole_patch_toml():
    patch = made(
        OLD, OLD.replace("config.block_size", "config.mamba_block_size", 1), type_check=True
    )
    assert patch.files["patch.toml"].decode() == source("""
        format = 1

        [[edit]]
        name = "start"
        file = "vllm/m.py"
        scope = "Worker.start"
        find = "self.config.block_size"
        replace = "self.config.mamba_block_size"
    """)


def test_a_constant_alone_is_no_anchor():
    assert edited("rank - 1", "rank - 2") == [START | {"find": "rank - 1", "replace": "rank - 2"}]


def test_twins_are_told_apart_by_their_header():
    assert edited('log("go")', 'log("now")') == [
        START | {"under": ["if eager:"], "find": 'log("go")', "replace": 'log("now")'}
    ]


def test_twins_in_one_block_are_told_apart_by_a_neighbour():
    assert edits("a = 1\nprint(a)\nb = 2\nprint(a)\n", "a = 1\nprint(a)\nb = 2\nprint(b)\n") == [
        {"find": "b = 2\nprint(a)\n", "replace": "b = 2\nprint(b)\n"}
    ]


def test_a_new_comment_below_an_old_one_is_quoted_alone():
    old = "def f(a):\n    # Old.\n    a.free = a.total\n"
    new = "def f(a):\n    # Old.\n    # New.\n    a.free = a.total - 4\n"
    (edit,) = edits(old, new)
    assert (edit.get("scope"), edit.get("find")) == ("f", "a.free = a.total")
    assert edit["replace"] == "# New.\na.free = a.total - 4\n"


def test_new_statements_keep_their_comments():
    code = "# Why.\nlog(rank)  # And how.\n"
    typed = "        # Why.\n        log(rank)  # And how.\n        if eager:"
    assert edited("        if eager:", typed) == [
        START | {"find": "self.size = (rank - 1) // self.config.block_size", "after": code}
    ]


def test_the_start_of_a_function_is_anchored_on_its_header():
    assert edited("        self.size", "        log(rank)\n        self.size") == [
        START | {"find": "def start($$$):", "after": "log(rank)"}
    ]


def test_a_long_neighbour_is_quoted_in_outline():
    assert edited("        )\n", "        )\n        log(rank)\n") == [
        START | {"find": "self.runner = $_", "after": "log(rank)"}
    ]


def test_a_new_last_method_is_appended():
    assert edits(OLD, OLD + "\n    def wait(self):\n        pass\n") == [
        {"scope": "Worker", "append": "def wait(self):\n    pass\n"}
    ]


def test_the_end_of_a_module_or_of_a_text_file_is_appended_to():
    assert edits(OLD, OLD + "\n\nlog(MODELS)\n") == [{"append": "log(MODELS)"}]
    assert edits({"vllm/t.txt": "a\n"}, {"vllm/t.txt": "a\nb\n"}) == [{"append": "b\n"}]


LONG = 'def f():\n    """Options.\n' + "".join(f"    option_{n}: {n}.\n" for n in range(30))
LONG += '    """\n    return id(1)\n'


def test_a_long_string_is_changed_line_by_line():
    new = LONG.replace(": 3.\n", ": 3.\n    mine: yes.\n").replace(": 20.", ": twenty.")
    assert edits(LONG, new.replace("id(1)", "id(2)")) == [
        {"scope": "f", "find_text": "    option_3: 3.\n", "after": "    mine: yes.\n"},
        {"scope": "f", "find_text": "    option_20: 20.\n", "replace": "    option_20: twenty.\n"},
        {"scope": "f", "find": "id(1)", "replace": "id(2)"},
    ]


def test_a_long_docstring_is_no_landmark():
    imports = "from os.path import (\n    join,\n)\n"
    old = '"""' + "Text.\n" * 30 + '"""\n' + imports
    assert edits(old, old.replace(imports, "import sys\n" + imports)) == [
        {"find": "from os.path import $$$", "before": "import sys"}
    ]


def test_each_text_edit_quotes_only_the_context_that_it_needs():
    old = "one\na\nb\nc\nx\nd\nx\n"
    new = old.replace("one", "two 2").replace("d\nx", "d\ny")
    assert edits({"vllm/t.txt": old}, {"vllm/t.txt": new}) == [
        {"find_text": "one\n", "replace": "two 2\n"},
        {"find_text": "d\nx\n", "replace": "d\ny\n"},
    ]


def test_an_anchor_with_a_look_alike_gets_fixed():
    old = "def f(a, b, c):\n    print(min(a, b, c))\n    print(min(a, c, b))\n"
    (edit,) = edits(old, old.replace("min(a, b, c)", "max(a, b, c)"))
    assert edit["fixed"] == edit["replace"] == "max(a, b, c)"


def test_a_removal_with_a_look_alike_quotes_its_neighbours():
    old = "def f(a, b):\n    id(1)\n    print(a, b)\n    id(2)\n    print(a, b, 0)\nX = int(1)\n"
    first, _ = edits(old, old.replace("    print(a, b)\n", "").replace("int(1)", "int(2)"))
    assert first["replace"] == "id(1)\nid(2)\n"


@pytest.mark.parametrize(
    ("code", "name"), [("def _size():\n    return 2\n", "_size"), ("LIMIT = 2\n", "LIMIT")]
)
def test_a_second_definition_is_said_to_be_meant(code, name):
    old = "LIMIT = 1\ndef _size():\n    return 1\nprint(LIMIT)\n"
    assert len(edits(old, old + code)) == 1
    (need,) = tomllib.loads(made(old, old + code).files["patch.toml"].decode())["need"]
    assert need["binds"] == name


def test_a_keyword_quotes_no_other_argument():
    assert edited("eager=eager,\n", "eager=eager,\n            cap=1,\n") == [
        START | {"find": "self.build($$$BEFORE)", "replace": "self.build($$$BEFORE, cap=1)"}
    ]


def test_an_entry_quotes_one_neighbour():
    (edit,) = edited('    "Delta"', '    "New": ("new", "New"),\n    "Delta"')
    assert [name for name in ("Alpha", "Beta", "Gamma", "Delta") if name in edit["find"]] == [
        "Gamma"
    ]


def test_a_parameter_replaces_the_header_alone():
    assert edited("def stop(self):", "def stop(self, now=False):") == [
        {"scope": "Worker.stop", "find": "def stop(self):", "replace": "def stop(self, now=False):"}
    ]


def test_a_clause():
    assert edited(
        "        elif rank:", "        elif not rank:\n            pass\n        elif rank:"
    ) == [START | {"find": "if eager:", "after": "elif not rank:\n    pass\n"}]


def test_a_removal_beside_another_edit_joins_it_since_absence_proves_nothing():
    assert edits("a = 1\nb = 2\nc = 3\n", "a = 1\nc = 3 + a\n") == [
        {"find": "b = 2\nc = 3\n", "replace": "c = 3 + a"}
    ]


def test_a_removal_alone_takes_in_what_shows_that_it_was_made():
    assert edits("a = 1\nb = 2\nc = 3\n", "a = 1\nc = 3\n") == [
        {"find": "a = 1\nb = 2\nc = 3\n", "replace": "a = 1\nc = 3\n"}
    ]


def test_a_result_that_was_there_already_is_no_evidence():
    """Else a release where the anchor has drifted would read as upstream."""
    assert edits("a = int(1)\nb = int(2)\n", "a = int(2)\nb = int(3)\n")[0] == {
        "find": "a = int(1)",
        "replace": "a = int(2)",
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("except OSError:", "except (OSError, ValueError):"),
        ("    def stop", "    @staticmethod\n    def stop"),
        ("    def stop", "    async def stop"),
        ("class Worker:", "class Worker(dict):"),
        ("Start it.", "Start\n        it, '''now'''."),
        ("import os\n", "import os\nimport sys\n"),
        ("        self.runner", "        else:\n            pass\n        self.runner"),
        ("            os.sync()", "            with open('é'):\n                os.sync()"),
        ("return self.config.block_size", "pass\n        finally:\n            log(f'{self!r}')"),
        ("            size=self.size,\n", ""),
    ],
)
def test_patterns_say_it(old, new):
    patch = made(OLD, OLD.replace(old, new, 1))
    assert (patch.ways, patch.on_edited) == ({FILE: "patterns"}, "upstream")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: text.replace("    ", "\t").replace('"Alpha"', "'Alpha'"),
    ],
)
def test_how_the_editor_saved_the_file_is_no_part_of_the_edit(saved):
    new = OLD.replace("rank - 1", "rank - 2")
    assert edits(OLD, saved(new)) == edits(OLD, new)


def test_another_language_gets_exact_text():
    old = "a\nx\nb\nx\n"
    assert edits({"vllm/t.jinja": old}, {"vllm/t.jinja": "a\nx\nb\ny\n"}) == [
        {"find_text": "b\nx\n", "replace": "b\ny\n"}
    ]


def test_whole_files():
    old = {FILE: "a = 1\n", "vllm/empty.py": "", "vllm/t.txt": "x\n" * 40}
    new = {"vllm/n.py": "b = 2\n", "vllm/t.txt": "x\n" * 20 + "y\n" + "x\n" * 20}
    patch = made(old, new)
    assert patch.ways == {
        FILE: "deleted",
        "vllm/empty.py": "deleted",
        "vllm/n.py": "added",
        "vllm/t.txt": "overlay",
    }
    assert patch.on_edited == "upstream"


def test_a_comment_that_the_patch_lacks_is_pointed_out():
    new = OLD.replace("rank - 1", "rank - 2")
    assert made(OLD, new).lost_comments == []
    assert made(OLD, new.replace("import os", "import os  # why")).lost_comments == [FILE]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("os.sync(", r"vllm/m\.py:\d+ does not parse"),
        ("sys.exit()", r"vllm/m\.py: the new code reads `sys`"),
        ("from vllm.a import warn", r"vllm/m\.py: the new code imports `warn`"),
    ],
)
def test_a_broken_edit_is_refused_by_name(code, message):
    with pytest.raises(PatchFailed, match=message):
        made(OLD, OLD.replace("os.sync()", code))


simple = st.sampled_from(
    ["print(1)", "print(2)", "id.a = [1, 2]", "id.a = [1, 3]", "pass", "id(1); id(2)"]
)
headers = st.sampled_from(["if id:", "if len:", "def f():", "class C:", "for _ in ():", "with id:"])
suites = st.recursive(
    st.lists(simple, min_size=1, max_size=3),
    lambda inner: st.builds(
        lambda above, header, body, below: [*above, header, *(f"    {n}" for n in body), *below],
        *(inner, headers, inner, inner),
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=40, database=None, deadline=None, phases=[Phase.generate])
@given(suites, suites, suites)
def test_any_edit_is_reproduced(tmp_path_factory, shared, old, new):
    old, new = ("\n".join([*shared, *lines, *shared, ""]) for lines in (old, new))
    assume(old != new)
    try:
        patch = made(old, new)
    except PatchFailed as refusal:
        assert "Python never uses it" in str(refusal)  # A later `f` or `C` hides the edited one.
        reject()
    if patch.ways[FILE] != "overlay":
        target = Memory(old)
        path = tmp_path_factory.getbasetemp() / "p" / "patch.toml"
        loaded = parse_patch(patch.files["patch.toml"].decode(), path)
        target.apply(answered(loaded, patch.answers))
        assert ast.dump(ast.parse(target.text())) == ast.dump(ast.parse(new))
        assert patch.on_edited == "upstream"
