"""A scenario in which a recomputation runs out of memory, and goes on in smaller steps."""

from faults import TOLERANCE, _answer, _core, _start_clean, answer, leftovers, prompt
from vllm import SamplingParams

SETTINGS = {"temperature": 0, "logprobs": 0, "max_tokens": 12}


def recompute_in_halved_steps(llm, length, align_pools=True):
    """Fail a newcomer, and then the recomputation of a long request twice, beside a short one.

    Return whether those two were right, how the newcomer ended, and the budgets that were used.
    """
    engine, core = llm.llm_engine, _core(llm)
    prompts = {"short": prompt(7), "long": prompt(length)}
    right = answer(llm, [(tokens, SETTINGS) for tokens in prompts.values()])
    _start_clean(llm)

    answers = {}
    for name, tokens in prompts.items():
        engine.add_request(name, {"prompt_token_ids": tokens}, SamplingParams(**SETTINGS))
    while "long" not in answers:
        answers |= {output.request_id: _answer(output) for output in engine.step()}

    if not align_pools:
        core.step_fn.__self__._step_sizes._pool_size = 1
    engine.add_request("new", {"prompt_token_ids": prompt(60)}, SamplingParams(**SETTINGS))
    llm.collective_rpc("arm", kwargs={"site": "attention", "at": [1, 2, 3], "error": "stable ABI"})
    budgets = []
    while engine.has_unfinished_requests():
        answers |= {output.request_id: _answer(output) for output in engine.step()}
        if core.scheduler.max_num_scheduled_tokens not in budgets[-1:]:
            budgets.append(core.scheduler.max_num_scheduled_tokens)

    wrong = []
    for name, theirs in zip(prompts, right, strict=True):
        if not _is_right(answers[name], theirs):
            wrong.append(name)
    return {
        "wrong": wrong,
        "newcomer": answers["new"].reason,
        "budgets": budgets,
        "leftovers": leftovers(llm),
    }


def _is_right(ours, theirs):
    """Whether all tokens are equal, and all logprobs but at most one.

    The indexer keeps its keys in 8 bits. In other chunks a few round the other way, so two pools
    with nearly equal scores can change places for one token. A pool that is written wrongly moves
    the logprobs of several tokens.
    """
    if ours.tokens != theirs.tokens:
        return False
    pairs = zip(ours.logprobs, theirs.logprobs, strict=True)
    return sum(abs(one - other) > TOLERANCE for one, other in pairs) <= 1
