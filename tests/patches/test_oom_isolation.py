"""What oom-isolation decides without an engine. Recovery itself is tested on the rig."""

import ast
import threading
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.conftest import fetched
from tests.patches.stand_ins import OutOfMemoryError, built_in, fake_torch, helpers_of, in_memory


class Scheduler:
    reset_preempted_req_ids = frozenset()


class MambaBase:
    pass


class UniProcExecutor:
    def __init__(self, config):
        self.modules = [SimpleNamespace(specialized_decode=None)]
        model = SimpleNamespace(modules=lambda: self.modules)
        worker = SimpleNamespace(vllm_config=config, get_model=lambda: model)
        self.wrapper = SimpleNamespace(worker=worker)

    def collective_rpc(self, function):
        return [function(self.wrapper)]


@pytest.fixture
def torch():
    vllm = mock.Mock(Scheduler=Scheduler, UniProcExecutor=UniProcExecutor)
    names = "core.sched.async_scheduler core.sched.scheduler executor.uniproc_executor request"
    modules = {f"vllm.v1.{name}": vllm for name in [*names.split(), "executor.multiproc_executor"]}
    modules["vllm.model_executor.layers.mamba.abstract"] = mock.Mock(MambaBase=MambaBase)
    modules["torch"] = fake_torch()
    modules["torch"].accelerator.memory_stats.return_value = {"num_ooms": 3}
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
    proved = layers("MambaMixer2", "QwenGatedDeltaNetAttention", "Glm5NextLinearAttention")
    proved |= layers("KimiGatedDeltaNetAttention", "KimiK3DeltaAttention")
    engine = core(compilation_config={"mode": 3, "static_forward_context": proved})
    assert support.obstacles(engine) == []


def test_kernels_that_have_not_run_stay_fatal_unless_allowed(support, monkeypatch):
    mixed = layers("MambaMixer2", "ShortConv")
    engine = core(compilation_config={"mode": 1, "static_forward_context": mixed})
    (obstacle,) = support.obstacles(engine)
    assert obstacle.startswith("compilation mode 1 and ShortConv layers (set OOM_ISOLATION_OTHER")
    monkeypatch.setenv("OOM_ISOLATION_OTHER_KERNELS", "1")
    assert support.obstacles(engine) == []


def test_a_specialized_decode_stays_fatal_even_if_other_kernels_are_allowed(support, monkeypatch):
    monkeypatch.setenv("OOM_ISOLATION_OTHER_KERNELS", "1")
    engine = core()
    engine.model_executor.modules.append(SimpleNamespace(specialized_decode=object()))
    (obstacle,) = support.obstacles(engine)
    assert "set decode_backend to stock" in obstacle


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


STABLE_ABI_ERROR = RuntimeError('torch_call_dispatcher( "aten::new_empty") API call failed at')


def test_a_stable_abi_error_counts_only_after_a_new_refusal_of_memory(guard, torch):
    wrapper = guarded(guard, execute_model=mock.Mock(side_effect=STABLE_ABI_ERROR))
    with pytest.raises(RuntimeError):
        wrapper.worker.execute_model(1)

    torch.accelerator.memory_stats.return_value = {"num_ooms": 4}
    assert isinstance(wrapper.worker.execute_model(2), guard.Lost)

    guard.resume(wrapper)
    with pytest.raises(RuntimeError):
        wrapper.worker.execute_model(3)


def test_another_error_stays_fatal_after_a_refusal_of_memory(guard, torch):
    wrapper = guarded(guard, execute_model=mock.Mock(side_effect=RuntimeError("illegal access")))
    torch.accelerator.memory_stats.return_value = {"num_ooms": 4}
    with pytest.raises(RuntimeError, match="illegal access"):
        wrapper.worker.execute_model(1)


SPARK_BLOCK = 7168


def real_split(version):
    """Return the method by which that release's scheduler shortens a hybrid model's chunks."""
    source = fetched(version).read("vllm/v1/core/sched/scheduler.py")
    for node in ast.walk(ast.parse(source)):
        if getattr(node, "name", None) == "_mamba_block_aligned_split":
            names = {"Request": object, "get_mamba_prefill_checkpoint_position": mock.Mock()}
            exec(ast.unparse(node), names)
            return names[node.name]
    raise AssertionError(f"{version} has no such method")


def spark(version, pool=None, caching=True, drafter_block=SPARK_BLOCK):
    """Return a scheduler whose budget is one block, as on one Spark, and its `StepSizes`."""
    scheduler = SimpleNamespace(
        vllm_config=mock.Mock(**{"model_config.hf_text_config.index_kpool": pool}),
        scheduler_config=mock.Mock(enable_chunked_prefill=True, long_prefill_token_threshold=0),
        cache_config=mock.Mock(block_size=drafter_block),
        block_size=SPARK_BLOCK,
        hash_block_size=SPARK_BLOCK,
        max_num_scheduled_tokens=SPARK_BLOCK,
        need_mamba_block_aligned_split=caching,
        use_eagle=False,
        use_eagle_block_drop=False,
        mamba_has_prefill_checkpoint_blocks=False,
        mamba_partial_cache_hit=False,
        mamba_shared_prefix_checkpoint=False,
    )
    scheduler._mamba_block_aligned_split = real_split(version).__get__(scheduler)
    return scheduler, import_module("vllm._patcher.oom_steps").StepSizes(scheduler)


def chunk_ends(scheduler, length, decoding=0):
    """Return where a prompt's chunks end, while other requests take `decoding` tokens a step."""
    request = SimpleNamespace(num_tokens=length, num_prompt_tokens=length, shared_prefix_boundary=0)
    ends = [0]
    while ends[-1] < length:
        request.num_computed_tokens = ends[-1]
        width = min(length - ends[-1], scheduler.max_num_scheduled_tokens - decoding)
        if scheduler.need_mamba_block_aligned_split:
            width = scheduler._mamba_block_aligned_split(request, width)
        assert width > 0
        ends.append(ends[-1] + width)
    return ends[1:]


@pytest.mark.parametrize("version", ["0.27.0", "0.31.0"])
def test_steps_are_halved_below_the_block(version, torch):
    scheduler, sizes = spark(version)
    assert sizes.halve(SPARK_BLOCK) == 3584
    assert chunk_ends(scheduler, 9000) == [3584, 7168, 9000]
    assert [sizes.halve(width) for width in (40, 20, 16)] == [20, 16, None]
    sizes.restore()
    assert chunk_ends(scheduler, 9000) == [7168, 9000]


def test_steps_stay_a_block_where_less_would_schedule_nothing(torch):
    scheduler, sizes = spark("0.25.0")
    assert sizes.halve(SPARK_BLOCK) is None
    scheduler.max_num_scheduled_tokens = 3584
    with pytest.raises(AssertionError):
        chunk_ends(scheduler, 9000)


def test_without_a_prefix_cache_any_release_goes_below_the_block(torch):
    _, sizes = spark("0.25.0", caching=False)
    assert sizes.halve(SPARK_BLOCK) == 3584


@pytest.mark.parametrize(
    ("caching", "ends"), [(True, [3580, 7160, 7168, 9001]), (False, [3580, 7160, 9001])]
)
def test_glm_chunks_start_on_whole_pools_beside_decoding_requests(caching, ends, torch):
    scheduler, sizes = spark("0.31.0", pool=4, caching=caching)
    sizes.halve(SPARK_BLOCK)
    assert chunk_ends(scheduler, 9001, decoding=3) == ends


def test_halved_chunks_end_on_the_block_beside_a_drafter_with_a_smaller_one(torch):
    scheduler, sizes = spark("0.31.0", drafter_block=64)
    sizes.halve(5000)
    assert chunk_ends(scheduler, 9000) == [2496, 4992, 7168, 8960, 9000]


def test_a_waiting_request_starts_after_its_cache_hits(torch):
    scheduler, _ = spark("0.25.0", pool=4, caching=False)
    request = SimpleNamespace(num_tokens=100, num_computed_tokens=0)
    local_hit, remote_hit, uncached_common_prefix = 64, 16, 1
    arguments = request, 11, local_hit, remote_hit, uncached_common_prefix
    assert scheduler._mamba_block_aligned_split(*arguments) == 8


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
        ("v1/core/sched/scheduler.py", "_mamba_block_aligned_split", "_aligned_split"),
        ("v1/worker/gpu/model_runner.py", "add_requests", "admit_requests"),
    ],
)
def test_a_release_without_what_recovery_needs_is_drifted(file, old, new):
    target, path = in_memory("0.35.0"), f"vllm/{file}"
    target.data[path] = target.text(path).replace(old, new).encode()
    assert target.states(built_in("oom-isolation")) == {"oom-isolation": "drifted"}
