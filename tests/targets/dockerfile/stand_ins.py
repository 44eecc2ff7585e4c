"""Stand-ins for all that a Dockerfile can name, so that any Dockerfile is read with no network."""

import re

from patcher.targets.contents import Contents
from patcher.targets.image.archive import open_archive
from patcher.targets.wheel import Release
from tests.targets.image.images import SITE, Blobs, installed


def stand_in_for_the_network(monkeypatch, folder, site=SITE):
    """An image has vLLM if its name says so, and else only Python. Every release is tiny."""
    blobs = Blobs()
    python = {f"{site}/pip/__init__.py": ""}
    blobs.tags = {"with": blobs.image(installed("1.0", site=site)), "bare": blobs.image(python)}
    layout = blobs.save(folder)

    def image(name, platform):
        return open_archive(f"{layout}:{'with' if 'vllm' in name.lower() else 'bare'}", None)

    def release(name, *_):
        version = re.search(r"==([\d.]+\d)", name)
        files = {"vllm/__init__.py": b""}
        contents = Contents(version[1] if version else "2.0", frozenset(files), files)
        return Release(name, contents, files.get, "vllm")

    monkeypatch.setattr("patcher.targets.dockerfile.build.image_named", image)
    for fetch in "fetch_release", "open_commit", "open_wheel_url":
        monkeypatch.setattr(f"patcher.targets.dockerfile.pip.{fetch}", release)
    monkeypatch.setattr("patcher.targets.dockerfile.forks.open_wheel_url", release)
