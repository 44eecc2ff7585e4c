"""An install on this machine: the one kind of target that can be changed."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from patcher.blocks.document import Write
from patcher.targets.install.commit import commit, lock
from patcher.targets.install.environment import Environment


class Install(Environment):
    def locked(self, on_wait: Callable[[], None], *, shared: bool) -> AbstractContextManager[None]:
        return lock(self, on_wait, shared=shared)

    def write(self, writes: Sequence[Write]) -> None:
        commit(self, writes)

    def folder_of(self, package: str) -> str | None:
        if found := self.find(package):
            return found.folder
        return None
