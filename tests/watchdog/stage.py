"""A scripted HTTP server on loopback, for what real servers will not do on cue."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Stage(ThreadingHTTPServer):
    """`routes` maps a path to its answer, or to a function from a request's fields to that.

    An answer is a status code, bytes, a pair of those two, an iterator of bytes, or else JSON.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes = {}
        self.requests = []
        self.authorization = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def asked(self, path):
        return [fields for asked, fields in self.requests if asked == path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fields = dict(parse_qsl(url.query)) | json.loads(body or "{}")
        self.server.requests.append((url.path, fields))
        self.server.authorization = self.headers["Authorization"]
        answer = self.server.routes.get(url.path, 404)
        answer = answer(**fields) if callable(answer) else answer
        status = answer if isinstance(answer, int) else 200
        if isinstance(answer, tuple):
            status, answer = answer
        if not hasattr(answer, "__next__"):
            chunks = [answer if isinstance(answer, bytes) else json.dumps(answer).encode()]
        else:
            chunks = answer
        with suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(chunk)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class StagedRouter:
    """The routes of a llama.cpp router."""

    def __init__(self, stage):
        self.stage = stage
        self.statuses = {}
        self.tasks = {}
        self.busy = set()
        stage.routes |= {"/models": self._models, "/slots": self._slots}
        stage.routes["/models/unload"] = self._unload

    def load(self, model, **status):
        self.statuses[model] = {"value": "loaded", **status}

    def use(self, model):
        self.tasks[model] = self.tasks.get(model, -1) + 1

    @property
    def unloaded(self):
        return [fields["model"] for fields in self.stage.asked("/models/unload")]

    def _models(self):
        listed = self.statuses.items()
        return {"data": [{"id": m, "aliases": [m.upper()], "status": s} for m, s in listed]}

    def _slots(self, model, autoload):
        task = {"id_task": self.tasks[model]} if model in self.tasks else {}
        return [{"is_processing": False}, {"is_processing": model in self.busy, **task}]

    def _unload(self, model):
        self.statuses[model] = {"value": "unloaded"}
        return {"success": True}
