"""`patcher run` against real vLLM releases, on the engine rig."""

import json
import subprocess
from pathlib import Path

import pytest

from patcher.launch.flags import Flags, declared_names
from patcher.launch.review import configured_flags
from patcher.launch.rules import Problems
from patcher.registry.config import Config, Setting
from patcher.targets.install.locate import locate
from tests.launch.conftest import RECIPE
from tests.rig.engine import PATCHER, Rig
from tests.rig.environment import environment

pytestmark = pytest.mark.rig

NUMBERS = {
    "--gpu-memory-utilization": 0.5,
    "--kv-cache-memory-bytes": 7,
    "--max-model-len": 7,
    "--max-num-seqs": 7,
    "--max-num-batched-tokens": 7,
    "--tensor-parallel-size": 7,
    "--nnodes": 7,
    "--optimization-level": 1,
}
SWITCHES = ["--enable-prefix-caching", "--async-scheduling"]
FILES = [
    "enable-prefix-caching: false\ngpu_memory_utilization: 0.25",
    "enable_prefix_caching: false\nkv-cache-memory: 9",
    "no-enable-prefix-caching: true\nserved-model-name: [a, b]",
    "no-enable-prefix-caching: false\nasync-scheduling: true",
    "disable-prefix-caching: true",
    "disable-prefix-caching: false",
    "device-memory-utilization: 0.25\nhf-overrides: {a: 1}",
]


def command_lines(folder):
    """Every abbreviation of every spelling, alone and after its opposite; and config files."""

    def abbreviations(flag):
        return [flag[:end] for end in range(3, len(flag) + 1)] + [f"--{flag[2:].replace('-', '_')}"]

    for flag, value in (NUMBERS | {"--device-memory-utilization": 0.5}).items():
        for name in abbreviations(flag):
            yield from ([name, str(value)], [flag, "1", f"{name}={value}"])
    yield from (["-t", "7"], ["-n2"], ["-O1"], ["-O", "1"], ["-O=1"], ["-O1", "--optimization-l=3"])
    yield from (["-tp", "7"], ["-tp=7"], ["--async-scheduling-depth", "2"])
    for flag in [*SWITCHES, "--disable-prefix-caching"]:
        for name in abbreviations(flag) + abbreviations(f"--no-{flag[2:]}"):
            yield from ([name], [flag, name], [f"--no-{flag[2:]}", name])
    for number, text in enumerate(FILES):
        file = folder / f"{number}.yaml"
        file.write_text(text)
        yield from (["--config", str(file)], [f"--config={file}"])
        yield ["--enable-prefix-caching", "--gpu-memory-util", "0.5", "--config", str(file)]


def parsed_by_vllm(rig, folder, lines):
    results = folder / "results.json"
    script = [rig.environment.python, Path(__file__).with_name("vllm_parser.py"), results]
    subprocess.run(script, input=json.dumps(lines), text=True, env=rig.environ(), check=True)
    return json.loads(results.read_text())


@pytest.mark.parametrize("version", ["0.27.1", "0.31.0", "0.35.0"])
def test_the_command_line_outranks_the_configuration_in_vllms_parser(tmp_path, version):
    rig = Rig.create(environment(version), tmp_path)
    names = declared_names(locate(str(rig.tree), "vllm"))
    values = {
        "--optimization-level": 3,
        "--compilation-config.mode": 3,
        "--speculative-config.num_speculative_tokens": 2,
        "--max-model-len": "256k",
    }
    config = Config(flags={flag: Setting.model_validate(value) for flag, value in values.items()})
    lines = []
    for typed in ([], ["-O0", "-cc.mode=0", "-sc.method=mtp", "--max-model-len", "auto"]):
        added = configured_flags(["vllm", "serve", *typed], config, {}, names, Problems())
        lines.append([*typed, *added])
    configured, outranked = parsed_by_vllm(rig, tmp_path, lines)
    assert (int(configured["optimization_level"]), configured["max_model_len"]) == (3, 256000)
    assert (int(outranked["optimization_level"]), outranked["max_model_len"]) == (0, -1)
    assert "'mode': <CompilationMode.VLLM_COMPILE: 3>" in configured["compilation_config"]
    assert "'mode': <CompilationMode.NONE: 0>" in outranked["compilation_config"]
    assert outranked["speculative_config"] == {"method": "mtp", "num_speculative_tokens": 2}


@pytest.mark.parametrize("version", ["0.27.1", "0.31.0", "0.35.0"])
def test_flags_are_read_as_vllm_reads_them(tmp_path, version):
    rig = Rig.create(environment(version), tmp_path)
    lines = list(command_lines(tmp_path))
    defaults, *parsed = parsed_by_vllm(rig, tmp_path, [[], *lines])
    accepted = [(line, theirs) for line, theirs in zip(lines, parsed, strict=True) if theirs]
    assert len(accepted) > 200

    names = declared_names(locate(str(rig.tree), "vllm"))
    for line, theirs in accepted:
        flags = Flags(tuple(line), names).with_config_file()
        ours = {flag: flags.switch(flag) for flag in SWITCHES}
        ours |= {flag: flags.value(flag) and float(flags.value(flag)) for flag in NUMBERS}
        for flag, value in ours.items():
            name = flag[2:].replace("-", "_")
            expected = theirs[name] and float(theirs[name])
            assert (defaults[name] if value is None else value) == expected, (line, flag)


def test_the_recipe_starts_a_real_server_that_answers_and_stops(tmp_path):
    rig = Rig.create(environment("0.31.0"), tmp_path)
    recipe = {
        "ONE_SPARK_CTX": 256,
        "ONE_SPARK_UTIL": 0.05,
        "ONE_SPARK_SEQS": 2,
        "ONE_SPARK_MNBT": 64,
        "ONE_SPARK_ASYNC": 0,
        "ONE_SPARK_MIN_AVAILABLE": "256M",
        "TORCH_MEM_FRACTION": 0.5,
    }
    from_the_recipe = [flag[2:].replace("-", "_") for flag in [*NUMBERS, *SWITCHES]]
    before = [*PATCHER, "run", "--config", RECIPE / "patcher.toml", "--"]
    with rig.serve(options=dict.fromkeys(from_the_recipe), variables=recipe, before=before) as vllm:
        assert vllm.complete([1, 2, 3]).json()["usage"]["completion_tokens"] > 0
        assert vllm.request("GET", "/v1/models").json()["data"][0]["max_model_len"] == 256
        assert "applied  mamba-seed-fix" in vllm.log
        assert "torch may use at most 0.5" in vllm.log
        vllm.process.terminate()
        assert vllm.process.wait(120) == 0
        assert not vllm.is_healthy()
