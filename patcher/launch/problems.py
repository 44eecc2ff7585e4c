"""Everything that is wrong with a launch, gathered so that one run lists it all."""

from collections.abc import Iterator
from contextlib import contextmanager

from patcher.errors import PatcherError


class Problems:
    def __init__(self) -> None:
        self.refusals: list[str] = []
        self.warnings: list[str] = []

    def refuse(self, message: str) -> None:
        """The command will not start."""
        if message not in self.refusals:
            self.refusals.append(message)

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """An error ends the block as a refusal, and the checks after the block go on."""
        try:
            yield
        except PatcherError as error:
            self.refuse(str(error))
