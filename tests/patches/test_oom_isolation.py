"""What oom-isolation decides without an engine. Recovery itself is tested on the rig."""

import threading
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.patches.stand_ins import OutOfMemoryError, built_in, fake_torch, helpers_of, in_memory


class Scheduler:
    reset_preempted_req_ids = frozenset()


class MambaBase:
    pass


class UniProcExecutor:
    def __init__(self, config):
        self.wrapper = SimpleNamespace(worker=SimpleNamespace(vllm_config=config))

    def collective_rpc(self, function):
        return [function(self.wrapper)]


@pytest.fixture
def torch():
    vllm = mock.Mock(Scheduler=Scheduler, UniProcExecutor=UniProcExecutor)
    names = "core.sched.async_scheduler core.sched.scheduler executor.uniproc_executor"
    modules = {f"vllm.v1.{name}": vllm for name in [*names.split(), "executor.multiproc_executor"]}
    modules["vllm.model_executor.layers.mamba.abstract"] = mock.Mock(MambaBase=MambaBase)
    modules["torch"] = fake_torch()
    with helpers_of("oom-isolation", modules), mock.patch("gc.collect"):
        yield modules["torch"]


@pytest.fixture
def support(torch):
    return import_module("vllm._patcher.oom_support")


@pytest.fixture
def guard(torch):
    return import_module("vllm._patcher.oom_worker")


@pytest.fixture
def ranks(torch):
    torch.distributed.get_world_size.return_value = 2
    helper = import_module("vllm._patcher.oom_ranks")
    helper.WATCH_SECONDS, helper.stopped = 0.01, threading.Event()
    helper.os = mock.Mock(_exit=lambda code: helper.stopped.set())
    yield helper
    # Ends the threads that watch.
    torch.distributed.distributed_c10d._get_default_store().set(helper.STOP_KEY, "")


def core(executor=UniProcExecutor, scheduler=Scheduler, is_pooling_model=False, **parts):
    parts.setdefault("compilation_config", {"mode": 0, "static_forward_context": {}})
    config = SimpleNamespace(**{name: SimpleNamespace(**part) for name, part in parts.items()})
    return SimpleNamespace(
        vllm_config=config,
        model_executor=executor(config),
        scheduler=scheduler(),
        is_pooling_model=is_pooling_model,
    )


@pytest.mark.parametrize(
    ("engine", "obstacles"),
    [
        (core(), []),
        (core(speculative_config={"method": "eagle"}), []),
        (core(parallel_config={"tensor_parallel_size": 2, "data_parallel_size": 1}), []),
        (core(speculative_config={"method": "medusa"}), ["speculative decoding by medusa"]),
        (core(parallel_config={"pipeline_parallel_size": 2}), ["pipeline parallelism"]),
        (core(lora_config={}, kv_transfer_config={}), ["LoRA", "a KV connector"]),
        (core(is_pooling_model=True), ["a pooling model"]),
        (core(executor=type("Launcher", (UniProcExecutor,), {})), ["Launcher"]),
        (core(scheduler=type("Vendor", (Scheduler,), {})), ["Vendor"]),
    ],
)
def test_what_is_not_proved_is_named(engine, obstacles, support):
    assert support.obstacles(engine) == obstacles


def layers(*names):
    return {name: type(name, (MambaBase,), {})() for name in names} | {"attention": object()}


def test_kernels_that_have_run_recover(support):
    proved = layers("MambaMixer2", "QwenGatedDeltaNetAttention")
    engine = core(compilation_config={"mode": 3, "static_forward_context": proved})
    assert support.obstacles(engine) == []


def test_kernels_that_have_not_run_stay_fatal_unless_allowed(support, monkeypatch):
    mixed = layers("MambaMixer2", "ShortConv")
    engine = core(compilation_config={"mode": 1, "static_forward_context": mixed})
    (obstacle,) = support.obstacles(engine)
    assert obstacle.startswith("compilation mode 1 and ShortConv layers (set OOM_ISOLATION_OTHER")
    monkeypatch.setenv("OOM_ISOLATION_OTHER_KERNELS", "1")
    assert support.obstacles(engine) == []


@pytest.mark.parametrize(
    ("change", "obstacle"),
    [
        ({}, None),
        ({"has_encoder_inputs": True}, "a request with media"),
        ({"prompt_embeds": [0.5]}, "a request with prompt embeddings"),
        ({"resumable": True}, "a request with streamed input"),
    ],
)
def test_some_requests_keep_an_error_fatal(change, obstacle, support):
    plain = {"has_encoder_inputs": False, "prompt_embeds": None, "resumable": False}
    step = SimpleNamespace(scheduled_encoder_inputs={})
    assert support.request_obstacle([SimpleNamespace(**plain | change)], step) == obstacle


def guarded(guard, recoverable=True, **calls):
    runner = mock.MagicMock(num_prompt_logprobs={})
    wrapper = SimpleNamespace(worker=mock.Mock(model_runner=runner, **calls))
    guard.install(wrapper, recoverable)
    return wrapper


def test_after_an_error_no_step_runs_until_the_engine_resumes(guard):
    execute = mock.Mock(side_effect=[OutOfMemoryError, "output"])
    wrapper = guarded(guard, execute_model=execute)
    worker, experts = wrapper.worker, SimpleNamespace(_output=["unread", None])
    layers = {"moe": SimpleNamespace(_shared_experts=experts)}
    worker.model_runner.compilation_config.static_forward_context = layers

    outputs = [worker.execute_model(1), worker.sample_tokens(None), worker.execute_model(2)]
    assert {type(output) for output in outputs} == {guard.Lost}
    guard.resume(wrapper)
    assert worker.execute_model(3) == "output"
    assert execute.call_args_list == [mock.call(1), mock.call(3)]
    assert experts._output == [None, None]


def add_requests(step):
    raise OutOfMemoryError


@pytest.mark.parametrize(
    ("recoverable", "step"),
    [
        (True, add_requests),
        (True, mock.Mock(side_effect=RuntimeError("illegal memory access"))),
        (False, mock.Mock(side_effect=OutOfMemoryError)),
    ],
    ids=["in bookkeeping", "another error", "unproved"],
)
def test_some_errors_stay_fatal(recoverable, step, guard):
    with pytest.raises(RuntimeError):
        guarded(guard, recoverable, execute_model=step).worker.execute_model(1)


def test_ranks_that_fail_at_one_place_go_on(ranks):
    other = threading.Thread(target=ranks.Ranks().agree, args=["step 3"])
    other.start()
    ranks.Ranks().agree("step 3")
    other.join()
    assert not ranks.stopped.is_set()


def test_ranks_that_fail_at_different_places_are_stopped(ranks, caplog):
    ranks.AGREE_SECONDS = 0.05
    places = ["step 3", "step 4"]
    for place in places:
        threading.Thread(target=ranks.Ranks().agree, args=[place], daemon=True).start()
    assert ranks.stopped.wait(60)
    assert "Stopping all ranks: rank 0 ran out of memory, and other ranks did not" in caplog.text
    # The processes would have ended; let these threads go.
    ranks.torch.distributed.get_world_size.return_value = 1


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("v1/core/sched/scheduler.py", "reset_running_requests", "also_running"),
        ("v1/worker/gpu/model_runner.py", "add_requests", "admit_requests"),
    ],
)
def test_a_release_without_what_recovery_needs_is_drifted(file, old, new):
    target, path = in_memory("0.35.0"), f"vllm/{file}"
    target.data[path] = target.text(path).replace(old, new).encode()
    assert target.states(built_in("oom-isolation")) == {"oom-isolation": "drifted"}
