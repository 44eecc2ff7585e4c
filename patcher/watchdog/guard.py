"""The guard of `patcher run`: the server's parent, which kills it when memory runs out.

The guard runs in a new Python that imports only the standard library, so that it stays small.
"""

import ctypes
import os
import resource
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from patcher.errors import LaunchRefused
from patcher.watchdog.output import write_line
from patcher.watchdog.pressure import Reading, Unreadable, format_size, host_gauges, read_all

EXIT_CODE = 98
"""`patcher run` exits with this when the guard has stopped the server."""

# The guard looks again before an allocation at this rate could reach the floor.
_BYTES_A_SECOND = 16 * 2**30
_SHORTEST_PAUSE = 0.005
_SHORTEST_PAUSE_AT_REST = 0.06
_LONGEST_PAUSE = 0.1
_NOISE = 2**23
_ALERT_SECONDS = 1
"""Memory is at rest if it has not fallen by more than `_NOISE` between two looks for this long."""

_EXIT_SECONDS = 30
"""How long the guard waits for killed processes. One that is stuck in a driver may never end."""

# What a server leaves behind gets this long to end by itself, as a `tee` does, and after SIGTERM.
_LINGER_SECONDS = 0.5
_TERM_SECONDS = 5

_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_PASSED_ON = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP} - _FAULTS
_JOB_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_TERMINAL_SIGNALS = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, *_JOB_STOPS}

# These are constants of Linux.
_SI_KERNEL = 0x80
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_MCL_CURRENT = 1
_MCL_ONFAULT = 4

_START = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import main; main()"


def check_floor(floor: int, root: Path) -> None:
    """Refuse a floor that cannot be guarded on this machine."""
    for gauge in host_gauges(root):
        try:
            total = gauge.read().total
        except Unreadable as error:
            raise LaunchRefused(f"{error}. A floor needs Linux's /proc; see --rootfs.") from error
        if floor >= total:
            raise LaunchRefused(
                f"The floor, {format_size(floor)}, is not less than all of {gauge.name}, "
                f"{format_size(total)}. Lower --min-available."
            )
    if os.getpid() != 1 and not _proc_is_ours():
        raise LaunchRefused(
            "/proc shows the processes of another PID namespace, so the guard could not find "
            "the server's. Mount this namespace's own /proc."
        )


def fork_under_guard(floor: int, root: Path) -> None:
    """Turn this process into the guard, and return in its child once the guard is watching."""
    sys.stdout.flush()
    sys.stderr.flush()
    libc = ctypes.CDLL(None)
    # The server's orphans then become the guard's children, so none escapes it.
    libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    # A blocked signal waits, across exec too, until the guard takes it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    wait_end, start_end = os.pipe()
    server = os.fork()
    if server == 0:
        # A SIGKILL cannot be passed on, so the kernel does it.
        libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        os.close(start_end)
        if not os.read(wait_end, 1):
            os._exit(LaunchRefused.exit_code)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    os.set_inheritable(start_end, True)
    arguments = [Path(__file__).parents[2], floor, root, server, start_end]
    os.execv(sys.executable, [sys.executable, "-ISB", "-c", _START, *map(str, arguments)])


def main() -> NoReturn:
    """Guard the server, given the arguments that `fork_under_guard` passes."""
    floor, root, server, start_end = sys.argv[2:]
    guard = None
    try:
        guard = _Guard(int(floor), Path(root), int(server))
        guard.run(int(start_end))
    except Exception as error:
        if guard is not None:
            with suppress(Exception):
                guard.kill_all()
        _log(f"the guard failed with {error!r}, and the server ends with it.")
        os._exit(LaunchRefused.exit_code)


class _Guard:
    def __init__(self, floor: int, root: Path, server: int) -> None:
        self._floor = floor
        self._server = server
        self._status: int | None = None
        """This is the server's wait status, once it has ended."""
        self._alert_until = 0.0
        self._warned: set[str] = set()
        # Loading weights fills the file cache, which the kernel frees before it kills anything.
        self._gauges = host_gauges(root, all_cache_is_free=True)
        self._reading = self._tightest()
        self._proc_is_ours = _proc_is_ours()
        # A script may have started a `tee`, say, before it became patcher. That is not the server.
        self._bystanders = set(_descendants()) - {server}

    def run(self, start_end: int) -> NoReturn:
        # An ignored SIGCHLD would be inherited, and would discard the server's exit code.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if self._reading.available < self._floor:
            self._stop("The server was not started.")
        _make_resident()
        os.write(start_end, b"!")
        os.close(start_end)

        while self._status is None:
            self._look()
        self._end_leftovers()
        _exit_like(self._status)

    def _look(self) -> None:
        """Wait for a signal or until the next look, and stop everything if memory is short."""
        previous = self._reading
        try:
            self._reading = self._tightest()
        except Unreadable as error:
            self._warn(str(error))
        if self._reading.available < self._floor:
            self._stop("Killed the server and all its descendants.")
        if received := signal.sigtimedwait(_PASSED_ON, self._pause(previous, self._reading)):
            self._handle(received)

    def _end_leftovers(self) -> None:
        """End the processes that the server has left, which nothing would guard from now on."""
        leftovers = self._outlasting(_LINGER_SECONDS)
        if not leftovers:
            return
        _log(
            "the command has ended, so the guard stops the processes that it left "
            f"({len(leftovers)}). A server must stay in front, as `ray start --block` does."
        )
        for process in leftovers:
            _send(process, signal.SIGTERM)
        if self._outlasting(_TERM_SECONDS):
            self._kill_until_gone()

    def _outlasting(self, seconds: float) -> list[int]:
        """Guard the server's processes for so long, and return those that are still there."""
        deadline = time.monotonic() + seconds
        while (processes := self._family()) and time.monotonic() < deadline:
            self._look()
        return processes

    def _family(self) -> list[int]:
        """Return the server's processes, as far as they can be found."""
        if not self._proc_is_ours:
            return []
        return _descendants(self._bystanders)

    def _pause(self, previous: Reading, reading: Reading) -> float:
        """Return the seconds until the next look."""
        now = time.monotonic()
        if previous.available - reading.available > _NOISE:
            self._alert_until = now + _ALERT_SECONDS
        shortest = _SHORTEST_PAUSE_AT_REST
        if now < self._alert_until:
            shortest = _SHORTEST_PAUSE
        time_to_floor = (reading.available - self._floor) / _BYTES_A_SECOND
        return min(max(time_to_floor, shortest), _LONGEST_PAUSE)

    def _tightest(self) -> Reading:
        return min(read_all(self._gauges, self._warn), key=lambda reading: reading.available)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _log(f"warning: {message}; trying again.")

    def _handle(self, received: signal.struct_siginfo) -> None:
        number = received.si_signo
        if number == signal.SIGCHLD:
            self._status = _reap().get(self._server, self._status)
        elif number in _TERMINAL_SIGNALS and received.si_code == _SI_KERNEL:
            # A terminal signals the whole job, so the server has this one already.
            if number in _JOB_STOPS:
                os.kill(os.getpid(), signal.SIGSTOP)
        elif received.si_pid != os.getpid():
            # What the guard causes itself, such as a SIGPIPE from its log, is not passed on.
            self._signal_server(number)

    def _signal_server(self, number: int) -> None:
        # Once it has ended, its PID may be another process's.
        if self._status is None:
            _send(self._server, number)

    def _stop(self, outcome: str) -> NoReturn:
        """Kill the server and its descendants, say why, and exit."""
        # The search for the rest takes milliseconds, in which the server need not go on.
        self._signal_server(signal.SIGKILL)
        self.kill_all()
        reading = self._reading
        _log(
            f"{reading.gauge} has {format_size(reading.available)} available of "
            f"{format_size(reading.total)}, under the floor of {format_size(self._floor)}. "
            f"{outcome} Lower the server's memory use, or --min-available."
        )
        self._kill_until_gone()
        os._exit(EXIT_CODE)

    def _kill_until_gone(self) -> None:
        """Kill the server's processes and wait for them, so that a restart finds memory free."""
        deadline = time.monotonic() + _EXIT_SECONDS
        while self.kill_all() and time.monotonic() < deadline:
            signal.sigtimedwait({signal.SIGCHLD}, _LONGEST_PAUSE)
            _reap()

    def kill_all(self) -> set[int]:
        """Kill the server's processes, and return those that were still there."""
        killed: set[int] = set()
        if not self._proc_is_ours:
            # This is PID 1, whose exit ends its whole namespace in any case.
            if os.getpid() == 1:
                _send(-1, signal.SIGKILL)
            return killed
        # A process may fork between the search and its death, so search until none is new.
        while found := set(self._family()) - killed:
            for process in found:
                _send(process, signal.SIGKILL)
            killed |= found
        return killed


def _proc_is_ours() -> bool:
    """Return whether /proc numbers processes as this PID namespace does."""
    return os.path.realpath("/proc/self") == f"/proc/{os.getpid()}"


def _descendants(excluded: Collection[int] = ()) -> list[int]:
    """Return every process below this one, except `excluded` and those below them."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        # A process may end while it is read.
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
            # The state and the parent follow the program's name, which may hold any character.
            parent = int(file.read(512).rpartition(b")")[2].split()[1])
            if int(name) not in excluded:
                children.setdefault(parent, []).append(int(name))
    found = [os.getpid()]
    for process in found:
        found += children.pop(process, [])
    return found[1:]


def _send(process: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(process, number)


def _reap() -> dict[int, int]:
    """Collect the children that have ended, and return the wait status of each."""
    ended = {}
    with suppress(ChildProcessError):
        while True:
            process, status = os.waitpid(-1, os.WNOHANG)
            if process == 0:
                break
            ended[process] = status
    return ended


def _exit_like(status: int) -> NoReturn:
    """End this process as the server ended: with its exit code, or by its signal."""
    if os.WIFEXITED(status):
        os._exit(os.WEXITSTATUS(status))
    number = os.WTERMSIG(status)
    # The guard's core dump would overwrite the server's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    # PID 1 survives its own signal. It reports one as a shell does.
    os._exit(128 + number)


def _make_resident() -> None:
    """Keep the guard in memory, ahead in the queue for the CPU, and safe from the OOM killer.

    Each step needs a privilege, and is left out without it. The server inherits none of them.
    """
    # The search for bystanders has already touched the pages that the search for victims needs.
    ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_ONFAULT)
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, -20)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("-1000")


def _log(message: str) -> None:
    write_line(2, f"patcher: {message}")
