"""Time `patcher check` on an image of 2 GB against `skopeo copy` plus `umoci unpack`.

The image is laid out like vLLM's official one, and served by a registry on loopback. Needs Debian's
docker-registry, skopeo and umoci, GNU time, and 12 GB of disk.
"""

import argparse
import base64
import gzip
import hashlib
import json
import os
import random
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from patcher.targets.releases.fetch import fetch_release

SITE = "usr/local/lib/python3.12/dist-packages"
PATH = "PATH=/usr/local/nvidia/bin:/usr/local/cuda/bin:/usr/local/bin:/usr/bin:/bin"
OCI = "application/vnd.oci.image"
BLOCK = bytes(random.Random(0).choices(range(16), k=4 * 2**20))
"""The stuff of every library. Like CUDA's, it packs to about half."""
PACKED_BLOCK = gzip.compress(BLOCK, compresslevel=1)


@dataclass(frozen=True)
class Layer:
    descriptor: dict[str, object]
    diff_id: str


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    written_mb: float
    layers: int


def add_blob(layout: Path, kind: str, document: object) -> dict[str, object]:
    data = json.dumps(document).encode()
    digest = hashlib.sha256(data).hexdigest()
    (layout / "blobs/sha256" / digest).write_bytes(data)
    return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}


def add_layer(layout: Path, texts: Mapping[str, bytes], library: str, megabytes: int) -> Layer:
    """Write a layer of texts, and of libraries that pack to so many megabytes.

    The libraries are one gzip member over and over, which is cheap to make and not to read.
    """
    tar_digest, digest = hashlib.sha256(), hashlib.sha256()

    def header(name: str, size: int) -> bytes:
        member = tarfile.TarInfo(name)
        member.size = size
        return member.tobuf()

    with (layout / "layer").open("wb") as file:

        def write(data: bytes) -> None:
            packed = PACKED_BLOCK if data is BLOCK else gzip.compress(data, 1, mtime=0)
            tar_digest.update(data)
            digest.update(packed)
            file.write(packed)

        parts = []
        for name, text in texts.items():
            parts += [header(name, len(text)), text, bytes(-len(text) % tarfile.BLOCKSIZE)]
        write(b"".join(parts))
        for number in range(round(megabytes * 1e6 / len(PACKED_BLOCK) / 10)):
            write(header(f"{library}{number}.so", 10 * len(BLOCK)))
            for _ in range(10):
                write(BLOCK)
        write(bytes(2 * tarfile.BLOCKSIZE))
        size = file.tell()
    (layout / "layer").rename(layout / "blobs/sha256" / digest.hexdigest())
    descriptor = {"mediaType": f"{OCI}.layer.v1.tar+gzip", "digest": f"sha256:{digest.hexdigest()}"}
    return Layer(descriptor | {"size": size}, f"sha256:{tar_digest.hexdigest()}")


def build(layout: Path, version: str) -> int:
    """Write the tags `base`, `next` and `whole`, and return the size of the first.

    The digests of their layers go into a file beside the layout.
    """
    (layout / "blobs/sha256").mkdir(parents=True)
    release = fetch_release(f"vllm=={version}").contents.held
    vllm = {f"{SITE}/{path}": data for path, data in release.items() if "/RECORD" not in path}
    rows = []
    for path, data in release.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        rows.append(f'"{path}",sha256={digest},{len(data)}\n')
    vllm[f"{SITE}/vllm-{version}.dist-info/RECORD"] = "".join(rows).encode()

    def sources(folder: str, copies: int) -> dict[str, bytes]:
        """Return copies of the release's sources, which stand in for other packages."""
        files = {}
        for copy in range(copies):
            for path, data in release.items():
                files[f"{folder}{copy}/{path.partition('/')[2]}"] = data
        return files

    layers = [
        add_layer(layout, sources("usr/share/base", 1), "usr/lib/libbase", 30),
        add_layer(layout, sources("usr/local/cuda/include", 1), "usr/local/cuda/libcuda", 800),
        add_layer(layout, sources("usr/lib/python3.12/lib", 1), "usr/lib/libapt", 100),
        add_layer(layout, sources(f"{SITE}/torch", 8), f"{SITE}/torch0/libtorch", 800),
        add_layer(layout, vllm, f"{SITE}/vllm/_C", 200),
        add_layer(layout, sources(f"{SITE}/extra", 1), f"{SITE}/extra0/lib", 80),
    ]
    other_top = add_layer(layout, sources(f"{SITE}/other", 1), f"{SITE}/other0/lib", 80)
    digests = [str(layer.descriptor["digest"]) for layer in (*layers, other_top)]
    (layout.parent / "layers").write_text("\n".join(digests))
    tags = {
        "base": (layers, [PATH]),
        "next": ([*layers[:-1], other_top], [PATH]),
        # A folder on PYTHONPATH may be in any layer, so every layer must be read.
        "whole": (layers, [PATH, "PYTHONPATH=/workspace"]),
    }
    entries = []
    for tag, (stack, variables) in tags.items():
        root = {"type": "layers", "diff_ids": [layer.diff_id for layer in stack]}
        config = {"os": "linux", "architecture": "amd64", "config": {"Env": variables}}
        manifest = {
            "schemaVersion": 2,
            "config": add_blob(layout, "config.v1+json", config | {"rootfs": root}),
            "layers": [layer.descriptor for layer in stack],
        }
        name = {"annotations": {"org.opencontainers.image.ref.name": tag}}
        entries.append(add_blob(layout, "manifest.v1+json", manifest) | name)
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": entries}))
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return sum(int(str(layer.descriptor["size"])) for layer in layers)


@contextmanager
def registry(folder: Path) -> Iterator[str]:
    """Run a registry that logs its requests to `requests.log`, and yield its host."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    host = f"127.0.0.1:{address[1]}"
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    config = folder / "registry.yml"
    config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": host}}))
    with (folder / "requests.log").open("ab") as log:
        command = ["docker-registry", "serve", str(config)]
        server = subprocess.Popen(command, stdout=log, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            with suppress(ConnectionRefusedError), socket.create_connection(address):
                break
            time.sleep(0.1)
        yield host
    finally:
        server.kill()
        server.wait()


def measure(folder: Path, command: str) -> Run:
    """Run a shell command. The registry's log says how many layers it fetched."""
    log = folder / "requests.log"
    log.write_bytes(b"")
    timed = ["time", "-f", "%e %U %S %M %O", "-o", "figures", "sh", "-c", command]
    environment = os.environ | {"PATCHER_CACHE_DIR": str(folder / "cache")}
    result = subprocess.run(timed, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stdout}{result.stderr}")
    seconds, user, system, peak, blocks = map(float, (folder / "figures").read_text().split())
    asked = re.findall(r'"GET /v2/vllm/blobs/sha256:(\w+)', log.read_text())
    layers = [digest for digest in asked if digest in (folder / "layers").read_text()]
    return Run(seconds, user + system, peak * 1024 / 1e6, blocks * 512 / 1e6, len(layers))


def one_round(folder: Path, name: str) -> Iterator[tuple[str, Run]]:
    check = f"{sys.executable} -m patcher check --target {name}"
    copy = f"skopeo copy --quiet --src-tls-verify=false {name}:base oci:copy:base"
    yield (
        "skopeo + umoci",
        measure(folder, f"{copy} && umoci unpack --rootless --image copy:base tree"),
    )
    for made in "copy", "tree", "cache":
        shutil.rmtree(folder / made, ignore_errors=True)
    yield "cold", measure(folder, f"{check}:base")
    yield "warm", measure(folder, f"{check}:base")
    yield "another top layer", measure(folder, f"{check}:next")
    shutil.rmtree(folder / "cache")
    yield "cold, every layer, no type check", measure(folder, f"{check}:whole --no-type-check")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", default="0.31.0")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    runs: dict[str, list[Run]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, registry(Path(scratch)) as host:
        folder, name = Path(scratch), f"docker://{host}/vllm"
        size = build(folder / "layout", arguments.release)
        for tag in "base", "next", "whole":
            push = ["skopeo", "copy", "--quiet", "--dest-tls-verify=false"]
            subprocess.run([*push, f"oci:{folder}/layout:{tag}", f"{name}:{tag}"], check=True)
        shutil.rmtree(folder / "layout")
        for _ in range(arguments.rounds):
            for work, run in one_round(folder, name):
                runs[work].append(run)

    print(f"An image of {size / 1e9:.2f} GB in 6 layers; medians of {arguments.rounds}.\n")
    print("| Work | Seconds | Ratio | CPU seconds | Peak MB | MB written | Layers fetched |")
    print("|---|---|---|---|---|---|---|")
    for work, own in runs.items():
        pairs = zip(own, runs["skopeo + umoci"], strict=True)
        ratio = statistics.median(run.seconds / yardstick.seconds for run, yardstick in pairs)
        seconds = statistics.median(run.seconds for run in own)
        cpu = statistics.median(run.cpu_seconds for run in own)
        peak, written = max(run.peak_mb for run in own), max(run.written_mb for run in own)
        layers = max(run.layers for run in own)
        times = f"{seconds:.1f} | {ratio:.2f} | {cpu:.1f}"
        print(f"| {work} | {times} | {peak:.0f} | {written:.0f} | {layers} |")


if __name__ == "__main__":
    main()
