"""Over generated sources and edits: apply is idempotent, revert is exact, the rest is untouched."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.memory import FILE, Memory, patch

SEEDED = settings(max_examples=150, derandomize=True, deadline=None, database=None)
BLOCK = re.compile(rb"^[ \t]*# patcher:begin .*?# patcher:end [^\n]*\n?", re.M | re.S)

VALUES = st.recursive(
    st.sampled_from(["1", "'é #'", "int", "-2", '"""a\n  b"""']),
    lambda inner: st.one_of(
        st.builds("{} + {}".format, inner, inner),
        st.builds("({}\n  * {})".format, inner, inner),
        st.builds("[{},  # why\n {}]".format, inner, inner),
        st.builds("(lambda: {})".format, inner),
    ),
    max_leaves=4,
)
HOLDERS = [
    "_ = {}",
    "_ = 2 * {}.real  # note",
    "x = 1; _ = {}; z = 2",
    "if {}: x = 1",
    "_ = 1 + \\\n  {}",
    "print(\n\n  {},\n)",
    "while not {}:\n@pass",
]
FILLERS = ["x = 0", "# site(0)", "", "'site(0)'", "x = '''\n# patcher:begin a/b\n'''"]
ACTIONS = [
    {"replace": "max($X, 1)"},
    {"replace": "$X - 1"},
    {"replace": "$X if $X else 0"},
    {"before": "print($X)"},
    {"after": "# Then.\nif $X:\n    print('''\n''')"},
]


@st.composite
def cases(draw):
    """A source with a site `site(N, …)` for each patch, the patches, and the sites' texts."""
    unit, depth, lines, patches = (
        draw(st.sampled_from(["    ", "\t", " "])),
        0,
        ["site = print"],
        [],
    )
    for number in range(draw(st.integers(1, 4))):
        if draw(st.booleans()):
            lines.append(unit * depth + draw(st.sampled_from(["def f():", "if int:", "class C:"])))
            depth += 1
        lines += [
            unit * depth + text for text in draw(st.lists(st.sampled_from(FILLERS), max_size=2))
        ]
        holder = draw(st.sampled_from(HOLDERS)).replace("@", unit * (depth + 1))
        lines.append(unit * depth + holder.format(f"site({number}, {draw(VALUES)})"))
        lines.append(unit * depth + f"end = {number}")
        edit = {"find": f"site({number}, $X)"} | draw(st.sampled_from(ACTIONS))
        patches.append(patch(f"p{number}", edit))
    text = (
        draw(st.sampled_from(["", "\ufeff"])) + "\n".join(lines) + draw(st.sampled_from(["", "\n"]))
    )
    data = text.replace("\n", draw(st.sampled_from(["\n", "\r\n"]))).encode()
    return data, Memory(data).accept(*patches)  # Two of them may insert the same code.


@SEEDED
@given(cases())
def test_apply_is_idempotent_and_revert_restores_the_bytes(case):
    data, patches = case
    target = Memory(data)
    assert [found.detail for found in target.apply(*patches).values() if found.fails] == []
    assert target.data[FILE] != data
    again = target.plan(*patches)
    assert ({found.state for found in again.outcomes}, again.writes) == ({"applied"}, ())
    target.revert()
    assert target.data == {FILE: data}


@SEEDED
@given(cases())
def test_no_byte_outside_a_block_changes(case):
    data, patches = case
    target = Memory(data.replace(b"# patcher:begin a/b", b""))
    before = target.data[FILE]
    target.apply(*target.accept(*patches))
    outside = BLOCK.split(target.data[FILE])
    assert len(outside) > len(patches)
    assert re.fullmatch(b".*".join(map(re.escape, outside)), before, re.S)
    assert all(b"end = %d" % number in b"".join(outside) for number in range(len(patches)))


@SEEDED
@given(cases(), st.randoms(use_true_random=False))
def test_patches_come_and_go_in_any_order(case, random):
    data, patches = case
    together, target = Memory(data), Memory(data)
    together.apply(*patches)
    for one in random.sample(patches, len(patches)):
        target.apply(one)
    assert target.data == together.data
    for one in random.sample(patches, len(patches)):
        target.revert(one.id)
    assert target.data == {FILE: data}
