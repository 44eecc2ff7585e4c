"""A llama.cpp router: which of its models was used when, and how to unload one."""

import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from pydantic import BaseModel, RootModel

from patcher.errors import CannotRun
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


class _AnyListing(BaseModel):
    """The list of models of any server, a router or not."""

    data: list[dict[str, object]]


class _Properties(BaseModel):
    models_autoload: bool | None = None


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
    idle_since: float
    """The model is known to have done no work since this time."""


class Router:
    """A llama.cpp router. The constructor refuses a server that lists models but is none."""

    name = "a llama.cpp router"
    budget: float | None = None

    def __init__(self, client: Client, min_idle: float, warn: Callable[[str], None]) -> None:
        _check_is_router(client)
        self._client = client
        self._min_idle = min_idle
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
            # A model that was used a moment ago may be between two requests of one client.
            just_used = history.last_used == now or now - history.idle_since < self._min_idle
            busy = activity is None or just_used
            last_used = history.last_used
            if router_dates_use:
                last_used = entry.status.last_used or 0
            models.append(Model(entry.id, last_used, busy))
        self._histories = histories
        return models

    def unload(self, model: str, level: int, force: bool) -> str:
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
        return self._how_to_reload()

    def _how_to_reload(self) -> str:
        try:
            autoload = self._client.get("/props", _Properties).models_autoload
        except ServerError:
            autoload = None
        if autoload:
            return "The router loads it again on demand."
        if autoload is None:
            return "POST /models/load brings it back."
        return "The router has --no-models-autoload: requests fail until you POST /models/load."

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
        used_now = _History(entry.status, progress, last_used=now, idle_since=now)
        if activity and activity.busy:
            return used_now
        if self._histories is None:
            # The first round shows only whether there ever was a request. Unused models go first.
            if progress:
                return replace(used_now, last_used=now - 1)
            return replace(used_now, last_used=now - 2)
        before = self._histories.get(entry.id)
        if before is None or before.status != entry.status:
            return used_now
        if activity is None or before.progress == progress:
            return before
        if before.progress is not None:
            return used_now
        # This is the model's first poll. Unless the router dates its use, it may just have worked.
        if entry.status.last_used is None:
            return replace(used_now, last_used=before.last_used)
        return replace(before, progress=progress)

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


def _check_is_router(client: Client) -> None:
    models = client.get("/models", _AnyListing).data
    if client.url.endswith("/v1"):
        # The OpenAI API lists models too, but has no other route that the watchdog needs.
        try:
            client.send("GET", "/props")
        except NoSuchRoute as error:
            root = client.url.removesuffix("/v1")
            raise CannotRun(f"--url takes the server's root, without /v1: {root}") from error
    if models and not any("status" in model for model in models):
        raise CannotRun(
            f"The server at {client.url} is no router, so it cannot unload a model. "
            "Start llama-server with --models-dir or --models-preset, and without -m."
        )
