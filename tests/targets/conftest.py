import pytest

from patcher.targets.install.locate import locate
from tests.targets.running import Commands
from tests.targets.trees import distribution, lay_out


@pytest.fixture
def site(tmp_path):
    """A site folder with a small vLLM, as pip would install it."""
    return lay_out(tmp_path / "site-packages", distribution())


@pytest.fixture
def install(site):
    return locate(str(site), "vllm")


@pytest.fixture
def commands(site, tmp_path):
    return Commands.on(site, tmp_path)
