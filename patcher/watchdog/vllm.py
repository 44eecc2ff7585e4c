"""A vLLM server, whose one model is unloaded by putting the engine to sleep."""

from collections.abc import Collection

from packaging.version import InvalidVersion, Version
from pydantic import AliasPath, BaseModel, Field

from patcher.errors import CannotRun
from patcher.watchdog.server import Client, Model, NoSuchRoute, StatusError

OLDEST = Version("0.17")
"""Older releases ignore `mode=wait`, and drop the running requests."""

DRAIN_SECONDS = 300.0
"""How long a sleep may wait for the running requests."""

_INFO_SECONDS = 60.0
"""The first /server_info is slow, since it collects facts about the whole system."""

_HOW_TO_WAKE = {
    1: "POST /wake_up",
    2: "POST /wake_up and then reload_weights through /collective_rpc, or restart it",
}


class _Version(BaseModel):
    version: str


class _Sleeping(BaseModel):
    is_sleeping: bool


class _Served(BaseModel):
    id: str


class _Listing(BaseModel):
    data: list[_Served] = Field(min_length=1)


class _Info(BaseModel):
    sleep_mode: bool | None = Field(
        default=None, validation_alias=AliasPath("vllm_config", "model_config", "enable_sleep_mode")
    )


class Vllm:
    """A vLLM that can sleep without harm. The constructor refuses any other."""

    def __init__(self, client: Client, level: int, assumed_version: str | None) -> None:
        self._client = client
        self._level = level
        self._assumed_version = assumed_version
        self.name = f"vLLM {self._check_fitness()}"

    def models(self, keep: Collection[str], under_pressure: bool) -> list[Model]:
        if self._is_sleeping():
            return []
        names = [served.id for served in self._client.get("/v1/models", _Listing).data]
        if not set(names).isdisjoint(keep):
            return []
        # It never counts as busy, because the sleep itself waits for the running requests.
        return [Model(names[0], last_used=0, busy=False)]

    def unload(self, model: str) -> str:
        # Another server may have taken the port since the start.
        self._check_fitness()
        query = {"level": str(self._level), "mode": "wait"}
        self._client.send("POST", "/sleep", query, timeout=DRAIN_SECONDS)
        advice = _HOW_TO_WAKE[self._level]
        return f"vLLM sleeps at level {self._level}; requests wait until you {advice}."

    def _check_fitness(self) -> str:
        """Return the version of the server, or refuse it if a sleep would do harm."""
        version = self._client.get("/version", _Version).version
        if not _waits_for_requests(self._assumed_version or version):
            raise CannotRun(
                f"vLLM {version} at {self._client.url} is not known to be {OLDEST} or later, and "
                "older ones drop running requests when they sleep. Upgrade it, or name the release "
                "that a development build is based on with --vllm-version."
            )
        self._is_sleeping()
        if self._info().sleep_mode is False:
            raise CannotRun(
                f"vLLM at {self._client.url} would sleep without freeing its memory. "
                "Start it with --enable-sleep-mode."
            )
        return version

    def _is_sleeping(self) -> bool:
        try:
            return self._client.get("/is_sleeping", _Sleeping).is_sleeping
        except NoSuchRoute as error:
            raise CannotRun(
                f"vLLM at {self._client.url} has no sleep route. "
                "Start it with VLLM_SERVER_DEV_MODE=1 and --enable-sleep-mode."
            ) from error

    def _info(self) -> _Info:
        try:
            return self._client.get("/server_info", _Info, {"config_format": "json"}, _INFO_SECONDS)
        except StatusError:
            return _Info()


def _waits_for_requests(version: str) -> bool:
    try:
        return Version(version) >= OLDEST
    except InvalidVersion:
        return False
