"""drafter-compact-block, on an overlay that runs, in each spelling that recipes have."""

import ast
import runpy
import shutil
import sys
from hashlib import sha256
from types import SimpleNamespace

import pytest
import tomlkit

from tests.conftest import fetched
from tests.files import ROOT, contents, edit, write

FIXTURE = ROOT / "fixtures" / "drafter-overlay"
SPELLINGS = tomlkit.parse((FIXTURE / "spellings.toml").read_text()).unwrap()
FILE = "vllm/v1/core/kv_cache_utils.py"
WORKER_UTILS = "vllm/v1/worker/utils.py"
ID = "drafter-compact-block"


@pytest.fixture
def overlay(tmp_path):
    return shutil.copytree(FIXTURE / "vllm", tmp_path / "site" / "vllm").parent


@pytest.fixture
def apply(cli):
    return lambda target, size, *more: cli(
        "apply", ID, "--set", f"{ID}.size={size}", "--target", target, "--json", *more
    )


def start_up(site, mla_block=7168, drafter_bytes=512):
    """The drafter's block, and whether the engine recognises its own layout."""
    with pytest.MonkeyPatch.context() as patched:
        patched.syspath_prepend(site)
        patched.setattr(sys, "dont_write_bytecode", True)
        try:
            module = runpy.run_path(str(site / FILE))
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "vllm"]:
                del sys.modules[name]
    mla, draft = module["Spec"](mla_block, 128), module["Spec"](64, drafter_bytes)
    groups = module["_get_kv_cache_groups_glm5_next"]({"mla": mla}, {"draft": draft})
    return groups[1]["draft"].block_size, module["_glm5_next_tensor_layout"](groups) is not None


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling(name, overlay, apply):
    spelling = SPELLINGS[name]
    edit(overlay / FILE, spelling["old"], spelling["new"])
    before = contents(overlay)
    if spelling["state"] == "drifted":
        ran = apply(overlay, 1024)
        assert (ran.code, ran.states) == (1, {ID: "drifted"})
        assert contents(overlay) == before
        return
    assert start_up(overlay) == (64, True)
    for size in (1024, 512):
        assert apply(overlay, size).states == {ID: "applied"}
        assert start_up(overlay) == (size, True)


def test_changing_the_builder_alone_is_the_fault(overlay):
    edit(overlay / FILE, "    compact_block = 64\n", "    compact_block = 1024\n")
    assert start_up(overlay) == (1024, False)


def test_the_diff_is_the_expected_one(overlay, apply, cli):
    apply(overlay, 1024)
    diff = cli("diff", "--target", overlay, "--json").json["diff"]
    assert diff.endswith((FIXTURE / "size-1024.diff").read_text())


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"mla_block": 2304}, "does not divide the MLA block of 2304 tokens. Sizes that fit: 64, "),
        ({"drafter_bytes": 2048}, "needs 2097152 bytes a block, and the MLA page has 917504"),
    ],
)
def test_the_limits_are_checked_at_start_up(overlay, apply, limits, message):
    apply(overlay, 1024)
    with pytest.raises(ValueError, match=message):
        start_up(overlay, **limits)


def kernel_block(site, supported, block, padded):
    """Run vLLM's own choice of a kernel's block size, for a backend that takes those sizes."""
    tree = ast.parse((site / WORKER_UTILS).read_text())
    wanted = ("select_common_block_size", "prepare_kernel_block_sizes")
    tree.body = [node for node in tree.body if getattr(node, "name", "") in wanted]
    scope = runpy.run_path(str(site / "vllm/_patcher/drafter_block.py"))
    other_classes = "AttentionBackend AttentionGroup EncoderOnlyAttentionSpec KVCacheConfig"
    for name in [*other_classes.split(), "UniformTypeKVCacheSpecs"]:
        scope[name] = type(name, (), {})
    scope["AttentionSpec"] = SimpleNamespace
    exec(compile(tree, WORKER_UTILS, "exec"), scope)

    spec = SimpleNamespace(block_size=block, page_size_padded=padded, has_layer_views=True)
    config = SimpleNamespace(kv_cache_groups=[SimpleNamespace(kv_cache_spec=spec)])
    backend = SimpleNamespace(
        get_name=lambda: "FLASHINFER", get_supported_kernel_block_sizes=lambda: supported
    )
    return scope["prepare_kernel_block_sizes"](config, [[SimpleNamespace(backend=backend)]])[0]


def test_a_backend_that_would_split_the_block_is_named_at_start_up(overlay, apply):
    write(overlay, {WORKER_UTILS: fetched("0.31.0").read(WORKER_UTILS)})
    assert apply(overlay, 1024).states == {ID: "applied"}
    on_a_gb10 = [16, 32, 64]
    with pytest.raises(ValueError, match="FLASHINFER, cannot take blocks of 1024 tokens"):
        kernel_block(overlay, on_a_gb10, block=1024, padded=1 << 20)
    assert kernel_block(overlay, [64, 1024], block=1024, padded=1 << 20) == 1024
    assert kernel_block(overlay, on_a_gb10, block=1024, padded=None) == 64
    assert kernel_block(overlay, on_a_gb10, block=7168, padded=1 << 20) == 64


@pytest.mark.parametrize("size", ["0", "-64", "100", "1024.0", "big", ""])
def test_a_bad_size_is_refused(overlay, apply, size):
    ran = apply(overlay, size)
    assert ran.code == 2
    assert f"{ID}.size: expected" in ran.err


@pytest.mark.parametrize(
    ("version", "message"),
    [("0.31.0", "drafter overlay"), ("0.35.0", "does not define _get_kv_cache_groups_glm5_next")],
)
def test_a_release_lacks_the_overlay_or_the_functions(cli, version, message):
    ran = cli("check", ID, "--set", f"{ID}.size=1024", "--target", f"vllm=={version}")
    assert ran.code == 1
    assert message in ran.out
    assert ("drafter overlay" in ran.out) == (version == "0.31.0")


@pytest.mark.no_type_check("the overlay is a stand-in that lacks most of the module")
def test_on_top_of_a_users_overlay(release, tmp_path, cli):
    site = release("0.31.0")
    before, base = contents(site / "vllm/v1/core"), sha256((site / FILE).read_bytes()).hexdigest()
    toml = (
        f'format = 1\nprecedes = ["{ID}"]\n'
        f'[[file]]\npath = "{FILE}"\nsource = "overlay.py"\nbase = "{base}"\n'
    )
    files = {"patch.toml": toml, "overlay.py": (FIXTURE / FILE).read_bytes()}
    write(tmp_path / "patches" / "overlay", files)
    for size in (1024, 512):
        ran = cli("apply", "overlay", ID, "--set", f"{ID}.size={size}", "--target", site)
        assert ran.code == 0, ran.out
        assert f"{size}, mla_specs" in (site / FILE).read_text()
    refused = cli("revert", "overlay", "--target", site)
    assert refused.code == 1
    assert f"{ID} is in place on top of it" in refused.out
    assert cli("revert", "--target", site).code == 0
    assert contents(site / "vllm/v1/core") == before
