"""A llama.cpp router: which of its models was used when, and how to unload one."""

import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from pydantic import BaseModel, RootModel

from patcher.watchdog.server import Client, Model, NoSuchRoute, ServerError, StatusError

UNLOAD_SECONDS = 30.0
"""How long an unload may take. The router kills a model that has not stopped after 10 s."""

_METRIC = re.compile(r"^llamacpp:(\w+) (\d+(?:\.\d+)?(?:e\+\d+)?)$", re.MULTILINE)
_WORK_COUNTERS = ("n_decode_total", "prompt_tokens_total", "tokens_predicted_total")


class _Status(BaseModel):
    value: str
    args: tuple[str, ...] = ()
    last_used: float | None = None


class _Entry(BaseModel):
    """One model in the router's list."""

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


@dataclass(frozen=True)
class _Activity:
    """What a poll of one model shows."""

    progress: float
    """This changes with every request, and is 0 before the first."""
    busy: bool


@dataclass(frozen=True)
class _History:
    """What the rounds so far have shown of a loaded model."""

    status: _Status
    progress: float | None
    last_used: float


class Router:
    name = "a llama.cpp router"

    def __init__(self, client: Client, warn: Callable[[str], None]) -> None:
        self._client = client
        self._warn = warn
        self._histories: dict[str, _History] | None = None

    def models(self, keep: Collection[str], under_pressure: bool) -> list[Model]:
        entries = self._candidates(keep)
        router_dates_use = all(entry.status.last_used is not None for entry in entries)
        now = time.monotonic()
        histories = {}
        models = []
        for entry in entries:
            activity = None
            if under_pressure or not (router_dates_use or entry.sleeps_when_idle):
                activity = self._poll(entry)
            history = self._updated_history(entry, activity, now)
            histories[entry.id] = history
            # A model that was used since the last round may be between two requests of one client.
            busy = activity is None or activity.busy or history.last_used == now
            last_used = history.last_used
            if router_dates_use:
                last_used = entry.status.last_used or 0
            models.append(Model(entry.id, last_used, busy))
        self._histories = histories
        return models

    def unload(self, model: str) -> str:
        process = self._process_of(model)
        try:
            self._client.send("POST", "/models/unload", body={"model": model})
        except StatusError:
            # The router answers 400 for a model that has stopped in the meantime.
            if self._process_of(model) is not None:
                raise
        deadline = time.monotonic() + UNLOAD_SECONDS
        while process is not None and self._process_of(model) == process:
            if time.monotonic() > deadline:
                raise ServerError(f"{model} is still loaded {UNLOAD_SECONDS:g} s after its unload")
            time.sleep(0.1)
        return "The router loads it again on demand."

    def _candidates(self, keep: Collection[str]) -> list[_Entry]:
        """Return the loaded models that are not in `keep`."""
        unknown = set(keep)
        candidates = []
        for entry in self._client.get("/models", _Listing).data:
            unknown -= entry.names
            # A sleeping model holds no weights, and a poll would wake it.
            if entry.status.value == "loaded" and entry.names.isdisjoint(keep):
                candidates.append(entry)
        for name in sorted(unknown):
            self._warn(f"--keep {name}: the server has no such model")
        return candidates

    def _process_of(self, model: str) -> tuple[str, ...] | None:
        """Return a loaded model's command line, whose port tells one process from the next."""
        for entry in self._client.get("/models", _Listing).data:
            if entry.id == model and entry.status.value == "loaded":
                return entry.status.args
        return None

    def _updated_history(self, entry: _Entry, activity: _Activity | None, now: float) -> _History:
        progress = None
        if activity:
            progress = activity.progress
        if activity and activity.busy:
            return _History(entry.status, progress, now)
        if self._histories is None:
            # The first round shows only whether there ever was a request. Unused models go first.
            if progress:
                return _History(entry.status, progress, now - 1)
            return _History(entry.status, progress, now - 2)
        before = self._histories.get(entry.id)
        if before is None or before.status != entry.status:
            return _History(entry.status, progress, now)
        if activity is None:
            return before
        if before.progress in (None, progress):
            return _History(entry.status, progress, before.last_used)
        return _History(entry.status, progress, now)

    def _poll(self, entry: _Entry) -> _Activity | None:
        """Return what a model is doing. Warn and return None if that cannot be told."""
        if entry.sleeps_when_idle:
            self._warn(f"While memory is short, polling {entry.id} resets its idle timer")
        # Without autoload=false, a poll would load a model that has just been unloaded.
        query = {"model": entry.id, "autoload": "false"}
        for read in (self._read_slots, self._read_metrics):
            try:
                return read(query)
            except NoSuchRoute:
                continue
            except ServerError as error:
                self._warn(f"{entry.id} counts as busy: {error}")
                return None
        cause = f"{entry.id} has neither --slots nor --metrics"
        if entry.status.last_used is None:
            self._warn(f"{cause}, so it counts as busy")
            return None
        self._warn(f"{cause}, so it counts as idle while its last_used stands still")
        return _Activity(entry.status.last_used, busy=False)

    def _read_slots(self, query: dict[str, str]) -> _Activity:
        slots = self._client.get("/slots", RootModel[list[_Slot]], query).root
        latest_task = max((slot.id_task for slot in slots), default=-1)
        return _Activity(latest_task + 1, any(slot.is_processing for slot in slots))

    def _read_metrics(self, query: dict[str, str]) -> _Activity:
        values = dict(_METRIC.findall(self._client.send("GET", "/metrics", query)))
        if "requests_processing" not in values:
            raise ServerError(f"GET {self._client.url}/metrics: no llamacpp:requests_processing")
        progress = sum(float(values.get(name, 0)) for name in _WORK_COUNTERS)
        return _Activity(progress, float(values["requests_processing"]) > 0)
