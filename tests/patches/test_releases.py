"""The built-in patches through the whole cycle, on real releases."""

import re

import pytest
from packaging.version import Version

from patcher.registry.discovery import BUILT_IN
from patcher.registry.load import load_patch
from tests.files import contents

# One of each shape that a default patch meets.
SHAPES = ["0.11.0", "0.18.0", "0.25.0", "0.31.0", "0.32.0", "0.36.0"]
OTHERS = """
    0.11.1 0.11.2 0.12.0 0.13.0 0.14.0 0.14.1 0.15.0 0.15.1 0.16.0 0.17.0 0.17.1 0.18.1 0.19.0
    0.19.1 0.20.0 0.20.1 0.20.2 0.21.0 0.22.0 0.22.1 0.23.0 0.24.0 0.25.1 0.26.0 0.27.0 0.27.1
    0.28.0 0.29.0 0.30.0 0.33.0 0.34.0 0.35.0
"""


def expected(version):
    """Return the state that each patch should be in once it is applied to that release."""
    minor = Version(version).minor
    states = {
        "cache-key": "applied",
        "indexer-pool-align": "applied",
        "mamba-chunk-align": "applied",
        "mamba-seed-fix": "applied",
        "memory-cap": "applied",
        "oom-isolation": "applied",
        "pinned-kv-profiling": "applied",
        "profile-free-memory": "applied",
        "queue-spin-wait": "applied",
    }
    if minor < 15:
        states["mamba-chunk-align"] = "unaffected"
        del states["oom-isolation"]
    if minor < 18:
        del states["queue-spin-wait"]
    if minor < 25:
        states["mamba-seed-fix"] = "unaffected"
    if minor < 28:
        states["indexer-pool-align"] = "unaffected"
    if minor >= 32:
        states["mamba-seed-fix"] = "upstream"
    if minor >= 35:
        states["mamba-chunk-align"] = "upstream"
    return states


@pytest.mark.parametrize(
    "version", [*SHAPES, *(pytest.param(v, marks=pytest.mark.releases) for v in OTHERS.split())]
)
def test_apply_check_apply_again_and_revert(version, release, cli):
    site, states = release(version), expected(version)
    before = contents(site)

    def run(*command):
        return cli(*command, "--target", site, "--json")

    assert run("check", "--applied", *states).code == 1
    assert contents(site) == before
    applied = run("apply", *states)
    assert (applied.code, applied.states) == (0, states)
    # An optional edit that does not fit would show only as a warning.
    assert applied.json["warnings"] == []
    assert run("check", "--applied", *states).code == 0

    written = {path: path.stat().st_mtime_ns for path in site.rglob("*")}
    assert not any(patch["changed"] for patch in run("apply", *states).json["patches"])
    assert {path: path.stat().st_mtime_ns for path in site.rglob("*")} == written

    assert run("revert").code == 0
    assert contents(site) == before


@pytest.mark.parametrize(
    "folder",
    [path.parent for path in BUILT_IN.glob("*/patch.toml")],
    ids=lambda folder: folder.name,
)
def test_every_patch_has_a_readme_and_no_helper_imports_patcher(folder):
    assert (folder / "README.md").read_text().startswith(f"# {folder.name}")
    for helper in load_patch(folder / "patch.toml").helpers.values():
        assert not re.search(rb"^\s*(from|import) patcher\b", helper, re.M)
