"""The documents that describe an image, and choosing a platform among them (OCI image spec)."""

import hashlib
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from pydantic import BaseModel, Field, ValidationError

from patcher.errors import CannotRun

MAX_DOCUMENT_BYTES = 16 * 2**20
DIGEST = r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"
_MAX_INDEX_DEPTH = 4
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

T = TypeVar("T")
Document = TypeVar("Document", bound=BaseModel)


class Platform(BaseModel):
    os: str = "unknown"
    architecture: str = "unknown"
    variant: str | None = None

    def __str__(self) -> str:
        return "/".join(filter(None, [self.os, self.architecture, self.variant]))

    def suits(self, wanted: "Platform") -> bool:
        """Return whether this is the wanted platform. A variant counts if both name one."""
        if self.variant and wanted.variant and self.variant != wanted.variant:
            return False
        return (self.os, self.architecture) == (wanted.os, wanted.architecture)


class Descriptor(BaseModel):
    """A pointer to a document or a layer."""

    digest: str = Field(pattern=f"^({DIGEST})$")
    size: int = 0
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Manifest(BaseModel):
    """An index, which has `manifests`, or one platform's image, which has a `config`."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None


class Process(BaseModel):
    """How a container of the image starts."""

    env: list[str] | None = Field(None, alias="Env")
    entrypoint: list[str] | None = Field(None, alias="Entrypoint")
    command: list[str] | None = Field(None, alias="Cmd")
    working_folder: str | None = Field(None, alias="WorkingDir")
    shell: list[str] | None = Field(None, alias="Shell")
    triggers: list[str] | None = Field(None, alias="OnBuild")

    @property
    def variables(self) -> dict[str, str]:
        return dict(setting.partition("=")[::2] for setting in self.env or [])


class RootFolder(BaseModel):
    diff_ids: list[str] | None = None


class Config(Platform):
    config: Process | None = None
    rootfs: RootFolder | None = None


class Store(Protocol):
    """A place that holds an image: a registry or an archive."""

    name: str
    """The image as the user would name it, with no digest and no credentials."""

    def manifest(self, digest: str) -> bytes:
        """Return the manifest or the index that has a digest."""

    def config(self, blob: Descriptor) -> bytes:
        """Return an image's configuration."""

    def read_blob(self, blob: Descriptor, consume: Callable[[Iterator[bytes]], T]) -> T:
        """Return what `consume` makes of a blob's chunks."""


@dataclass(frozen=True)
class Image:
    """One platform's image."""

    store: Store
    digest: str
    """The digest that the image's name stands for. For several platforms, that is the index's."""
    config: Config
    layers: list[Descriptor]
    """The layers, lowest first."""
    digests_are_of_tars: bool = False
    """Whether a layer's digest is that of its unpacked tar, as in an archive of `docker save`."""

    @property
    def location(self) -> str:
        return f"{self.store.name}@{self.digest} ({self.config})"

    @property
    def process(self) -> Process:
        return self.config.config or Process.model_validate({})


def choose_image(store: Store, digest: str, top: bytes, wanted: str | None) -> Image:
    """Return the image for a platform, given the document that the image's name points to."""
    verify(top, digest, store.name)
    manifest = parse(Manifest, top, store.name)
    for _ in range(_MAX_INDEX_DEPTH):
        if manifest.manifests is not None:
            entry = _entry_for(manifest.manifests, wanted, store.name)
            content = verify(store.manifest(entry.digest), entry.digest, store.name)
            manifest = parse(Manifest, content, store.name)
    if manifest.config is None:
        raise CannotRun(
            f"{store.name} is not an OCI or a Docker image of schema 2. Check the name, "
            "or convert it with `skopeo copy --format oci`."
        )
    content = store.config(manifest.config)
    config = parse(Config, verify(content, manifest.config.digest, store.name), store.name)
    check_platform(config, wanted, store.name)
    return Image(store, digest, config, manifest.layers or [])


def check_platform(found: Platform, wanted: str | None, name: str) -> None:
    """Refuse an image of one platform if another was asked for."""
    if wanted and not found.suits(parse_platform(wanted)):
        raise CannotRun(f"{name} is for {found}, not for {wanted}. Give --platform {found}.")


def parse_platform(text: str) -> Platform:
    """Return the platform that `linux/arm64`, `linux/arm/v7` or `arm64` names."""
    parts = text.strip().lower().split("/")
    if len(parts) == 1:
        parts.insert(0, "linux")
    if len(parts) > 3 or not all(parts):
        raise CannotRun(f"{text!r} is not a platform. Write one as linux/arm64.")
    system, architecture, *variant = parts
    architecture = _ARCHITECTURES.get(architecture, architecture)
    return Platform(os=system, architecture=architecture, variant="".join(variant) or None)


def own_platform() -> Platform:
    """Return the platform of the containers that this machine would run."""
    return parse_platform(platform.machine())


def parse(model: type[Document], content: bytes, name: str) -> Document:
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, [model.__name__.lower(), *first["loc"]]))
        raise CannotRun(
            f"{name} is not a valid image ({where}: {first['msg']}). "
            "Check the name, or push or save the image again."
        ) from None


def digest_of(content: bytes, algorithm: str = "sha256") -> str:
    return f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"


def verify(content: bytes, digest: str, name: str) -> bytes:
    """Return a document if it has the digest."""
    if digest_of(content, digest.partition(":")[0]) != digest:
        raise CannotRun(
            f"A document of {name} does not have its digest {digest}: it is corrupt. "
            "Try again, or push or save the image again."
        )
    return content


def whole_document(chunks: Iterator[bytes]) -> bytes:
    content = bytearray()
    for chunk in chunks:
        content += chunk
        if len(content) > MAX_DOCUMENT_BYTES:
            raise CannotRun(
                f"A document of the image is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB. "
                "Check that the name is an image's."
            )
    return bytes(content)


def _entry_for(entries: list[Descriptor], wanted: str | None, name: str) -> Descriptor:
    """Return the wanted platform's entry. By default that is the only one, else this machine's."""
    # Attestations are listed as images of the platform unknown/unknown.
    images = [each for each in entries if each.platform is None or each.platform.os != "unknown"]
    if len(images) == 1:
        return images[0]
    chosen = parse_platform(wanted) if wanted else own_platform()
    for entry in images:
        if entry.platform and entry.platform.suits(chosen):
            return entry
    offered = ", ".join(str(entry.platform or "an unnamed platform") for entry in images)
    raise CannotRun(
        f"{name} has no image for {chosen}. It has {offered or 'none'}; choose with --platform."
    )
