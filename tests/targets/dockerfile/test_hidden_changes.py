"""Builds that change vLLM where no command says so, each beside one that leaves it alone."""

import io
import tarfile

import pytest

from patcher.errors import CannotRun
from tests.targets.image.images import installed
from tests.targets.releases.wheels import wheel, zipped

BASH = 'SHELL ["/bin/bash", "-c"]\n'
INSTALL = "RUN pip install vllm==3.0"
UV_INSTALL = "RUN uv pip install --system vllm==3.0"
PATCHED = "FROM BASE AS serve\nRUN patcher apply\n"
FILES = {
    "core.py": "",
    "env.sh": "pip install -U vllm\n",
    "pip.conf": "[global]\nindex-url = https://a.test/simple\n",
    "uv.toml": "[[index]]\nurl = 'https://a.test/simple'\n",
    "slow.conf": "[global]\n# index-url = https://a.test/simple\ntimeout = 60\n",
    "own/pyproject.toml": "[tool.uv.pip]\nfind-links = ['https://a.test/wheels']\n",
    "app/pyproject.toml": "[project]\nname = 'index'\n[tool.uv]\ncompile-bytecode = true\n",
}


@pytest.fixture(autouse=True)
def _published(index):
    index.publish("3.0")


@pytest.fixture
def messages(built):
    """`messages(steps)` are those of the doubts about a Dockerfile. Its files are in `in/`."""

    def of(steps, **options):
        files = {f"in/{name}": text for name, text in FILES.items()}
        return [doubt.message for doubt in built(steps, files, **options).doubts()]

    return of


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (f"{INSTALL} &", "may or may not replace vLLM"),
        (f"{INSTALL} & patcher apply; wait", "may or may not replace vLLM"),
        ("RUN cd /tmp && sleep 1 & sed -i s/1/2/ core.py", "changes files with `sed`"),
        ("RUN patcher apply &", "may not run `patcher apply`"),
        ("RUN bash -c '(cp /a.py SITE/vllm/ &)'", "changes files with `cp`"),
    ],
)
def test_a_change_in_the_background_is_a_doubt(messages, steps, message):
    [found] = messages(steps)

    assert message in found


@pytest.mark.parametrize(
    "steps",
    [
        "RUN hf download a/b & hf download a/c & wait\nRUN patcher apply",
        "RUN cd /tmp && wget https://a.test/a & pip install numpy & wait; rm -rf /tmp/a",
        "RUN echo 'a & b' && patcher apply > /log 2>&1",
        "RUN hf download a/b & wait && patcher apply",
    ],
)
def test_other_work_in_the_background_asks_nothing(messages, steps):
    assert messages(steps) == []


@pytest.mark.parametrize(
    "steps",
    [
        f"ENV BASH_ENV=/env.sh\n{BASH}RUN patcher apply",
        "RUN BASH_ENV=/env.sh bash -c true",
        "RUN env BASH_ENV=env.sh bash -c true",
        "RUN export BASH_ENV=/env.sh; curl https://astral.sh/uv/install.sh | bash",
    ],
)
def test_a_script_that_bash_runs_first_is_a_doubt(messages, steps):
    [found] = messages(f"COPY in/env.sh /\n{steps}")

    assert "env.sh, which BASH_ENV names" in found


def test_bash_env_counts_only_for_bash(messages):
    assert messages("COPY in/env.sh /\nENV BASH_ENV=/env.sh\nRUN patcher apply") == []


def test_a_venv_that_bash_env_activates_is_followed(built):
    steps = f"RUN python3 -m venv /v\nENV BASH_ENV=/v/bin/activate\n{BASH}{INSTALL}"

    assert built(f"FROM BARE\n{steps}").main.folder.startswith("/v/")


def test_the_bases_own_bash_env_asks_nothing_until_a_step_changes_it(messages, registry):
    base = registry.push("rc", installed("1.0"), Env=["BASH_ENV=/etc/bash.bashrc"])
    start = f"FROM {base.removeprefix('docker://')}\n{BASH}"

    assert messages(f"{start}RUN patcher apply") == []
    assert messages(f"{start}RUN echo a >> /etc/bash.bashrc\nRUN patcher apply")


def test_an_answer_holds_until_the_script_in_bash_env_changes(built):
    steps = f"COPY rc /\nENV BASH_ENV=/rc\n{BASH}RUN true"
    [first] = built(steps, {"rc": "a"}).doubts()
    [second] = built(steps, {"rc": "b"}).doubts()

    assert first.subject != second.subject


@pytest.mark.parametrize(
    "steps",
    [
        f"{PATCHED}FROM BASE",
        f"{PATCHED}FROM BARE\n{INSTALL}",
        f"{PATCHED}FROM BARE\nRUN sh /install.sh",
        f"{PATCHED}FROM BASE\nCOPY --from=serve SITE/vllm/__init__.py SITE/vllm/",
        f"{PATCHED}FROM BARE\nCOPY --from=serve SITE SITE\nCOPY in/core.py SITE/vllm/",
        f"FROM BASE AS a\n{PATCHED}FROM BARE\nCOPY --from=a SITE SITE",
        "FROM BASE AS serve\nCMD patcher run\nFROM BARE\nCOPY --from=serve SITE SITE",
    ],
)
def test_a_last_stage_without_the_patches_is_a_doubt_until_a_stage_is_named(messages, steps):
    [found] = messages(steps)

    assert "starts the last stage, whose vLLM may lack the patches of the stage serve" in found
    assert messages(steps, stage="serve") == []


@pytest.mark.parametrize(
    "last",
    [
        "FROM BARE\nCOPY --from=serve SITE SITE",
        "FROM BASE\nCOPY --from=serve SITE/vllm SITE/vllm",
        "FROM scratch\nCOPY --from=serve SITE/vllm/core.py /out/",
    ],
)
def test_a_last_stage_with_the_patched_code_or_with_none_asks_nothing(messages, last):
    assert messages(f"{PATCHED}{last}") == []


def test_a_script_after_the_patched_code_is_copied_is_a_doubt(messages):
    steps = f"{PATCHED}FROM BARE\nCOPY --from=serve SITE SITE\nRUN sh /a.sh"

    assert messages(steps) == ["Dockerfile:5 runs `sh /a.sh`"]


def test_an_answer_holds_until_a_step_of_the_last_stage_changes(built):
    [first] = built(f"{PATCHED}FROM BASE\nRUN true").doubts()
    [bumped] = built(f"{PATCHED}FROM OTHER\nRUN true").doubts()
    [changed] = built(f"{PATCHED}FROM BASE\n{INSTALL}").doubts()

    assert first.subject == bumped.subject != changed.subject


def test_a_last_stage_that_cannot_be_read_asks_for_the_stage(messages):
    with pytest.raises(CannotRun, match=r"(?s)UNSET has no value.*give --stage serve"):
        messages(f"{PATCHED}FROM $UNSET")


@pytest.mark.parametrize(
    ("steps", "file"),
    [
        (f"COPY in/pip.conf /etc/\n{INSTALL}", "/etc/pip.conf"),
        (f"COPY in/pip.conf /home/me/.pip/\n{INSTALL}", "/home/me/.pip/pip.conf"),
        (f"COPY in/pip.conf /a\nENV PIP_CONFIG_FILE=/a\n{INSTALL}", "/a"),
        (f"RUN cat /a > ~/.config/pip/pip.conf\n{INSTALL}", "/root/.config/pip/pip.conf"),
        (f"RUN pip config set global.index-url $A\n{INSTALL}", "/root/.config/pip/pip.conf"),
        ("RUN --mount=type=secret,target=/etc/pip.conf pip install vllm==3.0", "/etc/pip.conf"),
        (
            "FROM BARE\nRUN python3 -m venv /v\nCOPY in/pip.conf /v/\n"
            "RUN /v/bin/pip install vllm==3.0",
            "/v/pip.conf",
        ),
        (f"COPY in/uv.toml /etc/uv/\n{UV_INSTALL}", "/etc/uv/uv.toml"),
        (f"COPY in/uv.toml /a/\nWORKDIR /a/b\n{UV_INSTALL}", "/a/uv.toml"),
        (f"COPY in/uv.toml /a/b\n{UV_INSTALL} --config-file /a/b", "/a/b"),
        (f"COPY in/own /a\nWORKDIR /a\n{UV_INSTALL}", "/a/pyproject.toml"),
    ],
)
def test_an_index_in_a_file_of_the_build_is_a_doubt(messages, steps, file):
    [found] = messages(steps)

    assert found.endswith(f"installs vLLM from an index that {file} may name")


@pytest.mark.parametrize(
    "steps",
    [
        "COPY in/pip.conf /etc/\nRUN pip install numpy vllm",
        f"COPY in/slow.conf /etc/pip.conf\n{INSTALL}",
        f"RUN pip config set global.break-system-packages true\n{INSTALL}",
        f"COPY in/pip.conf /etc/\n{UV_INSTALL}",
        f"COPY in/uv.toml /etc/uv/\n{UV_INSTALL} --no-config",
        f"COPY in/app /a\nWORKDIR /a\n{UV_INSTALL}",
        f"{INSTALL}\nCOPY in/pip.conf /etc/",
    ],
)
def test_settings_that_do_not_choose_the_vllm_ask_nothing(messages, steps):
    assert messages(steps) == []


def test_an_answer_holds_until_the_file_with_the_index_changes(built):
    steps = f"COPY a /etc/pip.conf\n{INSTALL}"
    [first] = built(steps, {"a": FILES["pip.conf"]}).doubts()
    [second] = built(steps, {"a": FILES["pip.conf"].replace("a.test", "b.test")}).doubts()

    assert first.subject != second.subject


def source_archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name in files:
            archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()


@pytest.mark.parametrize(("package", "is_fork"), [("vllm", True), ("engine/vllm", False)])
@pytest.mark.parametrize(
    ("name", "pack", "top"),
    [
        ("engine-1.0-py3-none-any.whl", zipped, ""),
        ("engine-1.0.zip", zipped, "engine-1.0/"),
        ("engine-1.0.tar.gz", source_archive, "engine-1.0/src/"),
    ],
)
def test_a_copied_archive_is_a_fork_if_it_holds_vllm(
    messages, home, name, pack, top, package, is_fork
):
    (home / name).write_bytes(pack({f"{top}{package}/__init__.py": b""}))
    doubt = "Dockerfile:3 installs engine, which may be vLLM under another name"

    assert messages(f"COPY {name} /\nRUN pip install /{name}") == [doubt] * is_fork


@pytest.mark.parametrize(
    ("content", "is_doubted"),
    [(wheel("3.0"), True), (zipped({"vllm_x/__init__.py": b""}), False), (b"damaged", True)],
    ids=["fork", "plugin", "damaged"],
)
def test_a_wheel_on_a_server_is_read_if_it_is_named_after_vllm(
    messages, index, content, is_doubted
):
    name = "vllm_x-1.0-py3-none-any.whl"
    index.files[name] = content

    assert bool(messages(f"RUN pip install {index.origin}/files/{name}")) == is_doubted


@pytest.mark.parametrize(
    ("requirement", "is_doubted"),
    [
        ("engine @ git+https://a.test/b/vllm.git@main", True),
        ("git+https://a.test/b/vllm#egg=engine", True),
        ("bench @ git+https://a.test/b/vllm#subdirectory=benchmarks", False),
        ("vllm-plugin @ git+https://a.test/b/vllm-plugin", False),
        ("git+https://a.test/vllm-project/flashinfer", False),
    ],
)
def test_vllms_repository_under_another_name_is_a_doubt(messages, requirement, is_doubted):
    assert bool(messages(f"RUN pip install '{requirement}'")) == is_doubted
