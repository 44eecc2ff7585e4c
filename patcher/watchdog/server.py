"""What the watchdog needs from a server."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Model:
    """A model that holds memory and may be unloaded."""

    name: str
    last_used: float
    """Comparable only with that of the other models of the same look."""
    busy: bool
    """Unloading it could cut a request short."""


@dataclass(frozen=True)
class Look:
    models: tuple[Model, ...]
    warnings: tuple[str, ...] = ()


class Server(Protocol):
    """Both methods raise `ServerError` for a failure that is worth another try."""

    @property
    def name(self) -> str:
        """What kind of server it is, for the log."""

    def look(self, keep: Collection[str], pressed: bool) -> Look:
        """The models not in `keep`. `pressed` says that one of them is about to be chosen."""

    def unload(self, model: str) -> str:
        """Return once the model's memory is free, with a sentence on how it comes back."""
