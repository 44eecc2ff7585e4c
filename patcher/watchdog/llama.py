"""A llama.cpp router: which of its models was used when, and how to unload one."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass

from pydantic import BaseModel, TypeAdapter

from patcher.watchdog.client import Client, ServerError, StatusError
from patcher.watchdog.server import Look, Model

UNLOAD_SECONDS = 30.0
"""The router kills a model that has not stopped after 10 s."""


class _Status(BaseModel):
    value: str
    args: tuple[str, ...] = ()
    last_used: float | None = None


class _Entry(BaseModel):
    id: str
    aliases: tuple[str, ...] = ()
    status: _Status

    @property
    def names(self) -> set[str]:
        return {self.id, *self.aliases}

    @property
    def sleeps_when_idle(self) -> bool:
        return bool(re.search(r"--sleep-idle-seconds[ =]\d", " ".join(self.status.args)))


class _Listing(BaseModel):
    data: list[_Entry]


class _Slot(BaseModel):
    is_processing: bool
    id_task: int = -1


_LISTING = TypeAdapter(_Listing)
_SLOTS = TypeAdapter(list[_Slot])


@dataclass(frozen=True)
class _Activity:
    progress: float
    """Moves with every request, and is 0 before the first."""
    busy: bool


@dataclass(frozen=True)
class _Use:
    """What the previous look knew of a loaded model."""

    status: _Status
    progress: float | None
    at: float


class Router:
    name = "a llama.cpp router"

    def __init__(self, client: Client) -> None:
        self._client = client
        self._uses: dict[str, _Use] | None = None

    def look(self, keep: Collection[str], pressed: bool) -> Look:
        entries = self._entries()
        known = {name for entry in entries for name in entry.names}
        warnings = [f"--keep {name}: the server has no such model" for name in set(keep) - known]
        # A sleeping model holds no weights, and a poll would wake it.
        loaded = [e for e in entries if e.status.value == "loaded" and e.names.isdisjoint(keep)]
        dated = all(entry.status.last_used is not None for entry in loaded)
        now = time.monotonic()
        uses, models = {}, []
        for entry in loaded:
            wanted = pressed or not (dated or entry.sleeps_when_idle)
            activity = self._poll(entry, warnings) if wanted else None
            use = uses[entry.id] = self._use(entry, activity, now)
            # A model used since the previous look may be between two requests of one client.
            busy = activity is None or activity.busy or use.at == now
            models.append(Model(entry.id, entry.status.last_used or 0 if dated else use.at, busy))
        self._uses = uses
        return Look(tuple(models), tuple(warnings))

    def unload(self, model: str) -> str:
        process = self._process(model)
        try:
            self._client.send("POST", "/models/unload", body={"model": model})
        except StatusError:
            # The router answers 400 for a model that has stopped in the meantime.
            if self._process(model) is not None:
                raise
        deadline = time.monotonic() + UNLOAD_SECONDS
        while process is not None and self._process(model) == process:
            if time.monotonic() > deadline:
                raise ServerError(f"{model} is still loaded {UNLOAD_SECONDS:g} s after its unload")
            time.sleep(0.1)
        return "The router loads it again on demand."

    def _entries(self) -> list[_Entry]:
        return self._client.get("/models", _LISTING).data

    def _process(self, model: str) -> tuple[str, ...] | None:
        """A loaded model's command line. Its port tells one process from the next."""
        for entry in self._entries():
            if entry.id == model and entry.status.value == "loaded":
                return entry.status.args
        return None

    def _use(self, entry: _Entry, activity: _Activity | None, now: float) -> _Use:
        progress = activity.progress if activity else None
        if self._uses is None:
            # Of the time before the first look, all that shows is whether there was a request.
            at = now if activity and activity.busy else now - (1 if progress else 2)
            return _Use(entry.status, progress, at)
        before = self._uses.get(entry.id)
        if before is None or before.status != entry.status:
            return _Use(entry.status, progress, now)
        if activity is None:
            return before
        used = activity.busy or before.progress not in (None, progress)
        return _Use(entry.status, progress, now if used else before.at)

    def _poll(self, entry: _Entry, warnings: list[str]) -> _Activity | None:
        """What a model is doing, or None and a warning."""
        if entry.sleeps_when_idle:
            warnings.append(f"While memory is short, polling {entry.id} resets its idle timer")
        # Without autoload=false, a poll would load a model that has just been unloaded.
        query = {"model": entry.id, "autoload": "false"}
        for read in (self._slots, self._metrics):
            try:
                return read(query)
            except ServerError as error:
                if not (isinstance(error, StatusError) and error.no_such_route):
                    warnings.append(f"{entry.id} counts as busy: {error}")
                    return None
        blind = f"{entry.id} has neither --slots nor --metrics"
        if entry.status.last_used is None:
            warnings.append(f"{blind}, so it counts as busy")
            return None
        warnings.append(f"{blind}, so it counts as idle while its last_used stands still")
        return _Activity(entry.status.last_used, busy=False)

    def _slots(self, query: dict[str, str]) -> _Activity:
        slots = self._client.get("/slots", _SLOTS, query)
        latest = max((slot.id_task for slot in slots), default=-1)
        return _Activity(latest + 1, any(slot.is_processing for slot in slots))

    def _metrics(self, query: dict[str, str]) -> _Activity:
        text = self._client.send("GET", "/metrics", query).decode(errors="replace")
        values = dict(re.findall(r"^llamacpp:(\w+) (\d+(?:\.\d+)?(?:e\+\d+)?)$", text, re.M))
        if "requests_processing" not in values:
            raise ServerError(f"GET {self._client.url}/metrics: no llamacpp:requests_processing")
        counters = ("n_decode_total", "prompt_tokens_total", "tokens_predicted_total")
        progress = sum(float(values.get(name, 0)) for name in counters)
        return _Activity(progress, float(values["requests_processing"]) > 0)
