"""Mutants of sound Dockerfiles are read or refused, with no other error and no hang.

For a longer run, set PATCHER_FUZZ_RUNS, and PATCHER_FUZZ_SEED for other mutants.
"""

import os
import random
import re

from bench.fuzz import Parser, outcome_of
from tests.targets.dockerfile.stand_ins import stand_in_for_the_network
from tests.targets.image.images import SITE, opened
from tests.targets.trees import lay_out

CONTEXT = {
    ".dockerignore": "**/*.md\n!docs\n",
    "fork/vllm/__init__.py": "",
    "app/pyproject.toml": "[project]\nname = 'app'\ndependencies = ['vllm']\n",
    "app/all.txt": "-r all.txt\nvllm==1.5 ; python_version > '3'\n",
    "mods.sh": "python3 fork/*.py $A\n",
}
SEEDS = [
    "# escape=\\\nARG V=v1.0 A\nFROM --platform=$BUILDPLATFORM vllm:${V#v}${A:+-x} AS base\n"
    'ARG V\nENV S=SITE B="${V/v/a} b"\nWORKDIR $S\nCOPY --exclude=*.md --parents fork/./vll* ./\n'
    "ONBUILD RUN true\nFROM base\nRUN --mount=type=bind,target=/r,rw cd /r && \\\n"
    "  pip install -r app/all.txt -e ./app && patcher apply --target python3 || exit 1\n",
    "FROM python AS build\nRUN uv venv -p 3.12 /v && . /v/bin/activate; uv pip install vllm==1.5\n"
    "RUN git clone -b v1 https://a.test/vllm.git /s && cd /s && git checkout a && pip wheel .\n"
    'FROM scratch\nCOPY --from=build /v /v\nENV PATH=/v/bin:$PATH\nCMD ["python", "-m", "a"]\n',
    "FROM vllm\nCOPY . /c\nCOPY <<-A <<'B' SITE/vllm/\n\t$X\n\tA\nb\nB\nRUN <<EOF\nset -e\n"
    'for f in /c/*.sh; do if ! [ -n "$f" ]; then cp -r /c/fork/* SITE; else sh $f; fi; done\n'
    "case $(uname -m) in a) ln -s SITE /l;; *) rm -rf /l/{a,b};; esac\n"
    "python3 - <<PY\nimport os\nPY\nEOF\nADD https://a.test/a.whl mods.sh /tmp/\n",
    'FROM vllm\nSHELL ["bash", "-c"]\nCOPY fork /f\nRUN find / -name a -exec sed -i s/a/b/ {} + '
    "| xargs -n 1 mv -t /a; curl -o a https://astral.sh/uv/install.sh | sh; tar xf a -C /b\n"
    "RUN A=1 env B=2 pip install 'vllm @ git+https://a.test/vllm@a' /f[x] > /log\n"
    "ENV PYTHONPATH /f\n",
]
ODD = [
    "\0",
    "\r",
    "\n",
    "\\\n",
    "/",
    "/..",
    "//",
    "*",
    "[",
    "'",
    '"',
    "${",
    "$(",
    "<<",
    "é",
    "\ue000",
]


def mutant_of(rng):
    pieces = re.findall(r"[\w-]+|.", rng.choice(SEEDS), re.DOTALL)
    others = re.findall(r"\S+", rng.choice(SEEDS))
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(pieces))
        span = pieces[start : start + rng.choice([0, 1, 1, 3, 12])]
        new = rng.choice(
            [[], [rng.choice(ODD)], [f" {rng.choice(others)} "], span * rng.choice([2, 300])]
        )
        pieces[start : start + len(span)] = new
    return "".join(pieces)


def test_a_mutant_is_read_or_refused(home, monkeypatch):
    stand_in_for_the_network(monkeypatch, home.parent / "images")
    lay_out(home, CONTEXT)

    def read(data):
        (home / "Dockerfile").write_bytes(data.replace(b"SITE", f"/{SITE}".encode()))
        target = opened("Dockerfile")
        for path in target.files("vllm"):
            target.read(path)

    def outcome(text):
        return outcome_of(Parser(read, []), text.encode())

    assert {outcome(seed) for seed in SEEDS} == {"read"}
    rng = random.Random(int(os.environ.get("PATCHER_FUZZ_SEED", "0")))
    outcomes = {}
    for _ in range(int(os.environ.get("PATCHER_FUZZ_RUNS", "400"))):
        text = mutant_of(rng)
        outcomes.setdefault(outcome(text), text)
    assert {"read", "refused"} <= outcomes.keys()
    faults = {name: text for name, text in outcomes.items() if name not in ("read", "refused")}
    assert not faults, "\n".join(f"{name}: {text!r}" for name, text in faults.items())
