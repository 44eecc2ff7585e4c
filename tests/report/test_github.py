from dataclasses import replace

import pytest

from patcher.engine.outcome import Kind, Problem
from patcher.registry.load import load_patch
from patcher.report.github import add_to_summary, annotate_grid, annotate_plan
from tests.files import write
from tests.report.grids import DRIFTED, FAULTY, PATCH, grid_of, target

MORE = """
[[edit]]
file = "vllm/m.py"
find = "depth = 1"
replace = "depth = 2"

[[need]]
why = "it is 100% needed"
file = "vllm/m.py"
find = "import os"
"""


@pytest.fixture
def patch_in(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.delenv("GITHUB_WORKFLOW_REF", raising=False)
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path / "repo"))

    def write(folder, text=PATCH):
        path = tmp_path / folder / "block/patch.toml"
        path.parent.mkdir(parents=True)
        path.write_text(text)
        return load_patch(path)

    return write


def annotate(patch, source, ok=False, config=None):
    annotate_plan(target(source, "1.0").plan(patch), {}, config, ok=ok, stdout_is_data=False)


@pytest.mark.parametrize(
    ("source", "line"),
    [("depth = 1\nimport os\n", 3), ("size = 16\nimport os\n", 8), ("size = 16\ndepth = 1\n", 13)],
    ids=["first edit", "second edit", "need"],
)
def test_a_failure_is_put_on_the_table_that_missed(patch_in, capsys, source, line):
    annotate(patch_in("repo/patches", PATCH + MORE), source)

    [command] = capsys.readouterr().out.splitlines()
    place = f"file=patches/block/patch.toml,line={line}"
    assert command.startswith(f"::error {place},title=block%3A drifted in vllm==1.0::")


def test_text_cannot_end_or_forge_a_command(patch_in, capsys):
    plan = target(DRIFTED, "1.0").plan(patch_in("repo/a,b"))
    plan.outcomes[0].problems[:] = [Problem("block", Kind.MISS, "100%", ("::warning::x\r",))]

    annotate_plan(plan, {}, None, ok=False, stdout_is_data=False)

    assert capsys.readouterr().out == (
        "::error file=a%2Cb/block/patch.toml,line=1,title=block%3A drifted in vllm==1.0"
        "::100%25%0A::warning::x%0D\n"
    )


@pytest.mark.parametrize("built_in", [False, True], ids=["outside", "built in"])
def test_a_patch_that_is_not_the_repositorys_is_put_on_what_chose_it(
    patch_in, tmp_path, monkeypatch, capsys, built_in
):
    patch = replace(patch_in("repo/.venv" if built_in else "elsewhere"), built_in=built_in)
    config = "format = 1\n[patch.block-size]\n[patch.block]\n"
    workflow = "steps:\n- run: patcher check\n"
    write(tmp_path / "repo", {"patcher.toml": config, ".github/workflows/ci.yml": workflow})

    annotate(patch, DRIFTED)
    assert capsys.readouterr().out.startswith("::error title=")
    monkeypatch.setenv("GITHUB_WORKFLOW_REF", "o/r/.github/workflows/ci.yml@refs/pull/1/merge")
    annotate(patch, DRIFTED)
    assert "file=.github/workflows/ci.yml,line=2," in capsys.readouterr().out
    annotate(patch, DRIFTED, config=tmp_path / "repo/patcher.toml")
    assert "file=patcher.toml,line=3," in capsys.readouterr().out


def test_a_diffs_failure_is_put_on_its_hunk(patch_in, tmp_path, capsys):
    hunks = "@@ -1 +1 @@\n-a = 1\n+a = 2\n@@ -3 +3 @@\n-c = 1\n+c = 2\n"
    files = {"x.diff": f"--- vllm/m.py\n+++ vllm/m.py\n{hunks}"}
    folder = write(tmp_path / "repo/p", files | {"patch.toml": "format = 1\ndiff = 'x.diff'"})

    annotate(load_patch(folder / "patch.toml"), "a = 1\nb = 1\n")

    assert "file=p/x.diff,line=6," in capsys.readouterr().out


@pytest.mark.parametrize(("failures", "last"), [(10, "p19%3A drifted"), (12, "3 more failures")])
def test_a_step_has_ten_annotations_at_most_and_they_name_every_failure(
    patch_in, capsys, failures, last
):
    patch = patch_in("repo/patches")
    patches = [replace(patch, id=f"p{10 + number}") for number in range(failures)]

    annotate_plan(target(DRIFTED, "1.0").plan(*patches), {}, None, ok=False, stdout_is_data=False)

    out = capsys.readouterr().out
    assert len(out.splitlines()) == 10 and f"title={last}" in out.splitlines()[-1]
    assert all(patch.id in out for patch in patches)


def test_work_left_is_a_failure_only_where_the_command_says_so(patch_in, capsys):
    patch = patch_in("repo/patches")

    annotate(patch, FAULTY, ok=True)
    assert capsys.readouterr().out == ""
    annotate(patch, FAULTY, ok=False)
    assert "title=block%3A pending in" in capsys.readouterr().out


def test_a_grid_has_one_annotation_for_each_stretch(patch_in, capsys):
    sources = {"1.0": DRIFTED, "1.1": FAULTY, "1.2": DRIFTED, "1.3": DRIFTED, "1.4": DRIFTED}

    annotate_grid(grid_of(sources, patch_in("repo/patches")), None, stdout_is_data=True)

    out, err = capsys.readouterr()
    assert out == ""
    titles = [line.split("::")[1].partition("title=")[2] for line in err.splitlines()]
    assert titles == ["block%3A drifted in 1.0", "block%3A drifted in 1.2 to 1.4"]


def test_nothing_is_said_outside_actions(patch_in, monkeypatch, capsys):
    patch = patch_in("repo/patches")
    monkeypatch.delenv("GITHUB_ACTIONS")

    annotate(patch, DRIFTED)
    annotate_grid(grid_of({"1.0": DRIFTED}, patch), None, stdout_is_data=False)

    assert capsys.readouterr() == ("", "")


def test_a_summary_that_cannot_be_written_is_only_a_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path))

    add_to_summary("Title", "text")

    assert "Cannot write the job summary" in capsys.readouterr().err
