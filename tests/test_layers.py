"""Imports point down the list of packages and form no cycle; and the engine stays pure."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

from tests.files import ROOT

# The packages, from the top down.
PACKAGES = """
    cli report testing export authoring launch watchdog checks drift targets engine blocks registry
    syntax
    """.split()  # noqa: SIM905


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in (ROOT / "patcher").glob("*/**/*.py")}


def package_of(module):
    return module.split(".")[1]


def imported(path):
    """Yield the name of each module that a file imports, anywhere in it."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


@pytest.fixture(scope="module")
def imports():
    """For each of our modules, those of ours that it imports."""
    return {module: set(imported(path)) & MODULES.keys() for module, path in MODULES.items()}


def test_every_package_has_a_rank():
    assert set(map(package_of, MODULES)) <= set(PACKAGES)


def test_imports_point_down(imports):
    for module, others in imports.items():
        allowed = PACKAGES[PACKAGES.index(package_of(module)) :]
        if package_of(module) == "watchdog":
            allowed = ["watchdog"]
        assert [other for other in others if package_of(other) not in allowed] == [], module


def test_no_imports_form_a_cycle(imports):
    assert set(TopologicalSorter(imports).static_order()) == MODULES.keys()


@pytest.mark.parametrize("layer", ["engine", "blocks", "syntax"])
def test_the_core_knows_nothing_of_vllm_or_of_disks(layer):
    for path in (ROOT / "patcher" / layer).glob("*.py"):
        assert not {name.split(".")[0] for name in imported(path)} & {"os", "pathlib", "shutil"}
        assert not re.search("vllm", path.read_text(), re.I), path


def test_the_engine_loads_neither_discovery_nor_a_large_library():
    code = "import sys, patcher.engine.plan; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"patcher.registry.discovery", "pydantic", "libcst"} & set(loaded)


def test_the_main_package_is_passed_to_every_loader():
    """Their default of vLLM is only for callers from outside, which know of no other package."""
    loaders = {"discover", "load_patch", "parse_patch", "parse_diff"}
    calls = []
    for path in (ROOT / "patcher").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in loaders:
                calls.append(ast.unparse(node))
    assert calls
    assert [call for call in calls if "package" not in call] == []
