"""A real `llama-server` in router mode on loopback, with tiny models made here."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import httpx

from tests.watchdog.watching import until

KEY = "test-key"
WIDTH = 64
CONTEXT = 32768


def write_model(path):
    """A one-layer llama of all-zero weights: it says nothing, for as long as it is asked to."""
    import gguf
    import numpy

    tokens = ["a", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [gguf.TokenType.NORMAL] + [gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.BYTE] * 256
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    shapes = {"token_embd": (len(tokens), WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.0.{name}_norm": (WIDTH,) for name in ("attn", "ffn")}
    shapes |= {f"blk.0.attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
    shapes |= {f"blk.0.ffn_{name}": (WIDTH, WIDTH) for name in ("gate", "up", "down")}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", numpy.zeros(shape, "float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaServer:
    """A router over the models in a folder. It keeps its port from one start to the next."""

    def __init__(self, program, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._command = [program, "--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
        self._command += ["--api-key", KEY]
        self._folder = folder
        self._process = None
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {KEY}"},
            trust_env=False,
            # The server may close an idle connection just as the next request is sent on it.
            limits=httpx.Limits(max_keepalive_connections=0),
        )
        self._http.timeout = 60
        (folder / "models").mkdir()
        for name in ("ant", "bee", "cat"):
            write_model(folder / "models" / f"{name}.gguf")

    def start(self, *options, model=None):
        """Start a router, or with `model` a plain server of that one."""
        models = ["--models-dir", self._folder / "models"]
        if model:
            models = ["-m", self._folder / f"models/{model}.gguf"]
        environ = {**os.environ, "LLAMA_CACHE": str(self._folder / "cache")}
        with (self._folder / "llama.log").open("a") as log:
            self._process = subprocess.Popen(
                [*self._command, *models, *options], stdout=log, stderr=log, env=environ
            )
        until(self._answers)

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait(30)

    def states(self):
        return {m["id"]: m["status"]["value"] for m in self._http.get("/models").json()["data"]}

    def load(self, model):
        self._http.post("/models/load", json={"model": model}).raise_for_status()
        until(lambda: self.states()[model] == "loaded")

    def resident_bytes(self):
        """The memory of the router's children, which hold its models."""
        kibibytes = 0
        for file in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                status = dict(line.split(":", 1) for line in file.read_text().splitlines())
                if int(status["PPid"]) == self._process.pid:
                    kibibytes += int(status.get("VmRSS", "0").split()[0])
        return 1024 * kibibytes

    def use(self, model):
        self._http.post("/completion", json=_request(model, n_predict=2)).raise_for_status()

    @contextlib.contextmanager
    def generating(self, model):
        """Holds a request open. Yields its stream of events, from the second on."""
        request = _request(model, n_predict=CONTEXT, stream=True)
        with self._http.stream("POST", "/completion", json=request) as reply:
            events = filter(None, reply.iter_lines())
            next(events)
            yield events

    def _answers(self):
        with contextlib.suppress(httpx.TransportError):
            return self._http.get("/health").is_success


def _request(model, **options):
    return {"model": model, "prompt": "a", "temperature": 0, "ignore_eos": True, **options}
