"""The rig computes what the model does, and the patches change nothing until they are asked to."""

import pytest

from tests.rig.cases import thorough


@pytest.mark.parametrize(
    "model", ["dense", *(pytest.param(model, marks=thorough) for model in ("hybrid", "delta"))]
)
def test_the_rig_gives_the_tokens_that_transformers_does(unpatched, model):
    ours, theirs = unpatched.run("memory:as_transformers_does", model).result
    assert ours == theirs


def test_with_no_variable_and_no_pin_tokens_and_blocks_are_as_unpatched(unpatched, patched):
    before, after = (
        rig.run("memory:generate", variables={"RIG_COUNT_MEMORY": 1}).result
        for rig in (unpatched, patched)
    )
    assert (after["tokens"], after["blocks"]) == (before["tokens"], before["blocks"])
