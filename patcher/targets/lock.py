"""Make runs on one install take turns."""

import errno
import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from patcher.errors import CannotRun
from patcher.targets.installed import Install

_NO_LOCKS = (errno.ENOSYS, errno.ENOTSUP)


@contextmanager
def locked(
    install: Install, on_wait: Callable[[], None], *, shared: bool = False
) -> Iterator[None]:
    """Hold the install, after calling `on_wait` if another run has it. Readers may share it.

    The lock is on the package's folder, so it needs no write access and dies with the process.
    """
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with ExitStack() as stack:
        try:
            descriptor = os.open(install.location, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(descriptor, mode)
        except OSError as error:
            # Where there are no locks, no run can be writing.
            if not (shared and error.errno in _NO_LOCKS):
                raise CannotRun(
                    f"Cannot lock {install.location}: {error.strerror}. "
                    "It must be readable, and on a file system that supports flock."
                ) from error
        yield
