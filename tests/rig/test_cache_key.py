"""cache-key in an engine that is restarted on a warm cache."""

import pytest

from tests.files import write
from tests.rig.cases import STEPS
from tests.rig.engine import Rig

# torch compiles this constant in, and never traces the file that sets it.
USERS_PATCH = """
format = 1

[[edit]]
file = "vllm/model_executor/model_loader/base_loader.py"
find = "model = initialize_model($$$)"
after = "model.model.layers[0].input_layernorm.variance_epsilon = 100.0"
"""


def compiled_with_a_cache(cache, **compilation):
    """Return the options and variables of an engine that compiles, and keeps the result."""
    options, variables = STEPS["compiled"]
    options = options | {"compilation_config": {"cudagraph_mode": "NONE", **compilation}}
    variables = variables | {
        "VLLM_DISABLE_COMPILE_CACHE": 0,
        "VLLM_CACHE_ROOT": cache,
        "RIG_SETUP": "caches:let_graphs_be_saved",
    }
    return options, variables


@pytest.mark.sample
@pytest.mark.usefixtures("first_release_only")
def test_a_users_patch_and_its_revert_take_effect_on_a_warm_cache(built, tmp_path):
    cache = tmp_path / "cache"
    options, variables = compiled_with_a_cache(cache)

    def start():
        """Return what the engine gave, whether it compiled, and how many model infos are cached."""
        run = rig.run("caches:tokens_and_plan", options=options, variables=variables)
        compiled = "Dynamo bytecode transform time" in run.log
        return run.result, compiled, len(list(cache.glob("modelinfos/*.json")))

    rig = Rig.create(built, tmp_path / "rig")
    write(rig.folder / "patches" / "mine", {"patch.toml": USERS_PATCH})

    # With built-in patches alone, this fills the cache under vLLM's own keys.
    rig.patch("--skip", "mine")
    stock, compiled, model_infos = start()
    assert (compiled, model_infos) == (True, 1)

    # This is the fault: without cache-key, the user's patch is in place and changes nothing.
    rig.revert("cache-key").patch("mine", "--skip", "cache-key")
    assert start() == (stock, False, 1)

    rig.patch("cache-key")
    changed, compiled, model_infos = start()
    assert changed["tokens"] != stock["tokens"]
    assert changed["plan"] != stock["plan"]
    assert (compiled, model_infos) == (True, 2)
    assert start() == (changed, False, 2)

    rig.revert("mine")
    assert start() == (stock, False, 2)


@pytest.mark.usefixtures("first_release_only")
def test_the_same_in_a_cache_dir_that_the_user_has_chosen(built, tmp_path):
    options, variables = compiled_with_a_cache(tmp_path / "cache", cache_dir=f"{tmp_path}/chosen")
    rig = Rig.create(built, tmp_path / "rig")
    stock = rig.run("memory:generate", options=options, variables=variables)
    write(rig.folder / "patches" / "mine", {"patch.toml": USERS_PATCH})
    changed = rig.patch("mine").run("memory:generate", options=options, variables=variables)
    assert changed.result["tokens"] != stock.result["tokens"]
