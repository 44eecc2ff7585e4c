"""Read a saved image: an OCI layout in a folder or a tar, or the tar of `docker save`."""

import os
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, TypeVar

from pydantic import BaseModel, Field, RootModel

from patcher.errors import CannotRun
from patcher.targets.image.manifest import (
    Config,
    Descriptor,
    Image,
    Manifest,
    check_platform,
    choose_image,
    digest_of,
    parse,
    verify,
    whole_document,
)

T = TypeVar("T")

_NAME_ANNOTATIONS = ("org.opencontainers.image.ref.name", "io.containerd.image.name")
_CHUNK_BYTES = 2**20


class _SavedImage(BaseModel):
    config: str = Field(alias="Config")
    tags: list[str] | None = Field(None, alias="RepoTags")
    layers: list[str] = Field(alias="Layers")


class _SavedImages(RootModel[list[_SavedImage]]):
    """The manifest.json of `docker save`."""


def open_archive(spec: str, platform: str | None) -> Image:
    """Return the image that `FORM:PATH` or `FORM:PATH:NAME` stands for."""
    form, _, rest = spec.partition(":")
    path, name = rest, ""
    if not os.path.exists(os.path.expanduser(rest)):
        path, _, name = rest.partition(":")
    store = _Archive(spec, os.path.expanduser(path))
    if form == "docker-archive":
        return _docker_image(store, name, platform)
    return _oci_image(store, name, platform)


class _Archive:
    """A folder or a tar, as a `Store`."""

    def __init__(self, name: str, path: str) -> None:
        self.name = name
        self.members: dict[str, str] = {}
        """The files of the blobs that do not lie in `blobs/`, by digest."""
        self._path = path

    def manifest(self, digest: str) -> bytes:
        return self.config(Descriptor(digest=digest))

    def config(self, blob: Descriptor) -> bytes:
        return self.read_blob(blob, whole_document)

    def read_blob(self, blob: Descriptor, consume: Callable[[Iterator[bytes]], T]) -> T:
        member = self.members.get(blob.digest, f"blobs/{blob.digest.replace(':', '/')}")
        return consume(self._chunks(member))

    def document(self, member: str) -> bytes:
        return whole_document(self._chunks(member))

    def _chunks(self, member: str) -> Iterator[bytes]:
        try:
            with self._open(member) as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
        except (tarfile.TarError, EOFError, zlib.error, KeyError, RecursionError) as error:
            raise CannotRun(
                f"{self._path} is cut short, corrupt or not a tar. Save the image again."
            ) from error
        except OSError as error:
            raise CannotRun(
                f"Cannot read {self._path}: {error.strerror or error}. Check the path."
            ) from error

    @contextmanager
    def _open(self, member: str) -> Iterator[IO[bytes]]:
        if os.path.isdir(self._path):
            if os.path.isfile(path := os.path.join(self._path, member)):
                with open(path, "rb") as file:
                    yield file
                return
        else:
            with tarfile.open(self._path) as tar:
                for entry in tar:
                    is_wanted = os.path.normpath(entry.name) == os.path.normpath(member)
                    if is_wanted and (stream := tar.extractfile(entry)):
                        yield stream
                        return
        raise CannotRun(
            f"{self._path} has no {member}. Name the tar of `docker save` as docker-archive:FILE, "
            "and an OCI layout as oci:FOLDER or oci-archive:FILE; or save the image again."
        )


def _oci_image(store: _Archive, name: str, platform: str | None) -> Image:
    content = store.document("index.json")
    entries = parse(Manifest, content, store.name).manifests or []
    names = [_names_of(entry) for entry in entries]
    if not name and len(entries) > 1 and not any(names):
        # Unnamed entries are the platforms of one image.
        return choose_image(store, digest_of(content), content, platform)
    entry = entries[_position_of(name, names, store.name)]
    return choose_image(store, entry.digest, store.manifest(entry.digest), platform)


def _docker_image(store: _Archive, name: str, platform: str | None) -> Image:
    images = parse(_SavedImages, store.document("manifest.json"), store.name).root
    saved = images[_position_of(name, [image.tags or [] for image in images], store.name)]
    # The config's file is named for its digest, which is the image's ID.
    digest = "sha256:" + os.path.basename(saved.config).removesuffix(".json").split(":")[-1]
    config = parse(Config, verify(store.document(saved.config), digest, store.name), store.name)
    check_platform(config, platform, store.name)
    digests = (config.rootfs and config.rootfs.diff_ids) or []
    try:
        store.members = dict(zip(digests, saved.layers, strict=True))
        layers = [Descriptor(digest=each) for each in digests]
    except ValueError:
        raise CannotRun(
            f"The layers of {store.name} are not those that it lists. Save the image again."
        ) from None
    return Image(store, digest, config, layers, digests_are_of_tars=True)


def _names_of(entry: Descriptor) -> list[str]:
    annotations = entry.annotations or {}
    return [annotations[key] for key in _NAME_ANNOTATIONS if key in annotations]


def _position_of(wanted: str, names: list[list[str]], spec: str) -> int:
    """Return the position of the image that has a name or, with no name, of the only image."""
    if not wanted and len(names) == 1:
        return 0
    offered = []
    for position, own in enumerate(names):
        for name in own:
            if wanted and f"/{name}".endswith(f"/{wanted}"):
                return position
        offered += own
    cause = f"no image {wanted}" if wanted else f"{len(names)} images"
    raise CannotRun(
        f"{spec} holds {cause}. Add a colon and one of these names: {', '.join(offered) or 'none'}."
    )
