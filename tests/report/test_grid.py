from patcher.report.console import plain, wrapped
from patcher.report.grid import Grid
from patcher.report.matrix import grid_json, grid_lines, grid_markdown
from patcher.report.states import details, diagnoses_for
from tests.memory import Memory, patch
from tests.report.grids import BLOCK, DRIFTED, FAULTY, FIXED, grid_of, target


def text(grid, width=80):
    return "".join(plain(line) + "\n" for line in grid_lines(grid, width))


HISTORY = {
    "1.0": FAULTY,
    "1.1": FAULTY,
    "1.2": FAULTY,
    "1.9": DRIFTED,
    "1.10": DRIFTED,
    "2.0": FIXED,
}
PLAN = target(DRIFTED, "1.9").plan(BLOCK)
[WHY] = PLAN.outcomes[0].problems
DETAILS = "".join(f"    {plain(line)}\n" for line in details(WHY, diagnoses_for(PLAN)))


def test_folds_equal_releases_and_says_where_a_patch_drifts_or_goes_upstream():
    assert text(grid_of(HISTORY)) == (
        "       1.0         1.9         2.0\n"
        "       to 1.2      and 1.10\n"
        "       3 releases  2 releases\n"
        "block  pending     drifted     upstream\n"
        "\n"
        "block: drifted in 1.9 and 1.10\n"
        f"  {WHY.message}\n{DETAILS}"
        "block: upstream in 2.0\n"
        "\n"
        "Failed on 2 of 6 targets.\n"
        "For a full report, run `patcher check` with `--target vllm==1.9`.\n"
    )


def test_a_drift_is_diagnosed_where_it_begins():
    grid = grid_of({"1.0": FAULTY, "1.1": b"size = 32\n", "1.2": b"size = 48\n"})

    assert "found   size = 32\n" in text(grid)
    assert not grid.columns[2].diagnoses


def test_columns_that_do_not_fit_go_in_another_band():
    grid = grid_of({f"1.{minor}": (FAULTY, FIXED)[minor % 2] for minor in range(20)})

    shown = [wrapped(line, 40) for line in grid_lines(grid, 40)]
    lines = "\n".join(map(plain, shown)).splitlines()

    assert max(map(len, lines)) <= 40
    cells = [cell for line in lines if line.startswith("block  ") for cell in line.split()[1:]]
    assert cells == ["pending", "upstream"] * 10


def test_only_rising_releases_are_folded():
    grid = Grid()
    for version, location in [
        ("1.0", "/a.whl"),
        ("1.1", "/b.whl"),
        ("1.1", "/c/vllm"),
        ("1.2.dev4", "/d/vllm"),
        ("dev", "/e/vllm"),
        (None, "/f/vllm"),
    ]:
        grid = grid.with_plan(target(FAULTY, version, location).plan(BLOCK))

    names = [[column.name for column in run] for run in grid.groups()]
    assert names == [["1.0", "1.1"], ["1.1 (2)"], ["1.2.dev4"], ["dev"], ["unknown"]]
    assert "1.1 is at /b.whl\n1.1 (2) is at /c/vllm\n" in text(grid)


def test_a_patch_that_is_switched_off_shows_only_where_it_is_in_place():
    patched = target(FAULTY, "1.0")
    patched.apply(BLOCK)
    grid = Grid()
    for place in patched, target(FAULTY, "1.1"):
        grid = grid.with_plan(place.plan(unwanted=["block"]))

    assert "block  unwanted  -\n" in text(grid)
    assert grid.ok


def test_markdown():
    assert grid_markdown(grid_of(HISTORY)) == (
        "| Patch | 1.0 to 1.2 (3 releases) | 1.9 and 1.10 (2 releases) | 2.0 |\n"
        "| --- | --- | --- | --- |\n"
        "| `block` | pending | **drifted** | upstream |\n"
        "\n"
        f"- `block`: drifted in 1.9 and 1.10: `{WHY.message}`\n"
        "- `block`: upstream in 2.0\n"
    )


def test_a_path_is_never_read_as_markdown():
    grid = Grid().with_plan(target(FAULTY, "1.0", "/a`<b>").plan(BLOCK))

    assert "- 1.0 is at `` /a`<b> ``\n" in grid_markdown(grid)


def test_json_has_every_release_unfolded():
    report = grid_json(grid_of(HISTORY))

    assert report["ok"] is False
    assert [each["target"]["version"] for each in report["targets"]] == list(HISTORY)
    assert [each["ok"] for each in report["targets"]] == [True, True, True, False, False, True]
    assert report["first"] == {"block": {"drifted": "1.9", "unsure": None, "upstream": "2.0"}}


def test_a_patch_that_was_upstream_and_is_pending_again_is_flagged():
    edit = patch("p", {"find": "a = 1", "after": "print(a)"})
    grid = Grid()
    for version, text in (("1.0", "a = 1\n"), ("1.1", "a = 1\nprint(a)\n"), ("1.2", "a = 1\n")):
        grid = grid.with_plan(Memory(text, version).plan(edit))
    ((_, message, first),) = grid.warnings()
    assert first == "1.2" and 'merged = "1.1"' in message


def test_a_patch_that_is_upstream_in_part_says_so_in_its_cell():
    edits = patch("p", {"find": "a = 1", "after": "print(a)"}, {"find": "b = 1", "replace": ""})
    grid = Grid().with_plan(Memory("a = 1\nprint(a)\nb = 1\n").plan(edits))
    assert "| `p` | pending, part upstream |" in grid_markdown(grid)
