"""Upstream's own changes as patches, on a few small pairs. bench/oracle.py runs them all."""

import pytest

from bench.oracle import WAYS, score


@pytest.mark.releases
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "pair", [pytest.param("0.17.0:0.17.1", marks=pytest.mark.sample), "0.19.0:0.19.1"]
)
def test_a_patch_turns_a_release_into_the_next(pair, way, tmp_path):
    result = score(pair, way, tmp_path)
    assert len(result.changed) > 10
    assert result.refused == {}
    assert result.doubts <= 1
