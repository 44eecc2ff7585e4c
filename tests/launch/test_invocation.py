"""`patcher run` starts only the vLLM that it has patched."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from patcher.launch.wrappers import route_of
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
    container.write("variables", "PYTHONPATH=checkout\n")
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
        (".", "timeout 60 ./start.sh checkout"),
        (".", "sh -c 'PYTHONPATH=checkout; vllm serve M'"),
        (".", "sh -c 'set -a; . ./variables; set +a; vllm serve M'"),
        (".", "sh -c 'eval export PYTHONPATH=checkout; vllm serve M'"),
        (".", "sh -c 'up() { export PYTHONPATH=$1; }; up checkout; vllm serve M'"),
        (".", "sh -c 'down() { cd checkout; }; python -m vllm.serve'"),
        (".", "sh -c '[ -z \"$A\" ] && cd checkout || cd venv; python -m vllm.serve'"),
        (".", "sh -c '[ -n \"$A\" ] && cd venv || cd checkout; python -m vllm.serve'"),
        (".", "sh -c 'if ! [ a = b ]; then cd checkout; fi; python -m vllm.serve'"),
        (".", "sh -c 'cd $(dirname $0); $(command -v python) -m vllm.serve' checkout/x"),
        (".", "bash -c 'export PYTHONPATH+=checkout; a=(vllm serve); \"${a[@]}\"'"),
        (".", "bash -c 'sh <<E\ncd checkout\npython -m vllm.serve\nE'"),
    ],
)
def test_finds_the_vllm_that_the_command_imports(container, site, monkeypatch, folder, command):
    monkeypatch.chdir(container.folder / folder)
    environ = {"PATH": f"{container.folder}/venv/bin:/usr/bin:/bin"}
    words = shlex.split(command.replace("\\\n", ""))
    really = subprocess.check_output(words, env=environ, text=True).strip()
    (server,) = route_of(words, environ, "vllm").servers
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


@pytest.mark.parametrize(
    "step",
    [
        "export PYTHONPATH=checkout",
        "if test -e a; then export PYTHONPATH=checkout; fi",
        "case $1 in a) ;; *) . ./variables; export PYTHONPATH;; esac",
        "while test -e a; do export PYTHONPATH=checkout; done",
        ". /no/such/file; export PYTHONPATH=checkout",
        "export $(grep -v '^#' variables | xargs)",
        'file=variables; export $(xargs < "$file")',
        "conda activate serving; export PYTHONPATH=checkout",
    ],
)
def test_a_script_that_may_lead_to_another_vllm_is_refused(container, site, step):
    container.write("start.sh", f'#!/bin/sh\n{step}\nexec vllm serve M "$@"\n').chmod(0o755)
    variables = {"PATH": f"{container.folder}/venv/bin", "PATCHER_TARGET": str(site)}
    said = container.refusal(command=["./start.sh"], **variables)
    assert f"would import vLLM from {container.folder}/checkout/vllm" in said
    assert "directly in front of the server" in said


@pytest.mark.parametrize(
    "start",
    [
        "uv run",
        "conda activate serving;",
        "PYTHONPATH=$(cat file)",
        "PATH=`a`:$PATH",
        "[ -e made-later ] && . made-later/bin/activate;",
    ],
)
def test_a_python_that_something_else_chooses_must_be_named(container, site, start):
    container.write("venv/bin/uv", "#!/bin/sh\n").chmod(0o755)
    command = ["/bin/sh", "-c", f'{start} vllm serve M "$@"', "sh"]
    path = f"{container.folder}/venv/bin"
    assert "cannot be followed" in container.refusal(command=command, PATH=path, PATCHER_TARGET="")
    ended = container.run(command=command, PATH=path, PATCHER_TARGET=str(site))
    assert (ended.code, "may start another vLLM" in ended.err) == (0, True)


@pytest.mark.parametrize(
    "script", ['exec unknown-wrapper "$@"', 'exec sudo -E vllm "$@"', '. /none; env -i vllm "$@"']
)
def test_rules_see_patchers_variables_where_the_servers_are_unknown(container, script):
    container.write("serve", f"#!/bin/sh\n{script}\n").chmod(0o755)
    settings = {"command": ["./serve", "serve", "M"], "options": ["--skip", "memory-cap"]}
    assert "nothing would" in container.refusal(**settings, TORCH_MEM_FRACTION="0.95")


def test_rules_see_the_variables_that_a_script_exports_from_a_file(container):
    container.write(".env", "# The cap.\nTORCH_MEM_FRACTION='0.95'\n")
    command = ["sh", "-c", 'export $(cat .env | xargs); vllm serve M "$@"', "sh"]
    assert "nothing would" in container.refusal(command=command, options=["--skip", "memory-cap"])


@pytest.mark.parametrize("step", ["echo : | sh", "sh cloned/mod.sh", "cloned/mod.sh"])
def test_a_script_that_cannot_be_read_does_not_pass_in_silence(container, step):
    command = ["sh", "-c", f'{step}; vllm serve M "$@"', "sh"]
    assert "a script that patcher cannot read" in container.run(command=command).err


def test_rules_see_the_flags_that_a_script_adds(container):
    script = '#!/bin/sh\nexec vllm serve M "$@" --enable-prefix-caching\n'
    container.write("serve", script).chmod(0o755)
    settings = {"command": ["./serve"], "ONE_SPARK_MAMBA_SEED_FIX": "0", "ONE_SPARK_APC": "0"}
    assert "wrong mamba state" in container.refusal(**settings)


def test_configured_flags_that_a_script_drops_are_refused(container):
    container.write("serve", "#!/bin/sh\nexec vllm serve M\n").chmod(0o755)
    assert "would not reach the server" in container.refusal(command=["./serve"])


def test_a_script_that_sorts_its_arguments_is_taken_to_pass_them_on(container):
    loop = 'while [ $# -gt 0 ]; do case $1 in -q) ;; *) args+=("$1");; esac; shift; done'
    script = f'#!/bin/bash\n{loop}\nexec vllm serve M "${{args[@]}}"\n'
    container.write("serve", script).chmod(0o755)
    ended = container.run(command=["./serve"], ONE_SPARK_MAMBA_SEED_FIX="0", ONE_SPARK_APC="0")
    assert (ended.code, ended.arguments[-1]) == (0, "--no-enable-prefix-caching")


def test_rules_see_the_variables_that_env_sets(container):
    command = ["env", "TORCH_MEM_FRACTION=95", "vllm", "serve", "M"]
    assert "not a number in (0, 1]" in container.refusal(command=command)


@pytest.mark.parametrize("command", [["ray", "start", "--head"], ["sh", "-c", "ray start --head"]])
def test_ray_start_is_patched_for_but_gets_no_flags_and_no_rules(container, command):
    container.write("bin/ray", '#!/bin/sh\necho "$@"\n').chmod(0o755)
    ended = container.run(command=command, ONE_SPARK_MAMBA_SEED_FIX="0", TORCH_MEM_FRACTION="0.5")
    assert (ended.code, ended.out) == (0, "start --head\n")
    assert re.search("applied +memory-cap", ended.err)
    assert "shell script" not in ended.err


def test_a_server_after_ray_start_is_judged(container):
    container.write("bin/ray", "#!/bin/sh\n").chmod(0o755)
    command = ["sh", "-c", "ray start --head && vllm serve M"]
    assert "wrong mamba" in container.refusal(command=command, ONE_SPARK_MAMBA_SEED_FIX="0")


@pytest.mark.parametrize(
    "script",
    [
        "export PYTHONPATH=$(cat file); vllm serve M",
        'cd "$(cat file)"; python -m vllm.serve',
        ". ./missing; vllm serve M",
        'eval "$(cat file)"; vllm serve M',
        "./again.sh",
        "f() { f; }; f; vllm serve M",
        "vllm serve 'M",
        """env -S 'PYTHONPATH="checkout" vllm' serve M""",
    ],
)
def test_what_cannot_be_followed_is_not_called_certain(container, site, monkeypatch, script):
    container.write("again.sh", "#!/bin/sh\n./again.sh\n").chmod(0o755)
    monkeypatch.chdir(container.folder)
    environ = {"PATH": f"{container.folder}/venv/bin:/usr/bin:/bin"}
    (server,) = route_of(["sh", "-c", script], environ, "vllm").servers
    assert not server.certain


def test_a_script_of_too_many_steps_is_refused(container):
    script = "f() { f; f; f; }; f; vllm serve M"
    assert "too many steps" in container.refusal(command=["sh", "-c", script])
