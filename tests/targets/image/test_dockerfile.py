import pytest

from patcher.errors import CannotRun
from patcher.targets.image.dockerfile import base_of
from patcher.targets.kinds import open_target
from patcher.targets.target import TargetOptions
from tests.targets.image.images import installed, opened


@pytest.fixture
def base(tmp_path):
    def base_in(text, *build_args, encoding="utf-8", platform=None):
        (tmp_path / "Dockerfile").write_bytes(text.encode(encoding))
        options = TargetOptions("vllm", build_args=build_args, platform=platform)
        return base_of(tmp_path / "Dockerfile", options)

    return base_in


@pytest.mark.parametrize(
    "text",
    [
        "FROM a:1",
        "  from\ta:1 as Last\nRUN true",
        "ARG BASE=a:1\nFROM $BASE",
        "ARG NAME=a TAG='1'\nARG BASE=\"${NAME}:$TAG\"\nFROM ${BASE}",
        "ARG TAG\nARG ONE=1\nFROM a:${TAG:-${ONE}}${TAG:+-more}",
        "ARG TAG=1\nFROM other AS build\nARG TAG=2\nFROM a:$TAG",
        "FROM a:1 AS Base\nFROM base AS middle\nFROM other\nFROM MIDDLE",
        "ARG KIND=gpu\nFROM b AS base-cpu\nFROM a:1 AS base-gpu\nFROM base-$KIND",
        "FROM \\\n  # a comment\n\n  a:1 \\  \n  AS last",
        "# escape=`\nFROM `\n a:1\nRUN dir c:\\\n",
        "FROM a:1\n# FROM b\nRUN echo \\\n  from c",
        "FROM a:1\nRUN python3 - <<'PY' && cat <<-END\nfrom vllm import x\nPY\nFROM c\n\tEND\n",
        "FROM b\nRUN echo 'x <<END' $((1<<2))\nFROM a:1",
        "FROM b\nRUN echo $((1 << BITS))\nFROM a:1",
        "FROM a:1\nRUN cat <<\\EOF\nfrom vllm import x\nEOF",
        "FROM b\nFROM a:1 \\",
        "FROM ${UNSET} AS unused\nFROM a:1",
    ],
)
def test_the_last_stages_base(base, text):
    assert base(text).image == "a:1"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(base, encoding):
    assert base("ARG TAG=1\r\nFROM \\\r\n a:$TAG\r\n", encoding=encoding).image == "a:1"


def test_build_arguments_outrank_defaults(base, monkeypatch):
    text = "ARG TAG=1\nFROM a:$TAG${UNDECLARED}"
    assert base(text, "TAG=2", "UNDECLARED=x").image == "a:2"
    assert base(text, "TAG").image == "a:1"
    monkeypatch.setenv("TAG", "3")
    assert base(text, "TAG").image == "a:3"


def test_the_platform_is_known_to_from(base):
    stage = base("FROM --platform=$TARGETPLATFORM a:$TARGETARCH", platform="linux/arm64")

    assert (stage.image, stage.platform) == ("a:arm64", "linux/arm64")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("RUN true", "has no FROM line"),
        ("ARG BASE\nFROM $BASE", ":2: BASE has no value. Give --build-arg BASE=VALUE"),
        ("ARG TAG\nFROM a:${TAG}", ":2: TAG has no value"),
        ("ARG V\nFROM a:v${V}", ":2: V has no value"),
        ("ARG V=\nARG BASE=a:v${V:?needed}\nFROM $BASE", ":2: V has no value"),
        ("FROM a AS b\nFROM scratch\nCOPY --from=b / /", ":2: the last stage starts from no image"),
        ("FROM a\nRUN cat <<EOF\nx\n  EOF\nFROM b", ":2: this here-document never ends"),
        ("FROM a b", ":1: write this as FROM IMAGE"),
    ],
)
def test_a_file_with_no_base_is_refused(base, text, message):
    with pytest.raises(CannotRun, match=message):
        base(text)


@pytest.mark.parametrize(
    ("packages", "warns"),
    [
        ("-U 'vllm==0.9'", True),
        ("vllm[audio]", True),
        ("/wheels/vllm-0.9-cp38-abi3-linux_aarch64.whl", True),
        ("git+https://example.com/fork/vllm.git@main", True),
        ("vllm-patcher", False),
        ("git+https://example.com/fork/vllm-patcher", False),
        ("./vllm", False),
    ],
)
def test_a_stage_that_installs_its_own_vllm_gets_a_warning(base, capsys, packages, warns):
    base(f"FROM a AS b\nRUN uv pip install \\\n {packages} && vllm --help\nFROM b")

    assert ("Dockerfile:2 installs vLLM itself" in capsys.readouterr().err) == warns


@pytest.mark.parametrize("name", ["Dockerfile", "Dockerfile.gpu", "a.Dockerfile", "Containerfile"])
def test_a_dockerfile_is_a_target_that_cannot_be_written(registry, home, name):
    registry.push("1", installed("1.0"))
    (home / name).write_text(f"ARG TAG=1\nFROM {registry.host}/lab/vllm:$TAG\n")

    assert opened(name).version("vllm") == "1.0"
    with pytest.raises(CannotRun, match="is not an install"):
        open_target(name, TargetOptions("vllm"), writing=True)


def test_a_base_with_no_vllm_suggests_the_other_forms(registry, home):
    registry.push("cuda", {"usr/local/cuda/": ""})
    (home / "Dockerfile").write_text(f"\nFROM {registry.host}/lab/vllm:cuda\n")

    with pytest.raises(CannotRun, match=r"^Dockerfile:2: .* has no vLLM.*vllm==VERSION"):
        opened("Dockerfile")
