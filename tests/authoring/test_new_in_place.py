"""`patcher new --apply` and `--update`: the hand edit becomes the patch, and goes on growing."""

import shutil

import pytest

from patcher.registry.textfile import tomllib
from tests.files import contents, edit, write, write_patch
from tests.memory import FILE, source

TEXT = source("""
    def size(count):
        return count // 2


    def name():
        return str(1)


    def last():
        return repr(1)
""")
RECORD = "vllm-1.dist-info/RECORD"
CLEAN = {
    "vllm/__init__.py": "",
    FILE: TEXT,
    "vllm/t.jinja": "a\nb\n",
    "vllm/gone.py": "GONE = 1\n",
    "vllm-1.dist-info/METADATA": "Name: vllm\nVersion: 1\n",
    RECORD: "vllm/__init__.py,,\nvllm/gone.py,sha256=x,9\n",
}
BY_HAND = source("""
    # Keep this.
    format = 1
    summary = "Mine"

    # And this.
    [[edit]]
    name = "quarter"
    file = "vllm/m.py"
    scope = "size"
    find = "$N // 2"
    replace = "$N // 4"

    [[edit]]
    name = "two"
    file = "vllm/m.py"
    find = "str(1)"
    replace = "str(2)"
""")


@pytest.fixture
def site(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("PATCHER_TARGET", "site")
    write(tmp_path / "clean", CLEAN)
    return write(tmp_path / "site", CLEAN)


@pytest.fixture
def new(cli):
    def new(name, *options, code=0):
        ran = cli("new", name, "--base", "clean", *options)
        assert ran.code == code, ran.out + ran.err
        return ran

    return new


@pytest.fixture
def is_in_place(cli, site):
    def check(*ids):
        """The install is what `apply` makes of a clean one, and `revert` gives that back."""
        clean, fresh = site.parent / "clean", site.parent / "fresh"
        shutil.copytree(clean, fresh)
        assert cli("apply", *ids, "--target", fresh).code == 0
        found, expected = contents(site), contents(fresh)
        assert sorted(found.pop(RECORD).split()) == sorted(expected.pop(RECORD).split())
        assert found == expected
        assert cli("revert").code == 0
        assert contents(site) == contents(clean)
        return True

    return check


def toml_of(site, name="fix"):
    return (site.parent / "patches" / name / "patch.toml").read_text()


def edit_every_kind(site):
    edit(site / FILE, "// 2", "// 4")
    write(site, {"vllm/t.jinja": "a\nc d\n", "vllm/n.py": "NEW = 1\n"})
    (site / "vllm/gone.py").unlink()


def test_every_kind_of_edit_becomes_the_patch(site, new, is_in_place):
    edit_every_kind(site)
    assert new("fix", "--apply", "--json").states == {"fix": "applied"}
    assert is_in_place("fix")


def test_the_report_says_how_to_put_a_saved_patch_in_place(cli, site, new, is_in_place):
    edit_every_kind(site)
    command = new("fix").out.splitlines()[-1].split()
    assert cli(*command[1:]).code == 0
    assert is_in_place("fix")


def test_no_comment_is_erased(site, new, is_in_place):
    edit(site / FILE, "// 2", "// 4")
    edit(site / FILE, "def name():", "def name():  # mine")
    new("fix", "--apply")
    assert "# mine" in (site / FILE).read_text()
    assert is_in_place("fix")


def test_a_comment_that_an_earlier_patch_lacks_stops_it(site, new):
    edit(site / FILE, "// 2", "// 4")
    edit(site / "vllm/gone.py", "GONE = 1", "# mine\nGONE = 1\n\nX = 1")
    new("first")
    edit(site / FILE, "str(1)", "str(2)")
    before = contents(site.parent)
    assert "the comment `# mine` is in no patch" in new("second", "--apply", code=1).err
    assert contents(site.parent) == before


def test_other_patches_stay_in_place(cli, site, new, is_in_place):
    write_patch(site.parent / "patches", "other", {"find": "str(1)", "replace": "str(2)"})
    assert cli("apply", "other").code == 0
    edit(site / FILE, "    return count", "    print(count)\n    return count")
    new("fix", "--apply")
    assert is_in_place("other", "fix")


def test_an_earlier_hand_edit_of_the_file_goes_in_place_too(site, new, is_in_place):
    edit(site / FILE, "// 2", "// 4")
    new("first")
    edit(site / FILE, "str(1)", "str(2)")
    new("second", "--apply")
    assert is_in_place("first", "second")


def test_an_excluded_edit_stays(cli, site, new):
    edit_every_kind(site)
    new("fix", "--apply", "--exclude", "*.jinja")
    assert cli("revert").code == 0
    assert (site / "vllm/t.jinja").read_text() == "a\nc d\n"


def test_a_diff_is_put_in_place(site, new, is_in_place):
    write(
        site.parent, {"d.diff": "--- a/vllm/t.jinja\n+++ b/vllm/t.jinja\n@@ -1 +1 @@\n-a\n+x y\n"}
    )
    assert new("fix", "--from-diff", "d.diff", "--apply", "--json").states == {"fix": "applied"}
    assert is_in_place("fix")


def test_an_update_keeps_all_that_still_holds(cli, site, new, is_in_place):
    write(site.parent, {"patches/fix/patch.toml": BY_HAND, "patches/fix/README.md": "Mine."})
    assert cli("apply", "fix").code == 0
    edit(site / FILE, "repr(1)", "repr(2)")
    new("fix", "--update", "--apply")
    assert toml_of(site).startswith(BY_HAND)
    assert tomllib.loads(toml_of(site))["edit"][2]["replace"] == "repr(2)"
    assert (site.parent / "patches/fix/README.md").read_text() == "Mine."
    assert is_in_place("fix")


@pytest.mark.parametrize("is_inline", [False, True])
def test_an_edit_inside_a_block_replaces_that_edit_alone(cli, site, new, is_in_place, is_inline):
    write(site.parent, {"patches/fix/patch.toml": BY_HAND})
    if is_inline:
        write_patch(site.parent / "patches", "fix", *tomllib.loads(BY_HAND)["edit"])
    assert cli("apply", "fix").code == 0
    edit(site / FILE, "str(2)", "str(3)")
    before = contents(site)
    assert new("fix", "--update", "--json").json["dropped_edits"] == ["two"]
    assert contents(site) == before
    codes = [table["replace"] for table in tomllib.loads(toml_of(site))["edit"]]
    assert codes == ["$N // 4", "str(3)"]
    new("fix", "--update", "--apply")
    assert is_in_place("fix")


ANNOTATED = BY_HAND.replace(
    'replace = "$N // 4"\n',
    'replace = "$N // 4"  # Why four.\n# Upstream may shift.\nfixed = "$N >> 2"\n',
)


@pytest.mark.parametrize("code", ["count // 8", "count // 4 + 1", "max(count, 1) // 4"])
def test_an_edit_that_is_made_anew_keeps_its_place_name_comments_and_fixed(
    cli, site, new, is_in_place, code
):
    write(site.parent, {"patches/fix/patch.toml": ANNOTATED})
    assert cli("apply", "fix").code == 0
    edit(site / FILE, "return count // 4", f"return {code}")
    new("fix", "--update", "--apply")
    wanted = ANNOTATED.replace("$N // 2", "count // 2").replace("$N // 4", code)
    assert toml_of(site) == wanted
    assert is_in_place("fix")
    edit(site / FILE, "count // 2", "count >> 2")
    edit(site / FILE, "str(1)", "str(2)")
    assert cli("check", "fix", "--json").states == {"fix": "upstream"}


def test_a_fixed_that_only_repeats_the_old_code_is_not_kept(cli, site, new):
    write(site.parent, {"patches/fix/patch.toml": BY_HAND + 'fixed = "str(2)"\n'})
    assert cli("apply", "fix").code == 0
    edit(site / FILE, "str(2)", "str(3)")
    new("fix", "--update", "--apply")
    assert "str(2)" not in toml_of(site)


def test_an_update_that_would_lose_a_fixed_is_refused(cli, site, new):
    as_text = {"find_text": "str(1)", "replace": "str(2)", "fixed": "'1'"}
    write_patch(site.parent / "patches", "fix", as_text)
    assert cli("apply", "fix").code == 0
    edit(site / FILE, "str(2)", "str(3)")
    assert "on other releases" in refused_update(site, new)


def test_whole_files_are_updated(site, new, is_in_place):
    edit_every_kind(site)
    new("fix", "--apply")
    edit(site / "vllm/n.py", "NEW = 1", "NEW = 2")
    edit(site / "vllm/t.jinja", "c d", "e f")
    new("fix", "--update", "--apply")
    copies = contents(site.parent / "patches/fix/files/vllm")
    assert copies == {"n.py": b"NEW = 2\n"}
    assert (site / "vllm/t.jinja").read_text() == "a\ne f\n"
    assert is_in_place("fix")


def test_a_helper_and_imports_stay(cli, site, new, is_in_place):
    call = {"find": "str(1)", "replace": "aid.text()", "imports": ["from vllm._patcher import aid"]}
    folder = write_patch(site.parent / "patches", "fix", call, helpers=["aid.py"])
    write(folder, {"aid.py": "def text():\n    return 'x'\n"})
    assert cli("apply", "fix").code == 0
    edit(site / FILE, "// 2", "// 4")
    assert new("fix", "--update", "--apply", "--json").json["dropped_edits"] == []
    assert is_in_place("fix")


def refused_update(site, new, code=1):
    before = contents(site.parent)
    ran = new("fix", "--update", "--apply", code=code)
    assert contents(site.parent) == before
    return ran.err


def test_a_hand_edit_beside_an_insertion_that_is_not_in_place_does_not_erase_it(site, new):
    insertion = {"find": "return count // 2", "before": "count = min(count, 9)"}
    write_patch(site.parent / "patches", "fix", insertion)
    edit(site / FILE, "def size(count)", "def size(count=0)")
    assert "lacks what fix does" in refused_update(site, new)


def test_an_edit_with_imports_leaves_its_name_and_fixed_to_its_code(cli, site, new):
    rounded = ANNOTATED.replace('"$N // 4"', '"math.ceil($N / 4)"')
    rounded = rounded.replace("fixed =", 'imports = ["import math"]\nfixed =')
    write(site.parent, {"patches/fix/patch.toml": rounded})
    assert cli("apply", "fix").code == 0
    edit(site / FILE, "math.ceil", "math.floor")
    new("fix", "--update", "--apply")
    (heir,) = (one for one in tomllib.loads(toml_of(site))["edit"] if one["name"] == "quarter")
    assert (heir["replace"], heir["fixed"]) == ("math.floor(count / 4)", "$N >> 2")
    assert "# Why four." in toml_of(site)


def test_an_update_from_a_target_that_lacks_the_patch_is_refused(site, new):
    write(site.parent, {"patches/fix/patch.toml": BY_HAND})
    edit(site / FILE, "// 2", "// 4")
    assert f"lacks what fix does at {FILE}:6" in refused_update(site, new)


@pytest.mark.parametrize(
    ("old", "written"),
    [
        ("str(2)", "str(9)"),
        ("# And this.", '[[edit]]\nfile = "vllm/gone.py"\nappend = "X = 1"'),
        ("# And this.", '[[file]]\npath = "vllm/n.txt"\nsource = "n.txt"'),
    ],
)
def test_what_was_written_into_the_patch_since_it_was_applied_is_not_lost(
    cli, site, new, old, written
):
    folder = write(site.parent / "patches/fix", {"patch.toml": BY_HAND, "n.txt": "text\n"})
    assert cli("apply", "fix").code == 0
    edit(folder / "patch.toml", old, written)
    edit(site / FILE, "repr(1)", "repr(2)")
    assert "is not in place as it is written" in refused_update(site, new)
    assert cli("apply", "fix").code == 0
    new("fix", "--update", "--apply")
    assert written in toml_of(site)


def test_an_edit_that_is_undone_inside_its_block_is_dropped(cli, site, new, is_in_place):
    write(site.parent, {"patches/fix/patch.toml": BY_HAND})
    assert cli("apply", "fix").code == 0
    edit(site / FILE, "str(2)", "str(1)")
    new("fix", "--update", "--apply")
    assert toml_of(site) == BY_HAND.rpartition("\n[[edit]]")[0]
    assert is_in_place("fix")


def test_an_update_changes_the_variant_in_use_and_names_the_others(cli, site, new):
    variants = [{"find": "str(1)"}, {"find": "ascii(1)"}]
    write_patch(site.parent / "patches", "fix", {"replace": "str(2)", "variant": variants})
    assert cli("apply", "fix").code == 0
    edit(site / FILE, "str(2)", "str(3)")
    assert "those lack your change" in new("fix", "--update", "--apply").out
    [table] = tomllib.loads((site.parent / "patches/fix/patch.toml").read_text())["edit"]
    assert table["replace"] == "str(2)"
    assert [variant.get("replace") for variant in table["variant"]] == ["str(3)", None]


def test_an_update_under_another_patch_is_refused(cli, site, new):
    write(site.parent, {"patches/fix/patch.toml": BY_HAND})
    write_patch(site.parent / "patches", "top", {"append": "X = 1"}, follows=["fix"])
    assert cli("apply", "fix", "top").code == 0
    edit(site / FILE, "repr(1)", "repr(2)")
    assert "patcher revert top" in refused_update(site, new)


def test_what_hand_edits_cannot_say_is_not_updated(site, new):
    assert "There is no patch `fix`" in refused_update(site, new, code=2)
    assert "is built in" in new("memory-cap", "--update", code=2).err
    number = {"n": {"type": "int", "default": 2}}
    write_patch(site.parent / "patches", "fix", {"append": "X = $n"}, param=number)
    assert "has parameters" in refused_update(site, new, code=2)
