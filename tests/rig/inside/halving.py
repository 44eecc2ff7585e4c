"""A scenario in which a recomputation runs out of memory, and goes on in smaller steps."""

import pools
from faults import _answer, _core, _start_clean, answer, leftovers, prompt
from pools import SETTINGS
from vllm import SamplingParams


def recompute_in_halved_steps(llm, length):
    """Fail a newcomer, and then the recomputation of a long request twice, beside a short one.

    Return which of those two got other tokens, which of the long one's pools differ, how the
    newcomer ended, and the budgets that were used.
    """
    engine, core = llm.llm_engine, _core(llm)
    prompts = {"short": prompt(7), "long": prompt(length)}
    right = answer(llm, [(tokens, SETTINGS) for tokens in prompts.values()])
    right_pools = pools.take()
    _start_clean(llm)

    answers = {}
    for name, tokens in prompts.items():
        engine.add_request(name, {"prompt_token_ids": tokens}, SamplingParams(**SETTINGS))
    while "long" not in answers:
        answers |= {output.request_id: _answer(output) for output in engine.step()}

    engine.add_request("new", {"prompt_token_ids": prompt(60)}, SamplingParams(**SETTINGS))
    llm.collective_rpc("arm", kwargs={"site": "attention", "at": [1, 2, 3], "error": "stable ABI"})
    budgets = []
    while engine.has_unfinished_requests():
        answers |= {output.request_id: _answer(output) for output in engine.step()}
        if core.scheduler.max_num_scheduled_tokens not in budgets[-1:]:
            budgets.append(core.scheduler.max_num_scheduled_tokens)

    wrong = []
    for name, theirs in zip(prompts, right, strict=True):
        if answers[name].tokens != theirs.tokens:
            wrong.append(name)
    # The last token of an answer is never computed.
    computed = length + SETTINGS["max_tokens"] - 1
    return {
        "wrong": wrong,
        "wrong pools": pools.wrong(pools.take(), right_pools, computed),
        "newcomer": answers["new"].reason,
        "budgets": budgets,
        "leftovers": leftovers(llm),
    }
