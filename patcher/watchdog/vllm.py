"""A vLLM server: its one model is unloaded by putting the engine to sleep."""

from collections.abc import Collection

from packaging.version import InvalidVersion, Version
from pydantic import AliasPath, BaseModel, Field, TypeAdapter

from patcher.errors import CannotRun
from patcher.watchdog.client import Client, StatusError
from patcher.watchdog.server import Look, Model

OLDEST = Version("0.17")
"""Older releases ignore `mode=wait`, and drop the running requests."""

DRAIN_SECONDS = 300.0
_INFO_SECONDS = 60.0
"""The first /server_info collects facts about the whole system."""

_WAKING = {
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
        None, validation_alias=AliasPath("vllm_config", "model_config", "enable_sleep_mode")
    )


_VERSION = TypeAdapter(_Version)
_SLEEPING = TypeAdapter(_Sleeping)
_LISTING = TypeAdapter(_Listing)
_INFO = TypeAdapter(_Info)


class Engine:
    """Raises `CannotRun` for a server that cannot sleep without harm."""

    def __init__(self, client: Client, level: int, assumed_version: str | None) -> None:
        self._client = client
        self._level = level
        self._assumed_version = assumed_version
        self.name = f"vLLM {self._check()}"

    def look(self, keep: Collection[str], pressed: bool) -> Look:
        if self._is_sleeping():
            return Look(())
        names = [served.id for served in self._client.get("/v1/models", _LISTING).data]
        if any(name in keep for name in names):
            return Look(())
        # Never busy: the sleep itself waits for the running requests.
        return Look((Model(names[0], last_used=0, busy=False),))

    def unload(self, model: str) -> str:
        self._check()  # Another server may have taken the port since the start.
        query = {"level": str(self._level), "mode": "wait"}
        self._client.send("POST", "/sleep", query, timeout=DRAIN_SECONDS)
        return (
            f"vLLM sleeps at level {self._level}; requests wait until you {_WAKING[self._level]}."
        )

    def _check(self) -> str:
        """The server's version, if it is fit to be put to sleep."""
        reported = self._client.get("/version", _VERSION).version
        if not _waits(self._assumed_version or reported):
            raise CannotRun(
                f"vLLM {reported} at {self._client.url} is not known to be {OLDEST} or later, and "
                "older ones drop running requests when they sleep. Upgrade it, or name the release "
                "that a development build is based on with --vllm-version."
            )
        self._is_sleeping()
        if self._sleep_mode() is False:
            raise CannotRun(
                f"vLLM at {self._client.url} would sleep without freeing its memory. "
                "Start it with --enable-sleep-mode."
            )
        return reported

    def _is_sleeping(self) -> bool:
        try:
            return self._client.get("/is_sleeping", _SLEEPING).is_sleeping
        except StatusError as error:
            if not error.no_such_route:
                raise
            raise CannotRun(
                f"vLLM at {self._client.url} has no sleep route. "
                "Start it with VLLM_SERVER_DEV_MODE=1 and --enable-sleep-mode."
            ) from error

    def _sleep_mode(self) -> bool | None:
        query = {"config_format": "json"}
        try:
            return self._client.get("/server_info", _INFO, query, _INFO_SECONDS).sleep_mode
        except StatusError:
            return None


def _waits(version: str) -> bool:
    try:
        return Version(version) >= OLDEST
    except InvalidVersion:
        return False
