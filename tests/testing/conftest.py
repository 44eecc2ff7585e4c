import pytest

from tests.testing.recipe import Recipe


@pytest.fixture
def recipe(cli, tmp_path):
    return Recipe(cli, tmp_path)
