import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from patcher.targets.wheel import open_wheel
from tests.report.grids import DRIFTED, FAULTY, FIXED, PATCH
from tests.targets.image.images import Registry, installed
from tests.targets.releases.fixtures import home, index
from tests.targets.releases.wheels import wheel

__all__ = ["home", "index"]

ROOT = Path(__file__).parents[2]
BUILT_IN = sorted(path.parent.name for path in ROOT.glob("patches/*/patch.toml"))
WORKFLOWS = sorted(ROOT.glob("examples/workflows/*.yml"))


@pytest.fixture
def project(cli, index, monkeypatch):
    """A working folder whose one patch fits 1.0 and 1.1, is upstream in 1.2 and drifts in 1.3."""
    Path("patches/block").mkdir(parents=True)
    Path("patches/block/patch.toml").write_text(PATCH)
    switched_off = "".join(f"patch.{name}.enabled = false\n" for name in BUILT_IN)
    Path("patcher.toml").write_text(f"format = 1\n{switched_off}")
    for version, source in {"1.0": FAULTY, "1.1": FAULTY, "1.2": FIXED, "1.3": DRIFTED}.items():
        index.publish(version, sources={"vllm/m.py": source})
    monkeypatch.setenv("COLUMNS", "80")
    return Path.cwd()


def cells(ran):
    return [
        (each["target"]["version"], *(patch["state"] for patch in each["patches"]))
        for each in ran.json["targets"]
    ]


def test_exits_1_if_any_cell_fails(project, cli):
    ran = cli("matrix", "vllm>=1")

    assert ran.code == 1
    assert "block  pending     upstream  drifted\n" in ran.out
    assert "block: upstream in 1.2\nblock: drifted in 1.3\n" in ran.out
    assert ran.out.startswith(f"config: {project}/patcher.toml\n")
    assert "Fetch" not in ran.out
    assert cli("matrix", "vllm>=1,<1.3").code == 0


def test_each_json_target_is_what_check_reports(project, cli):
    report = cli("matrix", "vllm>=1.2", "--json").json

    assert (report["format"], report["ok"], len(report["targets"])) == (1, False, 2)
    for each in report["targets"]:
        checked = cli("check", "--target", each["target"]["path"], "--json").json
        assert each == {key: checked[key] for key in each}


def test_takes_wheels_and_installs_and_writes_to_neither(project, cli):
    Path("mine.whl").write_bytes(wheel("7.0", {"vllm/m.py": FAULTY}))
    for folder in "patched", "image=new":
        open_wheel(Path("mine.whl"), "vllm").unpack(Path(folder))
    assert cli("apply", "--target", "patched").code == 0

    ran = cli("matrix", "patched", "image=new", "vllm==1.2", "mine.whl", "--json")

    assert cells(ran) == [
        ("7.0", "applied"),
        ("7.0", "pending"),
        ("1.2", "upstream"),
        ("7.0", "pending"),
    ]
    assert Path("image=new/vllm/m.py").read_bytes() == FAULTY


def test_a_warm_cache_needs_no_network(project, cli, index):
    cold = cli("matrix", "vllm>=1")
    index.stop()

    warm = cli("matrix", "vllm>=1")

    assert (warm.code, warm.out) == (cold.code, cold.out)
    assert "Fetch" not in warm.err


def test_newest_passes_over_a_yanked_release(project, cli, index):
    index.publish("1.4", yanked=True)

    assert cells(cli("matrix", "vllm", "--newest", 1, "--json")) == [("1.3", "drifted")]


def test_patch_chooses_the_rows(project, cli):
    ran = cli("matrix", "vllm==1.0", "--patch", "memory-cap", "--markdown")

    assert ran.out.startswith("| Patch | 1.0 |\n| --- | --- |\n| `memory-cap` | **drifted** |\n\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Missing argument"),
        (["vllm>=9"], "No wheel of vllm>=9"),
        (["vllm==1.0", "vllm=>1"], "is not a release"),
        (["vllm-checkout"], "does not exist"),
        (["absent.whl"], "Cannot read the wheel"),
        (["vllm", "--patch", "blok"], "`block`"),
        (["vllm", "--skip", "block"], "No patch is selected"),
        (["vllm", "--newest", "0"], "--newest"),
        (["vllm", "--markdown"], "not both"),
    ],
)
def test_bad_input(project, cli, arguments, message):
    ran = cli("matrix", *arguments, "--json")

    assert (ran.code, ran.json["ok"]) == (2, False)
    assert message in ran.err


def test_a_release_that_cannot_be_fetched_is_never_a_pass(project, cli, index):
    index.files[next(iter(index.files))] = b"not a wheel"

    ran = cli("matrix", "vllm<1.3")

    assert (ran.code, ran.out) == (2, "")
    assert "vllm-1.0-" in ran.err.splitlines()[-1]


@pytest.fixture
def summary(project, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path := project / "summary.md"))
    path.write_text("An earlier command's.\n")
    return path


@pytest.mark.parametrize("command", ["matrix", "check --target", "apply --target"])
def test_commands_annotate_under_actions_and_keep_json_clean(summary, cli, command):
    Path("new.whl").write_bytes(wheel("2.0", {"vllm/m.py": DRIFTED}))
    open_wheel(Path("new.whl"), "vllm").unpack(Path("site"))
    annotation = "::error file=patches/block/patch.toml,line=3,"

    assert f"\n{annotation}" in cli(*command.split(), "site").out
    ran = cli(*command.split(), "site", "--json")
    assert ran.json["ok"] is False
    assert ran.err.startswith(annotation)


def run_last_step(workflow):
    jobs = yaml.safe_load((ROOT / f"examples/workflows/{workflow}.yml").read_text())["jobs"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", "-e", "-c", jobs["check"]["steps"][-1]["run"]]
    return subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)


def test_the_workflow_for_the_newest_release(summary):
    for command in ("init -q", "add patches patcher.toml"):
        subprocess.run(["git", *command.split()], check=True)

    run = run_last_step("newest-release")

    assert run.returncode == 1
    assert '+merged = "1.2"' in run.stdout
    assert summary.read_text().startswith("An earlier command's.\n")
    assert "| `block` | merged upstream | since 1.2 |" in summary.read_text()


@pytest.mark.parametrize(("source", "code"), [(FAULTY, 0), (DRIFTED, 1)])
def test_the_workflow_for_a_base_image(summary, source, code):
    with Registry().running() as registry:
        registry.push("1", installed("1.1", {"vllm/m.py": source}))
        Path("Dockerfile").write_text(f"ARG BASE={registry.host}/lab/vllm:1\nFROM ${{BASE}}\n")

        run = run_last_step("base-image-bump")

    assert run.returncode == code
    assert ("::error file=" in run.stdout) == bool(code)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_example_workflows_pass_actionlint():
    assert len(WORKFLOWS) == 2
    subprocess.run(["actionlint", *WORKFLOWS], check=True)


def commands_in(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)).replace("\\\n", "")
    lines = [shlex.split(line, comments=True) for line in blocks.splitlines()]
    return [words[1:] for words in lines if words[0] == "patcher"]


def test_every_built_in_patch_is_in_the_docs_index():
    page = (ROOT / "docs/built-in-patches.md").read_text()

    assert sorted(re.findall(r"\(\.\./patches/(.*?)/README\.md\)", page)) == BUILT_IN


@pytest.mark.releases
def test_the_docs_table_is_current(cli):
    page = ROOT / "docs/built-in-patches.md"
    [command] = commands_in(ROOT / "docs/development/architecture.md")
    ran = cli(*command)
    assert ran.code in (0, 1), ran.err
    table = ran.out.partition("\n\n")[0].strip()
    current = re.sub(
        r"(?s)(<!-- matrix -->).*(<!-- end -->)", rf"\1\n{table}\n\2", page.read_text()
    )

    if os.environ.get("UPDATE_DOCS"):
        page.write_text(current)
    assert table in current
    assert page.read_text() == current, "run this test with UPDATE_DOCS=1"


@pytest.mark.releases
def test_every_real_release_from_an_empty_cache(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHER_CACHE_DIR", str(tmp_path / "cache"))

    ran = cli("matrix", "vllm>=0.11,<=0.36.0", "--json")

    assert (ran.code, len(ran.json["targets"])) == (0, 38)
    for each in ran.json["targets"]:
        minor = int(each["target"]["version"].split(".")[1])
        states = {patch["id"]: patch["state"] for patch in each["patches"]}
        seed = "unaffected" if minor < 25 else "pending" if minor < 32 else "upstream"
        assert (states["memory-cap"], states["mamba-seed-fix"]) == ("pending", seed)
    sizes = [tuple(map(float, pair)) for pair in re.findall(r"(\S+) MB of (\S+) MB", ran.err)]
    moved, whole = map(sum, zip(*sizes, strict=True))
    assert moved < 0.08 * whole

    for command in commands_in(ROOT / "docs/releases.md"):
        ran = cli(*command)
        assert ran.code in (0, 1), ran.err  # a release newer than the patches may drift
