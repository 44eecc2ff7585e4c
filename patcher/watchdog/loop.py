"""The watchdog's rounds: read the pressure, ask the server for its models, and unload one."""

import math
import signal
import time
from dataclasses import dataclass

from patcher.errors import CannotRun
from patcher.watchdog.llama import Router
from patcher.watchdog.log import Log
from patcher.watchdog.pressure import Kind, Reading, Source, Unreadable
from patcher.watchdog.server import Client, Model, NoSuchRoute, Server, ServerError, check_seconds
from patcher.watchdog.vllm import Vllm


@dataclass(frozen=True)
class Policy:
    """When and how to unload. Each field is the option of `patcher watch` with that name."""

    threshold: float
    force_threshold: float | None = None
    keep: frozenset[str] = frozenset()
    interval: float = 2
    cooldown: float = 10
    sleep_level: int | None = None
    vllm_version: str | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        check_seconds("--interval", self.interval)
        if not 0 < self.threshold < 1:
            raise CannotRun(
                f"--threshold takes a fraction between 0 and 1, like 0.8, not {self.threshold:g}."
            )
        if self.force_threshold is not None and not self.threshold < self.force_threshold < 1:
            raise CannotRun(
                f"--force-threshold takes a fraction between --threshold ({self.threshold:g}) "
                f"and 1, not {self.force_threshold:g}."
            )
        if not 0 <= self.cooldown < math.inf:
            raise CannotRun(f"--cooldown takes seconds, 0 or more, not {self.cooldown:g}.")

    def choose(self, models: list[Model], pressure: float) -> Model | None:
        """Return the idle model used longest ago. Past the force threshold a busy one will do."""
        if self.force_threshold is None or pressure <= self.force_threshold:
            models = [model for model in models if not model.busy]
        return min(models, key=lambda m: (m.busy, m.last_used, m.name), default=None)


class Watchdog:
    def __init__(self, source: Source, client: Client, policy: Policy, log: Log) -> None:
        self._source = source
        self._client = client
        self._policy = policy
        self._log = log
        self._server: Server | None = None
        self._cooldown_ends = 0.0

    def run(self, once: bool) -> None:
        """Watch until a signal arrives, or for one round."""
        # A source that is unreadable from the start is a bad option, which no retry mends.
        self._source.read()
        # As an exception, SIGTERM also ends a request that is under way.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            self._log_start()
            if once:
                self.do_round()
            else:
                self._repeat_rounds()
        except KeyboardInterrupt:
            self._log.event("stop", "Stopped by a signal")

    def do_round(self) -> None:
        """Read the pressure and the server's models, and unload one if memory is short."""
        reading = self._source.read()
        is_high = reading.pressure > self._policy.threshold
        if is_high:
            self._log.state("high", str(reading), **_fields(reading))
        else:
            self._log.state("ok", str(reading), **_fields(reading))
        must_unload = is_high and time.monotonic() >= self._cooldown_ends

        self._server = self._server or self._connect()
        # Every round asks, since the order of use is learnt while there is no pressure.
        models = self._server.models(self._policy.keep, must_unload)
        self._log.state("server", f"Reached {self._server.name}")
        if not must_unload:
            return
        if model := self._policy.choose(models, reading.pressure):
            self._unload(self._server, model, reading)
        else:
            self._log_spared(models)

    def _repeat_rounds(self) -> None:
        while True:
            try:
                self.do_round()
            except (ServerError, Unreadable) as error:
                self._log.state("error", f"{error}; trying again", str(error))
            self._log.end_round()
            time.sleep(self._policy.interval)

    def _connect(self) -> Server:
        """Return the server that answers. A router has the route /models, and vLLM has not."""
        try:
            self._client.send("GET", "/models")
        except NoSuchRoute:
            return Vllm(self._client, self._sleep_level(), self._policy.vllm_version)
        return Router(self._client, self._log.warn)

    def _sleep_level(self) -> int:
        if self._policy.sleep_level:
            return self._policy.sleep_level
        # Level 1 moves the weights to host memory, which helps only a GPU with memory of its own.
        if self._source.kind is Kind.nvidia:
            return 1
        return 2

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
            advice = server.unload(model.name)
            self._log.event("unloaded", f"Unloaded {model.name}. {advice}", model=model.name)
        finally:
            # A failure starts the cooldown too, since the server may have acted without answering.
            self._cooldown_ends = time.monotonic() + self._policy.cooldown

    def _log_start(self) -> None:
        url = self._client.url
        threshold = self._policy.threshold
        message = f"Watching {url}; source {self._source}; threshold {threshold:g}"
        kind = self._source.kind.value
        self._log.event("start", message, url=url, source=kind, threshold=threshold)

    def _log_spared(self, models: list[Model]) -> None:
        names = sorted(model.name for model in models)
        reason = "no loaded model but those in --keep"
        if names:
            reason = f"busy: {', '.join(names)}"
        self._log.state("spared", f"Nothing to unload; {reason}", reason, models=names)


def _fields(reading: Reading) -> dict[str, object]:
    return {"pressure": round(reading.pressure, 4), "used": reading.used, "total": reading.total}
