"""cache-key's hash of the user's patches, on installs that patcher has really patched."""

import ast
import hashlib
import inspect
import runpy
import shutil
import sys
from operator import itemgetter
from types import SimpleNamespace
from unittest import mock

import pytest

from patcher.registry.discovery import BUILT_IN
from tests.conftest import fetched
from tests.files import write
from tests.patches.stand_ins import Anything

ID = "cache-key"
HELPER = "vllm/_patcher/cache_key.py"
REGISTRY = "vllm/model_executor/models/registry.py"
INSTALL = {
    "vllm/__init__.py": "",
    "vllm/_version.py": "__version__ = version = '0.31.0'\n",
    "vllm/scale.py": "SCALE = 1\nOTHER = 1\n",
    "vllm/kernel.cu": "int tile = 1;\n",
    "vllm/config/vllm.py": """
class VllmConfig:
    def compute_hash(self):
        __version__, vllm_factors = "0.31.0", []
        vllm_factors.append(__version__)
""",
    "vllm/compilation/__init__.py": "# torch_compile_cache, startup_plan, modelinfos\n",
    REGISTRY: """
class _LazyRegisteredModel:
    def _get_cache_filename(self):
        cls_name = "model"
""",
    "kernels/__init__.py": "TILE = 1\n",
}
USERS_PATCHES = {
    "scale/patch.toml": """
format = 1
[param.scale]
type = "int"
help = "The scale"
default = 2
[[edit]]
file = "vllm/scale.py"
find = "SCALE = 1"
replace = "SCALE = $scale"
""",
    "kernel/patch.toml": """
format = 1
[[edit]]
file = "vllm/kernel.cu"
find_text = "tile = 1"
replace = "tile = 2"
""",
    "other-package.patch": """\
--- a/kernels/__init__.py
+++ b/kernels/__init__.py
@@ -1 +1 @@
-TILE = 1
+TILE = 2
""",
}


@pytest.fixture
def site(tmp_path):
    write(tmp_path / "patches", USERS_PATCHES)
    write(tmp_path / "site", INSTALL)
    return tmp_path / "site"


@pytest.fixture
def run(cli, site):
    def run(*arguments):
        ran = cli(*arguments, "--target", site, "--json")
        assert ran.code == 0, ran.out + ran.err
        return ran

    return run


def helper(site):
    """Return the installed helper's names, as a new process of vLLM's would see them."""
    return runpy.run_path(str(site / HELPER))


def digest(site):
    return helper(site)["digest"]()


@pytest.mark.parametrize("version", ["0.31.0", pytest.param("0.36.0", marks=pytest.mark.releases)])
def test_built_in_patches_alone_leave_the_keys_as_they_are(cli, release, version):
    site = release(version)
    every_patch = {path.parent.name for path in BUILT_IN.glob("*/patch.toml")}
    assert cli("apply", *every_patch - {"drafter-compact-block"}, "--target", site).code == 0
    assert (helper(site)["factors"](), helper(site)["suffix"]()) == ({}, "")


def test_the_helper_knows_every_built_in_patch(run, site):
    run("apply", ID)
    folders = {path.parent.name.encode() for path in BUILT_IN.glob("*/patch.toml")}
    assert helper(site)["BUILT_IN"] == folders


@pytest.mark.parametrize("patch", ["scale", "kernel", "other-package"])
def test_a_users_patch_changes_the_keys_until_it_is_reverted(run, site, patch):
    run("apply", ID, patch)
    assert digest(site)
    assert helper(site)["factors"]() == {"patches": digest(site)}
    assert digest(site) in helper(site)["suffix"]()
    run("revert", patch)
    assert digest(site) == ""


def test_each_value_of_a_parameter_has_its_own_key(run, site):
    digests = []
    for scale in (2, 3, 2):
        run("apply", ID, "scale", "--set", f"scale.scale={scale}")
        digests.append(digest(site))
    assert digests[0] == digests[2] != digests[1]


def test_an_equal_install_in_another_place_has_the_same_key(run, site, tmp_path):
    run("apply", ID, "scale", "kernel", "other-package")
    assert digest(shutil.copytree(site, tmp_path / "elsewhere")) == digest(site)


@pytest.mark.parametrize(
    ("version", "file", "method"),
    [
        ("0.11.0", "vllm/config/__init__.py", "compute_hash"),
        ("0.35.0", "vllm/config/vllm.py", "compile_factors"),
    ],
)
def test_a_releases_own_key_changes_only_with_a_users_patch(run, site, version, file, method):
    def key():
        classes = ast.parse((site / file).read_text()).body
        (config,) = [node for node in classes if getattr(node, "name", "") == "VllmConfig"]
        (function,) = [node for node in config.body if getattr(node, "name", "") == method]
        scope = {"hashlib": hashlib, "CompileFactors": dict, "SupportsCompileFactors": int}
        if (site / HELPER).exists():
            scope["cache_key"] = SimpleNamespace(**helper(site))
        exec(compile(ast.Module([function], []), file, "exec"), scope)
        vllm = mock.Mock(__version__=version, envs=SimpleNamespace(VLLM_USE_V1=True))
        scope["envs"] = vllm.envs
        with mock.patch.dict(sys.modules, vllm=vllm):
            return scope[method](EmptyConfig())

    (site / "vllm/config/vllm.py").unlink()
    write(site, {file: fetched(version).read(file)})
    stock = key()
    assert run("apply", ID).json["warnings"] == []
    assert key() == stock
    run("apply", "scale")
    assert key() != stock


def test_a_users_patch_under_a_built_in_ones_id_changes_the_keys(run, site, tmp_path):
    write(tmp_path / "patches", {"memory-cap/patch.toml": USERS_PATCHES["scale/patch.toml"]})
    run("apply", ID, "memory-cap")
    assert digest(site)


def test_a_patch_to_an_editable_package_changes_the_keys(run, site, tmp_path, monkeypatch):
    run("apply", ID, "other-package")
    expected = digest(site)
    (tmp_path / "checkout").mkdir()
    package = shutil.move(site / "kernels", tmp_path / "checkout")
    finder = SimpleNamespace(MAPPING={"kernels": str(package)})
    monkeypatch.setitem(sys.modules, "__editable___kernels_1_0_finder", finder)
    assert digest(site) == expected


def function_of(site, file, name):
    """Return a function of a release, with mocks for all that it imports."""
    source = ast.parse((site / file).read_text())
    function = next(node for node in ast.walk(source) if getattr(node, "name", "") == name)
    function.decorator_list = []
    build = SimpleNamespace(VLLM_IMAGE_TAG="v1", VLLM_BUILD_COMMIT="abc")
    scope = Anything(envs=build, SnapshotRuntimeIdentity=dict, hash_factors=itemgetter("build"))
    scope["importlib"].metadata.version.return_value = "1.0"
    scope["vllm"].version.__version__ = "1.0"
    if (site / HELPER).exists():
        scope["cache_key"] = SimpleNamespace(**helper(site))
    exec(compile(ast.Module([function], []), file, "exec"), scope)
    return scope[name]


def snapshots_key(site):
    current_identity = function_of(site, "vllm/snapshot/runtime.py", "current_identity")
    tools = mock.MagicMock(_gpu_identity=lambda uuid: "abc", _torch_identity=lambda: "ab")
    return current_identity(tools, "a GPU")["vllm_version"]


def mooncakes_key(site):
    config = mock.Mock()
    config.kv_transfer_config.kv_connector_extra_config = {"cache_prefix": "auto"}
    file = "vllm/distributed/kv_transfer/kv_connector/v1/mooncake_store/worker.py"
    return function_of(site, file, "_resolve_cache_prefix")(config)


def weight_caches_key(site):
    make_key = function_of(site, "vllm/preload/protocol.py", "from_model_config")
    mocks = {name: mock.MagicMock() for name in inspect.signature(make_key).parameters}
    return make_key(**mocks | {"cls": dict})["vllm_version"]


def test_the_keys_that_vllm_takes_from_its_build_follow_the_patches(cli, release, tmp_path):
    def keys_after(*command):
        assert cli(*command, "--target", site).code == 0
        return snapshots_key(site), mooncakes_key(site), weight_caches_key(site)

    def changed(before, after):
        return [one != other for one, other in zip(before, after, strict=True)]

    site = release("0.36.0")
    mine = 'format = 1\n[[edit]]\nfile = "vllm/version.py"\nappend = "MINE = True"\n'
    write(tmp_path / "patches", {"mine/patch.toml": mine})
    stock = snapshots_key(site), mooncakes_key(site), weight_caches_key(site)
    built_in = keys_after("apply", ID)
    assert changed(stock, built_in) == [True, True, False]
    assert changed(built_in, keys_after("apply", "mine")) == [True, True, True]
    assert keys_after("revert", "mine") == built_in


class EmptyConfig:
    def __getattr__(self, name):
        return None


def warnings(ran):
    return ran.json["warnings"]


def test_with_the_patch_in_place_nothing_warns(run):
    assert warnings(run("apply", ID, "scale")) == []
    assert warnings(run("apply", "kernel")) == []


def test_a_users_patch_without_it_warns_once_and_names_the_folders(run):
    (warning,) = warnings(run("apply", "scale", "kernel", "--skip", ID))
    assert f"`{ID}` is left out" in warning
    assert "delete torch_compile_cache, startup_plan, modelinfos in VLLM_CACHE_ROOT" in warning
    assert warnings(run("check", "--applied", "scale", "kernel", "--skip", ID)) == [warning]


def test_a_patch_to_another_package_does_not_warn(run):
    assert warnings(run("apply", "other-package")) == []


def test_an_edit_that_does_not_fit_is_a_doubt_where_the_patch_was_chosen(cli, site):
    write(site, {REGISTRY: "class Renamed:\n    pass\n"})
    ran = cli("apply", ID, "scale", "--target", site, "--json")
    assert (ran.code, ran.states["scale"]) == (1, "unsure")


def test_an_edit_that_does_not_fit_stops_nothing_where_it_was_brought_along(run, site):
    write(site, {REGISTRY: "class Renamed:\n    pass\n"})
    ran = run("apply", "scale")
    assert ran.states == {ID: "applied", "scale": "applied"}
    assert any("does not fit" in text and "delete modelinfos in" in text for text in warnings(ran))


def test_a_users_overlay_of_the_same_file_stops_nothing(run, site, tmp_path):
    base = hashlib.sha256((site / REGISTRY).read_bytes()).hexdigest()
    toml = f'format = 1\n[[file]]\npath = "{REGISTRY}"\nsource = "new.py"\nbase = "{base}"\n'
    overlay = INSTALL[REGISTRY].replace("cls_name", "name")
    write(tmp_path / "patches" / "overlay", {"patch.toml": toml, "new.py": overlay})
    ran = run("apply", "overlay")
    assert ran.states == {ID: "applied", "overlay": "applied"}
    assert any("delete modelinfos in" in text for text in warnings(ran))


def test_a_cache_that_the_release_does_not_have_is_not_named(run, site):
    write(site, {"vllm/compilation/__init__.py": "# torch_compile_cache\n"})
    (warning,) = warnings(run("apply", "scale", "--skip", ID))
    assert "delete torch_compile_cache in" in warning
