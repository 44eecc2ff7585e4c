"""The choice of a model, against a scripted router. test_llama_server.py has the real one."""

import time
from types import SimpleNamespace

import pytest

from patcher.watchdog import llama
from patcher.watchdog.server import ServerError

LOW, HIGH, CRITICAL = 0.5, 0.85, 0.97


def test_unloads_in_the_order_of_use_and_only_above_the_threshold(router, watchdog):
    look = watchdog()
    for model in "abc":
        router.load(model)
    for model in "abcacb":
        router.use(model)
        look(0.8)
    assert router.unloaded == []
    for _ in range(4):
        look(HIGH)
    assert router.unloaded == ["a", "c", "b"]


def test_with_no_history_a_model_that_was_never_used_goes_first(router, watchdog):
    router.load("a")
    router.load("b")
    router.use("a")
    watchdog()(HIGH)
    assert router.unloaded == ["b"]


def test_the_servers_own_last_used_is_taken_and_saves_the_polls(router, stage, watchdog):
    router.load("a", last_used=200)
    router.load("b", last_used=100)
    look = watchdog()
    look(LOW)
    assert stage.asked("/slots") == []
    look(HIGH)
    assert router.unloaded == ["b"]


def test_a_busy_model_is_spared_up_to_the_force_threshold(router, watchdog, capfd):
    router.load("a", last_used=100)
    router.load("b", last_used=200)
    router.busy.add("a")
    look = watchdog(force_threshold=0.95)
    look(CRITICAL)
    look(HIGH)
    assert router.unloaded == ["b"]
    assert "Nothing to unload; busy: a" in capfd.readouterr().out
    look(CRITICAL)
    assert router.unloaded == ["b", "a"]


def test_a_model_just_loaded_or_used_is_spared_for_a_round(router, watchdog):
    look = watchdog()
    look(HIGH)
    router.load("a")
    look(HIGH)
    router.use("a")
    look(HIGH)
    assert router.unloaded == []
    look(HIGH)
    assert router.unloaded == ["a"]


def test_keep_takes_names_and_aliases_and_doubts_others(router, watchdog, capfd):
    router.load("a")
    router.load("b")
    watchdog(keep=["a", "B", "typo"], force_threshold=0.95)(CRITICAL)
    assert router.unloaded == []
    assert "--keep typo: the server has no such model" in capfd.readouterr().out


def test_only_loaded_models_are_polled_and_never_with_autoload(router, stage, watchdog):
    for state in ("unloaded", "loading", "sleeping", "loaded"):
        router.load(state, value=state)
    watchdog()(HIGH)
    assert stage.asked("/slots") == [{"model": "loaded", "autoload": "false"}]
    assert router.unloaded == ["loaded"]


@pytest.mark.parametrize(("seconds", "polls"), [("60", 0), ("-1", 1)])
def test_a_model_with_an_idle_timer_is_left_in_peace(router, stage, watchdog, seconds, polls):
    router.load("a", args=["llama-server", "--sleep-idle-seconds", seconds])
    watchdog()(LOW)
    assert len(stage.asked("/slots")) == polls


@pytest.mark.parametrize("answer", [501, 500, 401, b"<html>", [{"id": 0}]])
def test_a_model_that_cannot_be_polled_counts_as_busy(router, stage, watchdog, capfd, answer):
    router.load("a")
    stage.routes["/slots"] = answer
    look = watchdog()
    look(HIGH)
    look(HIGH)
    assert router.unloaded == []
    assert capfd.readouterr().out.count("counts as busy") == 1


def test_last_used_alone_is_enough(router, stage, watchdog):
    router.load("a", last_used=100)
    del stage.routes["/slots"]
    look = watchdog()
    look(LOW)
    router.load("a", last_used=101)
    look(HIGH)
    assert router.unloaded == []
    look(HIGH)
    assert router.unloaded == ["a"]


def test_cooldown_and_dry_run(router, watchdog, capfd):
    router.load("a")
    router.load("b")
    watchdog(dry_run=True)(HIGH)
    assert router.unloaded == []
    assert "Would unload a (idle): card0 is at 85.0% of 100.0 GiB" in capfd.readouterr().out
    look = watchdog(cooldown=60)
    look(HIGH)
    look(HIGH)
    assert router.unloaded == ["a"]


def test_an_unload_that_never_ends_is_not_called_done(router, stage, watchdog, monkeypatch):
    monkeypatch.setattr(llama, "UNLOAD_SECONDS", 0.15)
    router.load("a")
    stage.routes["/models/unload"] = {"success": True}
    with pytest.raises(ServerError, match="a is still loaded"):
        watchdog()(HIGH)


@pytest.mark.parametrize(
    ("then", "answer"), [({"value": "unloaded"}, 400), ({"args": ["--port", "2"]}, 200)]
)
def test_a_model_that_stopped_first_or_came_back_at_once(
    router, stage, watchdog, capfd, then, answer
):
    router.load("a", args=["--port", "1"])
    stage.routes["/models/unload"] = lambda model: router.load(model, **then) or answer
    watchdog()(HIGH)
    assert "Unloaded a." in capfd.readouterr().out


@pytest.fixture
def clock(monkeypatch):
    """A list whose one item is the time."""
    now = [time.monotonic()]
    monkeypatch.setattr(llama, "time", SimpleNamespace(monotonic=lambda: now[0], sleep=time.sleep))
    return now


@pytest.mark.parametrize("args", [[], ["--sleep-idle-seconds", "600"]], ids=["polled", "unpolled"])
def test_a_model_must_be_seen_idle_for_a_while(router, watchdog, clock, args):
    router.load("a", args=args)
    look = watchdog(min_idle=3)
    look(LOW)
    clock[0] += 100
    router.use("a")
    for _ in range(3):
        look(HIGH)
        clock[0] += 1.1
    assert router.unloaded == []
    look(HIGH)
    assert router.unloaded == ["a"]


def test_a_model_that_will_not_unload_goes_to_the_back(router, stage, watchdog):
    router.load("a")
    router.load("b")
    unload = stage.routes["/models/unload"]
    stage.routes["/models/unload"] = lambda model: 500 if model == "a" else unload(model)
    look = watchdog()
    with pytest.raises(ServerError, match="status 500"):
        look(HIGH)
    look(HIGH)
    assert router.unloaded == ["a", "b"]


def test_a_floor_takes_the_place_of_the_default_threshold(router, watchdog):
    router.load("a")
    look = watchdog(threshold=None, min_available="10G")
    look(HIGH)
    assert router.unloaded == []
    look(CRITICAL)
    assert router.unloaded == ["a"]
