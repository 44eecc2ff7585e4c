"""indexer-pool-align in a running engine."""

import pytest

from tests.rig.cases import glm, on_runner

pytestmark = pytest.mark.usefixtures("faked_device_only")


def read_in_chunks(rig):
    model, options = glm(rig)
    options |= {"num_gpu_blocks_override": 64, "max_model_len": 256, "max_num_batched_tokens": 64}
    scenario, variables = "pools:read_beside_a_decoding_request", on_runner(rig, "V2")
    return rig.run(scenario, model, options, variables, length=54, step=24).result


def test_by_default_chunks_give_the_pools_and_the_answer_of_one_step(patched_by_default):
    assert read_in_chunks(patched_by_default) == {"wrong pools": [[]], "is the same answer": True}


def test_unpatched_they_do_not(unpatched):
    report = read_in_chunks(unpatched)
    print(report)
    assert report["wrong pools"] != [[]]
    assert not report["is the same answer"]
