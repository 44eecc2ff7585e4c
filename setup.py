"""Make every build start afresh. The project's metadata is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py


class FreshBuild(build_py):
    """Empty `build/` first. setuptools would ship a removed patch that is still there."""

    def run(self) -> None:
        shutil.rmtree(Path(self.build_lib, "patcher"), ignore_errors=True)
        super().run()


setup(
    packages=[*find_packages(include=["patcher*"]), "patcher._patches"],
    cmdclass={"build_py": FreshBuild},
)
