"""A start script must not change vLLM after patcher has patched it."""

import os

import pytest

from patcher.launch.review import Request, review
from patcher.registry.config import Config
from patcher.registry.discovery import discover
from patcher.targets.install.locate import locate
from tests.launch.tree import MAMBA, write_tree

ASKS_PYTHON = "$(python -c 'import os, vllm; print(os.path.dirname(vllm.__file__))')"
ASKS_FOR_SITE = "$(python -c 'import site; print(site.getsitepackages()[0])')"


@pytest.fixture
def refusals(container, monkeypatch):
    """Why a script with this step in front of the server is refused."""
    monkeypatch.chdir(container.folder)
    write_tree(container.folder / "fork")
    container.write("mod.py", "")
    container.write("mods/run.sh", 'cp "$(dirname "$0")"/*.py "$SITE/vllm"\n')
    container.write("mods/envs.py", "")
    container.write("with-vllm.txt", "numpy\nvllm==0.31.0  # the server\n")
    container.write("nested.txt", "-r with-vllm.txt\n")
    container.write("mods/fix.py", "import shutil, vllm\nshutil.copy('mod.py', vllm.__path__[0])\n")
    container.write("without.txt", "numpy\n# vllm\n")
    for program in ("pip", "sudo"):
        container.write(f"bin/{program}", "#!/bin/sh\n").chmod(0o755)

    def refusals_of(step):
        container.write("start.sh", f'#!/bin/bash\n{step}\nexec vllm serve M "$@"\n').chmod(0o755)
        environ = container.environ(SITE=os.fspath(container.site))
        skip = ["pinned-kv-profiling"]
        request = Request(
            ["./start.sh"], environ, Config(), discover(container.folder), skip, type_check=False
        )
        return review(request, locate(str(container.site), "vllm")).refusals

    return refusals_of


@pytest.mark.parametrize(
    "step",
    [
        "pip install -U vllm",
        "python3 -m pip install 'vllm[audio]==0.31.0'",
        "uv pip install --python python3 vllm numpy",
        "sudo pip uninstall -y vllm",
        "pip install /wheels/vllm-1-py3.whl",
        "pip install /wheels/vllm*.whl",
        "pip install git+https://git.invalid/me/vllm.git@fix",
        "pip install -r with-vllm.txt",
        "cd fork && pip install -e .",
        "uv sync",
        "pip show vllm || pip install vllm",
        "upgrade() { pip install -U $1; }; upgrade vllm",
        "pip install -r without.txt -rnested.txt",
        "pip install -efork",
        'pip install -U "$(cat with-vllm.txt)"',
        "echo vllm | xargs pip install -U",
        "su -c 'pip install vllm'",
        "flock /tmp/lock cp -r fork/vllm $SITE",
        "find fork -type f | while read file; do cp $file $SITE/$file; done",
        "cp --parents vllm/envs.py $SITE",
        "cp -r /mounted-later/* $SITE/",
        "cp mod.py sit?/vllm/__init__.py",
        "rm $SITE/{other,vllm}/envs.py",
        "python3 mods/fix.py",
        "python3 - <<E\nopen('$SITE/vllm/envs.py', 'w')\nE",
        "patcher revert",
        f"cp mod.py $SITE/{MAMBA}",
        "cp mod.py site/vllm/",
        "cp -t site/vllm mod.py",
        "cp -r fork/vllm $SITE",
        "cp -r fork/. $SITE",
        "cp -r fork/* $SITE/",
        "rsync -a fork/ $SITE",
        "sudo cp -r fork/vllm $SITE",
        "ln -sf $PWD/mod.py $SITE/vllm/envs.py",
        "mv $SITE/vllm /old",
        "rm -rf $SITE/vllm",
        "for file in mods/*.py; do install $file $SITE/vllm/$(basename $file); done",
        f'V={ASKS_PYTHON}; cp mod.py "$V/envs.py"',
        f"cd {ASKS_PYTHON} && patch -p2 < fix.diff",
        f"cp mod.py {ASKS_FOR_SITE}/vllm/envs.py",
        f"cp -r fork/vllm {ASKS_FOR_SITE}",
        "cd $SITE && patch -p1 < fix.diff",
        "git -C $SITE apply fix.diff",
        "tar xf mods.tar -C $SITE",
        "sed -i s/a/b/ $SITE/vllm/envs.py",
        "cat > $SITE/vllm/envs.py <<E\nX = 1\nE",
        "cat mod.py | tee $SITE/vllm/envs.py",
        "curl -o $SITE/vllm/envs.py https://mods.invalid/envs.py",
        "python3 mod.py $SITE/vllm/envs.py",
        "bash mods/run.sh",
        r"cd fork; find . -name '*.py' -exec cp {} $SITE/{} \;",
        "find mods -name '*.py' -exec cp -t $SITE/vllm {} +",
        "ls fork | xargs -I % cp -r fork/% $SITE/%",
        "echo $PWD/fork > $SITE/fork.pth",
        "cp mod.py $SITE/sitecustomize.py",
        "python3 -m zipfile -e mods.zip $SITE",
        f"python3 mod.py --site={ASKS_FOR_SITE}",
        "git clone https://git.invalid/me/vllm later; export PYTHONPATH=later",
        "mkdir later; cp -r fork/vllm later/; export PYTHONPATH=later",
    ],
)
def test_a_step_that_changes_vllm_is_refused(refusals, step):
    said = refusals(step)
    assert said
    for refusal in said:
        assert "changes vLLM" in refusal and "directly in front of the server" in refusal


@pytest.mark.parametrize(
    "step",
    [
        "pip install vllm-plugin -r without.txt",
        "pip install /opt/vllm/plugin",
        "pip show vllm; vllm --version",
        "echo pip install -U vllm",
        "upgrade() { pip install -U vllm; }",
        'if [ "${UPGRADE:-0}" = 1 ]; then pip install -U vllm; fi',
        "cp $SITE/vllm/envs.py /backup/",
        "cp tuned.json $SITE/vllm/",
        "cp mod.py $SITE/",
        "python3 -c 'import vllm; print(vllm.__file__)'",
        "logger $(python3 -c 'import vllm; print(vllm.__version__)')",
        "grep -c patcher $SITE/vllm/envs.py",
        "sed -n 1p $SITE/vllm/envs.py",
        "find $SITE/vllm -name __pycache__ -exec rm -r {} +",
        "git -C $SITE log -1",
        r"find mods -name '*.py' -exec cp {} /backup/ \;",
        "ls mods | xargs -n 1 echo",
        "curl -o weights.pth https://models.invalid/weights.pth",
        "python3 mod.py $PWD",
        "git clone https://git.invalid/me/model; tar xf model.tar",
        "exec > /var/log/vllm/$(date +%s).log 2>&1",
        "rm -rf $(mktemp -d)/.cache/vllm",
        f"V={ASKS_PYTHON}; echo $V",
    ],
)
def test_other_steps_pass(refusals, step):
    assert refusals(step) == []


@pytest.mark.parametrize("step", ["pip install -U vllm", "cp mod.py site/vllm/envs.py"])
def test_nothing_is_written_or_started_under_sh_c(container, step):
    command = ["sh", "-c", f'{step} && exec vllm serve M "$@"', "sh"]
    assert "would drop the patches" in container.refusal(command=command)
