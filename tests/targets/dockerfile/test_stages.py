import pytest

from patcher.errors import CannotRun
from patcher.targets.dockerfile.stages import Dockerfile
from patcher.targets.kinds import open_target
from patcher.targets.target import TargetOptions
from tests.targets.image.images import installed, opened


@pytest.fixture
def base(tmp_path):
    def base_in(text, *build_args, encoding="utf-8", platform=None, stage=None):
        (tmp_path / "Dockerfile").write_bytes(text.encode(encoding))
        options = TargetOptions("vllm", build_args=build_args, platform=platform)
        dockerfile = Dockerfile(tmp_path / "Dockerfile", options)
        *_, first = dockerfile.chosen_stage(stage).lineage()
        return dockerfile.image_of(first)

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
        "ARG V=v1\nFROM a:${V#v}",
        "ARG V=x.y.1\nFROM a:${V##*.}",
        "ARG V=1.2.3\nFROM a:${V%%.*}",
        "ARG V=a:1-b\nFROM ${V%-?}",
        "ARG V=b:1\nFROM ${V/b/a}",
        "ARG V=-a:-1\nFROM ${V//-/}",
        "ARG EMPTY=\nFROM a:${EMPTY-2}${UNSET-1}",
        "ARG A='$B'\nARG B=2\nFROM a:${A/\\$B/1}",
        "FROM b\rFROM a:1\r",
    ],
)
def test_the_last_stages_base(base, text):
    assert base(text)[0] == "a:1"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(base, encoding):
    assert base("ARG TAG=1\r\nFROM \\\r\n a:$TAG\r\n", encoding=encoding)[0] == "a:1"


def test_build_arguments_outrank_defaults(base, monkeypatch):
    text = "ARG TAG=1\nFROM a:$TAG${UNDECLARED}"
    assert base(text, "TAG=2", "UNDECLARED=x")[0] == "a:2"
    assert base(text, "TAG")[0] == "a:1"
    monkeypatch.setenv("TAG", "3")
    assert base(text, "TAG")[0] == "a:3"


def test_the_platform_is_known_to_from(base):
    stage = base("FROM --platform=$TARGETPLATFORM a:$TARGETARCH", platform="linux/arm64")

    assert stage == ("a:arm64", "linux/arm64")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ARG A", "has no FROM line"),
        ("RUN true", ":1: there is no FROM line above this"),
        ("ARG BASE\nFROM $BASE", ":2: BASE has no value. Give --build-arg BASE=VALUE"),
        ("ARG TAG\nFROM a:${TAG}", ":2: TAG has no value"),
        ("ARG V\nFROM a:v${V}", ":2: V has no value"),
        ("ARG V=\nARG BASE=a:v${V:?needed}\nFROM $BASE", ":2: V has no value"),
        ("FROM a\nRUN true\n  && false", ":3: '&&' is not an instruction"),
        ("FROM a:${V:1}", ":1: this .* is none that Docker reads"),
        ("FROM a:${V", ":1: this .* is none that Docker reads"),
        ("FROM 'a", ":1: a ' is missing"),
        ("FROM a" + "\nRUN true" * 1000, ":1001: the limit is 1,000 instructions"),
        ("ARG A=12345678" + "\nARG A=$A$A" * 20 + "\nFROM a", ":16: a value is over the limit"),
        ("FROM a\nRUN cat <<EOF\nx\n  EOF\nFROM b", ":2: this here-document never ends"),
        ("FROM a b", ":1: write this as FROM IMAGE"),
    ],
)
def test_a_file_with_no_base_is_refused(base, text, message):
    with pytest.raises(CannotRun, match=message):
        base(text)


def test_a_build_argument_that_no_arg_declares_gets_a_warning(base, capsys):
    base("FROM a\nARG TAG", "TAG=1", "TGA=2", "http_proxy=")

    [warning] = capsys.readouterr().err.splitlines()
    assert "has no ARG TGA" in warning


def test_the_stage_is_the_named_one_else_the_one_that_runs_patcher(base):
    text = "FROM a AS Serve\nRUN patcher apply\nFROM b AS bench\n# RUN patcher apply\n"
    assert base(text)[0] == "a"
    assert base(text, stage="bench")[0] == "b"
    with pytest.raises(CannotRun, match=r"no stage x. It has serve \(line 1\), bench \(line 3\)"):
        base(text, stage="x")

    text += 'ENTRYPOINT ["patcher", "run", "--", "vllm", "serve"]'
    with pytest.raises(CannotRun, match=r"in several stages: serve .* bench .* --stage NAME"):
        base(text)
    assert base(text, stage="SERVE")[0] == "a"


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
