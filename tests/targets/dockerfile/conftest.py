import pytest

from tests.targets.image.conftest import registry
from tests.targets.image.images import SITE, installed, opened
from tests.targets.releases.fixtures import home, index
from tests.targets.trees import lay_out

__all__ = ["home", "index", "registry"]


@pytest.fixture
def built(registry, home):
    """`built(steps, files)` opens a Dockerfile with these steps, in a context with these files.

    BASE is an image with vLLM 1.0, OTHER one with 2.0, and BARE one with only Python.
    """
    images = {
        "BASE": registry.push("base", installed("1.0")),
        "OTHER": registry.push("other", installed("2.0")),
        "BARE": registry.push("bare", {f"{SITE}/pip/__init__.py": ""}),
    }

    def build(steps, files=(), **options):
        text = steps if "FROM " in steps else f"FROM BASE\n{steps}"
        for word, name in images.items():
            text = text.replace(word, name.removeprefix("docker://"))
        lay_out(home, {**dict(files), "Dockerfile": text.replace("SITE", f"/{SITE}")})
        return opened("Dockerfile", **options)

    return build
