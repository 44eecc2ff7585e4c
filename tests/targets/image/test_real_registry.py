"""Images that buildah builds, in Debian's registry, against the trees that umoci unpacks."""

import base64
import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

from tests.conftest import fetched
from tests.packaging.tools import call
from tests.targets.image.images import SITE, SYSTEM_PATH
from tests.targets.releases.servers import _Handler, _Server, basic
from tests.targets.trees import SOURCES, distribution, lay_out

pytestmark = pytest.mark.image

LOGIN = "me:s3cret"
PASSWORD_FILE = "me:$2y$04$PDSb0JGSY4lRUdgkIwGfZ.DUguWCerLYBCGamjkdb7Srb6Q3P.hNq\n"
FLASHINFER = distribution({"flashinfer/__init__.py": "TILE = 8\n"}, "flashinfer_python", "0.6.1")
NEWER = {"vllm/__init__.py": "", "vllm/core.py": "LIMIT = 1  # newer\n", "vllm/added.py": ""}


def diff(path, old, new):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n"


PATCHES = {
    "patches/limit.diff": diff("vllm/core.py", "LIMIT = 1", "LIMIT = 2"),
    "patches/legacy.diff": diff("vllm/legacy/old.py", "OLD = True", "OLD = False"),
    "patches/tile.diff": diff("flashinfer/__init__.py", "TILE = 8", "TILE = 16"),
}
OWN = ["limit", "legacy", "tile"]


@contextmanager
def serving(folder, auth):
    """Run docker-registry on loopback, and yield its host."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    host = f"127.0.0.1:{address[1]}"
    storage = {"filesystem": {"rootdirectory": str(folder / "blobs")}}
    config = folder / f"{address[1]}.yml"
    settings = {"version": "0.1", "storage": storage, "http": {"addr": host}, "auth": auth}
    config.write_text(json.dumps(settings))
    command = ["docker-registry", "serve", config]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(address):
                    break
                time.sleep(0.05)
            assert server.poll() is None
            yield host
        finally:
            server.kill()


@dataclass(frozen=True)
class Lab:
    folder: Path
    host: str

    def buildah(self, *arguments):
        storage = ["--root", self.folder / "storage", "--runroot", self.folder / "run"]
        command = ["buildah", "--storage-driver", "vfs", *storage, *arguments]
        return call(*command).strip().rpartition("\n")[2]

    def build(self, name, *steps, architecture="amd64", path=SYSTEM_PATH):
        """Commit a layer for each step, which is files to add or a function that changes them."""
        image = "scratch"
        for step in steps:
            container = self.buildah("from", "--pull-never", image)
            root = Path(self.buildah("mount", container))
            (root / SITE).mkdir(parents=True, exist_ok=True)
            if callable(step):
                step(root)
            else:
                lay_out(root / SITE, step)
            self.buildah("config", "--arch", architecture, "--env", f"PATH={path}", container)
            image = self.buildah("commit", "--quiet", "--rm", container, f"localhost/{name}")
        return f"localhost/{name}"

    def push(self, image, tag, *options, command=("push",)):
        name = f"docker://{self.host}/lab/vllm:{tag}"
        login = ["--quiet", "--tls-verify=false", "--creds", LOGIN]
        self.buildah(*command, *login, *options, image, name)
        return name

    def unpack(self, image, folder):
        """Return the site folder of the image, as umoci unpacks it."""
        self.buildah("push", "--quiet", image, f"oci:{folder}/layout:it")
        call("umoci", "unpack", "--rootless", "--image", f"{folder}/layout:it", folder / "bundle")
        return folder / "bundle/rootfs" / SITE


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    for program in "buildah", "umoci", "skopeo", "docker-registry":
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    folder = tmp_path_factory.mktemp("lab")
    (folder / "passwords").write_text(PASSWORD_FILE)
    with serving(folder, {"htpasswd": {"realm": "lab", "path": f"{folder}/passwords"}}) as host:
        yield Lab(folder, host)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def log_in(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATCHER_CACHE_DIR", str(tmp_path / "cache"))

    def write(host, login=LOGIN):
        auths = {host: {"auth": base64.b64encode(login.encode()).decode()}}
        (tmp_path / "config.json").write_text(json.dumps({"auths": auths}))

    return write


@pytest.fixture
def same_as(cli, lab, log_in, tmp_path):
    """Assert that each command's JSON for a name is that for a folder, and return the states."""
    lay_out(tmp_path, PATCHES)
    log_in(lab.host)

    def compare(
        name, folder, *options, ids=OWN, commands=(["check"], ["apply", "--dry-run"], ["diff"])
    ):
        for command in reversed(commands):
            ours = cli(*command, *ids, "--target", name, *options, "--json")
            theirs = cli(*command, *ids, "--target", folder, "--json")
            assert ours.code == theirs.code != 2, ours.err
            location = ours.json["target"]["path"]
            assert "@sha256:" in location
            out = ours.out.replace(location, theirs.json["target"]["path"])
            # A suggested command repeats the target as it was typed.
            assert out.replace(" ".join([name, *options]), str(folder)) == theirs.out
        return ours.states

    return compare


@pytest.mark.sample
@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_an_install_that_a_later_layer_upgrades(lab, same_as, tmp_path, compression):
    def upgrade(root):
        shutil.rmtree(root / SITE / "vllm")
        shutil.rmtree(root / SITE / "vllm-0.31.0.dist-info")
        lay_out(root / SITE, distribution(NEWER, version="0.32.0"))

    image = lab.build(compression, FLASHINFER, distribution(), upgrade, {"extra.py": ""})
    site = lab.unpack(image, tmp_path)
    name = lab.push(image, compression, "--compression-format", compression)

    manifest = call("skopeo", "inspect", "--raw", "--tls-verify=false", "--creds", LOGIN, name)
    assert json.loads(manifest)["layers"][-1]["mediaType"].endswith(compression)
    assert same_as(name, site) == {"limit": "drifted", "legacy": "drifted", "tile": "pending"}


def test_two_platforms(lab, same_as, cli, tmp_path):
    images = {
        "amd64": lab.build("amd64", FLASHINFER, distribution()),
        "arm64": lab.build("arm64", FLASHINFER, distribution(NEWER), architecture="arm64"),
    }
    lab.buildah("manifest", "create", "localhost/both")
    for image in images.values():
        lab.buildah("manifest", "add", "localhost/both", f"containers-storage:{image}")
    name = lab.push("localhost/both", "both", "--all", command=("manifest", "push"))

    for architecture, state in ("amd64", "pending"), ("arm64", "drifted"):
        (tmp_path / architecture).mkdir()
        site = lab.unpack(images[architecture], tmp_path / architecture)
        assert same_as(name, site, "--platform", f"linux/{architecture}")["legacy"] == state
    assert cli("check", "--target", name, "--platform", "linux/s390x").code == 2


def test_an_editable_install(lab, same_as, tmp_path):
    pointer = distribution({"__editable__.vllm.pth": "../../../../../workspace\n"})
    image = lab.build(
        "editable", lambda root: lay_out(root / "workspace", SOURCES), FLASHINFER, pointer
    )

    states = same_as(lab.push(image, "editable"), lab.unpack(image, tmp_path))

    assert set(states.values()) == {"pending"}


def test_a_patched_image_in_every_form(lab, same_as, cli, tmp_path):
    def patch(root):
        assert cli("apply", *OWN, "--target", root / SITE).code == 0
        (root / SITE / "vllm/worker/gpu.py").write_text("EDITED = True\n")

    image = lab.build("patched", FLASHINFER, distribution(), patch)
    site = lab.unpack(image, tmp_path)
    name = lab.push(image, "patched", "--format", "v2s2")
    (tmp_path / "Dockerfile").write_text(f"ARG TAG\nFROM {lab.host}/lab/vllm:$TAG\n")
    archives = ["docker-archive:saved.tar", "oci-archive:layout.tar"]
    for archive in archives:
        call("skopeo", "copy", "--quiet", "oci:layout:it", archive)

    for spec in name, "Dockerfile", "oci:layout", *archives:
        assert cli("cache", "clear").code == 0
        assert set(same_as(spec, site, "--build-arg", "TAG=patched").values()) == {"applied"}
    assert cli("check", *OWN, "--target", name, "--json").json["foreign_edits"]


def test_a_real_release_with_the_built_in_patches(lab, request, tmp_path):
    release = fetched("0.31.0")
    same_as = request.getfixturevalue("same_as")
    image = lab.build("real", FLASHINFER, lambda root: release.unpack(root / SITE))
    site = lab.unpack(image, tmp_path)

    states = same_as(lab.push(image, "real"), site, ids=[], commands=[["apply", "--dry-run"]])

    assert states["mamba-seed-fix"] == "pending"


def test_a_refused_login_and_a_missing_tag(lab, log_in, cli):
    name = f"docker://{lab.host}/lab/vllm:absent"
    log_in(lab.host, "me:s3cret of old")
    refused = cli("check", "--target", name)
    log_in(lab.host)
    missing = cli("check", "--target", name)

    assert (refused.code, missing.code) == (2, 2)
    assert "refused the login" in refused.err
    assert "s3cret" not in refused.err
    assert "has no tag absent" in missing.err


class _TokenHandler(_Handler):
    """Signs a JSON web token for the scope that is asked for."""

    def do_GET(self):
        if self.headers["Authorization"] != basic(LOGIN):
            return self.answer(401)

        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        authority, query = self.server.authority, parse_qs(urlsplit(self.path).query)
        kind, name, action = query["scope"][0].split(":")
        certificate = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
        chain = [base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()]
        claims = {"iss": "lab", "aud": query["service"][0], "exp": int(time.time()) + 600}
        claims["access"] = [{"type": kind, "name": name, "actions": [action]}]
        parts = {"alg": "RS256", "typ": "JWT", "x5c": chain}, claims
        text = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
        signature = encoded(key.sign(text, padding.PKCS1v15(), hashes.SHA256()))
        return self.answer(200, json.dumps({"token": (text + b"." + signature).decode()}).encode())


def test_token_authentication(lab, same_as, log_in, cli, tmp_path):
    image = lab.build("token", FLASHINFER, distribution())
    lab.push(image, "token")
    with _Server(_TokenHandler).running() as service:
        service.authority = trustme.CA(key_type=trustme.KeyType.RSA)
        service.authority.cert_pem.write_to_path(tmp_path / "signer.pem")
        token = {"realm": f"{service.origin}/token", "service": "registry", "issuer": "lab"}
        token["rootcertbundle"] = str(tmp_path / "signer.pem")
        with serving(lab.folder, {"token": token}) as host:
            name = f"docker://{host}/lab/vllm:token"
            assert "needs a login" in cli("check", "--target", name).err

            log_in(host)
            assert set(same_as(name, lab.unpack(image, tmp_path)).values()) == {"pending"}
