"""The watch itself: read the pressure, look at the server, unload one model, and again."""

import time
from collections.abc import Callable
from typing import NoReturn

from patcher.watchdog.client import Client, ServerError, StatusError
from patcher.watchdog.llama import Router
from patcher.watchdog.log import Log
from patcher.watchdog.policy import Policy
from patcher.watchdog.pressure import Reading, Source, Unreadable
from patcher.watchdog.server import Model, Server
from patcher.watchdog.vllm import Engine


def connect(client: Client, sleep_level: int, vllm_version: str | None) -> Server:
    """Whichever server answers: a router has /models, and vLLM has not."""
    try:
        client.send("GET", "/models")
    except StatusError as error:
        if not error.no_such_route:
            raise
        return Engine(client, sleep_level, vllm_version)
    return Router(client)


class Watchdog:
    def __init__(
        self, source: Source, connect: Callable[[], Server], policy: Policy, log: Log
    ) -> None:
        self._source = source
        self._connect = connect
        self._policy = policy
        self._log = log
        self._server: Server | None = None
        self._quiet_until = 0.0

    def forever(self, interval: float) -> NoReturn:
        while True:
            try:
                self.once()
            except (ServerError, Unreadable) as error:
                self._log.condition("error", f"{error}; trying again", str(error))
            self._log.end_round()
            time.sleep(interval)

    def once(self) -> None:
        reading = self._source.read()
        high = reading.pressure > self._policy.threshold
        self._log.condition("high" if high else "ok", str(reading), **_fields(reading))
        pressed = high and time.monotonic() >= self._quiet_until
        self._server = self._server or self._connect()
        # Look in every round: the order of use is learnt while there is no pressure.
        look = self._server.look(self._policy.keep, pressed)
        self._log.condition("server", f"Reached {self._server.name}")
        for warning in look.warnings:
            self._log.condition("warning", warning, warning)
        if not pressed:
            return
        if model := self._policy.choose(look.models, reading.pressure):
            self._unload(self._server, model, reading)
        else:
            busy = sorted(model.name for model in look.models)
            why = f"busy: {', '.join(busy)}" if busy else "no loaded model but those in --keep"
            self._log.condition("spared", f"Nothing to unload; {why}", why, models=busy)

    def _unload(self, server: Server, model: Model, reading: Reading) -> None:
        fields = {"model": model.name, "busy": model.busy, **_fields(reading)}
        what = f"{model.name} ({'busy' if model.busy else 'idle'}): {reading}"
        try:
            if self._policy.dry_run:
                self._log.event("dry-run", f"Would unload {what}", **fields)
                return
            self._log.event("unloading", f"Unloading {what}", **fields)
            advice = server.unload(model.name)
            self._log.event("unloaded", f"Unloaded {model.name}. {advice}", model=model.name)
        finally:
            # After a failure too: the server may have acted on a request that it did not answer.
            self._quiet_until = time.monotonic() + self._policy.cooldown


def _fields(reading: Reading) -> dict[str, object]:
    return {"pressure": round(reading.pressure, 4), "used": reading.used, "total": reading.total}
