import pytest

from tests.targets.image.images import Blobs, Registry, opened
from tests.targets.releases.fixtures import home

__all__ = ["home"]


@pytest.fixture
def registry(home):
    with Registry().running() as registry:
        yield registry


@pytest.fixture
def image(home):
    """`image(*layers)` opens an image with these layers, lowest first."""

    def open_layers(*layers, folder="", other_packages=(), **process):
        blobs = Blobs()
        blobs.tags["only"] = blobs.image(*layers, **process)
        return opened(blobs.save(home / "layout") + folder, other_packages=other_packages)

    return open_layers
