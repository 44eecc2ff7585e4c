"""mamba-chunk-align on the real scheduler's method, and its warning in `patcher run`."""

import ast
from importlib import import_module
from types import SimpleNamespace

import pytest

from tests.launch.tree import write_tree
from tests.patches.stand_ins import helpers_of

ID = "mamba-chunk-align"
FILE = "vllm/v1/core/sched/scheduler.py"
MAMBA, DRAFTER = 7168, 1024


class MambaManager:
    block_size = MAMBA


@pytest.fixture
def helper():
    managers = SimpleNamespace(MambaManager=MambaManager)
    with helpers_of(ID, {"vllm.v1.core.single_type_kv_cache_manager": managers}):
        yield import_module("vllm._patcher.mamba_chunks")


def scheduler(split, smallest_block=DRAFTER, step=MAMBA, threshold=0):
    managers = [SimpleNamespace(block_size=smallest_block), MambaManager()]
    kind = type("Scheduler", (SimpleNamespace,), {"_mamba_block_aligned_split": split})
    return kind(
        # With workers in other processes, the mamba block size here is out of date.
        cache_config=SimpleNamespace(block_size=smallest_block, mamba_block_size=16),
        kv_cache_manager=SimpleNamespace(
            coordinator=SimpleNamespace(single_type_managers=managers)
        ),
        scheduler_config=SimpleNamespace(long_prefill_token_threshold=threshold),
        max_num_scheduled_tokens=step,
        hash_block_size=smallest_block,
        need_mamba_block_aligned_split=True,
        mamba_partial_cache_hit=False,
        use_eagle=False,
    )


def split_method(site, helper):
    """Return the file's own `_mamba_block_aligned_split`, as a function."""
    tree = ast.parse((site / FILE).read_text())
    name = "_mamba_block_aligned_split"
    tree.body = [node for node in ast.walk(tree) if getattr(node, "name", "") == name]
    scope = {"Request": object, "mamba_chunks": helper}
    exec(compile(tree, FILE, "exec"), scope)
    return scope[name]


def chunk_ends(scheduler, spare, length=20_000):
    """Return where a prompt's chunks end when each step has `spare` tokens for it."""
    request = SimpleNamespace(
        num_computed_tokens=0, num_prompt_tokens=length, num_tokens=length, shared_prefix_boundary=0
    )
    ends = []
    while request.num_computed_tokens < length:
        wanted = min(spare, length - request.num_computed_tokens)
        chunk = scheduler._mamba_block_aligned_split(request, wanted)
        assert chunk, "the prompt would wait"
        request.num_computed_tokens += chunk
        ends.append(request.num_computed_tokens)
    return ends


def wrong_states(ends):
    """Return the ends that leave a full mamba block with the state from before its end."""
    last_in_block = {}
    for end in ends:
        last_in_block[(end - 1) // MAMBA] = end
    return [end for end in last_in_block.values() if end % MAMBA and end != ends[-1]]


@pytest.mark.parametrize(
    ("version", "spare"), [("0.18.0", 8192), ("0.26.0", 8192), ("0.27.1", MAMBA - 6)]
)
def test_each_cached_state_is_that_of_its_blocks_end(release, cli, helper, version, spare):
    site = release(version)
    stock = split_method(site, helper)
    assert cli("apply", ID, "--target", site).code == 0
    patched = split_method(site, helper)

    assert wrong_states(chunk_ends(scheduler(stock), spare))
    ends = chunk_ends(scheduler(patched), spare)
    assert not wrong_states(ends)
    assert {MAMBA, 2 * MAMBA} <= set(ends)
    assert all(end % DRAFTER == 0 for end in ends[:-1])

    without_drafter = [chunk_ends(scheduler(split, MAMBA), 8192) for split in (stock, patched)]
    assert without_drafter[0] == without_drafter[1]

    helper.require_whole_block(scheduler(patched))
    for narrow in (scheduler(patched, step=4096), scheduler(patched, threshold=4096)):
        if version == "0.27.1":
            helper.require_whole_block(narrow)
            assert not wrong_states(chunk_ends(narrow, 4096))
        else:
            with pytest.raises(ValueError, match="has 7168 tokens, but a step can take only 4096"):
                helper.require_whole_block(narrow)


def warns(cli, target, *flags):
    options = ["--dry-run", "--json", "--target", target]
    options += ["--skip", "memory-cap", "--skip", "pinned-kv-profiling"]
    ran = cli("run", *options, "--", "vllm", "serve", "MODEL", *flags)
    assert ran.code == 0, ran.out + ran.err
    return any(ID in str(warning) for warning in ran.json["warnings"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--speculative-config", '{"method": "mtp"}'], True),
        (["--speculative_config.method=mtp", "--enable-prefix-caching"], True),
        (["--spec-model", "drafter"], True),
        ([], False),
        (["--spec-method", "mtp", "--no-enable-prefix-caching"], False),
    ],
)
def test_run_warns_of_a_drafter_with_prefix_caching(cli, tmp_path, flags, expected):
    assert warns(cli, write_tree(tmp_path / "site"), *flags) == expected


def test_run_does_not_warn_where_the_patch_is_enabled(cli, tmp_path):
    (tmp_path / "patcher.toml").write_text(f"format = 1\n[patch.{ID}]\nenabled = true\n")
    assert not warns(cli, write_tree(tmp_path / "site"), "--spec-method", "mtp")


@pytest.mark.parametrize(("version", "expected"), [("0.11.0", False), ("0.35.0", True)])
def test_run_warns_only_on_a_release_that_has_the_fault(cli, version, expected):
    assert warns(cli, f"vllm=={version}", "-sc.method", "mtp") == expected
