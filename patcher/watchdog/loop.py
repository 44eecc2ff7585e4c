"""The watchdog's rounds: read the pressure, ask the server for its models, and unload one."""

import signal
import time
from concurrent import futures
from functools import partial

from patcher.errors import CannotRun
from patcher.watchdog.llama import Router
from patcher.watchdog.log import Log
from patcher.watchdog.policy import ROUTER_THRESHOLD, Policy
from patcher.watchdog.pressure import (
    HOST_MEMORY,
    Gauge,
    Kind,
    Reading,
    Unreadable,
    nvidia_gauges,
    read_all,
)
from patcher.watchdog.server import Client, Model, NoSuchRoute, Server, ServerError, in_background
from patcher.watchdog.vllm import Vllm


class Watchdog:
    def __init__(self, gauges: list[Gauge], client: Client, policy: Policy, log: Log) -> None:
        self._gauges = gauges
        self._client = client
        self._policy = policy
        self._log = log
        self._server: Server | None = None
        self._has_reached_server = False
        self._cooldown_ends = 0.0
        self._failed_at: dict[str, float] = {}
        self._gpu_memory = _gpu_memory(gauges)

    def run(self, once: bool) -> None:
        """Watch until a signal arrives, or for one round."""
        # A source that is unreadable from the start is a bad option, which no retry mends.
        read_all(self._gauges, warn=lambda _: None)
        # As an exception, SIGTERM also ends a request that is under way.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            self._log_start()
            if once:
                self.do_round(may_wait=True)
            else:
                self._repeat_rounds()
        except KeyboardInterrupt:
            self._log.event("stop", "Stopped by a signal")

    def do_round(self, may_wait: bool = False) -> None:
        """Read the pressure and the server's models, and unload one if memory is short.

        With `may_wait`, take the time that it needs to see that a model is idle.
        """
        try:
            server = self._server or self._connect()
        finally:
            # The pressure is logged even while there is no server.
            shortage = self._read_pressure()
        if time.monotonic() < self._cooldown_ends:
            shortage = None

        # Every round asks, since the order of use is learnt while there is no pressure.
        models = server.models(self._policy.keep, under_pressure=shortage is not None)
        self._policy.check_budget(max(self._budgets().values(), default=None))
        self._log.state("server", f"Reached {server.name}")
        self._has_reached_server = True
        # The answer may have taken long, or have shown a new budget.
        shortage = shortage and self._read_pressure()
        if shortage is None:
            return

        if model := self._policy.choose(models, shortage, self._failed_at):
            self._unload(server, model, shortage)
        elif models and may_wait:
            time.sleep(self._policy.min_idle)
            self.do_round()
        else:
            self._log_spared(models)

    def _repeat_rounds(self) -> None:
        while True:
            try:
                self.do_round()
            except CannotRun as error:
                may_pass = isinstance(error, ServerError | Unreadable)
                # A server that was fit once may be restarting, or hidden by a proxy for a moment.
                if not (may_pass or self._has_reached_server):
                    raise
                if isinstance(error, NoSuchRoute) or not may_pass:
                    self._server = None
                self._log.state("error", f"{error}; trying again", str(error))
            self._log.end_round()
            time.sleep(self._policy.interval)

    def _connect(self) -> Server:
        """Find out which server answers. A router has the route /models, and vLLM has not."""
        try:
            self._server = Router(self._client, self._policy.min_idle, self._log.warn)
        except NoSuchRoute:
            self._server = Vllm(self._client, self._policy.vllm_version)
        return self._server

    def _budgets(self) -> dict[str, float]:
        """Return the share of each gauge that vLLM fills by design. A router has none."""
        if self._server is None or self._server.budget is None:
            return {}
        budgets = {gauge.name: 0.0 for gauge in self._gauges}
        return budgets | dict.fromkeys(self._gpu_memory, self._server.budget)

    def _read_pressure(self) -> Reading | None:
        """Log the pressure, and return the reading that calls for an unload, if any does."""
        readings = read_all(self._gauges, self._log.warn)
        shortage = self._policy.shortage(readings, self._budgets())
        if shortage:
            self._log.state("high", str(shortage), **_fields(shortage))
        else:
            fullest = max(readings, key=lambda reading: reading.pressure)
            self._log.state("ok", str(fullest), **_fields(fullest))
        return shortage

    def _unload(self, server: Server, model: Model, reading: Reading) -> None:
        fields = {"model": model.name, "busy": model.busy, **_fields(reading)}
        what = f"{model.name} (idle): {reading}"
        if model.busy:
            what = f"{model.name} (busy): {reading}"
        try:
            if self._policy.dry_run:
                self._log.event("dry-run", f"Would unload {what}", **fields)
                return
            self._log.event("unloading", f"Unloading {what}", **fields)
            self._failed_at[model.name] = time.monotonic()
            advice = self._wait_for_unload(server, model.name, reading)
            del self._failed_at[model.name]
            self._log.event("unloaded", f"Unloaded {model.name}. {advice}", model=model.name)
        finally:
            # A failure starts the cooldown too, since the server may have acted without answering.
            self._cooldown_ends = time.monotonic() + self._policy.cooldown

    def _wait_for_unload(self, server: Server, model: str, reading: Reading) -> str:
        """Unload a model, and keep reading meanwhile in case vLLM's requests must be aborted."""
        unload = partial(server.unload, model, self._policy.level_for(reading))
        is_forced = self._policy.forces(reading)
        pending = in_background(partial(unload, is_forced))
        while futures.wait([pending], self._policy.interval).not_done:
            try:
                shortage = self._read_pressure()
            except Unreadable as error:
                self._log.warn(str(error))
                continue
            # A router does not wait for requests, so there is nothing to abort.
            may_abort = isinstance(server, Vllm) and not is_forced
            if may_abort and shortage and self._policy.forces(shortage):
                message = f"Aborting the requests of {model}: {shortage}"
                self._log.event("aborting", message, model=model, **_fields(shortage))
                is_forced = True
                pending = in_background(partial(unload, is_forced))
        return pending.result()

    def _log_start(self) -> None:
        url = self._client.url
        kind = self._gauges[0].kind.value
        names = ", ".join(gauge.name for gauge in self._gauges)
        limits = []
        if self._policy.threshold:
            limits.append(f"threshold {self._policy.threshold:g}")
        if self._policy.min_available:
            limits.append(f"floor {self._policy.min_available}")
        if not limits:
            limits.append(f"threshold {ROUTER_THRESHOLD:g} for a router, and a floor for vLLM")
        message = f"Watching {url}; source {kind} ({names}); {', '.join(limits)}"
        threshold = self._policy.threshold or ROUTER_THRESHOLD
        self._log.event("start", message, url=url, source=kind, threshold=threshold)

    def _log_spared(self, models: list[Model]) -> None:
        names = sorted(model.name for model in models)
        reason = "no loaded model but those in --keep"
        if names:
            reason = f"busy: {', '.join(names)}"
        self._log.state("spared", f"Nothing to unload; {reason}", reason, models=names)


def _gpu_memory(gauges: list[Gauge]) -> list[str]:
    """Return the names of the gauges of which vLLM's budget is a share.

    It says nothing of a cgroup's limit, nor of the host beside a GPU with memory of its own.
    """
    names = [gauge.name for gauge in gauges if gauge.kind is not Kind.host]
    if any(gauge.name == HOST_MEMORY for gauge in gauges) and not nvidia_gauges():
        names.append(HOST_MEMORY)
    return names


def _fields(reading: Reading) -> dict[str, object]:
    return {"pressure": round(reading.pressure, 4), "used": reading.used, "total": reading.total}
