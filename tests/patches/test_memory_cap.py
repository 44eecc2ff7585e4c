"""memory-cap: its helpers over a stand-in for torch, and its edits on real releases."""

import __future__

import ast
import itertools
import json
import os
import runpy
import sys
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.patches.stand_ins import Anything, built_in, fake_torch, helpers_of, in_memory

WORKER = "vllm/v1/worker/gpu_worker.py"


@pytest.fixture
def torch(monkeypatch):
    for name in os.environ:
        if name.startswith("TORCH_MEM_"):
            monkeypatch.delenv(name)
    with helpers_of("memory-cap", {"torch": fake_torch()}):
        yield sys.modules["torch"]


@pytest.fixture
def cap(torch):
    return import_module("vllm._patcher.memory_cap")


@pytest.fixture
def trace(torch):
    return import_module("vllm._patcher.memory_trace")


def worker(utilization=0.5, pin=None):
    cache = SimpleNamespace(gpu_memory_utilization=utilization, kv_cache_memory_bytes=pin)
    return SimpleNamespace(device="cuda:1", cache_config=cache)


def device_calls(target, torch, **helpers):
    """Run the file's own `init_device` as the second local rank, until it checks the dtype."""
    classes = ast.parse(target.read(WORKER)).body
    methods = next(node for node in classes if getattr(node, "name", "") == "Worker").body
    method = next(node for node in methods if getattr(node, "name", "") == "init_device")
    method.decorator_list = []
    platform, calls = mock.Mock(), []
    platform.logical_device_id_to_visible_device_id = lambda index: index
    platform.check_if_supports_dtype.side_effect = StopIteration
    platform.set_device = torch.accelerator.set_device_index = calls.append
    torch.cuda.set_per_process_memory_fraction = lambda *arguments: calls.append(arguments)
    torch.device, torch.accelerator.device_count = str, lambda: 2
    self = mock.MagicMock(local_rank=1, cache_config=worker().cache_config)
    self.device_config.device_type = self.device_config.device.type = "cuda"
    self.parallel_config.get_local_gpu_index = lambda rank: rank
    self.parallel_config.assigned_physical_gpu_ids = None
    self.parallel_config.distributed_executor_backend = "ray"
    scope = Anything(torch=torch, current_platform=platform, **helpers)
    exec(compile(ast.Module([method], []), WORKER, "exec"), scope)
    with pytest.raises(StopIteration):
        scope["init_device"](self)
    return calls


@pytest.mark.parametrize("version", ["0.11.0", "0.35.0"])
def test_the_worker_sets_the_cap_once_on_the_device_that_it_selected(
    version, torch, cap, monkeypatch
):
    target = in_memory(version)
    monkeypatch.setenv("TORCH_MEM_FRACTION", "0.8")
    assert device_calls(target, torch, memory_cap=cap) == ["cuda:1"]

    target.apply(built_in("memory-cap"))
    assert device_calls(target, torch, memory_cap=cap) == ["cuda:1", (0.8, "cuda:1")]

    monkeypatch.setenv("TORCH_MEM_FRACTION", "80%")
    with pytest.raises(ValueError, match="TORCH_MEM_FRACTION='80%'"):
        device_calls(target, torch, memory_cap=cap)


def copied_to_ray_workers(site, monkeypatch, tmp_path):
    """Run the release's own `get_env_vars_to_copy`, and return the names that it lists."""
    envs = mock.Mock(
        VLLM_CONFIG_ROOT=str(tmp_path),
        VLLM_RAY_EXTRA_ENV_VAR_PREFIXES_TO_COPY="",
        VLLM_RAY_EXTRA_ENV_VARS_TO_COPY="",
        environment_variables={},
    )
    monkeypatch.setitem(sys.modules, "vllm.envs", envs)
    monkeypatch.setitem(sys.modules, "vllm.logger", mock.Mock())
    module = runpy.run_path(str(site / "vllm/ray/ray_env.py"))
    return module["get_env_vars_to_copy"](additional_vars={"OF_THE_PLATFORM"})


@pytest.mark.parametrize("version", ["0.11.0", "0.18.0"])
def test_ray_passes_on_the_variables_that_have_a_value(
    version, release, cli, torch, monkeypatch, tmp_path
):
    site = release(version)
    monkeypatch.setenv("TORCH_MEM_FRACTION", "0.8")
    monkeypatch.setenv("TORCH_MEM_STATS_DIR", "/stats")
    monkeypatch.setenv("TORCH_MEM_TRACE_DIR", "")
    before = copied_to_ray_workers(site, monkeypatch, tmp_path)
    assert cli("apply", "memory-cap", "--target", site).code == 0
    after = copied_to_ray_workers(site, monkeypatch, tmp_path)
    assert after ^ before == {"TORCH_MEM_FRACTION", "TORCH_MEM_STATS_DIR"}


@pytest.mark.parametrize("path", ["vllm/new.py", "vllm/v1/worker/extensible_kv_cache.py"])
@pytest.mark.parametrize("version", [pytest.param("0.35.0", marks=pytest.mark.releases), "0.36.0"])
def test_a_new_caller_that_could_lift_the_cap_is_drift(version, path):
    target = in_memory(version)
    call = b"torch.cuda.memory.set_per_process_memory_fraction(1.0)\n"
    target.data[path] = target.data.get(path, b"") + call
    (outcome,) = target.plan(built_in("memory-cap")).outcomes
    assert outcome.state == "drifted"
    assert "another caller could lift the cap" in outcome.detail


@pytest.mark.releases
@pytest.mark.parametrize("version", ["0.16.0", "0.31.0", "0.35.0"])
def test_every_selection_of_the_memory_patches_applies(version):
    patches = [built_in(name) for name in ("memory-cap", "oom-isolation", "pinned-kv-profiling")]
    for count in (1, 2, 3):
        for selection in itertools.combinations(patches, count):
            target = in_memory(version)
            target.apply(*selection)
            assert list(target.states(*selection).values()) == ["applied"] * count


@pytest.mark.parametrize("text", [None, "", " "])
def test_without_a_value_nothing_changes(text, torch, cap, trace, monkeypatch):
    if text is not None:
        monkeypatch.setenv("TORCH_MEM_FRACTION", text)
    unset = worker(utilization=None)
    cap.arm(unset)
    trace.arm(unset.device)
    assert (torch.mock_calls, unset) == ([], worker(utilization=None))
    assert (cap.clamp(1.0), cap.plan_factors(), cap.extensible_cache_objection()) == (1.0, {}, None)


@pytest.mark.parametrize("text", ["0", "-0.5", "1.01", "85", "nan", "inf", "0,85", "high"])
def test_a_bad_cap_is_refused_by_name(text, torch, cap, monkeypatch):
    monkeypatch.setenv("TORCH_MEM_FRACTION", text)
    with pytest.raises(ValueError, match=r"TORCH_MEM_FRACTION=.* is not a number in \(0, 1\]"):
        cap.arm(worker())
    assert torch.mock_calls == []


@pytest.mark.parametrize("utilization", [0.8, 0.9])
def test_the_cap_must_be_above_the_budget_unless_the_size_is_pinned(utilization, cap, monkeypatch):
    monkeypatch.setenv("TORCH_MEM_FRACTION", "0.8")
    with pytest.raises(ValueError, match=f"=0.8 is not above gpu_memory_utilization={utilization}"):
        cap.arm(worker(utilization))
    pinned = worker(utilization, pin=1 << 30)
    cap.arm(pinned)
    assert pinned.memory_cap == 0.8


def test_an_unset_budget_goes_below_the_cap_and_stays_there(cap, monkeypatch):
    monkeypatch.setenv("TORCH_MEM_FRACTION", "0.5")
    unset = worker(utilization=None)
    cap.arm(unset)
    cap.arm(unset)
    assert unset.cache_config.gpu_memory_utilization == 0.46


def test_vllm_may_lower_the_cap_and_not_raise_it(cap, monkeypatch):
    monkeypatch.setenv("TORCH_MEM_FRACTION", "0.6")
    assert [cap.clamp(fraction) for fraction in (0.4, 0.98, 1.0)] == [0.4, 0.6, 0.6]


def test_each_error_is_logged_and_the_first_is_dumped(torch, trace, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("TORCH_MEM_TRACE_DIR", str(tmp_path / "new"))
    monkeypatch.setenv("TORCH_MEM_TRACE_ENTRIES", "50")
    trace.arm("cuda:1")
    trace.arm("cuda:1")
    (((observe,), _),) = torch._C._cuda_attach_out_of_memory_observer.call_args_list
    observe(1, 300, 1000, 20)
    observe(1, 400, 1000, 20)

    torch.cuda.memory._record_memory_history.assert_called_once_with(max_entries=50)
    snapshot = tmp_path / "new" / f"mem-snapshot-pid{os.getpid()}.pickle"
    torch.cuda.memory._dump_snapshot.assert_called_once_with(str(snapshot))
    assert "400 bytes wanted, 20 free" in caplog.text
    assert caplog.text.count("Stack (most recent call last)") == 2


def test_a_trace_that_cannot_be_made_stops_nothing(torch, trace, monkeypatch, caplog):
    monkeypatch.setenv("TORCH_MEM_TRACE_DIR", str(Path(__file__, "not a folder")))
    trace.arm("cuda:0")
    torch._C._cuda_attach_out_of_memory_observer.call_args.args[0](0, 1, 1, 1)
    assert "Could not write" in caplog.text

    torch.cuda.memory._record_memory_history.side_effect = RuntimeError("not with this backend")
    trace.arm("cuda:1")
    assert "TORCH_MEM_TRACE_DIR has no effect" in caplog.text


def test_statistics_are_rewritten_and_outlive_a_failure(
    torch, trace, monkeypatch, tmp_path, caplog
):
    monkeypatch.setenv("TORCH_MEM_STATS_DIR", str(tmp_path))
    monkeypatch.setenv("TORCH_MEM_STATS_INTERVAL", "2.5")
    torch.cuda.mem_get_info.side_effect = [(9, 10), OSError("full"), OSError("full"), (4, 10)]
    torch.cuda.memory_allocated.return_value = 1
    torch.cuda.memory_reserved.return_value = 2
    torch.cuda.max_memory_reserved.return_value = 3
    trace.time = mock.Mock(time=lambda: 99.0, sleep=mock.Mock(side_effect=[0, 0, 0, SystemExit]))
    trace.threading = mock.Mock()
    trace.arm("cuda:1")
    thread = trace.threading.Thread.call_args.kwargs
    with pytest.raises(SystemExit):
        thread["target"](*thread["args"])

    (file,) = tmp_path.iterdir()
    assert file.name == f"mem-stats-pid{os.getpid()}.json"
    assert json.loads(file.read_text()) == {
        "pid": os.getpid(),
        "ts": 99.0,
        "allocated": 1,
        "reserved": 2,
        "max_reserved": 3,
        "device_free": 4,
        "device_total": 10,
    }
    trace.time.sleep.assert_called_with(2.5)
    assert caplog.text.count("Could not write") == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [("TRACE_ENTRIES", "1.5"), ("TRACE_ENTRIES", "0"), ("STATS_INTERVAL", "nan")],
)
def test_a_bad_number_is_refused_by_name(name, text, trace, monkeypatch, tmp_path):
    monkeypatch.setenv(f"TORCH_MEM_{name[:5]}_DIR", str(tmp_path))
    monkeypatch.setenv(f"TORCH_MEM_{name}", text)
    with pytest.raises(ValueError, match=f"TORCH_MEM_{name}='{text}' is not a positive"):
        trace.arm("cuda:0")


def leave_a_pool_of_sleep_mode(target, torch, cap, segments):
    """Run the release's own allocator on a pool that ends with these (size, bytes in use)."""
    path = "vllm/device_allocator/cumem.py"
    scope = Anything(torch=torch, memory_cap=cap, contextmanager=contextmanager, os=os)
    classes = ast.parse(target.read(path)).body
    source = next(node for node in classes if getattr(node, "name", "") == "CuMemAllocator")
    source.bases = []
    lazy_annotations = __future__.annotations.compiler_flag
    exec(compile(ast.Module([source], []), path, "exec", lazy_annotations), scope)

    snapshot = []
    for address, (size, in_use) in enumerate(segments):
        snapshot.append({"address": address, "total_size": size, "allocated_size": in_use})
    pool = SimpleNamespace(snapshot=lambda: snapshot)
    torch.cuda.memory.MemPool.return_value = pool
    scope["use_memory_pool_with_allocator"] = lambda *callbacks: nullcontext((pool, None))
    allocator = scope["CuMemAllocator"]()
    with allocator.use_memory_pool("weights"):
        for address in range(len(segments)):
            allocator.pointer_to_data[address] = mock.MagicMock(is_asleep=False)
    return sorted(allocator.pointer_to_data)


@pytest.mark.parametrize("version", ["0.11.0", "0.36.0"])
@pytest.mark.parametrize(("fraction", "limit"), [("0.5", 0.7), ("0.9", 0.999)])
def test_what_sleep_mode_has_unmapped_no_longer_counts_against_the_cap(
    version, fraction, limit, torch, cap, monkeypatch
):
    target = in_memory(version)
    target.apply(built_in("memory-cap"))
    monkeypatch.setenv("TORCH_MEM_FRACTION", fraction)
    torch.cuda.mem_get_info.return_value = 0, 1000
    cap.arm(worker(utilization=0.4))

    still_mapped = leave_a_pool_of_sleep_mode(target, torch, cap, [(150, 0), (300, 1), (50, 0)])
    assert still_mapped == [1]
    assert torch.cuda.set_per_process_memory_fraction.call_args.args[0] == pytest.approx(limit)


def test_sleep_mode_sets_no_limit_where_there_is_no_cap(torch, cap):
    cap.arm(worker())
    cap.allow_for_unmapped(100)
    assert torch.cuda.mock_calls == []
