"""The merge for a person to finish: these three trees, these files with markers."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patcher.drift.markers import Labels, first_marker, merge_files
from tests.memory import Memory, source

POOL = source("""
    class Pool:
        def take(self, size):
            self.check(size)
            self.grow(size)
            self.free -= size
            return self.free
""")
OTHER = source("""
    def describe(pool):
        name = pool.name
        pages = pool.pages
        return f"{name}: {pages}"
""")
CAPPED = POOL.replace("grow(size)", "grow(min(size, 64))")
MARKED = re.compile(r"<{7} .*?\n(.*?)\|{7} old\n(.*?)={7}\n(.*?)>{7} cap\n", re.S)


def tree(modules):
    return Memory({f"vllm/{name}.py": text.encode() for name, text in modules.items()})


def merged(base, ours, theirs):
    """Return the text of each module that changes, and the conflicts. A bare text is `pool`."""
    base, ours, theirs = ({"pool": s} if isinstance(s, str) else s for s in (base, ours, theirs))
    paths = [f"vllm/{name}.py" for name in base | ours]
    made = merge_files(tree(base), tree(ours), tree(theirs), paths, Labels("new", "old", "cap"))
    texts = {path[5:-3]: data and data.decode() for path, data in made.files.items()}
    return texts, made.conflicts


def test_what_merges_is_merged_and_only_the_rest_stands_between_markers():
    ours = CAPPED.replace("return self.free", "return 0")
    theirs = POOL.replace("grow(size)", "grow(size, 2)")
    texts, (conflict,) = merged(POOL, ours, theirs)
    assert texts["pool"] == source("""
        class Pool:
            def take(self, size):
                self.check(size)
        <<<<<<< new: upstream changed these lines
                self.grow(size, 2)
        ||||||| old
                self.grow(size)
        =======
                self.grow(min(size, 64))
        >>>>>>> cap
                self.free -= size
                return 0
    """)
    assert (conflict.file, conflict.line) == ("vllm/pool.py", first_marker(texts["pool"]))


def test_of_a_block_that_upstream_indented_only_the_changed_line_conflicts():
    theirs = POOL.replace("        ", "            ").replace(
        "size):", "size):\n        with lock:"
    )
    texts, _ = merged(POOL, CAPPED, theirs)
    assert [side.count("\n") for side in MARKED.search(texts["pool"]).groups()] == [1, 1, 1]


def test_a_change_follows_its_function_within_the_file():
    long = OTHER + "".join(f"\n\ndef other_{n}():\n    return {n}\n" for n in range(5))
    assert merged(POOL + long, CAPPED + long, long + POOL) == ({"pool": long + CAPPED}, [])


def test_the_changes_of_a_file_that_was_split_go_where_their_code_went():
    ours = CAPPED + OTHER.replace("pool.name", "pool.title")
    theirs = {"blocks": POOL, "text": OTHER.replace("pool.name", "pool.label")}
    texts, (conflict,) = merged(POOL + OTHER, ours, theirs)
    assert (texts.keys(), texts["blocks"]) == ({"blocks", "text"}, CAPPED)
    assert conflict.file == "vllm/text.py"
    assert "moved this code here from vllm/pool.py" in conflict.reason


@pytest.mark.parametrize(
    ("theirs", "fate"),
    [({}, "its code was found in no other"), ({"text": OTHER}, "its code went to vllm/text.py")],
)
def test_a_deleted_file_comes_back_with_its_conflicts_alone(theirs, fate):
    rest = "".join(f"SIZE_{number} = {number}\n" for number in range(20)) + OTHER
    texts, (conflict,) = merged(POOL + rest, CAPPED + rest, theirs)
    assert conflict.reason == f"upstream deleted this file, and {fate}"
    assert MARKED.sub("", texts["pool"]) == ""


def test_a_file_that_both_sides_add_conflicts_only_where_they_differ():
    texts, _ = merged({}, CAPPED, POOL)
    assert MARKED.findall(texts["pool"]) == [
        ("        self.grow(size)\n", "", "        self.grow(min(size, 64))\n")
    ]


def test_a_file_is_deleted_only_as_it_was():
    assert merged(POOL, {}, POOL) == ({"pool": None}, [])
    _, (conflict,) = merged(POOL, {}, CAPPED)
    assert "the patch deletes this file" in conflict.reason


def test_markers_get_the_line_ends_of_the_file():
    theirs = POOL.replace("grow(size)", "grow()").replace("\n", "\r\n")
    texts, _ = merged(POOL, CAPPED, theirs)
    assert texts["pool"].count("\r\n") == texts["pool"].count("\n") == 12


def test_an_underlined_heading_is_no_marker():
    assert first_marker('"""\nHeading\n=======\n"""\n') is None


EDITS = st.sampled_from(["keep", "keep", "change", "drop", "add"])


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(EDITS, EDITS), min_size=1, max_size=10))
def test_no_line_of_either_side_is_lost_or_doubled(edits):
    def text(side, name):
        lines = []
        for row, both in enumerate(edits):
            old, new = f"line_{row} = {row}\n", f"{name}{row}()\n"
            lines.append({"keep": old, "change": new, "drop": "", "add": old + new}[both[side]])
        return "".join(lines) + "end = 1\n"

    base = "".join(f"line_{row} = {row}\n" for row in range(len(edits))) + "end = 1\n"
    ours, theirs = text(0, "ours"), text(1, "up")
    result = merged(base, ours, theirs)[0].get("pool", theirs)
    assert re.findall(r"ours\d+", MARKED.sub(r"\3", result)) == re.findall(r"ours\d+", ours)
    assert re.findall(r"up\d+", MARKED.sub(r"\1", result)) == re.findall(r"up\d+", theirs)
    for row, (our_edit, _) in enumerate(edits):
        assert result.count(f"line_{row} =") <= 3
        if our_edit in ("change", "drop"):
            assert f"line_{row} =" not in MARKED.sub(r"\3", result)


def test_the_end_of_a_docstring_is_not_taken_for_its_start():
    base = 'def slots():\n    """\n    Count them.\n    """\n    total = 0\n    return total\n'
    ours = base.replace("    return", "    total += 1\n    return")
    theirs = 'def slots():\n    """Count.\n\n    All of them.\n    """\n    return extra\n'
    texts, _ = merged(base, ours, theirs)
    (sides,) = MARKED.findall(texts["pool"])
    assert not any('"""' in side for side in sides)
