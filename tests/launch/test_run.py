"""`patcher run` as a process, with the one-Spark recipe."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from tests.launch.conftest import RECIPE, SERVER
from tests.launch.tree import KV_CACHE, MAMBA, rewrite, write_tree

DEFAULTS = (
    "--max-model-len 262144 --gpu-memory-utilization 0.9 --max-num-seqs 4 "
    "--max-num-batched-tokens 7168 --enable-prefix-caching"
)


def test_patches_and_then_starts_with_the_recipes_defaults(container):
    ended = container.run(ONE_SPARK_CTX="", ONE_SPARK_ASYNC="", ONE_SPARK_DRAFT_BLOCK="")
    assert (ended.code, ended.out, ended.arguments) == (0, "", DEFAULTS.split())
    assert "cache_config.mamba_block_size" in (container.site / MAMBA).read_text()


def test_a_restart_with_other_values_converges(container):
    kv_cache, mamba = container.site / KV_CACHE, container.site / MAMBA
    originals = kv_cache.read_text(), mamba.read_text()
    for size in ("1024", "512"):
        assert container.run(ONE_SPARK_DRAFT_BLOCK=size).code == 0
        assert re.findall(r"block_size != (\d+)", kv_cache.read_text()) == [size]
    ended = container.run(ONE_SPARK_MAMBA_SEED_FIX="0", ONE_SPARK_APC="0", ONE_SPARK_ASYNC="0")
    assert ended.arguments[-2:] == ["--no-async-scheduling", "--no-enable-prefix-caching"]
    assert (kv_cache.read_text(), mamba.read_text()) == originals


def test_the_command_takes_over_the_process_as_it_was(container):
    def inherited(*before):
        script = 'cat /proc/$$/environ; grep SigIgn /proc/$$/status; echo "pid $$"; exit 7'
        command = [*before, "sh", "-c", script]
        environ = container.environ(LANG="C", EMPTY="")
        process = subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, text=True)
        seen, _, pid = process.communicate()[0].rpartition("pid ")
        assert (process.returncode, int(pid)) == (7, process.pid)
        return seen

    assert inherited(*container.patcher_run("--")) == inherited()


def test_a_signal_is_the_commands_own(container):
    command = container.patcher_run("--", "sh", "-c", "echo up; exec sleep 60")
    with subprocess.Popen(command, env=container.environ(), stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM


def test_a_dry_run_shows_the_command_and_does_nothing(container):
    before = container.files()
    ended = container.run("--chat-template", "a b", options=["--dry-run"])
    assert (ended.code, ended.arguments, container.files()) == (0, None, before)
    assert "pending mamba-seed-fix" in " ".join(ended.out.split())
    assert f"vllm serve MODEL --chat-template 'a b' {DEFAULTS}\n" in ended.out


def test_json_has_the_command_and_the_refusals(container):
    ended = container.run(options=["--json"], TORCH_MEM_FRACTION="2")
    report = json.loads(ended.out)
    assert (ended.code, report["ok"], len(report["refusals"])) == (97, False, 1)
    assert report["command"] == ["vllm", "serve", "MODEL", *DEFAULTS.split()]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ONE_SPARK_MAMBA_SEED_FIX": "0"}, "wrong mamba state"),
        ({"TORCH_MEM_FRACTION": "95"}, "not a number in (0, 1]"),
        ({"TORCH_MEM_FRACTION": "0.9"}, "not above gpu_memory_utilization=0.9"),
        ({"TORCH_MEM_FRACTION": "0.95", "options": ["--skip", "memory-cap"]}, "nothing would"),
        ({"ONE_SPARK_APC": "true"}, "ONE_SPARK_APC: expected 0 or 1"),
        ({"command": ["vllm", "serve", "--config", "none.yaml"]}, "Cannot read vLLM's --config"),
        ({"command": ["no-such-server"]}, "not an executable"),
        ({"command": []}, "Missing argument"),
        ({"options": ["--skip", "typo"]}, "no patch `typo`"),
        ({"options": ["--config", "none.toml"]}, "none.toml"),
        ({"PATCHER_TARGET": "nowhere"}, "does not exist"),
    ],
)
def test_a_refusal_starts_nothing_and_writes_nothing(container, settings, cause):
    assert cause in container.refusal(**settings)


def test_switching_off_a_needed_patch_does_not_take_it_out(container):
    assert container.run().code == 0
    assert "wrong mamba state" in container.refusal(ONE_SPARK_MAMBA_SEED_FIX="0")


def test_one_refusal_lists_every_problem(container):
    rewrite(container.site, "vllm/v1/worker/gpu_worker.py", "set_device_index", "choose")
    bad = {
        "ONE_SPARK_CTX": "long",
        "ONE_SPARK_ASYNC": "on",
        "ONE_SPARK_DRAFT_BLOCK": "100",
        "ONE_SPARK_MAMBA_SEED_FIX": "yes",
        "TORCH_MEM_FRACTION": "0",
    }
    refusals = re.findall("^refused: .*", container.refusal(**bad), re.MULTILINE)
    for cause in (*bad, "drifted"):
        assert sum(cause in refusal for refusal in refusals) == 1, cause


def test_a_program_that_cannot_start_is_not_taken_for_the_server(container):
    container.write("bin/vllm", "#!/no/such/python\n")
    ended = container.run()
    assert ended.code == 97
    assert "check its first line" in ended.err


def test_a_vllm_named_by_its_path_is_the_one_that_is_patched(container):
    venv = container.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = write_tree(next(venv.glob("lib/*/site-packages")))
    vllm = container.write("venv/bin/vllm", SERVER.replace(sys.executable, f"{venv}/bin/python"))
    vllm.chmod(0o755)
    assert container.run(command=[vllm, "serve", "MODEL"], PATCHER_TARGET="").code == 0
    assert "patcher:begin" in (site / MAMBA).read_text()


def test_the_start_script_forwards_every_variable_of_the_recipe(container):
    container.write("bin/docker", '#!/bin/sh\nprintf "%s\\n" "$@"').chmod(0o755)
    environ = container.environ(HOME=os.fspath(container.folder))
    script = [RECIPE / "start.sh", "MODEL", "--chat-template", "a b"]
    words = subprocess.check_output(script, env=environ, text=True).splitlines()
    variables = re.findall(r'env = "(\w+)"', (RECIPE / "patcher.toml").read_text())
    assert len(variables) == 9
    for variable in (*variables, "GLM53_INDEXER_WORKSPACE", "TORCH_MEM_FRACTION"):
        assert words[words.index(variable) - 1] == "--env"
    assert f"{RECIPE}:/recipe:ro" in words
    entry = "run --config /recipe/patcher.toml -- vllm serve MODEL --chat-template 'a b'"
    assert shlex.join(words).endswith(f"--entrypoint patcher one-spark {entry}")


@pytest.mark.parametrize("length", ["256k", "auto", "32768"])
def test_the_recipe_takes_a_context_as_vllm_spells_it(container, length):
    assert container.run(ONE_SPARK_CTX=length).arguments[:2] == ["--max-model-len", length]


def test_a_crash_of_patcher_is_not_taken_for_the_servers(cli, monkeypatch):
    monkeypatch.setattr("patcher.cli.run.prepare", lambda *_: 1 / 0)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    ended = cli("run", "--", "true")
    assert ended.code == 97
    assert "ZeroDivisionError" in ended.err


def test_a_log_that_cannot_be_written_is_not_taken_for_the_servers_failure(container):
    with open("/dev/full", "w") as full:
        command = container.patcher_run("--", "true")
        assert subprocess.run(command, env=container.environ(), stderr=full).returncode == 97


def test_a_damaged_patch_that_is_not_selected_draws_a_warning(container):
    assert container.run().code == 0
    rewrite(container.site, "vllm/v1/worker/gpu_worker.py", "memory_cap.arm(self)", "pass")
    ended = container.run(options=["--skip", "memory-cap"])
    assert ended.code == 0
    assert "warning: memory-cap is damaged" in ended.err
    assert "its state is damaged" in container.refusal()


def test_a_broken_config_file_is_not_quoted(container):
    container.write("vllm.yaml", "port: 1\napi-key: sekret: x\n")
    said = container.refusal("--config", "vllm.yaml")
    assert "line 2" in said
    assert "sekret" not in said


def test_an_unsure_patch_is_refused_with_its_doubt_until_it_is_accepted(
    container, cli, monkeypatch
):
    # Python may not read a .pth file in a folder that `pip install --target` has filled.
    container.write("site/vllm-0.31.0.dist-info/METADATA", "Version: 0.31.0\n")
    container.write("patches/mine/hook.pth", "import sys\n")
    file = '[[file]]\npath = "hook.pth"\nsource = "hook.pth"'
    container.write("patches/mine/patch.toml", f"format = 1\n{file}")
    said = container.refusal()
    assert "mine cannot be applied: its state is unsure" in said
    assert "hook.pth" in said and "patcher accept mine" in said
    monkeypatch.chdir(container.folder)
    assert cli("accept", "mine", "--target", "site").code == 0
    assert container.run().code == 0


def test_rules_know_of_a_default_patch_that_is_left_out_because_it_does_not_fit(container):
    container.write("patcher.toml", 'format = 1\nselect = ["mamba-*"]\n')
    rewrite(container.site, "vllm/v1/worker/gpu_worker.py", "set_device_index", "choose")
    assert "nothing would enforce it" in container.refusal(TORCH_MEM_FRACTION="0.95")


def test_an_install_that_is_not_the_pinned_release_draws_a_warning(container):
    container.write("patcher.toml", 'format = 1\npin = "vllm==0.32.0"\n')
    assert "The pin is vllm==0.32.0" in container.refusal(options=["--strict"])
    ended = container.run()
    assert (ended.code, "The pin is vllm==0.32.0" in ended.err) == (0, True)
