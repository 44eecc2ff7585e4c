import gzip
import json

import pytest

from patcher.errors import CannotRun
from tests.targets.image.images import Blobs, Symlink, digest_of, installed, opened, tar


def docker_save(*layers, listed=None):
    """The files of a `docker save`, whose second image's layer is a link as Docker makes them."""
    config = {"os": "linux", "architecture": "arm64"}
    config["rootfs"] = {"diff_ids": list(map(digest_of, listed or layers))}
    data = json.dumps(config).encode()
    name = digest_of(data).removeprefix("sha256:") + ".json"
    files = {name: data}
    for number, layer in enumerate(layers):
        files |= {f"{number}.tar": layer, f"{number}/layer.tar": Symlink(f"../{number}.tar")}
    paths = [f"{number}/layer.tar" for number in range(len(layers))]
    manifest = [{"Config": name, "RepoTags": ["docker.io/lab/vllm:1"], "Layers": paths}]
    return tar(files | {"manifest.json": json.dumps(manifest)})


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_tar_of_docker_save(home, pack):
    (home / "a b.tar").write_bytes(pack(docker_save(tar(installed("1.0")), tar({"x": ""}))))

    assert opened("docker-archive:~/a b.tar").version("vllm") == "1.0"
    assert opened("docker-archive:a b.tar:lab/vllm:1").location.endswith("(linux/arm64)")
    with pytest.raises(CannotRun, match="is for linux/arm64"):
        opened("docker-archive:a b.tar", platform="linux/amd64")


def test_a_saved_layer_is_verified(home):
    saved = docker_save(tar(installed("1.0")), listed=[tar(installed("2.0"))])
    (home / "a.tar").write_bytes(saved)

    with pytest.raises(CannotRun, match="does not have its digest"):
        opened("docker-archive:a.tar")


@pytest.mark.parametrize("spec", ["oci:layout", "oci-archive:layout.tar"])
def test_an_oci_layout_with_two_images_needs_a_name(home, spec):
    blobs = Blobs()
    blobs.tags = {"old": blobs.image(installed("1.0")), "new": blobs.image(installed("2.0"))}
    blobs.save(home / "layout")
    (home / "layout.tar").write_bytes(tar({f"./{k}": v for k, v in blobs.layout().items()}))

    assert opened(f"{spec}:new").version("vllm") == "2.0"
    with pytest.raises(CannotRun, match=r"holds 2 images.*old, new"):
        opened(spec)
    with pytest.raises(CannotRun, match="holds no image newer"):
        opened(f"{spec}:newer")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("oci:absent", "Cannot read absent: No such file"),
        ("oci-archive:saved.tar", "has no index.json.*docker-archive:FILE"),
        ("docker-archive:cut.tar", "cut short"),
        ("docker-archive:notes.txt", "not a tar"),
    ],
)
def test_a_bad_archive_is_refused(home, spec, message):
    saved = docker_save(tar(installed("1.0")))
    (home / "saved.tar").write_bytes(saved)
    (home / "cut.tar").write_bytes(saved[:4000])
    (home / "notes.txt").write_text("notes")

    with pytest.raises(CannotRun, match=message):
        opened(spec)
