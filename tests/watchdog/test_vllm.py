import threading

import pytest

from patcher.errors import CannotRun
from patcher.watchdog.pressure import Gauge, Kind
from patcher.watchdog.server import ServerError
from tests.watchdog.watching import GIB, until


@pytest.fixture
def vllm(stage):
    stage.routes |= {
        "/version": {"version": "0.17.0"},
        "/v1/models": {"data": [{"id": "tiny"}, {"id": "alias"}]},
        "/is_sleeping": lambda: {"is_sleeping": bool(stage.asked("/sleep"))},
        "/server_info": {"vllm_config": {"model_config": {"enable_sleep_mode": True}}},
        "/sleep": b"",
    }
    return stage


def test_sleeps_once_and_waits_for_running_requests(vllm, watchdog):
    look = watchdog()
    for pressure in (0.5, 0.9, 0.9):
        look(pressure)
    assert vllm.asked("/sleep") == [{"level": "2", "mode": "wait"}]


def test_keep_holds_under_any_served_name(vllm, watchdog):
    watchdog(keep=["alias"])(0.9)
    assert vllm.asked("/sleep") == []


@pytest.mark.parametrize(
    ("route", "answer", "advice"),
    [
        ("/version", {"version": "0.16.0"}, "0.17 or later"),
        ("/version", {"version": "0.17.0rc1.dev5+g1"}, "0.17 or later"),
        ("/version", {"version": "0.1.dev20051+g487ecf187"}, "--vllm-version"),
        ("/version", {"version": "dev"}, "--vllm-version"),
        ("/is_sleeping", 404, "VLLM_SERVER_DEV_MODE=1"),
        (
            "/server_info",
            {"vllm_config": {"model_config": {"enable_sleep_mode": False}}},
            "--enable-sleep-mode",
        ),
    ],
)
def test_an_unfit_server_is_refused_before_any_pressure(vllm, watchdog, route, answer, advice):
    vllm.routes[route] = answer
    with pytest.raises(CannotRun, match=advice) as refusal:
        watchdog()(0.5)
    assert not isinstance(refusal.value, ServerError), "a refusal is not retried"


def test_a_development_build_can_be_vouched_for(vllm, watchdog):
    vllm.routes["/version"] = {"version": "dev"}
    watchdog(vllm_version="0.30")(0.9)
    assert len(vllm.asked("/sleep")) == 1


def test_an_older_server_that_took_the_port_is_not_put_to_sleep(vllm, watchdog):
    look = watchdog()
    look(0.5)
    vllm.routes["/version"] = {"version": "0.16.0"}
    with pytest.raises(CannotRun, match="or later"):
        look(0.9)
    assert vllm.asked("/sleep") == []


def with_budget(vllm, utilization, **settings):
    cache = {"gpu_memory_utilization": utilization, **settings}
    vllm.routes["/server_info"] = {"vllm_config": {"cache_config": cache}}


@pytest.mark.parametrize(
    ("kind", "budget", "floor", "pressure", "sleeps"),
    [
        (Kind.auto, 0.8, None, 0.85, False),
        (Kind.auto, 0.92, None, 0.97, False),
        (Kind.auto, 0.92, None, 0.99, True),
        (Kind.auto, 0.995, None, 0.99, False),
        (Kind.auto, None, None, 0.99, True),
        (Kind.amdgpu, None, None, 0.99, False),
        (Kind.auto, 0.8, "30G", 0.79, False),
        (Kind.auto, 0.8, "10G", 0.91, True),
    ],
)
def test_sleeps_under_the_floor_and_never_within_its_budget(
    vllm, watchdog, kind, budget, floor, pressure, sleeps
):
    with_budget(vllm, budget)
    watchdog(kind, threshold=None, min_available=floor)(pressure)
    assert bool(vllm.asked("/sleep")) is sleeps


@pytest.mark.parametrize("budget", [0.8, 0.9, None])
def test_a_threshold_within_the_budget_is_refused(vllm, watchdog, budget):
    with_budget(vllm, budget)
    with pytest.raises(CannotRun, match=r"--threshold 0\.8 is not above vLLM's own budget"):
        watchdog()(0.5)


def test_a_restart_with_a_larger_budget_is_noticed_before_a_sleep(vllm, watchdog):
    with_budget(vllm, 0.7)
    look = watchdog()
    look(0.5)
    with_budget(vllm, 0.9)
    with pytest.raises(CannotRun, match="own budget"):
        look(0.85)
    assert vllm.asked("/sleep") == []


def test_keeps_reading_while_it_waits_and_aborts_past_the_force_threshold(vllm, machine, watchdog):
    aborted = threading.Event()

    def sleep(level, mode):
        if mode == "abort":
            aborted.set()
        machine.gtt(0.97)
        aborted.wait(60)
        return b""

    vllm.routes["/sleep"] = sleep
    watchdog(force_threshold=0.95)(0.9)
    assert [fields["mode"] for fields in vllm.asked("/sleep")] == ["wait", "abort"]


def test_a_sleep_that_timed_out_can_still_be_forced(vllm, watchdog):
    vllm.routes["/sleep"] = lambda level, mode: 504 if mode == "wait" else b""
    look = watchdog(force_threshold=0.95)
    with pytest.raises(ServerError):
        look(0.9)
    for pressure in (0.9, 0.97, 0.97):
        look(pressure)
    assert [fields["mode"] for fields in vllm.asked("/sleep")] == ["wait", "abort"]


def test_the_advice_on_waking_is_in_vllms_order(vllm, watchdog, capfd):
    watchdog()(0.9)
    said = capfd.readouterr().out
    assert said.index("tags=weights") < said.index("reload_weights") < said.index("tags=kv_cache")


def test_outlives_a_passing_404(vllm, machine, watch):
    dog = watch(vllm.url)
    dog.wait("server")
    routes, vllm.routes = vllm.routes, {}
    dog.wait("error")
    vllm.routes = routes
    machine.gtt(0.99)
    until(lambda: vllm.asked("/sleep"))


@pytest.mark.parametrize("pin", ["kv_cache_memory_bytes", "num_gpu_blocks_override"])
@pytest.mark.parametrize("limit", [{"min_available": "20G"}, {"threshold": 0.85}])
def test_the_utilization_is_no_budget_where_the_kv_size_is_pinned(vllm, watchdog, pin, limit):
    with_budget(vllm, 0.92, **{pin: 4096})
    look = watchdog(Kind.auto, **{"threshold": None} | limit)
    look(0.7)
    assert not vllm.asked("/sleep")
    look(0.89)
    assert vllm.asked("/sleep")


def test_a_restart_with_a_pinned_size_is_noticed(vllm, watchdog):
    with_budget(vllm, 0.92)
    look = watchdog(Kind.auto, threshold=None, min_available="20G")
    look(0.5)
    answer, vllm.routes["/is_sleeping"] = vllm.routes["/is_sleeping"], 503
    with pytest.raises(ServerError):
        look(0.1)
    vllm.routes["/is_sleeping"] = answer
    with_budget(vllm, 0.92, kv_cache_memory_bytes=4096)
    look(0.5)
    look(0.89)
    assert vllm.asked("/sleep")


@pytest.fixture
def card(monkeypatch):
    """An NVIDIA GPU with memory of its own, which is 99% full."""
    gauges = [Gauge("gpu0", Kind.nvidia, lambda: (99 * GIB, 100 * GIB))]
    for module in ("pressure", "loop"):
        monkeypatch.setattr(f"patcher.watchdog.{module}.nvidia_gauges", lambda: gauges)


def test_the_budget_does_not_excuse_the_host_beside_a_card(vllm, watchdog, card):
    with_budget(vllm, 0.92)
    watchdog(Kind.auto, threshold=None, min_available="20G")(0.89)
    assert vllm.asked("/sleep") == [{"level": "2", "mode": "wait"}]


def test_a_pinned_size_may_fill_a_card(vllm, watchdog, card):
    with_budget(vllm, 0.92, kv_cache_memory_bytes=4096)
    watchdog(Kind.nvidia, threshold=None)(0.5)
    assert not vllm.asked("/sleep")


def test_the_budget_does_not_excuse_a_cgroup(vllm, machine, watchdog):
    with_budget(vllm, 0.92)
    machine.write("proc/self/cgroup", "0::/")
    machine.write("sys/fs/cgroup/memory.max", 20 * GIB)
    machine.write("sys/fs/cgroup/memory.current", 17 * GIB)
    machine.write("sys/fs/cgroup/memory.stat", "")
    watchdog(Kind.auto, threshold=None, min_available="4G")(0.5)
    assert vllm.asked("/sleep")
