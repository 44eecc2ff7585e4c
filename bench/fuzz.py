"""Mutate sound inputs at random, and see that patcher's own parsers read each or refuse it.

    python -m bench.fuzz [--seed N] [--seconds N] [diff pattern markers layer dockerfile]

A fault is an error of another type than the parser promises, or a run that does not end in time.
The first input of each kind of fault is printed, and the exit code is then 1.
"""

import argparse
import gzip
import hashlib
import io
import os
import random
import signal
import sys
import tarfile
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path

import zstandard

from patcher.blocks.block import Block
from patcher.blocks.document import open_document
from patcher.blocks.weave import weave
from patcher.errors import PatcherError
from patcher.registry.diff import parse_diff
from patcher.syntax.pattern import BadPattern, parse_pattern
from patcher.targets import cache
from patcher.targets.dockerfile.stages import Dockerfile
from patcher.targets.image.layer import BINARY, TEXT, Layer
from patcher.targets.image.manifest import Config, Descriptor, Image
from patcher.targets.target import TargetOptions

HANG_SECONDS = 5
"""Of CPU time, so that a loaded machine finds no more than an idle one."""
MOST_BYTES = 200_000
NUMBERS = [b"0", b"-1", b"7", b"9999999", b"999999999", b"7" * 11, b"9" * 5000]
SIGNS = [b"\0", b"\xff", b"\r", b"\f", b"\t", b"\\", b"/../", "\ufeff²\u2028".encode(), b'"""']
SIGNS += [bytes([sign]) for sign in b" \n\"'#$()*+,-./:=@[]{|}"]

HUNK = "@@ -1,3 +1,3 @@ def f():\n a = 1\n-b = 2\n+b = 3\n c = 4\n"
CHANGE = "diff --git a/vllm/m.py b/vllm/m.py\nindex 1111111..2222222 100644\n"
CHANGE += f"--- a/vllm/m.py\n+++ b/vllm/m.py\n{HUNK}"
MAIL = f"From {'1' * 40} Mon Sep 17 00:00:00 2001\nSubject: [PATCH 1/2] Fix\n it\n"
MAIL += "Content-Transfer-Encoding: quoted-printable\n\nApplied-Upstream: 0.1.0\n---\n"
MAIL += f" vllm/m.py | 2 +-\n vllm/{{a => b}}.py | 0\n\n{CHANGE}-- \n2.43.0\n"
DIFFS = [
    MAIL + MAIL.replace("b = 3", "b = 5").replace("b = 2", "b = 3"),
    CHANGE + "@@ -9,0 +10 @@\n+d = 5\n\\ No newline at end of file\n",
    'diff --git "a/vllm/\\303\\244.py" b/vllm/b.py\nrename from vllm/a.py\nrename to vllm/b.py\n'
    "diff --git a/vllm/n.py b/vllm/n.py\nnew file mode 100755\n--- /dev/null\n+++ b/vllm/n.py\n"
    "@@ -0,0 +1 @@\n+n = 1\n"
    "diff --git a/vllm/n.py b/vllm/n.py\ndeleted file mode 100644\n--- a/vllm/n.py\n+++ /dev/null\n"
    "@@ -1 +0,0 @@\n-n = 1\n",
    "Only in a/docs: x\nBinary files a/docs/x and b/docs/x differ\n"
    "--- vllm.orig/m.py\t1970-01-01 00:00:00.0 +0000\n"
    f"+++ /x/site-packages/vllm/m.py\t2026-01-01 00:00:00.0 +0000\n{HUNK}",
]
PATTERNS = [
    "$X.f($$$A, size=$size, $$$)[$_]",
    "if $A and not b:  # why\n    $$$BODY\n    return {'a': $X, $$$}\n",
    "@wraps($F)\nasync def $NAME(self, $$$) -> int:",
    "elif $size.real > 1:\n    x = f'{a!r:>{b}}' + '''s\n$X'''\nelse:\n    $$$",
    "except (OSError, $E) as $NAME:",
    "from a.b import $$$, c\nclass C($$$):\n    y: int = lambda $X: -1\nglobal $G",
    "match $X:\n    case [1, *rest] | {'a': $Y}:\n        pass",
]
DOCKERFILES = [
    '# syntax=docker/dockerfile:1\nARG TAG="v0.31.0" REPO=vllm/vllm-openai\nARG BASE=$REPO:${TAG}\n'
    "FROM --platform=$BUILDPLATFORM ${BASE:-${REPO}:${TAG:?}} AS base\n"
    "RUN pip install -U \\\n  # why\n  'vllm==0.31.0' && true\nFROM base\n",
    "# escape=`\nARG A\nFROM `\n  host:5000/a/b${A:+-x}@sha256:0\n"
    "RUN <<-'END' cat <<MORE\n\tfrom vllm import x\n\tEND\nMORE\nCOPY . /x\n",
]
SOURCE = 'import os\n\n\ndef f(a):\n    """Text."""\n    b = g(a,\n          2)\n    return b\n'
BLOCKS = [
    Block("p", "imports", 1, (), ("from vllm._patcher import aid\n",), recipe="0a1b2c"),
    Block("p", "call", 5, ("    b = g(a,\n", "          2)\n"), ("    b = h(a)\n", "    b += 1\n")),
    Block("p", "more", 8, (), ("@cache\n", "def more():\n", "    return 1\n")),
    Block("q", "top", 6, ("    b = h(a)\n",), ("    b = h(a, 1)\n",), layer=1, on=("p",)),
]


def marked_files() -> list[str]:
    added = Block("p", "file", 0, (), ("# coding: latin-1\n", "x = 1\n"), whole="added")
    changed = weave("vllm/m.py", SOURCE.splitlines(keepends=True), BLOCKS)
    return ["".join(changed), "".join(weave("vllm/m.py", None, [added]))]


def tar_of(format: int) -> bytes:
    entries = [
        ("v", tarfile.DIRTYPE, b""),
        ("v/m.py", tarfile.REGTYPE, b"x = 1\n"),
        (f"v/{'long' * 30}.so", tarfile.REGTYPE, b"\0ELF"),
        ("v/soft", tarfile.SYMTYPE, b""),
        ("v/hard", tarfile.LNKTYPE, b""),
        (".wh.v", tarfile.REGTYPE, b""),
        ("v/soft/.wh..wh..opq", tarfile.REGTYPE, b""),
        ("v/holes", tarfile.GNUTYPE_SPARSE, b""),
    ]
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=format) as archive:
        for name, kind, content in entries:
            member = tarfile.TarInfo(name)
            member.type, member.size, member.linkname = kind, len(content), "v/m.py"
            if kind == tarfile.GNUTYPE_SPARSE:
                member.pax_headers = {"GNU.sparse.map": "0,0", "GNU.sparse.size": "9"}
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue().rstrip(b"\0") + bytes(1024)


def mutated_text(seeds: Sequence[bytes], rng: random.Random) -> bytes:
    """Return a seed in which some lines or runs of bytes are dropped, repeated or replaced."""
    data = rng.choice(seeds)
    for _ in range(rng.randint(1, 4)):
        parts, others = data.splitlines(keepends=True), rng.choice(seeds).splitlines(keepends=True)
        if rng.random() < 0.6:
            parts, others = _bytes_of(data), _bytes_of(rng.choice(seeds))
        start, at = rng.randint(0, len(parts)), rng.randrange(len(others))
        stop = start + rng.choice([0, 1, 1, 2, 5])
        own = parts[start:stop]
        choices = [[], own * 2, others[at : at + 5], [rng.choice(SIGNS)], [rng.choice(NUMBERS)]]
        parts[start:stop] = rng.choice(choices)
        if rng.random() < 0.005:
            parts[start:start] = own * rng.choice([30, 1000, 30_000])
        if rng.random() < 0.03:
            del parts[start:]
        data = b"".join(parts)[:MOST_BYTES]
    return data


def _bytes_of(data: bytes) -> list[bytes]:
    return [data[at : at + 1] for at in range(len(data))]


def mutated_layer(seeds: Sequence[bytes], rng: random.Random) -> bytes:
    """Return a tar with changed blocks, whose headers mostly keep a right checksum, and pack it."""
    tar = rng.choice(seeds)
    blocks = [bytearray(tar[at : at + 512]) for at in range(0, len(tar) - 512, 512)]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(blocks))
        block = blocks[at]
        if rng.random() < 0.15:
            blocks[at:at] = [bytearray(block) for _ in range(2)] * rng.choice([1, 1, 1, 600])
            continue
        # These are where a header has its name, size, type, link and sparse map.
        start = rng.choice([0, 2, 124, 156, 157, 386, 482, rng.randrange(64), rng.randrange(512)])
        new = rng.choice([*SIGNS, *NUMBERS, *_bytes_of(b"0125LKSgx\x80")])[: 512 - start]
        block[start : start + len(new)] = new
        if block[257:262] == b"ustar":
            block[148:156] = b" " * 8
            block[148:155] = b"%06o\0" % sum(block)
    data = rng.choice([bytes, gzip.compress, zstandard.compress])(b"".join(blocks))
    if rng.random() < 0.2:
        return mutated_text([data], rng)
    return data


def read_diff(data: bytes) -> None:
    parse_diff(data.decode(errors="replace"), Path("x.diff"), ["vllm/x*"], "vllm")


def read_pattern(data: bytes) -> None:
    pattern = parse_pattern(data.decode(errors="replace"))
    pattern.bind(dict.fromkeys(pattern.parameters, -1))
    if pattern.nodes:
        _ = pattern.words, pattern.repeated


def read_markers(data: bytes) -> None:
    _ = open_document("vllm/m.py", data).baseline_bytes


@dataclass(frozen=True)
class _OneBlob:
    """A store of an image that has a single layer."""

    data: bytes
    name: str = "fuzz"

    def read_blob(self, blob: Descriptor, consume: Callable[[Iterator[bytes]], object]) -> object:
        return consume(iter([self.data]))


def read_layer(data: bytes) -> None:
    descriptor = Descriptor(digest=f"sha256:{hashlib.sha256(data).hexdigest()}", size=len(data))
    try:
        with redirect_stderr(io.StringIO()):
            layer = Layer(Image(_OneBlob(data), "", Config(), [descriptor]), descriptor)
            for entries in layer.index.values():
                for name, entry in entries.items():
                    if entry[0] in (TEXT, BINARY):
                        layer.read(entry, name)
    finally:
        cache.path_of("layer", descriptor.digest.replace(":", "-")).unlink(missing_ok=True)


def read_dockerfile(data: bytes) -> None:
    with tempfile.NamedTemporaryFile(buffering=0) as file, redirect_stderr(io.StringIO()):
        file.write(data)
        Dockerfile(Path(file.name), TargetOptions("vllm")).chosen_stage(None)


@dataclass(frozen=True)
class Parser:
    read: Callable[[bytes], None]
    seeds: Sequence[bytes]
    mutated: Callable[[Sequence[bytes], random.Random], bytes] = mutated_text
    refusal: type[Exception] = PatcherError


PARSERS = {
    "diff": Parser(read_diff, list(map(str.encode, DIFFS))),
    "pattern": Parser(read_pattern, list(map(str.encode, PATTERNS)), refusal=BadPattern),
    "markers": Parser(read_markers, list(map(str.encode, marked_files()))),
    "layer": Parser(
        read_layer, [tar_of(tarfile.GNU_FORMAT), tar_of(tarfile.PAX_FORMAT)], mutated_layer
    ),
    "dockerfile": Parser(read_dockerfile, list(map(str.encode, DOCKERFILES))),
}


class Hang(BaseException):
    """An input has used up its time. No parser catches this."""


def _raise_hang(*_: object) -> None:
    raise Hang


def outcome_of(parser: Parser, data: bytes) -> str:
    """Return `read`, `refused`, or a fault's type with the function of patcher's that it was in."""
    signal.signal(signal.SIGVTALRM, _raise_hang)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
    try:
        parser.read(data)
    except parser.refusal:
        return "refused"
    except (Exception, Hang) as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if "/patcher/" in frame.filename] or frames
        return f"{type(error).__name__} in {Path(ours[-1].filename).stem}.{ours[-1].name}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return "read"


def input_of(name: str, seed: int, number: int) -> bytes:
    """Return the input that a run of the fuzzer has under a number."""
    parser = PARSERS[name]
    return parser.mutated(parser.seeds, random.Random(f"{seed} {number}"))


def fuzz(name: str, seed: int, seconds: float) -> Counter[str]:
    outcomes = Counter[str]()
    end = time.process_time() + seconds
    while time.process_time() < end:
        number = outcomes.total()
        data = input_of(name, seed, number)
        outcome = outcome_of(PARSERS[name], data)
        if outcome not in ("read", "refused", *outcomes):
            print(f"{outcome}: input_of({name!r}, {seed}, {number}), {len(data)} bytes")
            print(f"    {data[:400]!r}")
        outcomes[outcome] += 1
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parsers", nargs="*", default=list(PARSERS), metavar="PARSER")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time for each parser")
    options = parser.parse_args()
    faults = 0
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PATCHER_CACHE_DIR"] = folder
        for name in options.parsers:
            outcomes = fuzz(name, options.seed, options.seconds)
            print(f"{name}: {outcomes.total()} inputs, {dict(outcomes.most_common())}", flush=True)
            faults += outcomes.total() - outcomes["read"] - outcomes["refused"]
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
