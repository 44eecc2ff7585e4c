"""The manual is true: its commands run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from patcher.cli.main import COMMANDS
from tests.files import ROOT, contents, write_patch
from tests.targets.image.images import SITE, Registry

PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "docs/**/*.md", "examples/*/README.md", "patches/*/README.md")
    for path in sorted(ROOT.glob(pattern))
]
RUN_HERE = ["docs/bumps.md", "docs/commands.md", "docs/guide.md", "docs/run.md"]
RUN_ELSEWHERE = {
    "README.md": "the tests below, and .ci/run",
    "docs/development/benchmarks.md": "the test below",
    "docs/development/architecture.md": "tests/cli/test_matrix.py",
    "docs/development/rig.md": "tests/rig/test_other_machines.py",
    "docs/edit.md": "tests/authoring/test_edit.py",
    "docs/new.md": "tests/authoring/test_new.py",
    "docs/recipe.md": "tests/test_guide.py",
    "docs/releases.md": "tests/cli/test_matrix.py",
    "docs/targets.md": "tests/cli/test_targets.py, against servers on loopback",
    "docs/testing.md": "tests/testing/test_real_vllm.py",
    "docs/watch.md": "tests/watchdog/test_command.py, as the systemd unit's",
    "examples/one-spark/README.md": "nothing: they are marked as needing Docker and a GPU",
}


def blocks(page, language="sh"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def shell(script, folder, **variables):
    environ = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command, options = ["bash", "-ec", script], {"capture_output": True, "text": True}
    ran = subprocess.run(command, cwd=folder, env=environ | variables, check=False, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def test_every_page_with_commands_has_a_test():
    assert {page for page in PAGES if blocks(page)} == {*RUN_HERE, *RUN_ELSEWHERE}


@pytest.mark.releases
@pytest.mark.parametrize("page", RUN_HERE)
def test_a_pages_commands(page, release, tmp_path):
    if page == "docs/bumps.md":
        moved = {"file": "vllm/v1/core/kv_cache_utils.py", "scope": "get_kv_cache_configs"}
        write_patch(
            tmp_path / "patches", "my-patch", moved | {"find": "def $_($$$):", "after": "0"}
        )
    lines = "".join(blocks(page)).splitlines()
    # Exit 1 is how a page shows drift.
    script = "\n".join(
        f"{line.partition('#')[0]} && exit 9 || [ $? = 1 ]" if "# exits 1" in line else line
        for line in lines
        if "# needs a GPU" not in line
    )
    assert "vllm" in shell(script, tmp_path, PATCHER_TARGET=str(release("0.31.0")))


@pytest.mark.releases
@pytest.mark.skipif(not (shutil.which("time") and shutil.which("patch")), reason="needs GNU tools")
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git clone")
def test_the_benchmark_runs():
    # A shallow clone has no earlier commit to compare with.
    command = blocks("docs/development/benchmarks.md")[0].strip() + " --against HEAD --rounds 1"
    measured = {}
    for row in shell(command, ROOT).splitlines()[4:]:
        name, seconds, ratio, _, peak = (cell.strip() for cell in row.strip("|").split("|"))
        assert float(seconds) > 0 and int(peak) > 0, row
        measured[name] = float(seconds), ratio
    assert {"`apply`", "Nothing to do", "300 patches", "300 drifted patches"} <= measured.keys()
    for seconds, ratio in measured.values():
        if ratio:
            times, _, yardstick = ratio.partition(" x ")
            assert float(times) == pytest.approx(seconds / measured[yardstick][0], 0.1, 0.02)


@pytest.fixture
def clone(tmp_path):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    return shutil.copytree(ROOT, tmp_path / "vllm-patcher", ignore=ignored)


@pytest.mark.packaging
def test_the_readmes_first_command(clone):
    out = shell(blocks("README.md")[0].splitlines()[0], clone)
    assert "// self.cache_config.mamba_block_size" in out
    assert "pending  mamba-seed-fix" in out


def test_ci_runs_the_readmes_second_command():
    assert blocks("README.md")[0].splitlines()[1] in (ROOT / ".ci" / "run").read_text()


@pytest.mark.packaging
@pytest.mark.sample
def test_the_readmes_ci_step_and_the_command_of_its_run_line(clone, release):
    step = blocks("README.md", "yaml")[0].removeprefix("- run: ")
    line = blocks("README.md", "dockerfile")[0].partition("cd /recipe && ")[2]
    script = f"python3 -m venv venv && . venv/bin/activate\n{step}{line}"
    site = release("0.31.0")
    files = {f"{SITE}/{path}": data for path, data in contents(site).items() if data is not None}
    with Registry().running() as registry:
        base = registry.push("v0.31.0", files).removeprefix("docker://")
        dockerfile = f"FROM {base}\n" + blocks("README.md", "dockerfile")[0]
        (clone.parent / "Dockerfile").write_text(dockerfile)
        out = shell(script, clone.parent, PATCHER_TARGET=str(site))
    assert "Every patch fits" in out and "applied  memory-cap" in out


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    prose = re.sub(r"^```.*?^```", "", (ROOT / page).read_text(), flags=re.M | re.S)
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = (ROOT / page).parent / (target or Path(page).name)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert heading in slugs, f"{target}#{heading}"


def test_every_command_is_in_the_manual():
    manual = (ROOT / "docs" / "commands.md").read_text()
    assert [name for name in COMMANDS if not re.search(rf"`{name}[ `]", manual)] == []
