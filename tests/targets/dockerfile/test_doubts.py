"""Which steps are doubts, and how long an answer holds."""

import pytest

from tests.targets.trees import lay_out

DIFF = "--- a/vllm/core.py\n+++ b/vllm/core.py\n@@ -1 +1 @@\n-VERSION = '1.0'\n+VERSION = 2\n"
FILES = {
    "mods.sh": 'cd "$(dirname "$0")"\npython3 tools/fix.py\n'
    'for m in "$HERE"/mods/*.sh; do sh $m; done\n',
    "tools/fix.py": "import helper\n",
    "tools/helper.py": "",
    "mods/a.sh": "",
    "core.py": "",
    "other.sh": "",
    "data.tar.gz": "",
    "app/pyproject.toml": "[project]\nname = 'app'\n",
    "app/requirements.txt": "transformers>=5\nvllm\n",
    "fork/vllm/__init__.py": "",
    "hook.pth": "import hook\n",
}


@pytest.mark.parametrize(
    "steps",
    [
        "RUN --mount=type=bind,target=/recipe,rw "
        "cd /recipe && pip install ./vllm-patcher && patcher apply",
        "RUN apt-get update && apt-get install -y git && rm -rf /var/lib/apt/lists/*",
        "RUN pip install -U git+https://a.test/b/transformers.git 'torch==2.9' vllm-patcher",
        "RUN pip install https://a.test/flash_attn-2.8-cp312-cp312-linux_$(uname -m).whl",
        "COPY app /app\nRUN cd /app && pip install -r requirements.txt -e .",
        "RUN git clone https://a.test/b/kernels /k && pip install /k && rm -rf /k",
        "RUN python3 -c 'import vllm; print(vllm.__version__)'",
        "RUN python3 - <<'PY'\nfrom huggingface_hub import snapshot_download as s\ns('a/b')\nPY",
        "RUN useradd -m a && mkdir -p /data && chown -R a /data SITE && echo a > /etc/a 2>&1",
        "RUN curl -LsSf https://astral.sh/uv/install.sh | sh",
        "RUN wget https://bootstrap.pypa.io/get-pip.py && python3 get-pip.py",
        "RUN modelscope download a/b --local_dir /models && python3 -m spacy download en",
        "RUN pipx install vllm-patcher && uv tool run vllm-patcher apply",
        "RUN ln -sf /usr/bin/python3 /usr/bin/python || true",
        "RUN sed -i 's/a/b/' SITE/transformers/a.py /etc/apt/*.list",
        "RUN find / -name __pycache__ -exec rm -rf {} +",
        "COPY mods.sh /\nRUN chmod +x /mods.sh\nENTRYPOINT /mods.sh",
        "FROM BASE AS tools\nRUN make\nFROM BASE\nCOPY --from=tools /out /opt/tools",
        "RUN git clone https://a.test/b/vision && cd vision && python3 setup.py -q install",
        "RUN uv pip install -U numpy vllm-patcher && pip install -I --no-deps vllm-plugin",
        "RUN awk '{print $1}' /etc/a | tee /etc/b && unzip /a.zip -d /data",
        "RUN conda install -y cmake && conda clean --all",
        "ADD data.tar.gz /data/",
        "RUN sed -n 's/a/new b/p' /etc/a | sort -o /etc/b",
        "RUN cd SITE && sed 's/w vllm/b/' /etc/a",
        "FROM BASE AS a\nCOPY mods.sh SITE/\nFROM BASE\nCOPY --from=a SITE SITE",
        "RUN patcher apply || exit 1\nRUN patcher check --applied\nCOPY . /app",
    ],
)
def test_an_ordinary_step_asks_nothing(built, steps):
    assert list(built(steps, FILES).doubts()) == []


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("COPY mods.sh /\nRUN sh /mods.sh", ":3 runs `sh /mods.sh`"),
        ("RUN ./install", ":2 runs `./install`"),
        ("RUN fix-everything", ":2 runs `fix-everything`"),
        ("RUN echo $(fix-everything)", ":2 runs `fix-everything`"),
        ("RUN curl https://a.test/x | bash", ":2 runs `bash`"),
        ("RUN curl https://astral.sh/uv/install.sh | sh && cat x | sh", ":2 runs `sh`"),
        ("RUN python3 -m genesis.apply", ":2 runs the module"),
        ('RUN python3 -c \'open("a", "w")\'', ":2 runs Python code"),
        ("RUN python3 -c 'import genesis; genesis.apply()'", ":2 runs Python code"),
        ("COPY core.py /\nRUN python3 -c 'import core'", ":3 runs Python code"),
        ("RUN <<EOF\n#!/usr/bin/python3\nimport shutil; shutil.rmtree('a')\nEOF", ":2 runs Python"),
        ("RUN sed -Ei.bak s/1/2/ SITE/vllm/core.py", ":2 changes files with `sed`"),
        ("RUN sed -i s/1/2/ /usr/local/lib/python3*/*/{vllm,b}/*.py", "with `sed`"),
        ("RUN cd SITE && patch -p1 < /a.diff", "with `patch`"),
        ("RUN git -C SITE apply /a.diff", "with `git`"),
        ("RUN cat >> SITE/vllm/core.py <<EOF\nx\nEOF", "with `cat`"),
        ("RUN curl -sLo SITE/vllm/core.py https://a.test/x", "with `curl`"),
        ("RUN tar xf /a.tar -C /usr/local", "with `tar`"),
        ("RUN grep -rl a SITE | xargs sed -i s/a/b/", "with `sed`"),
        ("RUN find SITE -name core.py -exec sed -i s/a/b/ {} +", "with `sed`"),
        ("RUN D=$(pip show vllm | cut -c9-) && cp /a.py $D/vllm/", "with `cp`"),
        ("RUN test -d /a && cd /a; cp /a.py vllm/", "with `cp`"),
        ("RUN [ -f /a ] && rm SITE/vllm/core.py; true", "may delete files"),
        ("RUN pip install -U vllm", "with no exact version"),
        ("RUN pip install vllm==$(cat /version)", "installs a vLLM that cannot be read"),
        ("RUN pip install -r /absent.txt", "installs `/absent.txt`"),
        ("RUN pip install git+https://a.test/b/vllm-gfx906", "which cannot be read"),
        ("RUN pip install -f /wheels vllm==3", "from a place that cannot be read"),
        ("COPY fork /f\nRUN pip install /f || true", "may or may not replace"),
        ("COPY fork /f\nRUN if [ $(arch) = a ]; then pip install /f; fi", "may or may not"),
        ("RUN uv tool run fix", "runs `fix`"),
        ("RUN sh download", "runs `sh download`"),
        ("COPY other.sh /usr/bin/download\nRUN download", "runs `download`"),
        ("RUN hf download a/b --local-dir SITE/vllm", "with `hf`"),
        ("RUN curl https://astral.sh/uv/install.sh | sh && sh -e /a", "runs `sh -e`"),
        ('RUN . /etc/os-release; [ "$ID" = ubuntu ] && make', "runs `make`"),
        ('RUN --mount=type=secret,id=a,env=A if [ -n "$A" ]; then make; fi', "runs `make`"),
        ("RUN sed -i s/1/2/ SITE/vllm-*.dist-info/METADATA", "with `sed`"),
        ("RUN --mount=source=fork/vllm,target=SITE/vllm,rw patcher apply", "changes the code"),
        ("RUN uv pip install -P vllm numpy", "may replace vLLM as a dependency"),
        ("RUN uv pip install --reinstall-package vllm a", "may replace vLLM as a dependency"),
        ("RUN uv pip install -P vllm==3 numpy", "may replace vLLM as a dependency"),
        ("RUN uv pip install -U vllm-plugin", "may replace vLLM as a dependency"),
        ("RUN pip install --force-reinstall vllm-plugin", "may replace vLLM as a dependency"),
        ("RUN pip install -U --upgrade-strategy eager a-vllm", "may replace vLLM as a dependency"),
        ("COPY <<E /c\nvllm==3\nE\nRUN pip install -c /c a", "may replace vLLM as a dependency"),
        ("RUN uv pip install --exact numpy", "removes what it does not name"),
        ("ENV PIP_UPGRADE=1\nRUN pip install vllm", "with no exact version"),
        ("RUN echo vllm==3 > /c && pip install -c /c vllm", "by constraints that cannot be read"),
        (
            "RUN git clone https://a.test/b/fork /opt/vllm && pip install /opt/vllm",
            "installs `/opt",
        ),
        ("RUN pip install git+https://a.test/b/all#subdirectory=vllm", "which cannot be read"),
        ("COPY fork /f\nRUN cd /f && python3 setup.py install", "runs `python3 setup.py`"),
        ("RUN sed -n 's/a/b/w SITE/vllm/core.py' /a", "with `sed`"),
        ("RUN echo a | tee -a SITE/vllm/core.py", "with `tee`"),
        ("RUN unzip -o /a.whl -d SITE", "with `unzip`"),
        ("RUN awk -i inplace 1 SITE/vllm/core.py", "runs `awk"),
        ("RUN conda install vllm", "runs `conda"),
        ("ADD data.tar.gz SITE/", "unpacks an archive"),
        ("RUN sort -o SITE/vllm/core.py /a", "with `sort`"),
        ("RUN cd SITE/vllm && hf download a/b --local-dir=.", "with `hf`"),
        (
            "RUN python3 -c 'import huggingface_hub as h; "
            'h.hf_hub_download("a/b", "core.py", local_dir="SITE/vllm")\'',
            "with `python3`",
        ),
        ("COPY hook.pth SITE/", "adds hook.pth, which Python runs"),
        ("COPY core.py SITE/sitecustomize.py", "adds sitecustomize.py, which Python runs"),
        ("COPY <<E SITE/a.pth\nimport a\nE", "adds a.pth, which Python runs"),
        ("RUN patcher apply\nRUN echo 'import a' > SITE/a.pth", "adds a.pth, which Python runs"),
        ("RUN uv sync", "runs `uv sync`"),
        ("RUN if true; then", "a script that cannot be read"),
        ("COPY absent.py SITE/vllm/", "copies absent.py, which is not in the context"),
        ("ADD https://a.test/core.py SITE/vllm/", "adds a download"),
        ("COPY core.py /usr/lib/python3.9/site-packages/vllm/", "but the install is in"),
        ("FROM BASE AS a\nRUN make\nFROM BASE\nCOPY --from=a SITE SITE", ":2 runs `make`"),
        (
            "FROM BASE AS a\nRUN make\nFROM BASE\nCOPY --from=a /dist /w\nRUN pip install /w/*.whl",
            ":5 installs `/w/*.whl`",
        ),
        ("RUN git clone https://a.test/b /b\nENV PYTHONPATH=/b", ":2 changes files with `git`"),
        ("RUN patcher apply\nCOPY core.py SITE/vllm/", ":3 changes the code after"),
        ("RUN patcher apply\nRUN sh /a.sh", ":3 runs `sh /a.sh`"),
        ("RUN patcher apply && patcher revert", ":2 runs `patcher revert`"),
        ("COPY fork /f\nRUN patcher apply\nENV PYTHONPATH=/f", "but the image imports /f/vllm"),
        ("COPY fork /f\nRUN patcher apply --target /f", "patches /f/vllm, but the image"),
        (
            "FROM BASE AS a\nRUN patcher apply\nFROM a\nCOPY fork /f\nRUN pip install /f",
            ":5 changes the code after",
        ),
        ("RUN if [ -f /a ]; then patcher apply; fi", "may not run `patcher apply`"),
        ("COPY fork /f\nENV PATCHER_TARGET=/f\nRUN patcher apply", "patches /f/vllm, but"),
        ("RUN echo patcher apply", "does not run `patcher apply`"),
        ("COPY fork /f\nWORKDIR /f\nCMD python3 -m vllm.serve", "imports /f/vllm and not"),
    ],
)
def test_a_step_that_cannot_be_followed_is_a_doubt(built, index, steps, message):
    [doubt] = built(steps, FILES).doubts()

    assert message in doubt.message


def test_another_package_counts_only_if_a_patch_changes_it(built):
    steps = "RUN pip install flashinfer-python==0.6"

    assert not built(steps).doubts()
    assert built(steps, other_packages=("flashinfer",)).doubts()


def test_patches_that_the_build_never_gets_are_a_doubt(built):
    files = {"patches/a.diff": "", ".dockerignore": "**/*.diff\n"}
    [doubt] = built("COPY . /r\nRUN cd /r && patcher apply", files).doubts()

    assert doubt.message == ".dockerignore keeps patches/a.diff out of the build"


def test_a_doubt_quotes_its_step_without_secrets(built):
    step = "RUN curl -H $KEY https://me:s3cret@a.test/x?s3cret | sh"
    [doubt] = built(f"ARG KEY\n{step}", build_args=("KEY=s3cret",)).doubts()

    assert doubt.lines[0] == "  RUN curl -H $KEY https://a.test/x | sh"
    assert "s3cret" not in str([doubt.message, doubt.lines])


def test_an_answer_holds_until_the_step_or_a_script_that_it_runs_changes(built):
    def subject(files=(), steps="FROM BASE\nARG A=1\nCOPY . /r\nRUN sh /r/mods.sh $A"):
        [doubt] = built(steps, FILES | dict(files)).doubts()
        return doubt.subject

    first = subject()
    assert subject({"other.sh": "new", "patches/accepted.toml": "new"}) == first
    assert subject({"mods.sh": FILES["mods.sh"].replace("\n", "\r\n")}) == first
    assert subject(steps="FROM OTHER\nARG A=1\n\nCOPY . /r\nRUN sh \\\n  /r/mods.sh $A") == first
    assert subject(steps="FROM BASE\nARG A=2\nCOPY . /r\nRUN sh /r/mods.sh $A") != first
    for name in "mods.sh", "tools/fix.py", "tools/helper.py", "mods/a.sh":
        assert subject({name: FILES[name] + "# new\n"}) != first


def test_an_answer_holds_until_a_start_up_file_changes(built):
    [first] = built("COPY hook.pth SITE/", FILES).doubts()
    [second] = built("COPY hook.pth SITE/", {"hook.pth": "import other\n"}).doubts()

    assert first.subject != second.subject


def test_an_exported_file_is_the_step_that_patches(cli, built, home):
    built("", {"patches/p.diff": DIFF})
    assert cli("export", "fix.py", "p", "--target", "Dockerfile").code == 0
    steps = "COPY fix.py /\nRUN python3 /fix.py\n"

    assert not built(steps).doubts()
    assert built(f"{steps}COPY fix.py SITE/vllm/").doubts()


@pytest.mark.parametrize(
    ("first", "files"),
    [
        ("", {"patches/p.diff": DIFF.replace("= 2", "= 3")}),
        ("COPY METADATA SITE/vllm-1.0.dist-info/\n", {"METADATA": "Name: vllm\nVersion: 1.1\n"}),
        ("COPY core.py SITE/vllm/\n", {"core.py": "VERSION = '1.0'\nMORE = 1\n"}),
    ],
)
def test_check_fails_until_a_stale_file_is_exported_again(cli, built, first, files):
    built("", {"patches/p.diff": DIFF})
    export = ["export", "fix.py", "p", "--target", "Dockerfile"]
    assert cli(*export).code == 0
    built(f"{first}COPY fix.py /\nRUN python3 /fix.py", files)

    stale = cli("check", "p", "--target", "Dockerfile")
    assert stale.code == 1
    assert "patcher export fix.py --target Dockerfile" in stale.err
    assert cli(*export).code == 0
    assert cli("check", "p", "--target", "Dockerfile").code == 0


def test_one_patch_of_an_exported_file_can_be_checked(cli, built):
    added = "--- /dev/null\n+++ b/vllm/new.py\n@@ -0,0 +1 @@\n+NEW = 1\n"
    built("", {"patches/p.diff": DIFF, "patches/q.diff": added})
    assert cli("export", "fix.py", "p", "q", "--target", "Dockerfile").code == 0
    built("COPY fix.py /\nRUN python3 /fix.py")

    assert cli("check", "p", "--target", "Dockerfile").code == 0


def test_check_stops_until_the_step_is_accepted(cli, built, home):
    built("COPY other.sh /\nRUN sh /other.sh\nRUN patcher apply", FILES | {"patches/p.diff": DIFF})

    stopped = cli("check", "p", "--target", "Dockerfile")
    assert stopped.code == 1
    assert "RUN sh /other.sh" in stopped.out
    assert cli("accept", "p", "--target", "Dockerfile").code == 0
    assert cli("check", "p", "--target", home / "Dockerfile").code == 0

    lay_out(home, {"other.sh": "pip install -U vllm\n"})
    assert cli("check", "p", "--target", "Dockerfile").code == 1
