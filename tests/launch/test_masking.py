"""Reports show a command's harmless words, and never a secret."""

import json
import random
import shlex
import string

import pytest

from patcher.launch.masking import Mask
from patcher.targets.install.locate import locate

NAMES = [
    *["api_key", "hf_token", "redis_password", "s3_secret_access_key", "Authorization"],
    *["dsn", "license", "x", "wandb", "connection", "sas", "passphrase", "webhook"],
]

ARGUMENTS = [
    lambda name, secret: ["--api-key", secret],
    lambda name, secret: ["--api-key", "first", secret],
    lambda name, secret: [f"--api_k={secret}"],
    lambda name, secret: ["--hf-tok", secret],
    lambda name, secret: [f"--{name}", secret],
    lambda name, secret: [f"--{name}={secret}"],
    lambda name, secret: [f"-p{secret}"],
    lambda name, secret: [secret],
    lambda name, secret: ["--enable-prefix-caching", secret],
    lambda name, secret: ["--tokenizer", "harmless", secret],
    lambda name, secret: [f"--kv-transfer-config.kv_connector_extra_config.{name}", secret],
    lambda name, secret: [f"--speculative-config.{name}={secret}"],
    lambda name, secret: ["--speculative-config", json.dumps({name: secret})],
    lambda name, secret: ["--speculative-config", json.dumps({"extra": {"model": [secret]}})],
    lambda name, secret: ["--speculative-config", json.dumps({"api_keys": {secret: name}})],
    lambda name, secret: ["--speculative-config", f'{{"{name}": "{secret}", "{name}": 1}}'],
    lambda name, secret: ["--speculative-config", f"{{'{name}': '{secret}'"],
    lambda name, secret: ["--model", f"https://{secret}@host.invalid/model"],
    lambda name, secret: ["--model", f"s3://{name}:{secret}@host.invalid"],
    lambda name, secret: ["--model", f"https://host.invalid/model?{name}={secret}"],
    lambda name, secret: ["-H", f"{name}: Bearer {secret}"],
]

STEPS = [
    "export {NAME}={quoted}",
    "{name}={quoted}",
    ': "${{{NAME}:={secret}}}"',
    "{NAME}=$(echo {quoted})",
    "{NAME}=({quoted})",
    "echo {quoted} | login",
    "login <<< {quoted}",
    "login <<E\n{secret}\nE",
    "true # {secret}",
    "for key in {quoted}; do true; done",
    "python -c 'login(\"{secret}\")'",
    "pip install -U vllm --index-url https://{secret}@index.invalid/simple",
    "pip install git+https://{name}:{secret}@git.invalid/me/vllm",
]


def secret_of(chance):
    alphabet = chance.choice([string.ascii_letters + string.digits, string.hexdigits, "0123456789"])
    body = "".join(chance.choices(alphabet, k=chance.randint(8, 40)))
    return chance.choice(["", "sk-", "hf_", "a+b/"]) + body + chance.choice(["", "=", "=="]), body


def command_with_a_secret(chance):
    """Return a command, and the secret that is somewhere in it."""
    name, (secret, body) = chance.choice(NAMES), secret_of(chance)
    command = ["vllm", "serve", "M"]
    place = chance.choice(["argument", "argument", "variable", "step"])
    if place == "argument":
        command += chance.choice(ARGUMENTS)(name, secret)
    elif place == "variable":
        command = ["env", f"{name.upper()}={secret}", *command]
    else:
        values = {"name": name, "NAME": name.upper(), "quoted": shlex.quote(secret)}
        step = chance.choice(STEPS).format(secret=secret, **values)
        command = ["bash", "-c", f"{step}\n{shlex.join(command)}"]
    for _ in range(chance.randint(0, 2)):
        # A JSON string is a shell's word in double quotes, with its inner quotes escaped.
        quote = chance.choice([shlex.quote, lambda word: json.dumps(word).replace("\\n", "\n")])
        command = ["sh", "-ec", " ".join(map(quote, command))]
    return command, body


@pytest.fixture
def mask(container):
    return Mask.for_target(locate(str(container.site), "vllm"))


def test_no_secret_is_shown_under_any_name_or_spelling(mask):
    chance = random.Random(22)
    for _ in range(3000):
        command, secret = command_with_a_secret(chance)
        assert secret not in " ".join(mask.command(command)), command


def test_no_secret_is_in_a_report_or_its_json(container, cli, monkeypatch):
    monkeypatch.chdir(container.folder)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("PATH", container.environ()["PATH"])
    chance = random.Random(23)
    options = ["--dry-run", "--no-type-check", "--skip", "pinned-kv-profiling", "--target", "site"]
    codes = set()
    for form in [[], ["--json"]] * 20:
        command, secret = command_with_a_secret(chance)
        ended = cli("run", *options, *form, "--", *command)
        codes.add(ended.code)
        assert secret not in ended.out + ended.err, command
    assert codes == {0, 97}


def test_the_log_of_a_refused_step_has_no_secret(container):
    container.write("start.sh", "pip install -U vllm -i https://hush@index.invalid; vllm serve M")
    said = container.refusal(command=["sh", "start.sh"])
    assert "pip install -U vllm -i ***` in" in said


@pytest.mark.parametrize(
    "command",
    [
        "vllm serve Qwen/Qwen3-8B --port 8000 -tp 2 --tokenizer-mode mistral --dtype=bfloat16",
        "vllm serve /models/Qwen3 --kv-cache-memory-bytes 4294967296 --download-dir /data/hub",
        """vllm serve M --speculative-config '{"method":"mtp","num_speculative_tokens":3}'""",
        "vllm serve M -sc.method=mtp --no-enable-prefix-caching -O 0",
        "numactl -N 0 timeout 60 python3 -m vllm.entrypoints.openai.api_server --model a/b",
        "env CUDA_VISIBLE_DEVICES=0,1 MAX_TOKENS=5 PYTHONPATH=checkout:/opt/a ./start.sh",
        """bash -ec 'cd /srv/app && exec vllm serve "$MODEL" --api-key $KEY "$@" 2>&1 | cat'""",
    ],
)
def test_a_harmless_command_is_shown_whole(mask, command):
    assert mask.command(shlex.split(command)) == shlex.split(command)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("vllm --api_key 1 2 --port 1", "vllm --api_key *** *** --port 1"),
        ("vllm --api-k=S S --api-server-count 2", "vllm --api-k=*** *** --api-server-count 2"),
        ("env 'HF_TOKEN=S S' DB_PIN=1234 vllm", "env HF_TOKEN=*** DB_PIN=*** vllm"),
        ("sh -c 'A=S vllm --hf-token \\\n S # S'", "sh -c 'A=*** vllm --hf-token \\\n *** ***'"),
        ("vllm serve https://S@host/S", "vllm serve https://***@host/***"),
        (
            """vllm -sc '{"method": "mtp", "a": "S"}'""",
            """vllm -sc '{"method": "mtp", "a": "***"}'""",
        ),
    ],
)
def test_only_the_secret_is_hidden(mask, command, shown):
    assert mask.command(shlex.split(command)) == shlex.split(shown)
