"""No check objects to a built-in patch, on any release that the patch fits."""

import pytest

from patcher.checks import checked_plan
from patcher.registry.discovery import BUILT_IN
from patcher.registry.load import load_patch
from patcher.registry.patch import Selection
from patcher.targets.releases.fetch import fetch_release
from tests.patches.test_releases import OTHERS, SHAPES, expected

SAMPLE = pytest.param("0.31.0", marks=pytest.mark.sample)
VERSIONS = [version for version in (*SHAPES, *OTHERS.split()) if version != "0.31.0"]


@pytest.mark.releases
@pytest.mark.parametrize("version", [SAMPLE, *VERSIONS])
def test_no_built_in_patch_is_refused_or_warned_of(version):
    patches = []
    for name in expected(version):
        patch = load_patch(BUILT_IN / name / "patch.toml")
        patches.append(patch.bind({key: known.default for key, known in patch.parameters.items()}))
    plan = checked_plan(fetch_release(f"vllm=={version}"), Selection(tuple(patches)))
    assert plan.has_work
    for outcome in plan.outcomes:
        assert (outcome.problems, outcome.warnings) == ([], [])
