"""The rules of the built-in patches, and of a user's. test_run.py shows a refusal's effect."""

import os
import shlex

import pytest

from patcher.launch.review import Request, review
from patcher.registry.config import Config
from patcher.registry.discovery import BUILT_IN, discover
from patcher.targets.install.locate import locate
from tests.launch.tree import MAMBA, rewrite


@pytest.fixture
def reviewed(container, monkeypatch):
    def problems_of(flags="", skip=(), floor="4G", **variables):
        command = shlex.split(f"{container.folder}/bin/vllm serve M {flags}")
        usual = {"PATCHER_UNIFIED_MEMORY": "0", "TORCH_MEM_FRACTION": ""}
        for name, value in (usual | variables).items():
            monkeypatch.setenv(name, value)
        registry, skip = discover(container.folder), ["pinned-kv-profiling", *skip]
        request = Request(
            command,
            os.environ,
            Config(),
            registry,
            skip,
            min_available=floor,
            rootfs=container.machine.root,
        )
        return review(request, locate(str(container.site), "vllm"))

    return problems_of


def test_mamba_seed_fix_may_be_left_out_only_with_caching_off(reviewed):
    skip = ["mamba-seed-fix"]
    assert "wrong mamba state" in reviewed(skip=skip).refusals[0]
    assert reviewed("--enable-prefix-caching", skip).refusals
    assert not reviewed("--no-enable-prefix-caching", skip).refusals


def test_a_drifted_mamba_seed_fix_counts_as_needed(container, reviewed):
    rewrite(container.site, MAMBA, "num_computed_tokens", "num_cached_tokens")
    assert "wrong mamba state" in reviewed(skip=["mamba-seed-fix"]).refusals[0]


def test_mamba_seed_fix_is_not_needed_once_it_is_upstream(container, reviewed):
    rewrite(container.site, MAMBA, ".block_size", ".mamba_block_size")
    assert not reviewed(skip=["mamba-seed-fix"]).refusals


def test_mamba_seed_fix_is_not_needed_before_the_fault(container, reviewed):
    (container.site / MAMBA).unlink()
    rewrite(container.site, "vllm/_version.py", "0.31.0", "0.24.0")
    assert not reviewed(skip=["mamba-seed-fix"]).refusals


def test_a_skipped_patch_that_is_in_place_is_not_left_out(container, reviewed):
    assert container.run().code == 0
    skip = ["cache-key", "indexer-pool-align", "mamba-chunk-align", "mamba-seed-fix", "memory-cap"]
    (refusal,) = reviewed(skip=skip, TORCH_MEM_FRACTION="0.95").refusals
    assert "No patch is selected" in refusal


def test_the_cap_is_held_against_this_releases_default_utilization(container, reviewed):
    assert "utilization=0.92" in reviewed(TORCH_MEM_FRACTION="0.91").refusals[0]
    rewrite(container.site, "vllm/config/cache.py", "Field(default=0.92, gt=0, le=1)", "0.9")
    assert not reviewed(TORCH_MEM_FRACTION="0.91").refusals
    rewrite(container.site, "vllm/config/cache.py", "float = 0.9", "float | None = None")
    assert not reviewed(TORCH_MEM_FRACTION="0.5").refusals


@pytest.mark.parametrize(
    ("cap", "pin", "refused"),
    [("0.8", "0", True), (" .81 ", "0", False), ("0.7", "4G", False), ("nan", "4G", True)],
)
def test_the_cap_must_be_above_the_utilization_or_the_size_pinned(reviewed, cap, pin, refused):
    flags = f"--device-memory-utilization=0.8 --kv-cache-memory {pin}"
    assert bool(reviewed(flags, TORCH_MEM_FRACTION=cap).refusals) is refused


@pytest.mark.parametrize(
    ("flags", "cap", "left"),
    [
        ("", "", "8%"),
        ("--gpu-memory-utilization 0.9", "", "10%"),
        ("--gpu-memory-utilization 0.85", "", None),
        ("--gpu-memory-utilization 0.8", "0.95", "5%"),
        ("--gpu-memory-utilization 0.8", "0.85", None),
        ("--kv-cache-memory-bytes 4G", "", None),
    ],
)
def test_a_starved_unified_memory_host_gets_a_warning(reviewed, flags, cap, left):
    problems = reviewed(flags, TORCH_MEM_FRACTION=cap, PATCHER_UNIFIED_MEMORY="1")
    assert not problems.refusals
    assert [f"host {left} of" in warning for warning in problems.warnings] == [True] * bool(left)
    assert not reviewed(flags, TORCH_MEM_FRACTION=cap).warnings


def test_flags_that_vllm_would_not_get_are_refused(reviewed):
    assert "Write `--config FILE`" in reviewed("--config=x.yaml").refusals[0]


@pytest.fixture
def own_patch(container):
    def write(rules):
        container.write("patches/mine/vet.py", rules)
        edit = 'file = "vllm/_version.py"\nfind = "__version__ = version = $_"\nafter = "x = 1"'
        container.write("patches/mine/patch.toml", f'format = 1\nvet = "vet.py"\n[[edit]]\n{edit}')

    return write


def test_the_rule_in_the_docs_works(own_patch, reviewed):
    manual = (BUILT_IN.parent / "docs/run.md").read_text()
    own_patch(manual.split("```python\n")[1].split("```")[0])
    assert not reviewed("-tp 2").refusals
    (refusal,) = reviewed("-tp 2", skip=["mine"]).refusals
    assert refusal.startswith("mine: ")


def test_rules_import_their_own_helpers_and_no_other_patchs(container, own_patch, reviewed):
    own_patch("from memory_cap import WORD\ndef vet(launch): launch.warn(WORD)")
    container.write("patches/mine/memory_cap.py", "WORD = 'my own'")
    toml = container.folder / "patches/mine/patch.toml"
    toml.write_text(f'helpers = ["memory_cap.py"]\n{toml.read_text()}')
    assert reviewed(skip=["mine"]).warnings == ["mine: my own"]
    assert not (toml.parent / "__pycache__").exists()


@pytest.mark.parametrize(
    "rules",
    ["", "def vet(:", "def vet(launch): 1 / 0", "def vet(launch): yield", "raise SystemExit(0)"],
)
def test_broken_rules_refuse_the_launch(own_patch, reviewed, rules):
    own_patch(rules)
    assert "mine/vet.py failed" in reviewed().refusals[0]


@pytest.mark.parametrize(
    ("cap", "floor", "unified", "warns"),
    [
        ("", None, "1", True),
        ("0.85", None, "1", False),
        ("", "4G", "1", False),
        ("", None, "0", False),
    ],
)
def test_unified_memory_needs_a_cap_or_a_floor(reviewed, cap, floor, unified, warns):
    variables = {"TORCH_MEM_FRACTION": cap, "PATCHER_UNIFIED_MEMORY": unified}
    warnings = reviewed("--gpu-memory-utilization 0.8", floor=floor, **variables).warnings
    assert ["no cap and no floor" in warning for warning in warnings] == [True] * warns


@pytest.mark.parametrize(("pin", "left"), [("80G", "10.0"), ("80g", None), (str(2**40), "0.0")])
def test_a_pin_that_leaves_the_host_too_little_gets_a_warning(reviewed, pin, left):
    warnings = reviewed(f"--kv-cache-memory-bytes {pin}", PATCHER_UNIFIED_MEMORY="1").warnings
    assert [f"host {left} GiB of 100.0" in warning for warning in warnings] == [True] * bool(left)
