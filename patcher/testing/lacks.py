"""Tell what this machine lacks from what a patch has broken."""

from collections.abc import Collection
from dataclasses import dataclass

from patcher.errors import CannotRun
from patcher.targets.target import OpenTarget, title_of
from patcher.testing.process import Failure, indented
from patcher.testing.python import Python


@dataclass(frozen=True)
class Lacks:
    target: OpenTarget
    python: Python
    packages: Collection[str]
    """The packages and top-level modules that come from the copy."""

    def is_dependency(self, failure: Failure) -> bool:
        """Return whether a whole package is missing, and is not one of the target's."""
        name = failure.missing
        return bool(name) and "." not in name and name not in self.packages

    def is_compiled_part(self, failure: Failure) -> bool:
        """Return whether a compiled module is missing, as it is in the copy of a release."""
        if "." not in failure.missing or self.target.folder_of(self.target.package):
            return False
        stem = failure.missing.replace(".", "/") + "."
        paths = self.target.files(failure.missing.partition(".")[0])
        return any(path.startswith(stem) and path.endswith(".so") for path in paths)

    def error(self, failure: Failure, needed_by: str) -> CannotRun:
        """Return the error for a Python in which nothing can be told of a patch."""
        title = title_of(self.target.package)
        advice = f"Give --python a Python that has {title}'s dependencies."
        if self.is_dependency(failure):
            return CannotRun(
                f"{self.python.path} has no `{failure.missing}`, which {needed_by} needs. "
                f"{advice} No GPU is needed: `pip install {self.target.package}` in a new venv."
            )
        return CannotRun(
            f"{self.python.path} cannot import {title} even without patches: {failure.message}. "
            f"{advice}\n{indented(failure.output)}"
        )
