import pytest

from patcher.errors import CannotRun
from patcher.watchdog.server import ServerError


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
    assert vllm.asked("/sleep") == [{"level": "1", "mode": "wait"}]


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
