import pytest

from patcher.engine.outcome import Kind, Problem
from patcher.registry.load import load_patch
from patcher.report.github import add_to_summary, annotate_grid, annotate_plan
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
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path / "repo"))

    def write(folder, text=PATCH):
        path = tmp_path / folder / "block/patch.toml"
        path.parent.mkdir(parents=True)
        path.write_text(text)
        return load_patch(path)

    return write


def annotate(patch, source, ok=False):
    annotate_plan(target(source, "1.0").plan(patch), {}, ok=ok, stdout_is_data=False)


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

    annotate_plan(plan, {}, ok=False, stdout_is_data=False)

    assert capsys.readouterr().out == (
        "::error file=a%2Cb/block/patch.toml,line=1,title=block%3A drifted in vllm==1.0"
        "::100%25%0A::warning::x%0D\n"
    )


def test_a_patch_outside_the_repository_keeps_its_whole_path(patch_in, capsys):
    annotate(patch := patch_in("elsewhere"), DRIFTED)

    assert f"file={patch.path},line=3," in capsys.readouterr().out


def test_work_left_is_a_failure_only_where_the_command_says_so(patch_in, capsys):
    patch = patch_in("repo/patches")

    annotate(patch, FAULTY, ok=True)
    assert capsys.readouterr().out == ""
    annotate(patch, FAULTY, ok=False)
    assert "title=block%3A pending in" in capsys.readouterr().out


def test_a_grid_has_one_annotation_for_each_stretch(patch_in, capsys):
    sources = {"1.0": DRIFTED, "1.1": FAULTY, "1.2": DRIFTED, "1.3": DRIFTED, "1.4": DRIFTED}

    annotate_grid(grid_of(sources, patch_in("repo/patches")), stdout_is_data=True)

    out, err = capsys.readouterr()
    assert out == ""
    titles = [line.split("::")[1].partition("title=")[2] for line in err.splitlines()]
    assert titles == ["block%3A drifted in 1.0", "block%3A drifted in 1.2 to 1.4"]


def test_nothing_is_said_outside_actions(patch_in, monkeypatch, capsys):
    patch = patch_in("repo/patches")
    monkeypatch.delenv("GITHUB_ACTIONS")

    annotate(patch, DRIFTED)
    annotate_grid(grid_of({"1.0": DRIFTED}, patch), stdout_is_data=False)

    assert capsys.readouterr() == ("", "")


def test_a_summary_that_cannot_be_written_is_only_a_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path))

    add_to_summary("Title", "text")

    assert "Cannot write the job summary" in capsys.readouterr().err
