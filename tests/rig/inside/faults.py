"""Scenarios that inject out-of-memory errors, and compare every answer with an undisturbed one."""

import dataclasses
import itertools
import math
import random

from vllm import SamplingParams
from vllm.sampling_params import StructuredOutputsParams

SITES = ("attention", "logits", "sampler", "drafter", "experts")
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


def workload(seeded, block_size=16):
    """Return five requests: short and chunked, with and without a shared prefix of two blocks."""
    shared, long = prompt(2 * block_size + 1), prompt(3 * block_size + 2)
    short, middling = prompt(7), prompt(12)
    greedy = {"temperature": 0, "logprobs": 0, "max_tokens": 3}
    sampled = {"temperature": 1, "seed": 7} if seeded else {}
    grammar = {"structured_outputs": StructuredOutputsParams(regex="[a-z]+")}
    return [
        (short, {**greedy, "max_tokens": 6, **sampled}),
        (shared, greedy),
        (long, greedy),
        (shared + short, {**greedy, **grammar}),
        (middling, {**greedy, "prompt_logprobs": 0}),
    ]


def prompt(length):
    return random.Random(length).choices(range(256), k=length)


def answer(llm, requests, cancel=None):
    """`cancel` is (step, request): the client leaves while that step runs."""
    engine, core = llm.llm_engine, _core(llm)
    names = [
        engine.add_request(str(index), {"prompt_token_ids": tokens}, SamplingParams(**settings))
        for index, (tokens, settings) in enumerate(requests)
    ]
    answers = [Answer("abort", [], [], [])] * len(requests)
    for step in range(1, 500):
        if not engine.has_unfinished_requests():
            return answers
        leaves = cancel and cancel[0] == step
        if leaves:
            core.aborts_queue.put([names[cancel[1]]])
        for output in engine.step():
            answers[int(output.request_id)] = _answer(output)
        if leaves:
            engine.abort_request([names[cancel[1]]], internal=True)
    raise AssertionError("the engine makes no progress")


def _answer(output):
    (choice,) = output.outputs
    pairs = zip(choice.token_ids, choice.logprobs or (), strict=False)
    given = zip(output.prompt_token_ids, output.prompt_logprobs or (), strict=False)
    return Answer(
        choice.finish_reason or "abort",
        list(choice.token_ids),
        [entry[token].logprob for token, entry in pairs],
        [entry[token].logprob for token, entry in given if entry],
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


def _cases(visits, sweeps, spot_checks, stride):
    """(site, visits that fail, cancellation): every step in each sweep, then bad luck at random."""
    draw = random.Random(0)
    sites = [site for site in SITES if site in visits]
    steps = visits["logits"]
    for sweep, step in itertools.product(
        range(min(sweeps, len(sites))), range(1, steps + 1, stride)
    ):
        site = sites[(sweep + step) % len(sites)]
        yield site, [math.ceil(step * visits[site] / steps)], None
    for _ in range(spot_checks):
        step = draw.randint(1, steps - 1)
        yield "operator", [draw.randint(1, visits["operator"])], None
        yield "sampler", [step], (step + draw.randint(0, 1), draw.randrange(5))
        yield draw.choice(sites), [step, step + draw.randint(1, 2)], None
    yield "attention", list(range(1, 100)), None


def inject(llm, sweeps, spot_checks, seeded, block_size=16, stride=1):
    """Return the count of errors injected and of requests failed, and all that went wrong.

    A sweep fails every `stride`th step.
    The cases take turns at raising torch's own error and a stable-ABI kernel's.
    """
    requests = workload(seeded, block_size)
    kinds = itertools.cycle(["OutOfMemoryError", "stable ABI"])
    # These would hit whatever a failed step left in the prefix cache.
    again = [(tokens, {**settings, "max_tokens": 1}) for tokens, settings in requests[1:3]]
    _start_clean(llm, site="operator")
    right = answer(llm, requests)
    visits = llm.collective_rpc("arm")[0]
    report = {"errors": 0, "failed": 0, "wrong": []}
    for site, at, cancel in _cases(visits, sweeps, spot_checks, stride):
        _start_clean(llm, site=site, at=at, error=next(kinds))
        answers = answer(llm, requests, cancel)
        errors = llm.collective_rpc("arm")[0].get("faults", 0)
        failed = sum(each.reason == "error" for each in answers)
        problems = [*_differences(answers, right, cancel), *leftovers(llm).items()]
        if failed > errors:
            problems.append(f"{errors} errors failed {failed} requests")
        for ours, theirs in zip(answer(llm, again), right[1:3], strict=True):
            if not (ours.tokens and ours.begins(theirs)):
                problems.append(f"a later request got {ours}, not the start of {theirs}")
        report["errors"] += errors
        report["failed"] += failed
        report["wrong"] += [f"{site} {at[:2]}, cancel {cancel}: {each}" for each in problems]
    return report


def _differences(answers, right, cancel):
    for index, (ours, theirs) in enumerate(zip(answers, right, strict=True)):
        may_end_early = ours.reason == "error" or (cancel and cancel[1] == index)
        if not ours.begins(theirs) or not (may_end_early or ours.tokens == theirs.tokens):
            yield f"request {index} got {ours}, not {theirs}"


def fail_once(llm, **fault):
    """One error that is meant to be fatal: returns only if the engine lives on."""
    llm.collective_rpc("arm", kwargs=fault)
    return [each.reason for each in answer(llm, workload(seeded=False))]


def outlast(llm):
    """A request has decoded past what a full chunk can recompute, when a big one arrives."""
    engine, settings = llm.llm_engine, {"temperature": 0, "logprobs": 0, "max_tokens": 72}
    (right,) = answer(llm, [(prompt(60), settings)])
    _start_clean(llm)
    engine.add_request("0", {"prompt_token_ids": prompt(60)}, SamplingParams(**settings))
    for _ in range(68):
        engine.step()
    engine.add_request("1", {"prompt_token_ids": prompt(400)}, SamplingParams(**settings))
    answers = {}
    while engine.has_unfinished_requests():
        answers |= {output.request_id: _answer(output) for output in engine.step()}
    return {
        "long_is_right": answers["0"].begins(right) and answers["0"].tokens == right.tokens,
        "big": answers["1"].reason,
        "budget": _core(llm).scheduler.max_num_scheduled_tokens,
        "leftovers": leftovers(llm),
    }
