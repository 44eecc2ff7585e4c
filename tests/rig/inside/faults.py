"""Scenarios that inject out-of-memory errors, and compare every answer with an undisturbed one."""

import dataclasses
import itertools
import math
import random

from vllm import SamplingParams
from vllm.sampling_params import StructuredOutputsParams

SITES = ("attention", "logits", "sampler", "drafter", "operator")
# Recomputing a token in a chunk rounds differently; a wrong state is off by far more.
TOLERANCE = 5e-3


@dataclasses.dataclass(frozen=True)
class Answer:
    reason: str
    tokens: list
    logprobs: list
    prompt_logprobs: list

    def begins(self, whole):
        """Whether all that there is of this answer is the start of that one."""
        return (
            self.tokens == whole.tokens[: len(self.tokens)]
            and _close(self.logprobs, whole.logprobs[: len(self.logprobs)])
            and (not self.tokens or _close(self.prompt_logprobs, whole.prompt_logprobs))
        )


def _close(ours, theirs):
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(math.isclose(*p, abs_tol=TOLERANCE) for p in pairs)


def workload(plain):
    """Five requests for four seats: short and chunked, with and without a shared prefix."""
    draw = random.Random(0)
    shared, short, long, middling, tail = (draw.choices(range(256), k=n) for n in (35, 7, 75, 20, 9))
    greedy = {"temperature": 0, "logprobs": 0, "max_tokens": 4}
    seeded = {"temperature": 1, "seed": 7}
    grammar = {"structured_outputs": StructuredOutputsParams(regex="[a-z]+")}
    return [
        (short, {**greedy, "max_tokens": 6, **({} if plain else seeded)}),
        (shared + tail, greedy),
        (long, greedy),
        (shared + short, {**greedy, **({} if plain else grammar)}),
        (middling, {**greedy, "prompt_logprobs": 0}),
    ]


def answer(llm, requests, cancel=None):
    """`cancel` is (step, request): the client leaves while that step runs."""
    engine, core = llm.llm_engine, _core(llm)
    names = [
        engine.add_request(str(index), {"prompt_token_ids": prompt}, SamplingParams(**settings))
        for index, (prompt, settings) in enumerate(requests)
    ]
    answers = [Answer("abort", [], [], [])] * len(requests)
    for step in itertools.count(1):
        if not engine.has_unfinished_requests():
            return answers
        assert step < 500, "the engine makes no progress"
        leaves = cancel and cancel[0] == step
        if leaves:
            core.aborts_queue.put([names[cancel[1]]])
        for output in engine.step():
            answers[int(output.request_id)] = _answer(output)
        if leaves:
            engine.abort_request([names[cancel[1]]], internal=True)


def _answer(output):
    (choice,) = output.outputs
    pairs = zip(choice.token_ids, choice.logprobs or (), strict=False)
    prompt = zip(output.prompt_token_ids, output.prompt_logprobs or (), strict=False)
    return Answer(
        choice.finish_reason or "abort",
        list(choice.token_ids),
        [entry[token].logprob for token, entry in pairs],
        [entry[token].logprob for token, entry in prompt if entry],
    )


def _core(llm):
    return llm.llm_engine.engine_core.engine_core


def leftovers(llm):
    """What an idle engine still holds."""
    core = _core(llm)
    scheduler = core.scheduler
    while scheduler.has_requests() or core.batch_queue:
        core.step_fn()
    core._process_aborts_queue()
    pool = scheduler.kv_cache_manager.block_pool
    held = {
        # The null block is never free.
        "blocks": pool.num_gpu_blocks - 1 - pool.get_num_free_blocks(),
        "requests": list(scheduler.requests),
        "requests in a worker": [*itertools.chain(*llm.collective_rpc("known_requests"))],
    }
    return {what: amount for what, amount in held.items() if amount}


def _start_clean(llm, **fault):
    assert not leftovers(llm)
    assert llm.reset_prefix_cache()
    llm.collective_rpc("scramble_cache")
    llm.collective_rpc("arm", kwargs=fault)


def _cases(visits, spot_checks):
    """Each step in turn at a site in turn, then every kind of bad luck at random."""
    draw = random.Random(0)
    sites = [site for site in SITES if site in visits]
    steps = visits["logits"]
    for step, site in itertools.product(range(1, steps + 1), sites[:-1]):
        yield site, [math.ceil(step * visits[site] / steps)], None
    for _ in range(spot_checks):
        step = draw.randint(1, steps - 1)
        yield "operator", [draw.randint(1, visits["operator"])], None
        yield "sampler", [step], (step + draw.randint(0, 1), draw.randrange(5))
        yield draw.choice(sites[:-1]), [step, step + draw.randint(1, 2)], None
    yield "attention", list(range(1, 100)), None


def inject(llm, spot_checks, plain=False):
    """Returns how many errors were injected, at which sites, and all that went wrong."""
    requests = workload(plain)
    again = [(prompt, {**settings, "max_tokens": 1}) for prompt, settings in requests[:4]]
    _start_clean(llm, site="operator")
    right = answer(llm, requests)
    visits = llm.collective_rpc("arm")[0]
    faults, wrong = dict.fromkeys(SITES, 0), []
    for site, at, cancel in _cases(visits, spot_checks):
        _start_clean(llm, site=site, at=at)
        answers = answer(llm, requests, cancel)
        fired = llm.collective_rpc("arm")[0].get("faults", 0)
        faults[site] += fired
        problems = [*_judge(answers, right, fired, cancel), *leftovers(llm).items()]
        # These hit whatever the failed step left in the prefix cache.
        later = zip(answer(llm, again), right, strict=False)
        problems += [f"later {a}, not {b}" for a, b in later if not (a.tokens and a.begins(b))]
        wrong += [f"{site} {at[:2]}, cancel {cancel}: {problem}" for problem in problems]
    return {"faults": faults, "wrong": wrong, "steps": visits["logits"]}


def _judge(answers, right, fired, cancel):
    for index, (ours, theirs) in enumerate(zip(answers, right, strict=True)):
        may_end_early = ours.reason == "error" or (cancel and cancel[1] == index)
        if not ours.begins(theirs) or not (may_end_early or ours.tokens == theirs.tokens):
            yield f"request {index} got {ours}, not {theirs}"
    failed = sum(each.reason == "error" for each in answers)
    if failed > fired:
        yield f"{fired} errors failed {failed} requests"


def fail_once(llm, **fault):
    """One error that is meant to be fatal: returns only if the engine lives on."""
    llm.collective_rpc("arm", kwargs=fault)
    return [each.reason for each in answer(llm, workload(plain=True))]
