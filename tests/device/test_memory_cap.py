"""memory-cap on one device. The worker's cap is 256 MiB."""

import json
import os
import pickle
import time

import pytest

pytestmark = [pytest.mark.device, pytest.mark.usefixtures("worker")]


def test_the_cap_refuses_the_first_allocation_that_would_pass_it(torch, allocate):
    allocate(252)
    with pytest.raises(torch.OutOfMemoryError):
        allocate(260)

    _held = allocate(200)
    allocate(52)
    with pytest.raises(torch.OutOfMemoryError):
        allocate(60)


def test_each_error_is_logged_and_the_first_writes_a_snapshot(
    torch, device, helper, allocate, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("TORCH_MEM_TRACE_DIR", str(tmp_path))
    helper("memory_trace").arm(device)
    for _ in range(2):
        with pytest.raises(torch.OutOfMemoryError):
            allocate(300)

    assert caplog.text.count(f"{300 << 20} bytes wanted") == 2
    assert caplog.text.count("Wrote the allocator's history") == 1
    snapshot = pickle.loads((tmp_path / f"mem-snapshot-pid{os.getpid()}.pickle").read_bytes())
    assert {"segments", "device_traces"} <= snapshot.keys()


def test_the_statistics_file_holds_the_allocators_figures(
    torch, device, helper, allocate, tmp_path, monkeypatch
):
    monkeypatch.setenv("TORCH_MEM_STATS_DIR", str(tmp_path))
    _held = allocate(64)
    helper("memory_trace").arm(device)
    file = tmp_path / f"mem-stats-pid{os.getpid()}.json"
    deadline = time.monotonic() + 30
    while not file.exists() and time.monotonic() < deadline:
        time.sleep(0.01)

    stats = json.loads(file.read_text())
    assert stats["allocated"] == 64 << 20
    assert stats["allocated"] <= stats["reserved"] <= stats["max_reserved"]
    assert stats["device_free"] < stats["device_total"] == torch.cuda.mem_get_info(device)[1]
