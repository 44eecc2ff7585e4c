import errno
import fcntl
import threading

import pytest

from patcher.errors import CannotRun
from tests.targets.trees import identities


def never():
    pytest.fail("there was no need to wait")


@pytest.mark.parametrize(("first", "second"), [(False, False), (False, True), (True, False)])
def test_a_writer_takes_turns_with_any_other_run(install, first, second):
    waiting, events = threading.Event(), []

    def other_run():
        with install.locked(waiting.set, shared=second):
            events.append("second")

    thread = threading.Thread(target=other_run)
    with install.locked(never, shared=first):
        thread.start()
        assert waiting.wait(10)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


def test_readers_share_the_lock_and_it_leaves_no_trace(site, install):
    before = identities(site)
    with install.locked(never, shared=True), install.locked(never, shared=True):
        assert identities(site) == before


def test_a_file_system_without_locks_can_be_read_but_not_written(install, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with install.locked(never, shared=True):
        assert install.read("vllm/core.py")
    with pytest.raises(CannotRun, match="supports flock"), install.locked(never, shared=False):
        pass
