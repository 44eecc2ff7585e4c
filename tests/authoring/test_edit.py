"""`patcher edit` and `patcher save`, as a person types them."""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from patcher.authoring.edit_folder import RECORD_FILE
from tests.authoring.recipes import (
    EDITED,
    FOLDER,
    NEW,
    OLD,
    applied,
    configure,
    diff_of,
    release,
    resolve,
    sources_in,
)
from tests.files import ROOT, contents, edit, write, write_patch
from tests.memory import FILE

PATCHES = Path("patches")
MINE = OLD.replace("// 16", "// 64").replace("// 4", "// 8")
MENDED = "    pages = -(count // -64)\n"
AS_TOML = """\
format = 1

# Measured.
[[edit]]
name = "pages"
file = "vllm/m.py"
scope = "size"
find = "pages = count // 16"
replace = "pages = count // 64"

[[edit]]
file = "vllm/m.py"
find = "count // 4"
replace = "count // 8"
"""
FORMS = {
    "diff": {"fix.diff": "Why: it is faster.\n\n" + diff_of(OLD, MINE)},
    "toml": {"fix/patch.toml": AS_TOML},
    "diff in a folder": {
        "fix/patch.toml": 'format = 1\ndiff = "x.diff"\n',
        "fix/x.diff": diff_of(OLD, MINE),
    },
}
BUMP = ("--target", "new", "--base", "old")


@pytest.fixture(autouse=True)
def recipe(cli, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    release("old", "0.1.dev1", OLD)
    release("new", "0.2.dev1", NEW)
    configure("old")


@pytest.fixture(params=FORMS)
def fix(request):
    write(PATCHES, FORMS[request.param])
    return request.param


@pytest.fixture
def run(cli):
    def run(*arguments, code=0):
        ran = cli(*arguments)
        assert ran.code == code, ran.out + ran.err
        return ran.out + ran.err

    return run


@pytest.fixture
def refused(run):
    def refused(*arguments, code=2):
        """Return the error of a command that leaves the patches and the folder as they were."""
        before = contents(PATCHES), contents(FOLDER)
        said = run(*arguments, code=code)
        assert (contents(PATCHES), contents(FOLDER)) == before
        return said

    return refused


def next_command(report):
    return shlex.split(report.splitlines()[-1])[1:]


def test_a_bump_with_a_conflict_goes_by_the_commands_that_are_named(cli, run, fix):
    report = run("edit", "--target", "new")
    assert "patcher-edit/vllm/m.py:3" in report
    text = EDITED.read_text()
    assert text.count("<<<<<<<") == 1 and "count // 8" in text
    assert "\n    pages = count // 16\n=======\n    pages = count // 64\n>>>>>>> fix" in text
    resolve(MENDED)
    run(*next_command(run(*next_command(report))))
    assert applied(cli, "new") == sources_in(FOLDER)
    assert applied(cli, "old")[FILE] == MINE


def test_a_patch_keeps_its_form_and_its_notes(run, fix):
    configure("new")
    run("edit", "--base", "old")
    resolve(MENDED)
    run("save")
    assert contents(PATCHES).keys() - {"fix"} == FORMS[fix].keys()
    if fix == "diff":
        assert (PATCHES / "fix.diff").read_text().startswith("Why: it is faster.\n")
    if fix == "toml":
        text = (PATCHES / "fix/patch.toml").read_text()
        assert "# Measured." in text and "[[edit.variant]]" in text
        run("check", "--target", "old")


def test_saving_with_no_edit_changes_no_byte(run, fix):
    before = contents(PATCHES)
    run("edit", "fix")
    assert "nothing was written" in run("save")
    assert contents(PATCHES) == before


def test_a_folder_can_be_saved_again_and_then_be_reused(cli, run, fix):
    run("edit", "fix")
    for old, new in (("// 64", "// 128"), ("str(1)", "str(2)")):
        edit(EDITED, old, new)
        run("save")
        assert applied(cli, "old") == sources_in(FOLDER)
    (FOLDER / "notes.txt").write_text("mine")
    run("edit", "second")
    assert (FOLDER / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("options", [(), ("--diff",)])
def test_a_new_patch_adds_changes_and_deletes_files(cli, run, options):
    release("old", "0.1.dev1", OLD, gone="GONE = 1\n")
    run("edit", "fresh")
    edit(EDITED, "    return str(1)", "    # Two is right.\n    return str(2)")
    write(FOLDER, {"vllm/sub/added.py": "X = 1\n", "vllm/t.jinja": "a\nc\n"})
    (FOLDER / "vllm/gone.py").unlink()
    run("save", *options)
    assert (PATCHES / ("fresh.diff" if options else "fresh/patch.toml")).is_file()
    assert applied(cli, "old") == sources_in(FOLDER)


@pytest.mark.parametrize("options", [(), ("--diff",)])
@pytest.mark.parametrize("series", [False, True])
def test_a_new_patch_builds_on_the_selected_ones(cli, run, options, series):
    write(PATCHES, FORMS["diff"] | ({"series": "fix.diff"} if series else {}))
    run("edit", "more")
    edit(EDITED, "// 64", "// 65")
    run("save", *options)
    assert applied(cli, "old") == sources_in(FOLDER)
    assert (PATCHES / "more.diff").exists() == bool(options and series)


def test_a_dry_run_shows_the_change_of_the_patch(run, refused, fix):
    run("edit", "fix")
    edit(EDITED, "// 64", "// 128")
    assert "// 128" in refused("save", "--dry-run", code=0)


@pytest.mark.parametrize("left", ["", "=======\n", ">>>>>>> fix\n"])
def test_a_marker_that_is_left_is_named(run, refused, fix, left):
    run("edit", *BUMP)
    if left:
        resolve(left + MENDED)
    assert "vllm/m.py:3: a conflict marker is left" in refused("save", code=1)


def test_code_that_a_check_objects_to_is_not_saved(run, refused, fix):
    run("edit", "fix")
    edit(EDITED, "// 64", "// no_such_name")
    assert "no_such_name" in refused("save", code=1)
    edit(EDITED, "// no_such_name", "// (")
    assert "vllm/m.py" in refused("save", code=1)


def test_a_name_that_upstream_renamed_is_mended_in_the_folder(cli, run):
    release("old", "0.1.dev1", OLD, spec="class Old:\n    pass\n")
    release("new", "0.2.dev1", OLD.replace("= 1", "= 2"), spec="class New:\n    pass\n")
    mine = OLD.replace("    return pages", "    from vllm.spec import Old\n    return pages")
    write(PATCHES, {"fix.diff": diff_of(OLD, mine)})
    assert "imports `Old` from vllm.spec" in run("edit", *BUMP)
    edit(EDITED, "import Old", "import New")
    run("save")
    assert applied(cli, "new") == sources_in(FOLDER)


def test_a_patch_that_changed_since_edit_is_not_overwritten(run, refused, fix):
    run("edit", "fix")
    edit(EDITED, "// 64", "// 128")
    file = PATCHES / list(FORMS[fix])[-1]
    file.write_text("# A colleague's note.\n" + file.read_text())
    assert "The patch fix has changed since" in refused("save")


def test_a_target_that_changed_since_edit_is_refused(run, refused, fix):
    run("edit", "fix")
    edit(EDITED, "// 64", "// 128")
    edit(Path("old", FILE), "repr(1)", "repr(2)")
    assert "The target" in refused("save")


def test_a_patch_underneath_that_changed_since_edit_is_refused(run, refused, fix):
    run("edit", "more")
    edit(EDITED, "str(1)", "str(2)")
    edit(PATCHES / list(FORMS[fix])[-1], "// 64", "// 128")
    assert "The patches under more have changed" in refused("save")


def test_a_folder_that_patcher_did_not_make_is_left_alone(refused, fix):
    assert "There is no folder" in refused("save")
    shutil.copytree("old", FOLDER)
    assert "was not made by `patcher edit`" in refused("save")
    assert "did not make it" in refused("edit", "fix")
    (FOLDER / RECORD_FILE).write_text("{")
    assert "is damaged" in refused("save")


@pytest.mark.parametrize("work", ["change", "add", "delete"])
def test_unsaved_work_is_never_overwritten(run, refused, fix, work):
    run("edit", "fix")
    if work == "delete":
        EDITED.unlink()
    else:
        (EDITED if work == "change" else FOLDER / "vllm/mine.py").write_text("X = 1\n")
    assert "is not saved" in refused("edit", "fix")


def test_what_editors_leave_behind_is_no_work(cli, run, fix):
    before = contents(PATCHES)
    run("edit", "fix")
    litter = ["vllm/.m.py.swp", "vllm/m.py~", "vllm/__pycache__/m.pyc", ".vscode/a.json", "try.py"]
    write(FOLDER, dict.fromkeys(litter, "x"))
    EDITED.write_bytes(EDITED.read_bytes().replace(b"\n", b"\r\n"))
    assert "no package of the target: try.py\n" in run("save")
    assert contents(PATCHES) == before


def test_the_folder_shares_no_file_with_an_install_and_has_no_markers(run, fix):
    run("apply", "--target", "old")
    before = contents(Path("old"))
    run("edit", "fix")
    assert EDITED.read_text() == MINE
    for path in sources_in(FOLDER):
        with (FOLDER / path).open("a") as file:
            file.write("X = 1\n")
    run("save")
    assert contents(Path("old")) == before


def test_save_works_from_inside_the_folder(cli, run, fix, monkeypatch, tmp_path):
    run("edit", *BUMP, "--dir", "far/away")
    monkeypatch.chdir("far/away/vllm")
    resolve(MENDED, Path("m.py"))
    assert f"cd {tmp_path} && patcher check --target new\n" in run("save")
    assert str(tmp_path) in run("edit", code=2)
    monkeypatch.chdir(tmp_path)
    run("check", "--target", "new")


def test_a_copy_of_a_recipe_saves_into_the_copy(run, fix, tmp_path, tmp_path_factory, monkeypatch):
    run("edit", "fix")
    before = contents(PATCHES)
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy") / "recipe"))
    edit(EDITED, "// 64", "// 128")
    run("save")
    assert contents(PATCHES) != before == contents(tmp_path / PATCHES)


@pytest.mark.parametrize("place", ["patches/work", "old/vllm/work"])
def test_the_folder_may_not_spoil_the_patches_or_the_target(refused, fix, place):
    assert "Give --dir a place outside" in refused("edit", "fix", "--dir", place)


def test_a_link_to_an_installs_folder_is_never_followed(run, fix):
    run("edit", "fix")
    shutil.rmtree(FOLDER / "vllm")
    (FOLDER / "vllm").symlink_to("../old/vllm")
    assert "is a link to a folder" in run("save", code=2)
    assert "is a link to a folder" in run("edit", "fix", code=2)
    assert Path("old", FILE).read_text() == OLD


def test_with_no_id_and_nothing_to_mend_no_folder_is_made(refused, fix):
    assert "Every patch fits" in refused("edit")


def test_one_stuck_patch_does_not_block_another(cli, run):
    release("new", "0.2.dev1", NEW.replace("count // 4", "count >> 2"))
    write(PATCHES, {"a.diff": diff_of(OLD, OLD.replace("// 16", "// 64"))})
    write(PATCHES, {"b.diff": diff_of(OLD, OLD.replace("// 4", "// 8"))})
    run("edit", "b", *BUMP)
    resolve("    spare = count >> 3\n")
    report = run("save")
    assert "Still to mend: a." in report
    run(*next_command(report))
    resolve(MENDED)
    assert "Every patch fits" in run("save")
    assert applied(cli, "new")[FILE].count(">> 3") == 1


def test_a_stack_is_mended_from_the_bottom(cli, run, refused):
    configure("new")
    lower = OLD.replace("// 16", "// 64")
    upper = lower.replace("pages + first", "pages - first")
    write(PATCHES, {"01-a.diff": diff_of(OLD, lower), "02-b.diff": diff_of(lower, upper)})
    assert "patcher edit 01-a" in refused("edit", "02-b", "--base", "old")
    run("edit", "--base", "old")
    resolve(MENDED)
    command = next_command(run("save"))
    assert command[:2] == ["rebase", "--write"]
    run(*command)
    assert f"{MENDED}    return pages - first" in applied(cli, "new")[FILE]
    assert contents(PATCHES).keys() == {"01-a.diff", "02-b.diff"}


def test_the_old_text_of_a_lower_diff_goes_with_the_last_conflict_above_it(cli, run):
    configure("new")
    lower = OLD.replace("// 16", "// 64")
    upper = lower.replace("// 64", "// 64 + 1")
    write(PATCHES, {"01-a.diff": diff_of(OLD, lower), "02-b.diff": diff_of(lower, upper)})
    for code in (MENDED, MENDED.replace(")", ") + 1")):
        run("edit", "--base", "old")
        resolve(code)
        run("save")
    assert applied(cli, "new") == sources_in(FOLDER)
    assert contents(PATCHES).keys() == {"01-a.diff", "02-b.diff"}


def test_with_no_base_each_part_that_misses_is_a_conflict(cli, run, fix):
    configure("new")
    assert "--base" in run("edit")
    text = EDITED.read_text()
    assert text.count("<<<<<<<") == 1 and "count // 64" in text and "count // 8" in text
    EDITED.write_text(NEW.replace("-16", "-64").replace("// 4", "// 8"))
    run("save")
    assert applied(cli, "new") == sources_in(FOLDER)


def test_a_change_in_a_file_that_upstream_deleted_can_go_elsewhere(cli, run, fix):
    configure("new")
    Path("new", FILE).unlink()
    write(Path("new"), {"vllm/n.py": "def width(n):\n    return n >> 4\n"})
    assert "deleted" in run("edit", "--base", "old")
    EDITED.write_text("")
    edit(FOLDER / "vllm/n.py", ">> 4", ">> 6")
    run("save")
    assert applied(cli, "new")["vllm/n.py"].endswith(">> 6\n")
    assert FILE not in applied(cli, "new")


def test_taking_upstreams_side_everywhere_leads_to_accept(run, refused, fix):
    run("edit", *BUMP)
    EDITED.write_text(NEW)
    assert "patcher accept fix --upstream" in refused("save")


def test_dropping_a_change_for_one_pin_leaves_it_to_the_other(cli, run, fix):
    configure("new")
    configure("old", "older.toml")
    run("edit", "--base", "old")
    resolve("    pages = -(count // -16)\n")
    run("save")
    assert applied(cli, "new") == sources_in(FOLDER)
    assert applied(cli, "old")[FILE] == MINE


def test_a_hunk_that_this_pin_has_already_stays_for_the_other(cli, run):
    release("new", "0.2.dev1", OLD.replace("// 4", "// 8"))
    write(PATCHES, FORMS["diff"])
    run("edit", "fix", "--target", "new")
    edit(EDITED, "// 64", "// 128")
    assert "keeps the old text" in run("save")
    assert applied(cli, "new") == sources_in(FOLDER)
    assert applied(cli, "old")[FILE] == MINE


def test_a_change_that_would_alter_a_toml_on_another_pin_is_refused(run, refused):
    write(PATCHES, FORMS["toml"])
    run("edit", "--target", "new")
    resolve(MENDED)
    edit(EDITED, "// 8", "// 9")
    assert "the pin of patcher.toml" in refused("save", code=1)


def test_an_older_text_is_edited_on_its_own_pin(cli, run):
    newer = diff_of(NEW, NEW.replace("-16", "-64"))
    write(PATCHES, {"fix.diff": newer, "fix@0.1.diff": diff_of(OLD, MINE)})
    run("edit", "fix")
    edit(EDITED, "// 64", "// 128")
    run("save")
    assert (PATCHES / "fix.diff").read_text() == newer
    assert applied(cli, "old") == sources_in(FOLDER)


def test_a_parameter_stays_a_parameter(cli, run):
    change = {"file": FILE, "find": "pages = count // 16", "replace": "pages = count // $n"}
    write_patch(PATCHES, "fix", change, param={"n": {"type": "int", "default": 64}})
    run("edit", *BUMP)
    resolve(MENDED)
    run("save")
    assert "count // -32" in applied(cli, "new", "--set", "fix.n=32")[FILE]


def test_a_helper_is_saved_into_its_patch(run):
    change = {"find": "str(1)", "replace": "text()", "imports": "from vllm._patcher.h import text"}
    write_patch(PATCHES, "fix", {"file": FILE, **change}, helpers=["h.py"])
    write(PATCHES, {"fix/h.py": "def text():\n    return 'a'\n"})
    before = (PATCHES / "fix/patch.toml").read_bytes()
    run("edit", "fix")
    edit(FOLDER / "vllm/_patcher/h.py", "'a'", "'b'")
    run("save")
    assert (PATCHES / "fix/h.py").read_text() == "def text():\n    return 'b'\n"
    assert (PATCHES / "fix/patch.toml").read_bytes() == before


def test_a_file_keeps_its_line_ends_its_mode_and_its_link(run):
    shared = write(Path("shared"), {"fix.diff": diff_of(OLD, MINE)}) / "fix.diff"
    shared.write_bytes(shared.read_bytes().replace(b"\n", b"\r\n"))
    shared.chmod(0o640)
    PATCHES.mkdir()
    (PATCHES / "fix.diff").symlink_to("../shared/fix.diff")
    run("edit", "fix")
    edit(EDITED, "// 64", "// 128")
    run("save")
    data = shared.read_bytes()
    assert b"// 128" in data and data.count(b"\n") == data.count(b"\r\n")
    assert (PATCHES / "fix.diff").is_symlink() and shared.stat().st_mode & 0o777 == 0o640


def test_the_record_holds_no_secret(run, fix):
    run("edit", "fix", "--build-arg", "HF_TOKEN=hunter2")
    assert "hunter2" not in (FOLDER / RECORD_FILE).read_text()


@pytest.mark.releases
def test_the_manuals_commands_write_a_patch(monkeypatch, run):
    manual = (ROOT / "docs/edit.md").read_text()
    edit_command, sed, save_command = re.search("```sh\n(.*?)```", manual, re.S)[1].splitlines()
    monkeypatch.delenv("PIP_NO_INDEX")
    run(*shlex.split(edit_command)[1:])
    subprocess.run(sed, shell=True, check=True)
    run(*shlex.split(save_command)[1:])
    assert 'find = "-(a // -b)"' in (PATCHES / "plain-cdiv/patch.toml").read_text()


def test_json(cli, fix):
    made = cli("edit", *BUMP, "--json").json
    assert (made["id"], made["next"]) == ("fix", "patcher save")
    assert [(each["file"], each["line"]) for each in made["conflicts"]] == [(FILE, 3)]
    assert json.loads(cli("save", "--json").out)["ok"] is False
    resolve(MENDED)
    saved = cli("save", "--json").json
    assert saved["ok"] and saved["written"] and saved["left"] == []


@pytest.mark.releases
def test_a_built_in_patch_is_saved_as_the_users_copy(run, monkeypatch):
    Path("patcher.toml").write_text('format = 1\npin = "vllm==0.31.0"\n')
    monkeypatch.delenv("PIP_NO_INDEX")
    run("edit", "mamba-seed-fix")
    with (FOLDER / "vllm/utils/math_utils.py").open("a") as file:
        file.write("\n\nMINE = 1\n")
    assert "your copy" in run("save")
    assert (PATCHES / "mamba-seed-fix/README.md").is_file()
    assert "MINE = 1" in run("apply", "mamba-seed-fix", "--dry-run", "--target", "vllm==0.31.0")


def test_save_lists_the_files_that_the_patch_changes(run):
    run("edit", "mine")
    write(FOLDER, {FILE: MINE, "vllm/extra.py": "VALUE = 1\n"})
    assert "  adds     vllm/extra.py\n  changes  vllm/m.py\n" in run("save")


def test_a_new_id_is_taken_for_a_typo_only_if_it_is_close(run):
    assert "Did you mean" not in run("edit", "my-fix")
    assert "Did you mean `memory-cap`?" in run("edit", "memroy-cap")


def test_edit_says_that_a_rival_is_not_in_the_folder(run):
    rival = OLD.replace("// 16", "// 32")
    write(PATCHES, {"one.diff": diff_of(OLD, MINE), "two.diff": diff_of(OLD, rival)})
    assert "The folder lacks the change of two." in run("edit", "one")


def test_rebase_names_a_file_that_upstream_has_added_too(cli):
    added = "--- /dev/null\n+++ b/vllm/extra.py\n@@ -0,0 +1,1 @@\n+VALUE = 1\n"
    write(PATCHES, {"fix.diff": diff_of(OLD, MINE) + added})
    write(Path("new"), {"vllm/extra.py": "VALUE = 2\n"})
    (rebased,) = cli("rebase", *BUMP, "--json").json["patches"]
    laid_out = cli("edit", "fix", *BUMP, "--json").json
    assert sorted((each["file"], each["reason"]) for each in rebased["conflicts"]) == [
        (each["file"], each["reason"]) for each in laid_out["conflicts"]
    ]


STEPS = "".join(f"    step({number})\n" for number in range(7))
ONE = f"def step(number):\n    pass\n\n\ndef one():\n{STEPS}"
LEGACY = f"\n\ndef legacy():\n{STEPS}"


def test_a_hunk_that_now_fits_only_a_copy_of_its_function_needs_a_person(cli, run):
    reworded = ONE.replace("step(1)", "step(10)")
    write(PATCHES, {"fix.diff": diff_of(ONE, ONE.replace("step(3)", "step(30)"))})
    write(Path("old"), {FILE: ONE})
    write(Path("new"), {FILE: reworded + LEGACY})
    report = run("rebase", *BUMP, "--write", code=1)
    assert "a hunk that was in `one` now fits only in `legacy`" in report
    run("edit", "fix", *BUMP)
    EDITED.write_text(reworded.replace("step(3)", "step(30)") + LEGACY)
    run("save")
    run("rebase", *BUMP)
    assert applied(cli, "new") == sources_in(FOLDER)


@pytest.mark.parametrize(
    ("rest", "heading"),
    [
        ("", ""),
        ("\n\ndef one():\n    legacy()\n", ""),
        ("\n\ndef one():\n    pass\n", " def legacy():"),
    ],
)
def test_a_hunk_may_follow_a_rename_a_call_or_its_heading(run, rest, heading):
    diff = diff_of(ONE, ONE.replace("step(3)", "step(30)"))
    write(PATCHES, {"fix.diff": diff.replace(" @@\n", f" @@{heading}\n")})
    write(Path("old"), {FILE: ONE})
    write(Path("new"), {FILE: ONE.replace("one", "legacy") + rest})
    run("rebase", *BUMP)


def test_code_to_which_a_check_objects_can_be_saved_and_then_accepted(run, refused):
    run("edit", "mine")
    EDITED.write_text(OLD.replace("16", "INJECTED"))
    assert "patcher save --anyway" in refused("save", code=1)
    assert "Every patch fits" not in run("save", "--anyway")
    run("check", code=1)
    run("accept", "mine")
    run("check")


def test_save_says_that_it_has_not_checked_types(run):
    run("edit", "mine")
    EDITED.write_text(MINE)
    assert "types were not checked" in run("save", "--no-type-check")


def test_a_patchs_diff_goes_once_the_folder_needs_none(cli, run):
    toml = 'format = 1\ndiff = "part.diff"\n'
    toml += f'[[edit]]\nfile = "{FILE}"\nfind = "str(1)"\nreplace = "str(2)"\n'
    part = diff_of("a\nb\n", "a\nc\n", "vllm/t.jinja")
    write(PATCHES / "both", {"patch.toml": toml, "part.diff": part})
    run("edit", "both")
    (FOLDER / "vllm/t.jinja").write_text("a\nb\n")
    run("save")
    assert contents(PATCHES / "both").keys() == {"patch.toml"}
    assert applied(cli, "old") == sources_in(FOLDER)


def test_an_overlay_gets_the_base_that_it_was_merged_onto(cli, run):
    base = hashlib.sha256(OLD.encode()).hexdigest()
    toml = f'format = 1\n[[file]]\npath = "{FILE}"\nsource = "m.py"\nbase = "{base}"\n'
    write(PATCHES / "whole", {"patch.toml": toml, "m.py": OLD.replace("str(1)", "str(2)")})
    configure("new")
    run("edit", "whole", "--base", "old")
    run("save")
    assert applied(cli, "new")[FILE] == NEW.replace("str(1)", "str(2)")
