"""Installed packages as a target: say which are patched, and what differs from RECORD."""

import os
import re
from collections.abc import Collection, Sequence

from patcher.engine.target import Baseline
from patcher.registry.paths import OWN_FOLDER
from patcher.targets.install.disk import LOCAL
from patcher.targets.install.layout import Layout
from patcher.targets.install.sites import packages_in
from patcher.targets.install.unrecorded import unrecorded_in
from patcher.targets.record import edited_sources
from patcher.targets.target import OpenTarget, Unrecorded

_VERSIONED_SITE = re.compile(r"/(?:python|pypy)(\d)\.(\d+)t?/(?:site|dist)-packages$")


class Environment(Layout, OpenTarget):
    """The packages of a Python, on this machine or in an image."""

    def patched_packages(self) -> Sequence[str]:
        patched = set()
        for package in packages_in(self.sites, self.disk):
            has_own_folder = self.disk.is_folder(os.path.join(package.folder, OWN_FOLDER))
            if has_own_folder and self.find(package.name) == package:
                patched.add(package.name)
        return [self.package, *sorted(patched - {self.package})]

    def python_version(self) -> tuple[int, int] | None:
        """Return the version in the name of a folder that the package's Python imports from."""
        for site in self.main.site, *self.sites:
            if found := _VERSIONED_SITE.search(site):
                return int(found[1]), int(found[2])
        return None

    def foreign_edits(self, baseline: Baseline, among: Collection[str] | None = None) -> list[str]:
        if record := self.record_of(f"{self.package}/__init__.py"):
            return edited_sources(self.disk.text_of(record), self.package, baseline, among)
        return []

    def has_record(self, package: str) -> bool:
        return self.disk is LOCAL and self.record_of(f"{package}/__init__.py") is not None

    def unrecorded(self) -> list[Unrecorded]:
        if self.disk is not LOCAL:  # It would take every layer of an image.
            return []
        return unrecorded_in(self.sites, self.main.site)
