import pytest

from patcher.watchdog.log import Log
from patcher.watchdog.loop import Policy, Watchdog
from patcher.watchdog.pressure import Kind, find_source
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

    def make(force_threshold=None, cooldown=0, keep=(), dry_run=False, vllm_version=None):
        source = find_source(Kind.amdgpu, None, machine.root)
        policy = Policy(
            0.8, force_threshold, frozenset(keep), 2, cooldown, 1, vllm_version, dry_run
        )
        log = Log(as_json=False)
        dog = Watchdog(source, Client(stage.url, 5, {}), policy, log)

        def look(pressure):
            machine.gtt(pressure)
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
