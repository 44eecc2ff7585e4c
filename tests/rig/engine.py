"""Run a real vLLM release, patched or not: as an engine with a scenario, or as a server."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import httpx

from tests.rig.environment import INSIDE, Environment

PATCHER = [sys.executable, "-m", "patcher"]
FAKE_DEVICE_BYTES = 512 << 20
# Long enough for a loaded machine: reaching it means a hang.
TIMEOUT = 1200

VLLM_SCRIPT = """\
from vllm.entrypoints.cli.main import main

if __name__ == "__main__":
    main()
"""

OPTIONS = {
    "dtype": "float32",
    "block_size": 16,
    "max_model_len": 512,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 64,
    "gpu_memory_utilization": 0.05,
    "enable_prefix_caching": True,
}


@dataclass(frozen=True)
class Run:
    code: int
    log: str
    written: object

    @property
    def result(self):
        """Return what the scenario returned."""
        assert self.written is not None, f"the scenario did not finish:\n{self.log[-6000:]}"
        return self.written


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen
    log_file: Path

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def request(self, method, path, **options):
        return httpx.request(method, self.url + path, timeout=TIMEOUT, trust_env=False, **options)

    def complete(self, prompt, max_tokens=8, **options):
        body = {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0, **options}
        return self.request("POST", "/v1/completions", json=body)

    def is_healthy(self):
        try:
            return self.request("GET", "/health").status_code == 200
        except httpx.TransportError:
            return False


@dataclass(frozen=True)
class Rig:
    """A copy of a release that may be patched: `tree` is a `--target`."""

    environment: Environment
    folder: Path

    @classmethod
    def create(cls, environment, folder):
        rig = cls(environment, folder)
        # Linking is safe, since patcher replaces a file and never writes into it.
        shutil.copytree(environment.release, rig.tree, copy_function=_link_or_copy)
        # The script names the Python that installed it, which may be another machine's.
        script = rig.tree / "bin" / "vllm"
        script.unlink()
        script.write_text(f"#!{environment.python}\n{VLLM_SCRIPT}")
        script.chmod(0o755)
        plugin = folder / "plugin" / "fake_device-0.dist-info"
        plugin.mkdir(parents=True)
        (plugin / "METADATA").write_text("Name: fake-device\nVersion: 0\n")
        (plugin / "entry_points.txt").write_text("[vllm.platform_plugins]\nf = fake_device:plugin")
        return rig

    @property
    def tree(self):
        return self.folder / "tree"

    def model(self, name):
        return str(self.environment.models / name)

    def patch(self, *arguments):
        return self._change("apply", *arguments)

    def revert(self, *arguments):
        return self._change("revert", *arguments)

    def _change(self, subcommand, *arguments):
        # The runner has imported the old code, so the next run needs a new one.
        if runner := vars(self).pop("_runner", None):
            runner.communicate()
        command = [*PATCHER, subcommand, "--target", self.tree, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return self

    @cached_property
    def device_bytes(self):
        if not self.environment.gpu:
            return FAKE_DEVICE_BYTES
        script = "import torch; print(torch.cuda.mem_get_info()[1])"
        return int(subprocess.check_output([self.environment.python, "-c", script]))

    def environ(self, variables=None):
        """Return the environment in which `vllm` is this tree's, on the rig's device."""
        paths = [self.tree, INSIDE, *self.environment.import_path]
        ours = {
            "PATH": f"{self.tree / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "VLLM_CACHE_ROOT": f"{self.environment.release}.cache",
            "VLLM_NO_USAGE_STATS": 1,
            "HF_HUB_OFFLINE": 1,
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        if not self.environment.gpu:
            paths.append(self.folder / "plugin")
            ours |= {
                "RIG_DEVICE_BYTES": FAKE_DEVICE_BYTES,
                "CUDA_VISIBLE_DEVICES": "",
                "TRITON_INTERPRET": 1,
                "TORCHDYNAMO_DISABLE": 1,
                "OMP_NUM_THREADS": 1,
            }
        ours |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), **(variables or {})}
        theirs = {k: v for k, v in os.environ.items() if not k.startswith(("TORCH_MEM", "VLLM_"))}
        return theirs | {name: str(value) for name, value in ours.items()}

    def options(self, changes=None):
        """Return vLLM's engine arguments for a tiny model. A change to None leaves one out."""
        device = {"enforce_eager": True}
        if self.environment.gpu:
            device = {"worker_cls": "rig_worker.RigWorker"}
        merged = OPTIONS | device | (changes or {})
        return {name: value for name, value in merged.items() if value is not None}

    def run(self, scenario, model="dense", options=None, variables=None, **arguments):
        """Start an engine, and call `module.function` of inside/ with it and the arguments."""
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=self.folder))
        order = {
            "scenario": scenario,
            "options": {"model": self.model(model), **self.options(options)},
            "arguments": arguments,
            "variables": {name: str(value) for name, value in (variables or {}).items()},
            "timeout": TIMEOUT,
            "log": str(folder / "log"),
            "result": str(folder / "result.json"),
        }
        print(json.dumps(order), file=self._runner.stdin, flush=True)
        reply = self._runner.stdout.readline()
        assert reply, "the rig could not import this release; its error is on stderr"
        code = int(reply)
        log, result = (folder / "log").read_text(errors="replace"), folder / "result.json"
        assert code != -signal.SIGALRM, f"the engine hung:\n{log[-6000:]}"
        return Run(code, log, json.loads(result.read_text()) if result.exists() else None)

    @cached_property
    def _runner(self):
        """Start the process that imports vLLM once and forks each run. It ends with its stdin."""
        return subprocess.Popen(
            [self.environment.python, INSIDE / "run_scenarios.py"],
            cwd=self.folder,
            env=self.environ({"VLLM_ENABLE_V1_MULTIPROCESSING": 0}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    @contextlib.contextmanager
    def serve(self, model="dense", options=None, variables=None, before=()):
        """Run `vllm serve` on loopback until the block ends. `before` wraps the command."""
        port = free_port()
        flags = _flags(self.options(options) | {"host": "127.0.0.1", "port": port})
        command = [*before, "vllm", "serve", self.model(model), *flags]
        log_file = self.folder / f"serve-{port}.log"
        with self._started(command, variables, log_file) as process:
            server = Server(f"http://127.0.0.1:{port}", process, log_file)
            deadline = time.monotonic() + TIMEOUT
            while not server.is_healthy():
                is_starting = process.poll() is None and time.monotonic() < deadline
                assert is_starting, f"the server did not start:\n{server.log[-6000:]}"
                time.sleep(0.5)
            yield server

    def follow(self, model="dense", options=None, variables=None):
        """Run a further node of a server until the block ends, and yield its process."""
        command = ["vllm", "serve", self.model(model), "--headless", *_flags(self.options(options))]
        return self._started(command, variables, self.folder / "follower.log")

    @contextlib.contextmanager
    def _started(self, command, variables, log_file):
        with open(log_file, "w") as log:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.environ(variables),
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            # Gently first, so that vLLM gives its shared memory back.
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _flags(options):
    for name, value in options.items():
        flag = name.replace("_", "-")
        if value is True:
            yield f"--{flag}"
        elif value is False:
            yield f"--no-{flag}"
        elif isinstance(value, dict):
            yield f"--{flag}={json.dumps(value)}"
        else:
            yield f"--{flag}={value}"


def _link_or_copy(source, destination):
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)
