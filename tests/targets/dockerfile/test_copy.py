"""What COPY, ADD and a RUN's mounts bring into the install."""

import pytest

from patcher.errors import CannotRun
from patcher.targets.dockerfile.patterns import Exclusions
from tests.files import ROOT
from tests.targets.image.images import SITE, Symlink, installed, opened
from tests.targets.trees import lay_out

OURS = {"core.py": "ours\n", "over/vllm/core.py": "ours\n", "over/vllm/__init__.py": ""}


@pytest.mark.parametrize(
    "steps",
    [
        "COPY core.py SITE/vllm/core.py",
        "COPY core.py SITE/vllm",
        'COPY --chown=1 ["core.py", "SITE/vllm/"]',
        "ADD c*.py SITE/vllm/",
        "COPY over SITE",
        "COPY over/ SITE/",
        "WORKDIR SITE\nWORKDIR vllm\nCOPY core.py .",
        "ARG A=SITE\nENV B=$A/vllm\nCOPY ./core.py ${B}/",
        "ENV B SITE/vllm\nENV B=/elsewhere C=$B\nCOPY core.py $C/",
        "COPY --parents over/./vllm/core.py SITE/",
        "COPY <<EOF SITE/vllm/core.py\nours\nEOF",
        "ARG A=ours\nCOPY <<-core.py SITE/vllm/\n\t$A\n\tcore.py",
        "FROM scratch AS files\nCOPY over /x\nFROM BASE\nCOPY --from=files /x/vllm SITE/vllm",
        "FROM BASE\nCOPY core.py /\nFROM BASE\nCOPY --from=0 /core.py SITE/vllm/",
        "FROM BASE AS a\nONBUILD COPY core.py SITE/vllm/\nFROM a",
        "FROM BASE AS a\nCOPY core.py SITE/vllm/\nFROM scratch\nCOPY --from=a / /",
        "COPY over /fork\nENV PYTHONPATH=/fork",
        "COPY over /fork\nRUN PYTHONPATH=/fork patcher apply\nENV PYTHONPATH=/fork",
        "COPY over /fork\nWORKDIR /fork\nENV PYTHONPATH=/app:$PYTHONPATH",
        "RUN ln -s SITE/vllm /v\nCOPY core.py /v/",
        "COPY core.py /tmp/\nRUN cd SITE && cp /tmp/core.py vllm/ && rm /tmp/*.py",
        "COPY over /o\nRUN rm -rf SITE/vllm && mv /o/vllm SITE/",
        "RUN --mount=source=over,target=/o cp -r /o/. SITE",
    ],
)
def test_the_file_that_a_step_brings_is_the_one_checked(built, steps):
    target = built(steps, OURS)

    assert target.read("vllm/core.py") == b"ours\n"
    assert list(target.doubts()) == []


@pytest.mark.parametrize(
    "steps",
    [
        "COPY . /app",
        "COPY --exclude=**/core.py over SITE",
        "FROM BASE AS unused\nCOPY core.py SITE/vllm/\nFROM BASE",
        "RUN --mount=source=core.py,target=SITE/vllm/core.py true",
        "ADD http://127.0.0.1:1/tool.tgz /opt/",
    ],
)
def test_a_step_that_lands_elsewhere_changes_nothing(built, steps):
    target = built(steps, OURS)

    assert target.read("vllm/core.py") == b"VERSION = '1.0'\n"
    assert list(target.doubts()) == []


def test_an_image_is_fetched_only_if_its_copy_reaches_the_install(built, registry):
    built("COPY --from=OTHER /uv /uvx /usr/local/bin/")
    assert registry.layers_sent() == 1

    target = built("COPY --from=OTHER SITE/vllm/core.py SITE/vllm/")
    assert target.read("vllm/core.py") == b"VERSION = '2.0'\n"


def test_layers_under_the_install_stay_unread(built, registry):
    name = registry.push("big", {"cuda": "large"}, installed("1.0")).removeprefix("docker://")
    steps = (
        "WORKDIR /app\nCOPY . .\nRUN apt-get install -y git && rm -rf /var/lib/apt/lists/*\n"
        "RUN pip install --target /tmp/p ./vllm-patcher "
        "&& PYTHONPATH=/tmp/p /tmp/p/bin/patcher apply"
    )
    target = built(f"FROM {name}\n{steps}", {"vllm-patcher/pyproject.toml": ""})

    assert list(target.doubts()) == []
    assert registry.layers_sent() == 1


def test_a_copy_goes_through_the_images_links(built, registry):
    name = registry.push("link", installed("1.0") | {"v": Symlink(f"{SITE}/vllm")})
    target = built(f"FROM {name.removeprefix('docker://')}\nCOPY core.py /v/", OURS)

    assert target.read("vllm/core.py") == b"ours\n"


@pytest.mark.parametrize("name", [".dockerignore", ".containerignore", "Dockerfile.dockerignore"])
def test_an_ignored_file_is_not_copied(built, name):
    files = OURS | {"over/vllm/new.py": "", name: "over\r\n!over/*/new.py\r\n"}
    target = built("COPY over SITE", files)

    assert target.read("vllm/core.py") == b"VERSION = '1.0'\n"
    assert "vllm/new.py" in target.files("vllm")


@pytest.mark.parametrize(
    ("lines", "path", "is_hidden"),
    [
        ("*.md", "a.md", True),
        ("*.md", "docs/a.md", False),
        ("**/*.md", "a.md", True),
        ("**.md", "docs/a.md", True),
        ("/docs/", "docs/a/b", True),
        ("*/temp?", "a/temp1/b", True),
        ("docs/**", "docs", False),
        ("#a", "#a", False),
        ("* !a", "a/b", False),
        ("!a *", "a/b", True),
        ("[^a]", "a", False),
    ],
)
def test_dockerignore_patterns(lines, path, is_hidden):
    assert Exclusions(lines.split()).hide(path) == is_hidden


def test_the_context_is_the_folder_that_has_what_is_copied(built, home):
    built("COPY core.py SITE/vllm/", OURS)
    lay_out(home, {"docker/Dockerfile": (home / "Dockerfile").read_text()})
    assert opened("docker/Dockerfile").read("vllm/core.py") == b"ours\n"

    lay_out(home, {"docker/core.py": "another\n"})
    [doubt] = opened("docker/Dockerfile").doubts()
    assert "the build's context may be" in doubt.message


def test_a_stage_that_needs_itself_is_refused(built):
    with pytest.raises(CannotRun, match="the stage b must end above"):
        built("FROM BASE AS a\nCOPY --from=b SITE SITE\nFROM a AS b")


def test_the_example_asks_nothing(registry, monkeypatch):
    base = registry.push("1", {"cuda": "large"}, installed("1.0")).removeprefix("docker://")
    monkeypatch.chdir(ROOT)

    assert not opened("examples/Dockerfile", build_args=(f"BASE={base}",)).doubts()
    assert registry.layers_sent() == 1


def test_the_context_may_be_a_working_folder_beside_the_dockerfile(built, home, monkeypatch):
    built("COPY core.py SITE/vllm/", {"overlay/core.py": "MINE = 1\n"})
    monkeypatch.chdir(home / "overlay")

    target = opened(home / "Dockerfile")

    assert target.read("vllm/core.py") == b"MINE = 1\n"
    assert list(target.doubts()) == []
