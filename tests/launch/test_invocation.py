"""`patcher run` starts only the vLLM that it has patched."""

import shlex
import shutil
import subprocess
import sys

import pytest

from patcher.launch.wrappers import server_invocation
from tests.launch.tree import MAMBA, write_tree

PRINTS_ITS_FOLDER = "import vllm; print(vllm.__path__[0])\n"


@pytest.fixture
def site(container):
    """A venv with a vLLM, and a second vLLM in `checkout/`."""
    venv = container.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = write_tree(next(venv.glob("lib/*/site-packages")))
    for tree in (site, write_tree(container.folder / "checkout")):
        (tree / "vllm/serve.py").write_text(PRINTS_ITS_FOLDER)
    container.write("checkout/script.py", PRINTS_ITS_FOLDER)
    script = f"#!{venv}/bin/python\n{PRINTS_ITS_FOLDER}"
    container.write("venv/bin/vllm", script).chmod(0o755)
    start = '#!/bin/sh\n. venv/bin/activate\ncd "$1"\nexec python -m vllm.serve\n'
    container.write("start.sh", start).chmod(0o755)
    return site


@pytest.mark.parametrize(
    ("folder", "command"),
    [
        (".", "vllm serve M"),
        ("checkout", "vllm serve M"),
        ("checkout", "python -m vllm.serve"),
        ("checkout", "python -X utf8 -umvllm.serve"),
        ("checkout", "python -I -m vllm.serve"),
        (".", "python checkout/script.py"),
        (".", "env PYTHONPATH=checkout vllm serve M"),
        (".", "env PYTHONPATH=checkout python -E -m vllm.serve"),
        (".", "env PYTHONPATH=checkout env -u PYTHONPATH vllm serve M"),
        (".", "env -i PYTHONPATH=checkout venv/bin/vllm serve M"),
        (".", "env -C checkout python -m vllm.serve"),
        (".", "env -S 'PYTHONPATH=checkout vllm' serve M"),
        (".", "nice -n 1 timeout 60 env PYTHONPATH=checkout vllm serve M"),
        (".", "sh -c 'cd checkout && exec python -m vllm.serve 2>&1'"),
        (".", "sh -c 'export PYTHONPATH=$PWD/checkout:$PYTHONPATH; vllm serve M | cat'"),
        (".", "sh -c 'PYTHONPATH=checkout; export PYTHONPATH; vllm serve M'"),
        (".", 'sh -c "set -e\n# the fork\'s server\nPYTHONPATH=checkout \\\n vllm serve M"'),
        (".", "sh -c 'cd checkout; exec \"$@\"' sh python -m vllm.serve"),
        (".", "sh -c '(cd checkout && python -m vllm.serve)'"),
        (".", "sh -c '(cd checkout && ls >/dev/null); python -m vllm.serve # from the venv'"),
        (".", "sh -c 'export PYTHONPATH=${UNSET:-checkout}; vllm serve M'"),
        (".", "sh -c 'PYTHONPATH=$(pwd)/$1 vllm serve M' sh checkout"),
        (".", "sh -c 'if true; then PYTHONPATH=checkout vllm serve M; fi'"),
        (".", "bash -euo pipefail -c -- 'pushd checkout >/dev/null; python -m vllm.serve'"),
        (".", "./start.sh checkout"),
        (".", "sh -e start.sh checkout"),
        (".", "bash -eo pipefail start.sh checkout"),
        (".", "sh -c 'if true; then A=1; fi; cd checkout || exit; python -m vllm.serve'"),
    ],
)
def test_finds_the_vllm_that_the_command_imports(container, site, monkeypatch, folder, command):
    monkeypatch.chdir(container.folder / folder)
    environ = {"PATH": f"{container.folder}/venv/bin:/usr/bin:/bin"}
    words = shlex.split(command.replace("\\\n", ""))
    really = subprocess.check_output(words, env=environ, text=True).strip()
    server = server_invocation(words, environ, "vllm")
    assert server.certain
    assert server.imported_folders(["vllm"]) == {"vllm": really}


def test_with_no_target_a_checkout_in_the_working_folder_is_patched(container, site):
    write_tree(container.folder)
    container.write("vllm/serve.py", PRINTS_ITS_FOLDER)
    ended = container.run(command=["venv/bin/python", "-m", "vllm.serve"], PATCHER_TARGET="")
    assert (ended.code, ended.out) == (0, f"{container.folder}/vllm\n")
    assert "patcher:begin" in (container.folder / MAMBA).read_text()
    assert "patcher:begin" not in (site / MAMBA).read_text()


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_a_target_that_the_command_would_not_import_is_refused(container, site, options):
    said = container.refusal(command=["venv/bin/vllm", "serve", "M"], options=options)
    assert f"would import vLLM from {site}/vllm" in said


def test_pythonpath_that_hides_another_patched_package_is_refused(container, site):
    (site / "extra").mkdir()
    (site / "extra/__init__.py").write_text("size = 1\n")
    shutil.copytree(site / "extra", container.folder / "overlay/extra")
    edit = 'file = "extra/__init__.py"\nfind = "size = 1"\nreplace = "size = 2"'
    container.write("patches/size/patch.toml", f"format = 1\n[[edit]]\n{edit}")
    command = ["env", "PYTHONPATH=overlay", "venv/bin/vllm", "serve", "M"]
    said = container.refusal(command=command, PATCHER_TARGET=str(site))
    assert f"would import extra from {container.folder}/overlay/extra" in said


def test_a_script_that_cannot_be_followed_draws_a_warning(container, site):
    container.write("start.sh", '#!/bin/sh\neval :\nexec vllm serve M "$@"\n').chmod(0o755)
    ended = container.run(command=["./start.sh"], PATH=f"{container.folder}/venv/bin")
    assert ended.code == 0
    assert f"the command imports vLLM from {site}/vllm" in ended.err


def test_rules_see_the_variables_that_env_sets(container):
    command = ["env", "TORCH_MEM_FRACTION=95", "vllm", "serve", "M"]
    assert "not a number in (0, 1]" in container.refusal(command=command)


@pytest.mark.parametrize("command", [["ray", "start", "--head"], ["sh", "-c", "ray start --head"]])
def test_ray_start_is_patched_for_but_gets_no_flags_and_no_rules(container, command):
    container.write("bin/ray", '#!/bin/sh\necho "$@"\n').chmod(0o755)
    ended = container.run(command=command, ONE_SPARK_MAMBA_SEED_FIX="0", TORCH_MEM_FRACTION="0.5")
    assert (ended.code, ended.out) == (0, "start --head\n")
    assert "applied  memory-cap" in ended.err
    assert "shell script" not in ended.err


def test_a_server_after_ray_start_is_judged(container):
    container.write("bin/ray", "#!/bin/sh\n").chmod(0o755)
    command = ["sh", "-c", "ray start --head && vllm serve M"]
    assert "wrong mamba" in container.refusal(command=command, ONE_SPARK_MAMBA_SEED_FIX="0")


@pytest.mark.parametrize(
    ("requirement", "refused"),
    [
        ("-U vllm", True),
        ("'vllm[audio]==0.31.0'", True),
        ("/w/vllm-1-py3.whl", True),
        ("vllm-plugin", False),
    ],
)
def test_a_script_that_installs_vllm_anew_is_refused(container, requirement, refused):
    command = ["sh", "-c", f"pip install {requirement} && vllm serve M"]
    ended = container.run(command=command, options=["--dry-run"])
    assert (ended.code == 97, "would drop the patches" in ended.err) == (refused, refused)


def test_a_wrapper_that_may_choose_another_python_draws_a_warning(container):
    container.write("bin/uv", "#!/bin/sh\n").chmod(0o755)
    assert "uv may start another vLLM" in container.run(command=["uv", "run", "vllm", "serve"]).err


@pytest.mark.parametrize(
    "script",
    [
        "cd checkout; python -m vllm.serve; cd ..; vllm serve M",
        "export PYTHONPATH=$(cat file); vllm serve M",
        'cd "$(dirname "$0")"; python -m vllm.serve',
        ". ./variables; vllm serve M",
        "if test -e a; then cd venv; else cd checkout; fi; python -m vllm.serve",
        "./again.sh",
        "if test -e a; then export PYTHONPATH=checkout; fi; vllm serve M",
        "[ -e a ] && cd checkout; python -m vllm.serve",
        "cd checkout || cd ..; python -m vllm.serve",
        "export PYTHONPATH+=:checkout; vllm serve M",
        "readonly PYTHONPATH=checkout; vllm serve M",
        """env -S 'PYTHONPATH="checkout" vllm' serve M""",
    ],
)
def test_what_cannot_be_followed_is_not_called_certain(container, site, monkeypatch, script):
    container.write("again.sh", "#!/bin/sh\n./again.sh\n").chmod(0o755)
    monkeypatch.chdir(container.folder)
    environ = {"PATH": f"{container.folder}/venv/bin:/usr/bin:/bin"}
    assert not server_invocation(["sh", "-c", script], environ, "vllm").certain
