"""A package index and a proxy on loopback, with the faults that real ones have."""

import base64
import hashlib
import http.client
import json
import re
import select
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from tests.targets.releases.wheels import wheel, wheel_name


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


class _Server(ThreadingHTTPServer):
    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.origin = f"{'https' if tls else 'http'}://{self.host}"
        self.login = None
        self.requests = []

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""

    @contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield self
        finally:
            self.stop()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self, status, body=b"", headers=(), cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)


class Index(_Server):
    def __init__(self, tls=None):
        super().__init__(_IndexHandler, tls)
        self.url = f"{self.origin}/simple"
        self.files = {}
        self.yanked = set()
        self.speaks_json = True
        self.has_hashes = True
        self.ranges = "served"  # or "ignored", or "refused"
        self.files_at = None  # another origin, to redirect downloads to
        self.faults = []  # one for each download of more than a byte, until they run out
        self.before_download = lambda: None
        self.bytes_sent = 0

    def publish(self, *versions, sources=None, yanked=False):
        for version in versions:
            self.files[wheel_name(version)] = wheel(version, sources)
            if yanked:
                self.yanked.add(wheel_name(version))

    def url_with(self, login):
        return self.url.replace("://", f"://{login}@")


class _IndexHandler(_Handler):
    def do_HEAD(self):
        """uv asks this of a wheel, and then downloads it whole."""
        self.answer(200)

    def do_GET(self):
        index = self.server
        index.requests.append((self.path, self.headers["Authorization"]))
        path = unquote(urlsplit(self.path).path)
        name = path.removeprefix("/files/")
        if index.login and self.headers["Authorization"] != basic(index.login):
            self.answer(401)
        elif path == "/simple/vllm/" and index.files:
            self.list_files()
        elif name not in index.files:
            self.answer(404)
        elif index.files_at:
            self.answer(302, headers={"Location": f"{index.files_at}{self.path}?signature=s3cret"})
        else:
            index.before_download()
            self.send_file(index.files[name])

    def list_files(self):
        has_hashes = self.server.has_hashes
        files = [
            {
                "filename": name,
                "url": f"../../files/{quote(name)}",
                "hashes": {"sha256": hashlib.sha256(data).hexdigest()} if has_hashes else {},
                "yanked": name in self.server.yanked,
            }
            for name, data in self.server.files.items()
        ]
        if self.server.speaks_json:
            kind, page = "application/vnd.pypi.simple.v1+json", json.dumps({"files": files})
        else:
            link = '<a href="{url}#sha256={hashes[sha256]}"{0}>{filename}</a>'
            kind = "text/html"
            page = "".join(link.format(" data-yanked" * file["yanked"], **file) for file in files)
        self.answer(200, page.encode(), {"Content-Type": kind})

    def send_file(self, data):
        index, status, headers = self.server, 200, {}
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if asked and index.ranges == "refused":
            return self.answer(501)
        if asked and index.ranges == "served":
            status, headers = 206, {"Content-Range": f"bytes {asked[1]}-{asked[2]}/{len(data)}"}
            data = data[int(asked[1]) : int(asked[2]) + 1]
        fault = index.faults.pop(0) if index.faults and len(data) > 1 else None
        if fault == "busy":
            return self.answer(503)
        if fault == "garbled":
            data = bytes(byte ^ 0x55 for byte in data)
        if fault == "cut quietly":
            headers["Content-Length"] = None
        index.bytes_sent += len(data)
        return self.answer(status, data, headers, cut=fault in ("cut", "cut quietly"))


class Proxy(_Server):
    """Passes requests to one index and nowhere else."""

    def __init__(self, index):
        super().__init__(_ProxyHandler)
        self.index = index


class _ProxyHandler(_Handler):
    def admits(self, host):
        proxy = self.server
        proxy.requests.append((self.command, self.path))
        if proxy.login and self.headers["Proxy-Authorization"] != basic(proxy.login):
            self.answer(407)
        elif host != proxy.index.host:
            self.answer(403)
        else:
            return True
        return False

    def do_GET(self):
        url = urlsplit(self.path)
        if self.admits(url.netloc):
            upstream = http.client.HTTPConnection(url.netloc)
            upstream.request("GET", url.path, headers=self.headers)
            with upstream.getresponse() as response:
                self.answer(response.status, response.read(), response.getheaders())

    def do_CONNECT(self):
        if not self.admits(self.path):
            return
        with socket.create_connection(self.server.index.server_address) as upstream:
            self.answer(200, headers={"Content-Length": None})
            other = {upstream: self.connection, self.connection: upstream}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)
