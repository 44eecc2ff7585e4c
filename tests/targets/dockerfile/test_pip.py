"""What pip and uv install."""

import pytest

from patcher.errors import CannotRun
from tests.targets.releases.servers import Index
from tests.targets.releases.wheels import wheel, wheel_name
from tests.targets.test_git import Repository

WHEEL = wheel_name("3.0")
FORK = {"fork/vllm/__init__.py": "__version__ = '3.0'\n", "fork/vllm/engine.py": "BLOCK = 16\n"}
FILES = FORK | {
    "in/all.txt": "torch\n-r more.txt  # vLLM\n",
    "in/more.txt": "vllm==3.0 \\\n  --hash=sha256:0\n",
    "app/pyproject.toml": "[project]\nname = 'app'\ndependencies = ['vllm==3.0']\n",
}


@pytest.fixture(autouse=True)
def _published(index, home):
    index.publish("1.0", "3.0", "4.0")
    (home / WHEEL).write_bytes(wheel("3.0"))


@pytest.mark.parametrize(
    "steps",
    [
        "RUN pip install vllm==3.0",
        'RUN ["python3", "-m", "pip", "install", "-qU", "vllm[audio]==3.0"]',
        "ARG V=3.0\nRUN set -ex; uv pip install --system \\\n  # why\n  torch vLLM==${V}",
        "RUN <<EOF\nV=3.0\npip3 install vllm==$V\nEOF",
        "RUN <<EOF\n#!/usr/bin/env bash\npip3 install vllm==3.0\nEOF",
        "RUN bash -o pipefail -c 'sudo -E pip install vllm==3.0'",
        "RUN python3 -c 'import torch' && pip install vllm==3.0",
        "RUN pip uninstall -y triton || true && pip install vllm==3.0",
        'ARG NEW=1\nRUN if [ "$NEW" = 1 ]; then pip install vllm==3.0; else pip install vllm; fi',
        'RUN if ! [ -n "$OLD" ]; then pip install vllm==3.0; fi',
        "COPY in /in\nRUN pip install -r /in/all.txt",
        "COPY in /in\nRUN pip install -c in/more.txt vllm",
        "COPY in /in\nENV PIP_CONSTRAINT=/in/more.txt\nRUN pip install vllm",
        "COPY in /in\nRUN UV_OVERRIDE=/in/more.txt uv pip install vllm",
        "COPY in /in\nENV PIP_REQUIREMENT=/in/all.txt\nRUN pip install torch",
        "COPY app /app\nRUN pip install /app",
        "COPY *.whl /wheels/\nRUN pip install /wheels/*.whl",
        "RUN --mount=target=/c pip install /c/vllm-*.whl",
        f"RUN pip install INDEX/files/{WHEEL}",
        f"RUN pip install 'vllm @ INDEX/files/{WHEEL}'",
        "COPY fork /src\nWORKDIR /src\nRUN pip install --no-build-isolation .",
        "COPY fork /src\nRUN pip install -e /src",
        "FROM BARE\nRUN pip install vllm==3.0",
        "FROM BARE\nRUN python3 -m venv /v && . /v/bin/activate && pip install vllm==3.0",
        "FROM BARE\nENV UV_PYTHON=3.12 VIRTUAL_ENV=/v\n"
        "RUN uv venv /v && uv pip install vllm==3.0\nRUN /v/bin/patcher apply",
        "FROM BARE AS a\nRUN uv venv /v && uv pip install -p /v/bin/python vllm==3.0\n"
        "FROM BARE\nCOPY --from=a /v /v\nENV PATH=/v/bin:$PATH",
    ],
)
def test_the_installed_build_is_the_one_checked(built, index, steps):
    target = built(steps.replace("INDEX", index.origin), FILES)

    assert target.version("vllm") == "3.0"
    assert target.read("vllm/engine.py") == b"BLOCK = 16\n"
    assert target.read("vllm/core.py") is None
    assert target.python_version() == (3, 12)
    assert list(target.doubts()) == []


@pytest.mark.parametrize(
    "steps",
    [
        "RUN pip install vllm[audio] 'vllm>=0.5'",
        "RUN pip install -U vllm==1.0",
        "RUN pip install --dry-run vllm==3.0",
        "COPY app /app\nRUN pip install --no-deps /app",
        'ARG NEW\nRUN [ -z "$NEW" ] || pip install vllm==3.0',
        "ENV PIP_UPGRADE=false UV_UPGRADE=1\nRUN pip install vllm",
        "COPY app /app\nRUN PIP_NO_DEPS=1 pip install /app",
        "RUN exit 0; pip install vllm==3.0",
    ],
)
def test_what_pip_leaves_in_place_stays(built, steps):
    target = built(steps, FILES)

    assert target.read("vllm/core.py") == b"VERSION = '1.0'\n"
    assert list(target.doubts()) == []


def test_a_reinstall_takes_the_releases_files_and_keeps_what_no_record_lists(built):
    steps = "COPY in/more.txt SITE/vllm/\nRUN pip install --force-reinstall vllm==1.0"
    files = built(steps, FILES).files("vllm")

    assert {"vllm/engine.py", "vllm/more.txt"} <= set(files)
    assert "vllm/core.py" not in files


def test_a_commit_is_followed(built, home):
    repository = Repository(home / "vllm")
    commit = repository.commit({"vllm/__init__.py": "", "vllm/core.py": "first"})
    repository.commit({"vllm/core.py": "second"})
    target = built(f"RUN pip install {repository.url}@{commit}")

    assert target.read("vllm/core.py") == b"first"
    assert list(target.doubts()) == []


@pytest.mark.parametrize(
    "step", ["RUN pip install -i URL", "ENV PIP_INDEX_URL=URL\nRUN pip install"]
)
def test_the_builds_own_index_is_asked(built, step):
    with Index().running() as own:
        own.publish("3.0", sources={"vllm/engine.py": b"own"})
        target = built(
            f"{step} vllm==3.0".replace("URL=URL", f"URL={own.url}").replace(" URL", f" {own.url}")
        )

    assert target.read("vllm/engine.py") == b"own"


def test_the_python_is_the_one_that_the_build_makes(built):
    steps = (
        "FROM BARE\nRUN uv venv --python 3.14 /v\nENV VIRTUAL_ENV=/v\nRUN uv pip install vllm==3.0"
    )

    assert built(steps).python_version() == (3, 14)


def test_a_release_that_does_not_exist_names_its_step(built):
    with pytest.raises(CannotRun, match=r"^Dockerfile:2: No wheel"):
        built("RUN pip install vllm==9")


def test_with_no_pin_the_newest_release_is_checked_and_doubted(built):
    target = built("FROM BARE\nRUN pip install vllm")

    assert target.version("vllm") == "4.0"
    [doubt] = target.doubts()
    assert doubt.lines[-1] == "Pin it as vllm==VERSION, which patcher follows."


def test_a_source_build_with_nothing_to_check_names_its_commit(built):
    steps = "RUN git clone https://a.test/b/vllm.git && cd vllm && git checkout v3 && pip install ."
    with pytest.raises(CannotRun, match=r"give --target git\+https://a.test/b/vllm.git@v3\."):
        built(f"FROM BARE\n{steps}")


def test_an_install_for_another_python_is_a_doubt(built):
    [doubt] = built(
        "RUN python3 -m venv /v && /v/bin/pip install vllm==3.0\nENV PATH=/v/bin\n"
        "RUN /usr/bin/python3 -m pip install vllm==4.0"
    ).doubts()

    assert "dist-packages/vllm, but the install is in /v/lib" in doubt.message
