"""`patcher rebase` with a pin as its base, and with several pins that share their patches."""

import difflib
import os

import pytest

from tests.cli.test_bump import (
    ANCHORED,
    CAPPED,
    HUNK,
    NEW_CONTEXT,
    POOL,
    REWRITTEN,
    applied,
    publish,
    put,
    results,
    stacked,
)
from tests.cli.test_rebase import tree
from tests.memory import source
from tests.targets.releases.fixtures import home, index

__all__ = ["home", "index", "put", "stacked", "tree"]

FILLER = "".join(f"\n    def other_{n}(self):\n        return {n}\n" for n in range(4))
GIVE = "\n    def give(self, size):\n        self.free += size\n"
TWO = POOL + FILLER + GIVE
BOTH = CAPPED + FILLER + GIVE.replace("+= size", "+= abs(size)")


def diff_of(old, new):
    sides = old.splitlines(keepends=True), new.splitlines(keepends=True)
    return "".join(difflib.unified_diff(*sides, "a/vllm/pool.py", "b/vllm/pool.py"))


@pytest.fixture
def release(tree):
    return lambda version, pool: tree(version, pool=pool, _version=f"__version__ = '{version}'\n")


@pytest.fixture
def pin(tmp_path):
    def write(target, name="patcher", select=""):
        text = f'format = 1\npin = "{target}"\nselect = ["cap", {select}]\n'
        (tmp_path / f"{name}.toml").write_text(text)

    return write


def names(tmp_path):
    return sorted(path.name for path in (tmp_path / "patches").iterdir())


def test_the_pin_is_the_target_and_leaves_no_older_text(cli, tree, put, pin, index, tmp_path):
    put("cap.diff", HUNK)
    publish(index, v35=POOL, v36=NEW_CONTEXT)
    pin("vllm==0.36.0")
    ran = cli("rebase", "--write")
    assert (ran.code, names(tmp_path)) == (0, ["cap.diff"])
    assert ran.out.endswith(
        "cap: it no longer fits vllm==0.35.0\nSaved 1 patch.\nNext: `patcher check`\n"
    )
    assert cli("check").code == 0


def test_the_pin_is_the_base_of_another_target_and_still_works(cli, release, put, pin, tmp_path):
    put("cap.diff", HUNK)
    old, new = release("0.35.0", POOL), release("0.36.0", NEW_CONTEXT)
    pin("0.35.0")
    ran = cli("rebase", "--write", "--target", new)
    assert ran.code == 0
    assert "Next, once you have changed the pin: `patcher check --target" in ran.out
    assert (tmp_path / "patches/cap@0.35.0.diff").read_text() == HUNK
    assert applied(cli, old) == CAPPED
    assert applied(cli, new) == NEW_CONTEXT.replace("grow(size)", "grow(min(size, 64))")


def test_a_named_base_is_used_although_a_newer_release_fits(cli, release, put, index):
    put("cap.diff", HUNK)
    publish(index, v35=POOL, v36=NEW_CONTEXT)
    old, new = release("0.33.0", POOL), release("0.36.0", NEW_CONTEXT)
    ran = cli("rebase", "cap", "--json", "--target", new, "--base", old)
    assert (ran.code, ran.json["base"]["version"]) == (0, "0.33.0")


def test_no_release_stands_in_for_a_named_base_that_does_not_fit(cli, release, put, pin, index):
    put("cap.diff", HUNK)
    publish(index, v35=POOL, v36=NEW_CONTEXT)
    pin("vllm==0.36.0")
    ran = cli("rebase", "--base", release("0.33.0", REWRITTEN))
    assert ran.code == 1
    assert "It does not fit" in ran.out


@pytest.mark.parametrize(("select", "kept"), [('["cap"]', ["cap@0.34.0.diff"]), ("[]", [])])
def test_another_configuration_gets_an_older_text_if_it_uses_the_patch(
    cli, release, put, pin, tmp_path, select, kept
):
    put("cap.diff", HUNK)
    release("0.34.0", POOL), release("0.36.0", NEW_CONTEXT)
    pin("0.36.0")
    (tmp_path / "old.toml").write_text(f'format = 1\npin = "0.34.0"\nselect = {select}\n')
    (tmp_path / "tool.toml").write_text('pin = "not ours"\n')
    assert cli("rebase", "--write", "--base", release("0.35.0", POOL)).code == 0
    assert names(tmp_path) == ["cap.diff", *kept]


def test_a_pin_that_cannot_be_read_stops_the_write(cli, release, put, pin):
    path = put("cap.diff", HUNK)
    release("0.36.0", NEW_CONTEXT)
    pin("0.36.0")
    pin("gone", "old")
    ran = cli("rebase", "--write", "--base", release("0.35.0", POOL))
    assert (ran.code, path.read_text()) == (2, HUNK)
    assert "the pin of old.toml" in ran.err


def test_a_hunk_that_upstream_has_taken_stays_for_older_releases(cli, release, put, tmp_path):
    put("cap.diff", diff_of(TWO, BOTH))
    old = release("0.35.0", TWO)
    new = release("0.36.0", CAPPED + FILLER + GIVE.replace("give(self,", "give(self, *,"))
    assert cli("rebase", "cap", "--write", "--target", new, "--base", old).code == 0
    assert "+        self.grow(min(size, 64))" in (tmp_path / "patches/cap.diff").read_text()
    assert applied(cli, new, "cap") == BOTH.replace("give(self,", "give(self, *,")


def test_a_base_never_passes_with_less_than_it_got(cli, release, put, tmp_path):
    base = "".join(f"size_{number} = {number}\n" for number in range(9))
    taken = base.replace("= 1", "= 100")
    ours = taken.replace("= 6", "= 600")
    put("cap.diff", diff_of(base, ours))
    old, new = release("0.35.0", base), release("0.36.0", taken)
    assert cli("rebase", "cap", "--write", "--target", new, "--base", old).code == 0
    assert names(tmp_path) == ["cap.diff", "cap@0.35.0.diff"]
    assert applied(cli, old, "cap") == applied(cli, new, "cap") == ours


def test_what_comes_of_an_older_text_leaves_the_main_one_alone(cli, release, put, pin, tmp_path):
    main = put("cap.diff", diff_of(REWRITTEN, REWRITTEN.replace("(size):", "(min(size, 64)):")))
    before = main.read_text()
    put("cap@0.34.0.diff", HUNK)
    release("0.34.0", POOL)
    pin("0.34.0")
    new = release("0.34.1", NEW_CONTEXT)
    assert cli("rebase", "--write", "--target", new).code == 0
    assert (main.read_text(), len(names(tmp_path))) == (before, 3)
    assert "grow(min(size, 64))" in applied(cli, new)


def test_a_linked_diff_goes_on_working_for_the_other_version(cli, release, tmp_path):
    for version in ("a", "b"):
        (tmp_path / version).mkdir()
    (tmp_path / "a/cap.diff").write_text(HUNK)
    (tmp_path / "b/cap.diff").symlink_to("../a/cap.diff")
    old, new = release("0.35.0", POOL), release("0.36.0", NEW_CONTEXT)
    options = "--target", new, "--patch-dir", "b"
    assert cli("rebase", "cap", "--write", "--base", old, *options).code == 0
    assert (tmp_path / "b/cap.diff").is_symlink()
    assert cli("check", "cap", *options).code == 0
    assert applied(cli, old, "cap", "--patch-dir", "a") == CAPPED


@pytest.mark.parametrize("named", [(), ("cap",)])
def test_a_stuck_patch_keeps_its_base_when_the_one_below_is_mended(
    cli, release, stacked, pin, named
):
    old = release("0.35.0", POOL)
    release(
        "0.36.0", POOL.replace("self.free -= size", "for page in self.pages:\n            pass")
    )
    pin("0.36.0", select='"up"')
    ran = cli("rebase", *named, "--write", "--base", old)
    assert "cap@0.35.0-base.diff keeps the old text for merging up" in ran.out
    again = cli("rebase", "--json", "--base", old)
    (up,) = [patch for patch in again.json["patches"] if patch["id"] == "up"]
    assert up["conflicts"][0]["base"] == ["        self.free -= size"]


def test_a_text_that_was_kept_for_a_merge_goes_once_that_is_done(
    cli, release, stacked, pin, tmp_path
):
    old = release("0.35.0", POOL)
    release("0.36.0", NEW_CONTEXT)
    pin("0.36.0", select='"up"')
    for options in (["cap"], ["--skip", "up"]):
        assert cli("rebase", *options, "--write", "--base", old).code == 0
        assert "cap@0.35.0-base.diff" in names(tmp_path)
    assert "Deleted cap@0.35.0-base.diff" in cli("rebase", "--write", "--base", old).out
    assert (names(tmp_path), cli("check").code) == (["cap.diff", "up"], 0)


def test_a_stuck_patch_does_not_hold_up_one_that_does_without_it(cli, release, put, pin):
    put("cap.diff", HUNK)
    put("up/up.diff", diff_of(TWO, TWO.replace("+= size", "+= abs(size)")))
    put("up/patch.toml", 'format = 1\ndiff = "up.diff"\nfollows = ["cap"]\n')
    release("0.36.0", REWRITTEN + FILLER + GIVE.replace("give(self,", "give(self, *,"))
    pin("0.36.0", select='"up"')
    ran = cli("rebase", "--write", "--json", "--base", release("0.35.0", TWO))
    assert results(ran).items() >= {"cap": "needs you", "up": "mended"}.items()


@pytest.mark.parametrize("first", [POOL, CAPPED], ids=["needed", "taken"])
def test_a_note_between_hunks_stays_above_its_hunk(cli, release, put, first):
    head, _, second = diff_of(TWO, BOTH).rpartition("@@ -")
    path = put("cap.diff", f"{head}# Only on GB10.\n@@ -{second}")
    new = release("0.36.0", first + FILLER + GIVE.replace("give(self,", "give(self, *,"))
    ran = cli("rebase", "cap", "--write", "--target", new, "--base", release("0.35.0", TWO))
    assert ran.code == 0
    above, below = path.read_text().split("# Only on GB10.\n@@")
    assert "min(size, 64)" in above and "abs(size)" in below


def test_nothing_is_saved_if_one_file_cannot_be(cli, tree, put, pin, monkeypatch):
    paths = put("cap.diff", HUNK), put("up.diff", HUNK.replace("pool.py", "other.py"))
    old = tree("old", pool=POOL, other=POOL)
    pin(tree("new", pool=NEW_CONTEXT, other=NEW_CONTEXT), select='"up"')
    before = [path.read_text() for path in paths]
    synced = []

    def fill_the_disk(descriptor):
        synced.append(descriptor)
        if len(synced) > 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    ran = cli("rebase", "--write", "--base", old)
    assert (ran.code, [path.read_text() for path in paths]) == (2, before)


def test_what_upstream_changed_beneath_a_patch_that_fits(cli, release, put, pin):
    put("cap/patch.toml", ANCHORED)
    release("0.35.0", TWO)
    pin("0.35.0")
    new = release("0.36.0", NEW_CONTEXT + FILLER + GIVE.replace("+=", "-="))
    listed = cli("rebase", "--target", new)
    assert listed.code == 0
    assert "  cap  Pool.take\n" in listed.out
    for options in (["cap"], ["--markdown"]):
        shown = cli("rebase", *options, "--target", new).out
        assert "-        self.check(size)\n+        self.check(size, strict=True)\n" in shown
        assert "give" not in shown
    commented = release("0.36.1", TWO.replace("check(size)", "check(size)  # first"))
    assert "Upstream has changed" not in cli("rebase", "--target", commented).out


def test_a_removed_line_that_has_only_moved_is_not_marked_as_merged(cli, tree, put, index):
    base = source("""
        def start(config):
            size = config["size"]
            assert size % 128 == 0, "unsupported head size"
            pages = size // 16
            spare = pages // 4
            total = pages + spare
            label = str(total)
            return label
    """)
    line = base.splitlines(keepends=True)[2]
    without = base.replace(line, "")
    path = put("cap.diff", diff_of(base, without))
    publish(index, v35=base, v36=without.replace("    return", f"{line}    return"))
    cli("rebase", "cap", "--write", "--target", "vllm==0.36.0")
    assert "Applied-Upstream" not in path.read_text()


@pytest.mark.parametrize(("theirs", "code"), [("LARGE = 2", 1), ("LARGE = 4", 0)])
def test_a_new_member_stops_where_upstream_has_taken_its_value(cli, tree, put, theirs, code):
    base = "import enum\n\n\nclass Kind(enum.Enum):\n    PLAIN = 0\n    SMALL = 1\n"
    put("cap.diff", diff_of(base, base + "    MINE = 2\n"))
    old = tree("old", pool=base)
    new = tree("new", pool=base.replace("    PLAIN = 0\n", f"    PLAIN = 0\n    {theirs}\n"))
    ran = cli("rebase", "cap", "--target", new, "--base", old)
    assert (ran.code, "new member to `LARGE`" in ran.out) == (code, bool(code))


def test_a_base_need_not_have_the_names_that_the_new_code_uses(cli, tree, put):
    put("cap.diff", HUNK.replace("64", "LIMIT"))
    old, new = tree("old", pool=POOL), tree("new", pool=NEW_CONTEXT + "LIMIT = 64\n")
    assert cli("rebase", "cap", "--target", new, "--base", old).code == 0


def test_a_new_function_goes_where_the_one_below_it_has_gone(cli, tree, put):
    take = "def take(size):\n    pages = size // 16\n    return pages + 1\n"
    base = f"def keep():\n    return 1\n\n\n{take}"
    cap = "def cap(size):\n    return min(size, 64)\n\n\n"
    put("cap.diff", diff_of(base, base.replace("def take", f"{cap}def take")))
    old = tree("old", pool=base)
    new = tree("new", pool="def keep():\n    return 1\n", pages=f"import os\n\n\n{take}")
    assert cli("rebase", "cap", "--write", "--target", new, "--base", old).code == 0
    assert applied(cli, new, "cap", module="pages") == f"import os\n\n\n{cap}{take}"


SHADOWED = source("""
    class Pool:
        def take(self):
            first = 16
            return first


    try:
        from fast import Pool
    except ImportError:
        pass
""")


def test_an_answer_holds_for_the_mended_text_only_on_the_same_code(cli, release, put, pin):
    put("cap.diff", diff_of("# one\n" + SHADOWED, "# one\n" + SHADOWED.replace("16", "64")))
    old = release("0.35.0", "# one\n" + SHADOWED)
    pin("0.35.0")
    assert cli("check", "--json").states["cap"] == "unsure"
    assert cli("accept", "--why", "fast is not installed").code == 0

    changed = release("0.36.1", "# two\n" + SHADOWED.replace("fast", "faster"))
    ran = cli("rebase", "--write", "--target", changed)
    assert (ran.code, "Next: `patcher edit cap" in ran.out) == (1, True)

    same = release("0.36.0", "# two\n" + SHADOWED)
    assert cli("rebase", "--write", "--target", same).code == 0
    assert [cli("check", "--target", target).code for target in (old, same)] == [0, 0]
