"""Imports point down the list below, never up; and the engine stays pure."""

import ast
import re
import subprocess
import sys

import pytest

from tests.files import ROOT

# The packages from the top down, each with its modules from the top down.
LAYERS = {
    "cli": "run releases rebase patching new catalogue watch main help options",
    "report": """
        plan github rebase new_patch launch matrix grid catalogue cache machine states setup
        diffs diagnosis markdown console
        """,
    "authoring": """
        new saving given_diff new_patch bump update rebase_diff forms pattern_edits text_edits
        original adoption rebase_anchors trial wanted stack quoting download diff_rewrite
        toml_text snapshot
        """,
    "launch": "start review wrappers invocation rules script host flags command masking",
    "watchdog": "loop vllm policy llama guard log server pressure",
    "checks": """
        types.lookups types.certainty upstream merged_version missed_sites merged
        overwritten duplicates types.interface
        shadowed imports cycles removal orphans types.place types.excerpt
        types.none_tests types.classes
        types.outline types.reach types.ty types.stubs evidence modules redefined
        stale_caches prebuilt rivals bytecode startup unreachable names
        """,
    "drift": """
        diagnose search nearest merge branches lines adapt scopes corpus copies candidates likeness
        overwrites
        """,
    "targets": """
        kinds install.locate stock install.commit releases.url releases.fetch image.forms
        install.footprint releases.download image.install install.swap git releases.index
        image.overlay install.environment wheel releases.cache image.layer install.unrecorded
        releases.client image.registry contents install.sites image.stream image.dockerfile
        image.archive record releases.settings client image.login cache install.disk
        image.manifest target network progress
        """,
    "engine": """
        optional plan layer verdict problems match files rewrite proof fence replacement insertion
        gap change render roots hunks order versions draft edited inventory stray_copies outcome
        target phrases
        """,
    "blocks": "document undo weave regroup markers block",
    "registry": """
        selection discovery folder load shapes config diff schema diff_text textfile patch paths
        diff_paths values
        """,
    "syntax": """
        rebinding sites reads flow spreads matcher layout bindings tree pattern source
        differences text brackets
        """,
}
ORDER = [f"patcher.{layer}.{name}" for layer, names in LAYERS.items() for name in names.split()]


def path_of(module):
    return ROOT / (module.replace(".", "/") + ".py")


def imported(path):
    """Yield the name of each module that a file imports, anywhere in it."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in ORDER else node.module


def test_every_module_has_a_place():
    files = set((ROOT / "patcher").glob("*/**/*.py"))
    assert {path for path in files if path.name != "__init__.py"} == set(map(path_of, ORDER))


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    lower_layers = [f"patcher.{name}" for name in list(LAYERS)[list(LAYERS).index(layer) + 1 :]]
    for number, module in enumerate(ORDER):
        if not module.startswith(f"patcher.{layer}."):
            continue
        allowed = {*ORDER[number + 1 :], *lower_layers}
        if layer == "watchdog":
            allowed = {name for name in allowed if name.startswith("patcher.watchdog.")}
        ours = {name for name in imported(path_of(module)) if name.startswith("patcher.")}
        assert ours - allowed <= {"patcher.errors"}, module


def test_every_package_is_in_the_wheel():
    project = (ROOT / "pyproject.toml").read_text()
    for path in (ROOT / "patcher").glob("*/**/__init__.py"):
        assert f'"{".".join(path.parent.relative_to(ROOT).parts)}"' in project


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
    loaders = {"discover", "load_patch", "parse_patch", "read_diff"}
    calls = []
    for path in (ROOT / "patcher").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in loaders:
                calls.append(ast.unparse(node))
    assert calls
    assert [call for call in calls if "package" not in call] == []
