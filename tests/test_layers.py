"""Imports point down the list of packages, never up; and the engine stays pure."""

import ast
import re

import pytest

from tests.files import ROOT

LAYERS = ["cli", "report", "authoring", "launch", "watchdog", "install", "engine", "registry"]
MODULES = sorted(path for layer in LAYERS for path in (ROOT / "patcher" / layer).rglob("*.py"))


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def of_layer(layer):
    return [path for path in MODULES if path.relative_to(ROOT).parts[1] == layer]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    below = [layer] if layer == "watchdog" else LAYERS[LAYERS.index(layer) :]
    allowed = {*below, "errors", "__version__", "MAIN_PACKAGE"}
    upward = [
        (path.name, name)
        for path in of_layer(layer)
        for name in imported(path)
        if name.startswith("patcher.") and name.split(".")[1] not in allowed
    ]
    assert upward == []


def test_every_package_is_in_a_layer_and_in_the_wheel():
    project = (ROOT / "pyproject.toml").read_text()
    for path in (ROOT / "patcher").glob("*/**/__init__.py"):
        parts = path.parent.relative_to(ROOT).parts
        assert parts[1] in LAYERS
        assert f'"{".".join(parts)}"' in project


def test_the_engine_knows_nothing_of_vllm_or_of_disks():
    for path in of_layer("engine"):
        assert not {name.split(".")[0] for name in imported(path)} & {"os", "pathlib", "shutil"}
        assert path.name == "__init__.py" or not re.search("vllm", path.read_text(), re.I), path
