import pytest

from patcher.watchdog.log import Log
from patcher.watchdog.loop import Watchdog
from patcher.watchdog.policy import Policy
from patcher.watchdog.pressure import Kind, find_gauges
from patcher.watchdog.server import Client
from tests.watchdog.stage import Stage, StagedRouter
from tests.watchdog.watching import Machine, Watch


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path / "machine")
    machine.gtt(0.5)
    return machine


@pytest.fixture
def stage():
    with Stage() as stage:
        yield stage
        stage.shutdown()


@pytest.fixture
def router(stage):
    return StagedRouter(stage)


@pytest.fixture
def watchdog(machine, stage):
    """Makes a watchdog of the stage, and returns a function: one round at a given pressure."""

    def make(kind=Kind.amdgpu, keep=(), **options):
        source = find_gauges(kind, None, machine.root)
        usual = {"threshold": 0.8, "cooldown": 0, "min_idle": 0, "interval": 0.01}
        policy = Policy(keep=frozenset(keep), **usual | options)
        log = Log(as_json=False)
        dog = Watchdog(source, Client(stage.url, 5, {}), policy, log)

        def look(pressure):
            machine.gtt(pressure)
            machine.meminfo(pressure)
            dog.do_round()
            log.end_round()

        return look

    return make


@pytest.fixture
def watch(machine):
    """Starts `patcher watch` as a process."""
    started = []

    def start(url, *options, **environ):
        started.append(Watch(machine, url, *options, **environ))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.wait()
