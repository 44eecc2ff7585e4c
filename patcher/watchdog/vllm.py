"""A vLLM server, whose one model is unloaded by putting the engine to sleep."""

from collections.abc import Collection

from packaging.version import InvalidVersion, Version
from pydantic import AliasPath, BaseModel, Field

from patcher.errors import CannotRun
from patcher.watchdog.server import Client, Model, NoSuchRoute, ServerError, StatusError

OLDEST = Version("0.17")
"""Older releases ignore `mode=wait`, and drop the running requests."""

DRAIN_SECONDS = 300.0
"""How long a sleep may wait for the running requests."""

_INFO_SECONDS = 60.0
"""The first /server_info is slow, since it collects facts about the whole system."""

_HOW_TO_WAKE = {
    1: "POST /wake_up",
    2: (
        "restart it, or POST /wake_up?tags=weights, then reload_weights through /collective_rpc, "
        "then /wake_up?tags=kv_cache"
    ),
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
    utilization: float | None = Field(
        default=0.0,
        validation_alias=AliasPath("vllm_config", "cache_config", "gpu_memory_utilization"),
    )
    """This is 0 if the server does not tell. From 0.34 it is None unless the user has set it."""
    extensible_cache: bool | None = Field(
        default=True,
        validation_alias=AliasPath("vllm_config", "cache_config", "enable_extensible_kv_cache"),
    )
    pinned_bytes: int | None = Field(
        default=None,
        validation_alias=AliasPath("vllm_config", "cache_config", "kv_cache_memory_bytes"),
    )
    pinned_blocks: int | None = Field(
        default=None,
        validation_alias=AliasPath("vllm_config", "cache_config", "num_gpu_blocks_override"),
    )

    @property
    def budget(self) -> float:
        # With a KV cache of a given size, the utilization does not say what vLLM fills.
        if self.pinned_bytes or self.pinned_blocks:
            return 0.0
        if self.utilization is not None:
            return self.utilization
        if self.extensible_cache is False:
            return 0.92
        return 1.0


class Vllm:
    """A vLLM that can sleep without harm. The constructor refuses any other."""

    def __init__(self, client: Client, assumed_version: str | None) -> None:
        self._client = client
        self._assumed_version = assumed_version
        self._draining: str | None = None
        self._may_have_restarted = False
        self.name = "vLLM"
        self.budget: float | None = None
        self._inspect()

    def models(self, keep: Collection[str], under_pressure: bool) -> list[Model]:
        try:
            is_sleeping = self._is_sleeping()
        except ServerError:
            self._may_have_restarted = True
            raise
        if is_sleeping:
            # vLLM says that it sleeps as soon as it starts to wait for its requests.
            if self._draining is not None:
                return [Model(self._draining, last_used=0, busy=True)]
            return []
        self._draining = None
        if under_pressure or self._may_have_restarted:
            # Another server, with another budget, may have taken the port since the start.
            self._inspect()
        names = [served.id for served in self._client.get("/v1/models", _Listing).data]
        if not set(names).isdisjoint(keep):
            return []
        # It does not count as busy, because the sleep itself waits for the running requests.
        return [Model(names[0], last_used=0, busy=False)]

    def unload(self, model: str, level: int, force: bool) -> str:
        query = {"level": str(level), "mode": "wait"}
        if force:
            query["mode"] = "abort"
        self._draining = model
        self._client.send("POST", "/sleep", query, timeout=DRAIN_SECONDS)
        self._draining = None
        return f"vLLM sleeps at level {level}; requests wait until you {_HOW_TO_WAKE[level]}."

    def _inspect(self) -> None:
        """Learn the server's version and budget, and refuse it if a sleep would do harm."""
        version = self._client.get("/version", _Version).version
        if not _waits_for_requests(self._assumed_version or version):
            raise CannotRun(
                f"vLLM {version} at {self._client.url} is not known to be {OLDEST} or later, and "
                "older ones drop running requests when they sleep. Upgrade it, or name the release "
                "that a development build is based on with --vllm-version."
            )
        self._is_sleeping()
        info = self._info()
        if info.sleep_mode is False:
            raise CannotRun(
                f"vLLM at {self._client.url} would sleep without freeing its memory. "
                "Start it with --enable-sleep-mode."
            )
        self.name = f"vLLM {version}"
        self.budget = info.budget
        self._may_have_restarted = False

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
