"""Small images made by hand, with the layers that builders seldom make, and a registry for them."""

import gzip
import hashlib
import io
import json
import tarfile
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from patcher.targets.kinds import open_target
from patcher.targets.target import TargetOptions
from tests.targets.releases.servers import _Handler, _Server, basic

SITE = "usr/local/lib/python3.12/dist-packages"
SYSTEM_PATH = "/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/bin:/bin"


@dataclass(frozen=True)
class Symlink:
    to: str


@dataclass(frozen=True)
class Hardlink:
    to: str


def opened(spec, **options):
    return open_target(str(spec), TargetOptions("vllm", **options))


def installed(version, files=(), *, site=SITE, name="vllm"):
    """The files of a package as pip leaves them, by their paths in an image."""
    own = {f"{name}/__init__.py": "", f"{name}/core.py": f"VERSION = '{version}'\n", **dict(files)}
    info = f"{name}-{version}.dist-info"
    own[f"{info}/METADATA"] = f"Name: {name}\nVersion: {version}\n"
    own[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in own)
    return {f"{site}/{path}": content for path, content in own.items()}


def tar(files):
    """A tar in the order given. A name that ends in a slash is a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member, data = tarfile.TarInfo(name), b""
            if isinstance(content, Symlink):
                member.type, member.linkname = tarfile.SYMTYPE, content.to
            elif isinstance(content, Hardlink):
                member.type, member.linkname = tarfile.LNKTYPE, content.to
            elif name.endswith("/"):
                member.type = tarfile.DIRTYPE
            else:
                data = content.encode() if isinstance(content, str) else content
                member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Blobs:
    """The blobs and the tags of one repository."""

    def __init__(self):
        self.blobs = {}
        self.tags = {}

    def add(self, content, **fields):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.blobs[digest_of(data)] = data
        return {"digest": digest_of(data), "size": len(data), **fields}

    def image(self, *layers, architecture="amd64", **process):
        """Add an image. A layer is its files, its bytes or its descriptor, lowest first."""
        descriptors = []
        for layer in layers:
            if isinstance(layer, dict) and "digest" not in layer:
                layer = gzip.compress(tar(layer), mtime=0)
            descriptors.append(layer if isinstance(layer, dict) else self.add(layer))
        platform = {"os": "linux", "architecture": architecture}
        config = self.add(platform | {"config": {"Env": [f"PATH={SYSTEM_PATH}"], **process}})
        return self.add({"config": config, "layers": descriptors}, platform=platform)

    def index(self, *images):
        return self.add({"manifests": images})

    def layout(self):
        """The files of an OCI layout."""
        entries = []
        for tag, descriptor in self.tags.items():
            entries.append(descriptor | {"annotations": {"org.opencontainers.image.ref.name": tag}})
        files = {f"blobs/{digest.replace(':', '/')}": data for digest, data in self.blobs.items()}
        return files | {"index.json": json.dumps({"manifests": entries}).encode()}

    def save(self, folder):
        for name, data in self.layout().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return f"oci:{folder}"


class Registry(_Server, Blobs):
    """A registry with one repository, `lab/vllm`, and a token service."""

    def __init__(self, tls=None):
        _Server.__init__(self, _RegistryHandler, tls)
        Blobs.__init__(self)
        self.realm = None  # a URL, to ask for tokens rather than for the login itself
        self.token = "t0ken"
        self.blobs_at = None  # another origin, to redirect layers to
        self.faults = []  # one for each request for a layer, until they run out
        self.serves_ranges = True
        self.bytes_sent = 0

    def push(self, tag, *layers, **settings):
        self.tags[tag] = self.image(*layers, **settings)
        return self.name(tag)

    def name(self, tag):
        return f"docker://{self.host}/lab/vllm:{tag}"

    def layers_sent(self):
        """Return how many layers have been asked for since the last call."""
        asked = [path.rpartition("/")[2] for path, _ in self.requests]
        self.requests.clear()
        return sum(self.blobs.get(digest, b"{")[:1] != b"{" for digest in asked)


class _RegistryHandler(_Handler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if form["grant_type"] == ["refresh_token"] and form["refresh_token"] == [self.server.login]:
            return self.answer(200, json.dumps({"access_token": self.server.token}).encode())
        return self.answer(401)

    def do_GET(self):
        registry, authorization = self.server, self.headers["Authorization"]
        url = urlsplit(self.path)
        registry.requests.append((url.path, authorization))
        is_logged_in = registry.login is None or authorization == basic(registry.login)
        if url.path == "/token":
            asked = {"scope": ["repository:lab/vllm:pull"], "service": ["lab"]}
            if not is_logged_in or parse_qs(url.query) != asked:
                return self.answer(401)
            return self.answer(200, json.dumps({"token": registry.token}).encode())
        if registry.realm and authorization != f"Bearer {registry.token}":
            challenge = f'Bearer realm="{registry.realm}",service="lab",scope="a:b:pull,push"'
            return self.answer(401, headers={"WWW-Authenticate": challenge})
        if not registry.realm and not is_logged_in:
            return self.answer(401, headers={"WWW-Authenticate": 'Basic realm="lab"'})
        name = url.path.rpartition("/")[2]
        digest = registry.tags.get(name, {"digest": name})["digest"]
        if not url.path.startswith("/v2/lab/vllm/") or digest not in registry.blobs:
            return self.answer(404)
        data = registry.blobs[digest]
        if data.startswith(b"{"):
            return self.answer(200, data, {"Docker-Content-Digest": digest})
        return self.send_layer(data)

    def send_layer(self, data):
        registry = self.server
        if registry.blobs_at:
            return self.answer(307, headers={"Location": f"{registry.blobs_at}{self.path}?s3cret"})
        fault = registry.faults.pop(0) if registry.faults else None
        if isinstance(fault, int):
            return self.answer(429, headers={"Retry-After": fault})
        if fault in ("token expires", "cut as the token expires"):
            registry.token += "2"
        if fault == "limit":
            return self.answer(429)
        status, headers = 200, {}
        if self.headers["Range"] and registry.serves_ranges:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            status, headers = 206, {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
            data = data[start:]
        if fault == "cut quietly":
            headers["Content-Length"] = None
        is_cut = fault in ("cut", "cut quietly", "cut as the token expires")
        registry.bytes_sent += len(data) // 2 if is_cut else len(data)
        return self.answer(status, data, headers, cut=is_cut)
