"""Scenarios that compare the pools of GLM-5.3's indexer with those of an undisturbed run."""

import glm_kernels
from faults import _core, _start_clean, answer, prompt

POOL_SIZE = 4
# The keys have 8 bits, so other chunks round a pool differently, by about 0.5%. A pool that is
# written wrongly is off by about 100%.
TOLERANCE = 0.1
SETTINGS = {"temperature": 0, "logprobs": 0, "max_tokens": 12}


def take():
    """Return the pools of the longest request since the last call: the model's, the drafter's."""
    pools = list(glm_kernels.longest_keys.values())
    glm_kernels.longest_keys.clear()
    return pools


def wrong(ours, theirs, tokens):
    """Return, for each indexer, the numbers of the pools that differ among the first tokens'."""
    count = tokens // POOL_SIZE
    numbers = []
    for found, right in zip(ours, theirs, strict=True):
        assert min(len(found), len(right)) >= count, "not every pool has been read"
        errors = (found[:count] - right[:count]).norm(dim=1) / right[:count].norm(dim=1)
        numbers.append([number for number, error in enumerate(errors) if not error < TOLERANCE])
    return numbers


def read_beside_a_decoding_request(llm, length, step):
    """Read a prompt in one step, and then in steps of which another request takes a token."""
    requests = [(prompt(7), SETTINGS), (prompt(length), SETTINGS)]
    right_answer = answer(llm, requests)[1]
    right = take()
    _start_clean(llm)
    _core(llm).scheduler.max_num_scheduled_tokens = step
    is_same = answer(llm, requests)[1].begins(right_answer)
    return {"wrong pools": wrong(take(), right, length), "is the same answer": is_same}
