"""`patcher rebase`, and the drifted report that leads to it."""

import re
import subprocess
import sys

import pytest

from tests.memory import source
from tests.targets.releases.fixtures import home, index

__all__ = ["home", "index"]

OLD = source("""
    class State:
        def add(self, request):
            self.limit.set_fraction(1)
            return (request.num_computed_tokens - 1) // self.config.block_size
""")
RENAMED = OLD.replace("computed", "cached")
PATCH = source("""
    format = 1  # ours

    # Why we do this.
    [[edit]]
    name = "divisor"
    file = "vllm/state.py"  # for now
    scope = "State.add"
    find = "($REQ.num_computed_tokens - 1) // self.config.block_size"
    replace = "($REQ.num_computed_tokens - 1) // self.config.mamba_block_size"

    # The need's own comment.
    [[need]]
    file = "vllm/state.py"
    scope = "State.add"
    find = "self.limit.set_fraction($_)"

    [[tripwire]]
    text = "set_fraction"
    allow = { "vllm/state.py" = 1 }
""")


@pytest.fixture
def tree(tmp_path, index, monkeypatch):
    """`tree("old", state=TEXT)` is a target with a `vllm/state.py`. The index is empty."""
    monkeypatch.chdir(tmp_path)

    def make(name, **modules):
        for module, text in (
            {"__init__": "", "_version": "__version__ = '0.36.0'\n"} | modules
        ).items():
            path = tmp_path / name / "vllm" / f"{module}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return tmp_path / name

    return make


@pytest.fixture
def toml(tmp_path):
    path = tmp_path / "patches" / "seed" / "patch.toml"
    path.parent.mkdir(parents=True)
    path.write_text(PATCH)
    return path


def fits(cli, *targets, name="seed", options=()):
    checks = (cli("check", name, "--json", "--target", target, *options) for target in targets)
    return all(ran.code == 0 and ran.states[name] == "pending" for ran in checks)


def test_a_drifted_report_shows_the_nearest_and_the_next_step(cli, tree, toml):
    new = tree("new", state=RENAMED)
    ran = cli("apply", "seed", "--target", new)
    assert ran.code == 1
    assert re.sub(r"  Left out: .*\n", "", ran.out.partition("\n\n")[2]) == source(f"""
          drifted  seed: expected 1 site in State.add, found 0
                   vllm/state.py:4 is the nearest
                     wanted  ($REQ.num_computed_tokens - 1) // self.config.block_size
                     found   (request.num_cached_tokens - 1) // self.config.block_size
                                      ^^^^^^^^^^^^^^^^^

        Nothing was written.
        To go on without it, add `--skip seed`.
        Next: `patcher rebase seed --write --target {new}`
    """)


def test_the_diagnosis_is_in_the_json(cli, tree, toml):
    ran = cli("check", "seed", "--json", "--target", tree("new", state=RENAMED))
    diagnosis = ran.json["patches"][0]["problems"][0]["diagnosis"]
    (near,) = diagnosis["candidates"]
    assert (diagnosis["can_rebase"], near["file"], near["line"]) == (True, "vllm/state.py", 4)


def test_rebase_is_not_recommended_where_nothing_is_near(cli, tree, toml):
    ran = cli("check", "seed", "--target", tree("new", state=OLD.replace("return (", "# (")))
    assert "no likely place was found" in ran.out
    assert "patcher rebase" not in ran.out
    assert "Next: `patcher edit seed --target" in ran.out


def test_a_run_that_fits_does_not_import_the_diagnosis(tree, toml, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "patcher", "check", "seed", "--target"]
    ran = subprocess.run([*command, tree("old", state=OLD)], cwd=tmp_path, capture_output=True)
    assert ran.returncode == 0
    assert b"patcher.engine.plan" in ran.stderr
    assert b"diagnosis" not in ran.stderr


def test_it_shows_a_diff_and_writes_nothing(cli, tree, toml):
    ran = cli("rebase", "seed", "--target", tree("new", state=RENAMED))
    assert ran.code == 0
    assert '+replace = "($REQ.num_cached_tokens - 1) // self.config.mamba_block_size"' in ran.out
    assert toml.read_text() == PATCH


def test_write_adds_a_variant_and_keeps_every_comment_in_its_place(cli, tree, toml):
    old, new = tree("old", state=OLD), tree("new", state=RENAMED)
    assert cli("rebase", "seed", "--write", "--target", new).code == 0
    added = source("""
        [[edit.variant]]  # as above

        [[edit.variant]]  # vllm 0.36.0
        find = "($REQ.num_cached_tokens - 1) // self.config.block_size"
        replace = "($REQ.num_cached_tokens - 1) // self.config.mamba_block_size"

    """)
    assert toml.read_text() == PATCH.replace("# The need's", added + "# The need's")
    assert fits(cli, old, new)
    assert "nothing to rebase" in cli("rebase", "seed", "--write", "--target", new).out


def test_needs_and_tripwires_move_with_the_code(cli, tree, toml):
    old, new = tree("old", state=OLD), tree("new", ledger=OLD)
    ran = cli("rebase", "seed", "--write", "--json", "--target", new)
    assert (ran.code, ran.states, ran.json["written"]) == (0, {"seed": "pending"}, str(toml))
    assert 'file = ["vllm/state.py", "vllm/ledger.py"]  # for now' in toml.read_text()
    assert fits(cli, old, new)


def test_one_patch_through_several_bumps(cli, tree, toml):
    steps = [
        {"state": OLD},
        {"state": RENAMED},
        {"state": RENAMED.replace("def add", "def add_request")},
        {"ledger": RENAMED.replace("def add", "def add_request")},
    ]
    targets = [tree(f"r{number}", **modules) for number, modules in enumerate(steps)]
    for target in targets:
        assert cli("rebase", "seed", "--write", "--target", target).code == 0
    assert fits(cli, *targets)


@pytest.mark.parametrize(
    "text",
    [
        PATCH.replace("\n", "\r\n"),
        PATCH.rstrip("\n"),
        PATCH.replace("# The need's", "variant = [{ count = 1 }]\n# The need's"),
        PATCH.replace("# ours", "\nsummary = '''\n[[edit]]\n'''"),
        PATCH + '[[edit]]\nfile = "vllm/state.py"\nfind = "self.limit.cap(1)"\nafter = "x = 1"\n',
        'format = 1\nedit = [{file = "vllm/state.py", find = "$X.cap(1)", after = "print()"}]',
    ],
    ids=[
        "crlf",
        "no last newline",
        "inline variants",
        "header in a string",
        "interleaved",
        "inline",
    ],
)
def test_any_way_of_writing_the_toml(cli, tree, toml, text):
    toml.write_bytes(text.encode())
    new = tree(
        "new", state=RENAMED.replace("        return", "        self.limit.cap(1, 2)\n        x =")
    )
    ran = cli("rebase", "seed", "--write", "--target", new)
    assert ran.code == 0, ran.out
    assert fits(cli, new)
    saved = toml.read_bytes().decode()
    assert saved.count("\r\n") == (saved.count("\n") if "\r" in text else 0)


def test_parameters_stay_parameters(cli, tree, toml):
    toml.write_text(
        PATCH.replace("self.config.mamba_block_size", "$size") + '[param.size]\ntype = "int"\n'
    )
    new, size = tree("new", state=RENAMED), ("--set", "seed.size=64")
    assert cli("rebase", "seed", "--write", "--target", new, *size).code == 0
    assert 'replace = "($REQ.num_cached_tokens - 1) // $size"' in toml.read_text()


def test_it_never_guesses_but_a_base_can_settle_it(cli, tree, toml):
    sibling = "        n = (request.num_draft_tokens - 1) // self.config.block_size\n        return"
    old = tree("old", state=OLD.replace("        return", sibling))
    new = tree("new", state=RENAMED.replace("        return", sibling))
    ran = cli("rebase", "seed", "--write", "--target", new)
    assert (ran.code, toml.read_text()) == (1, PATCH)
    assert "2 candidates are equally near" in ran.out
    assert cli("rebase", "seed", "--write", "--target", new, "--base", old).code == 0
    assert "num_draft_tokens" not in toml.read_text()
    assert fits(cli, old, new)


def test_the_base_is_the_last_release_that_fits(cli, tree, toml, index):
    common = "def {}(self):\n    self.count += 1\n    self.queue.flush()\n    return None\n"
    toml.write_text(
        'format = 1\n[[edit]]\nfile = "vllm/state.py"\nscope = "close"\n'
        'find = "self.count += 1"\nafter = "x = 1"\n'
    )
    moved = {"state": "", "other": common.format("shut_down")}
    index.publish("0.34.0", sources={"vllm/state.py": common.format("close")})
    index.publish("0.35.0", sources={f"vllm/{name}.py": text for name, text in moved.items()})
    new = tree("new", **moved)
    assert "`patcher rebase seed --write --target" in cli("check", "seed", "--target", new).out
    assert cli("rebase", "seed", "--target", new, "--no-base").code == 1
    ran = cli("rebase", "seed", "--target", new)
    assert ran.code == 0
    assert "base: vllm==0.34.0" in ran.out
    assert '+scope = "shut_down"' in ran.out


def test_a_twin_that_the_base_had_is_not_taken_for_a_move(cli, tree, toml):
    toml.write_text(PATCH.partition("# The need's")[0])
    old, new = tree("old", state=OLD, twin=OLD), tree("new", twin=OLD + "x = 1\n")
    assert cli("rebase", "seed", "--target", new, "--base", old).code == 1
    assert "does not fit" in cli("rebase", "seed", "--target", new, "--base", new).err


def test_a_patch_that_would_still_not_apply_is_not_saved(cli, tree, toml):
    new = tree("new", state=RENAMED, other="limit.set_fraction(2)\n")
    ran = cli("rebase", "seed", "--write", "--target", new)
    assert (ran.code, toml.read_text()) == (1, PATCH)
    assert "+[[edit.variant]]" in ran.out
    assert "vllm/other.py has it 1 time" in ran.out


def test_it_is_matched_on_the_patch_that_it_follows(cli, tree, toml):
    (lower := toml.parent.with_name("lower")).mkdir()
    (lower / "patch.toml").write_text(
        'format = 1\nprecedes = ["seed"]\n[[edit]]\nfile = "vllm/state.py"\n'
        'find = "$R.num_computed_tokens"\nreplace = "$R.num_cached_tokens"\n'
    )
    assert cli("rebase", "seed", "--write", "--target", tree("old", state=OLD)).code == 0
    assert "num_cached_tokens" in toml.read_text()
    ran = cli("rebase", "seed", "--target", tree("new", state="x = 1\n"))
    assert ran.code == 1
    assert "it follows lower: mend that one first" in ran.out
    assert "Next: `patcher edit lower " in ran.out


def test_a_diff_is_sent_to_rebase_which_asks_for_a_base(cli, tree, tmp_path):
    (tmp_path / "patches").mkdir()
    last = OLD.splitlines()[-1]
    header = "--- a/vllm/state.py\n+++ b/vllm/state.py\n@@ -4 +4 @@\n"
    (tmp_path / "patches" / "seed.diff").write_text(f"{header}-{last}\n+        return 0\n")
    new = tree("new", state=RENAMED)
    for command, advice in (("check", "Next: `patcher rebase seed"), ("rebase", "with --base")):
        ran = cli(command, "seed", "--target", new)
        assert ran.code == 1
        assert "vllm/state.py:4 is the nearest" in ran.out
        assert advice in ran.out


@pytest.mark.releases
def test_a_built_in_patch_is_saved_as_the_users_copy(cli, release, tmp_path):
    old, new = release("0.25.0"), release("0.25.0")
    file = new / "vllm/v1/worker/gpu/model_states/mamba_hybrid.py"
    file.write_text(file.read_text().replace("num_computed_tokens", "num_cached_tokens"))
    assert cli("rebase", "mamba-seed-fix", "--write", "--target", new).code == 0
    assert (tmp_path / "patches/mamba-seed-fix/mamba_seed_vet.py").is_file()
    assert fits(cli, old, new, name="mamba-seed-fix")


@pytest.mark.releases
def test_a_function_that_left_kv_cache_utils(cli, release, toml):
    toml.write_text(
        source("""
            format = 1

            [[edit]]
            file = "vllm/v1/core/kv_cache_utils.py"
            scope = "may_override_num_blocks"
            find = "return num_blocks"
            replace = "return max(num_blocks, 1)"
        """)
    )
    old, new = release("0.32.0"), release("0.33.0")
    checked = cli("check", "seed", "--target", "vllm==0.33.0")
    assert "it has moved to vllm/v1/core/kv_cache_planning.py:" in checked.out
    assert cli("rebase", "seed", "--target", "vllm==0.33.0", "--write").code == 0
    for target, name in ((old, "utils"), (new, "planning")):
        assert cli("apply", "seed", "--target", target).code == 0
        assert "max(num_blocks, 1)" in (target / f"vllm/v1/core/kv_cache_{name}.py").read_text()
