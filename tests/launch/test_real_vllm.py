"""`patcher run` against real vLLM releases, on the engine rig."""

import json
import subprocess
from pathlib import Path

import pytest

from patcher.launch.flags import Flags, declared_names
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
    yield from (["-tp", "7"], ["-tp=7"], ["--async-scheduling-depth", "2"])
    for flag in [*SWITCHES, "--disable-prefix-caching"]:
        for name in abbreviations(flag) + abbreviations(f"--no-{flag[2:]}"):
            yield from ([name], [flag, name], [f"--no-{flag[2:]}", name])
    for number, text in enumerate(FILES):
        file = folder / f"{number}.yaml"
        file.write_text(text)
        yield from (["--config", str(file)], [f"--config={file}"])
        yield ["--enable-prefix-caching", "--gpu-memory-util", "0.5", "--config", str(file)]


@pytest.mark.parametrize("version", ["0.27.1", "0.31.0", "0.35.0"])
def test_flags_are_read_as_vllm_reads_them(tmp_path, version):
    rig = Rig.create(environment(version), tmp_path)
    lines, results = list(command_lines(tmp_path)), tmp_path / "results.json"
    script = [rig.environment.python, Path(__file__).with_name("vllm_parser.py"), results]
    subprocess.run(script, input=json.dumps([[], *lines]), text=True, env=rig.environ(), check=True)
    defaults, *parsed = json.loads(results.read_text())
    accepted = [(line, theirs) for line, theirs in zip(lines, parsed, strict=True) if theirs]
    assert len(accepted) > 200

    names = declared_names(locate(str(rig.tree), "vllm"))
    for line, theirs in accepted:
        flags = Flags(tuple(line), names).with_config_file()
        ours = {flag: flags.switch(flag) for flag in SWITCHES}
        ours |= {flag: flags.value(flag) and float(flags.value(flag)) for flag in NUMBERS}
        for flag, value in ours.items():
            name = flag[2:].replace("-", "_")
            assert (defaults[name] if value is None else value) == theirs[name], (line, flag)


def test_the_recipe_starts_a_real_server_that_answers_and_stops(tmp_path):
    rig = Rig.create(environment("0.31.0"), tmp_path)
    recipe = {
        "ONE_SPARK_CTX": 256,
        "ONE_SPARK_UTIL": 0.05,
        "ONE_SPARK_SEQS": 2,
        "ONE_SPARK_MNBT": 64,
        "ONE_SPARK_ASYNC": 0,
        "TORCH_MEM_FRACTION": 0.5,
    }
    from_the_recipe = [flag[2:].replace("-", "_") for flag in [*NUMBERS, *SWITCHES]]
    before = [PATCHER, "run", "--config", RECIPE / "patcher.toml", "--"]
    with rig.serve(options=dict.fromkeys(from_the_recipe), variables=recipe, before=before) as vllm:
        assert vllm.complete([1, 2, 3]).json()["usage"]["completion_tokens"] > 0
        assert vllm.request("GET", "/v1/models").json()["data"][0]["max_model_len"] == 256
        assert "applied  mamba-seed-fix" in vllm.log
        assert "torch may use at most 0.5" in vllm.log
        vllm.process.terminate()
        assert vllm.process.wait(120) == 0
        assert not vllm.is_healthy()
