"""mamba-chunk-align on the real scheduler's method, and its warning in `patcher run`."""

import ast
import random
from importlib import import_module
from types import SimpleNamespace

import pytest

from tests.launch.tree import write_tree
from tests.patches.stand_ins import helpers_of

ID = "mamba-chunk-align"
FILES = "vllm/v1/kv_cache_interface.py", "vllm/v1/core/sched/scheduler.py"
MAMBA, DRAFTER = 7168, 1024


class MambaManager:
    block_size = MAMBA


@pytest.fixture
def helper():
    managers = SimpleNamespace(MambaManager=MambaManager)
    with helpers_of(ID, {"vllm.v1.core.single_type_kv_cache_manager": managers}):
        yield import_module("vllm._patcher.mamba_chunks")


def scheduler(split, smallest_block=DRAFTER, step=MAMBA, eagle=False, checkpoints=False):
    managers = [SimpleNamespace(block_size=smallest_block), MambaManager()]
    kind = type("Scheduler", (SimpleNamespace,), {"_mamba_block_aligned_split": split})
    return kind(
        # With workers in other processes, the mamba block size here is out of date.
        cache_config=SimpleNamespace(block_size=smallest_block, mamba_block_size=16),
        kv_cache_manager=SimpleNamespace(
            coordinator=SimpleNamespace(single_type_managers=managers)
        ),
        scheduler_config=SimpleNamespace(long_prefill_token_threshold=0),
        max_num_scheduled_tokens=step,
        block_size=MAMBA,
        hash_block_size=smallest_block,
        num_hash_lookahead_tokens=0,
        mamba_partial_cache_hit=False,
        mamba_shared_prefix_checkpoint=False,
        mamba_has_prefill_checkpoint_blocks=checkpoints,
        mamba_prefill_checkpoint_alignment=16,
        use_eagle=eagle,
        use_eagle_block_drop=eagle,
    )


def split_method(site, helper):
    """Return the release's own `_mamba_block_aligned_split`, as a function."""
    name = "_mamba_block_aligned_split"
    wanted = name, "get_mamba_prefill_checkpoint_position", "is_mamba_prefill_checkpoint_valid"
    scope = {"Request": object, "mamba_chunks": helper, "cdiv": lambda a, b: -(a // -b)}
    for file in FILES:
        tree = ast.parse((site / file).read_text())
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        tree.body = [function for function in functions if function.name in wanted]
        exec(compile(tree, file, "exec"), scope)
    return scope[name]


def chunk_ends(scheduler, spare, length=20_000):
    """Return where a prompt's chunks end when `spare()` gives the tokens that a step has for it."""
    request = SimpleNamespace(
        num_computed_tokens=0,
        num_output_tokens=0,
        num_prompt_tokens=length,
        num_tokens=length,
        shared_prefix_boundary=0,
    )
    ends = []
    while request.num_computed_tokens < length:
        wanted = min(spare(), length - request.num_computed_tokens)
        chunk = scheduler._mamba_block_aligned_split(request, wanted)
        assert 0 < chunk <= wanted, "the prompt would wait, or take more than the step has"
        request.num_computed_tokens += chunk
        ends.append(request.num_computed_tokens)
    return ends


def wrong_states(ends):
    """Return the ends that leave a full mamba block with the state from before its end."""
    last_in_block = {}
    for end in ends:
        last_in_block[(end - 1) // MAMBA] = end
    return [end for end in last_in_block.values() if end % MAMBA and end != ends[-1]]


OTHER_SHAPES = ["0.15.0", "0.25.0", "0.26.0", "0.27.1", "0.34.0"]


@pytest.mark.parametrize(
    "version",
    ["0.18.0", "0.31.0", *(pytest.param(v, marks=pytest.mark.releases) for v in OTHER_SHAPES)],
)
def test_each_cached_state_is_right_and_no_prompt_waits_that_would_not(
    release, cli, helper, version
):
    site = release(version)
    stock = split_method(site, helper)
    assert cli("apply", ID, "--target", site).code == 0
    patched = split_method(site, helper)

    # A decoding request takes six tokens of each step.
    for step in (4096, MAMBA, 9000):
        ends = [chunk_ends(scheduler(f, step=step), lambda s=step: s - 6) for f in (stock, patched)]
        assert wrong_states(ends[0])
        assert not wrong_states(ends[1])
        assert {MAMBA, 2 * MAMBA} <= set(ends[1])

    alone = [chunk_ends(scheduler(f, MAMBA, step=8192), lambda: 8192) for f in (stock, patched)]
    assert alone[0] == alone[1], "with no smaller block, the chunks are those of unpatched vLLM"

    chance = random.Random(0)
    for _ in range(2000):
        smallest = chance.choice([64, DRAFTER, MAMBA])
        # Unpatched vLLM serves a prompt in any step that has its smallest block to spare.
        step = chance.randint(smallest, 3 * MAMBA)
        eagle, checkpoints = chance.random() < 0.5, chance.random() < 0.5
        ends = chunk_ends(
            scheduler(patched, smallest, step, eagle, checkpoints),
            lambda least=smallest, most=step: chance.randint(least, most),
            length=chance.randint(1, 5 * MAMBA),
        )
        assert not wrong_states(ends), (smallest, step, eagle, checkpoints, ends)


@pytest.mark.parametrize(("version", "state"), [("0.34.0", "pending"), ("0.35.0", "upstream")])
def test_it_is_a_default_patch_that_is_upstream_from_0_35(cli, version, state):
    assert cli("check", "--json", "--target", f"vllm=={version}").states[ID] == state


def warns(cli, target, *flags, switches=("--skip", ID)):
    options = ["--dry-run", "--json", "--target", target]
    options += ["--skip", "memory-cap", "--skip", "pinned-kv-profiling", *switches]
    ran = cli("run", *options, "--", "vllm", "serve", "MODEL", *flags)
    assert ran.code == 0, ran.out + ran.err
    return any(ID in str(warning) for warning in ran.json["warnings"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--speculative-config", '{"method": "mtp"}'], True),
        # A speculators checkpoint brings its drafter with no flag.
        ([], True),
        (["--spec-method", "mtp", "--no-enable-prefix-caching"], False),
    ],
)
def test_run_warns_of_prefix_caching_without_the_patch(cli, tmp_path, flags, expected):
    assert warns(cli, write_tree(tmp_path / "site"), *flags) == expected


def test_run_does_not_warn_by_default(cli, tmp_path):
    assert not warns(cli, write_tree(tmp_path / "site"), "--spec-method", "mtp", switches=())


@pytest.mark.parametrize(
    ("version", "expected"), [("0.11.0", False), ("0.34.0", True), ("0.35.0", False)]
)
def test_run_warns_only_on_a_release_that_has_the_fault(cli, version, expected):
    assert warns(cli, f"vllm=={version}", "-sc.method", "mtp") == expected
