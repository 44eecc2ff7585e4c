"""Stream a layer as a tar, within limits, and verify its digest."""

import gzip
import hashlib
import io
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import IO, Protocol, TypeVar, cast

import zstandard

from patcher.engine.target import MAX_FILE_BYTES
from patcher.errors import CannotRun
from patcher.targets.image.manifest import Descriptor, Image
from patcher.targets.progress import Transfer, transferring

MAX_LAYER_BYTES = 128 * 2**30
"""The limit on a layer's size, both as it is sent and unpacked."""

_BLOCK = tarfile.BLOCKSIZE
_CHUNK_BYTES = 2**20
_SKIPPABLE_FRAME = b"\x2a\x4d\x18"
"""The last three bytes of the magic number of a zstd frame that holds no data."""
_DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError, EOFError)

T = TypeVar("T")


def stream_layer(image: Image, descriptor: Descriptor, label: str, take: Callable[["Tar"], T]) -> T:
    """Return what `take` makes of the unpacked layer, once the layer's digest is verified."""
    algorithm, _, expected = descriptor.digest.partition(":")

    def consume(chunks: Iterator[bytes]) -> T:
        digest = hashlib.new(algorithm)
        sent = _counted(chunks, transfer)
        if image.digests_are_of_tars:
            tar = Tar(_hashed(_unpacked(sent), digest.update))
        else:
            sent = _hashed(sent, digest.update)
            tar = Tar(_unpacked(sent))
        taken = take(tar)
        tar.drain()
        for _ in sent:
            pass
        if digest.hexdigest() != expected:
            raise tarfile.ReadError("it does not have its digest")
        return taken

    try:
        check_limit(descriptor.size, MAX_LAYER_BYTES, "bytes")
        with transferring(label) as transfer:
            transfer.expect(descriptor.size)
            taken = image.store.read_blob(descriptor, consume)
            transfer.whole_size = descriptor.size or transfer.moved
        return taken
    except _OverLimit as error:
        raise CannotRun(
            f"The {label} is over the limit of {error}. "
            "Copy the packages out of the image, and name that folder."
        ) from None
    except (*_DAMAGE, ValueError) as error:
        raise CannotRun(
            f"The {label} is cut short or corrupt ({error}). "
            "Try again, or push or save the image again."
        ) from error


class _OverLimit(Exception):
    """A layer is too large. The message is the limit."""


class _Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _Chunks(io.RawIOBase):
    """Chunks as a file, for the decompressors."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size


class Tar:
    """An unpacked layer as a file that only moves forward. Passing over bytes copies none."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = _padded(chunks)
        self._chunk = b""
        self._chunk_start = 0
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> int:
        check_limit(position, MAX_LAYER_BYTES, "bytes")
        if position < self._position:
            raise tarfile.ReadError("an entry has a negative size")
        self._position = position
        return position

    def read(self, size: int) -> bytes:
        # tarfile reads an entry's extended header whole, whatever size that claims.
        check_limit(size, MAX_FILE_BYTES + _BLOCK, "bytes in a header")
        parts = []
        while size > 0:
            offset = self._position - self._chunk_start
            if offset >= len(self._chunk):
                self._chunk_start += len(self._chunk)
                self._chunk = next(self._chunks, b"")
                if not self._chunk:
                    raise EOFError("it ends inside a file")
                continue
            part = self._chunk[offset : offset + size]
            parts.append(part)
            self._position += len(part)
            size -= len(part)
        return b"".join(parts)

    def read_at(self, start: int, size: int) -> bytes:
        self.seek(start)
        return self.read(size)

    def drain(self) -> None:
        for _ in self._chunks:
            pass


class _Header(tarfile.TarInfo):
    """A header whose damage is an error. tarfile would take it for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_Header":
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if str(error) == "end of file header":
                raise
            raise tarfile.ReadError(str(error)) from None
        except RecursionError:
            raise tarfile.ReadError("an entry has too many extended headers") from None


def members(tar: Tar) -> Iterator[tarfile.TarInfo]:
    """Yield each entry's header. The caller may read its content from `tar` meanwhile."""
    stream = cast(IO[bytes], tar)
    with closing(tarfile.TarFile(fileobj=stream, tarinfo=_Header, encoding="utf-8")) as archive:
        while member := archive.next():
            yield member
            # tarfile keeps every header that it has read.
            vars(archive)["members"].clear()


def _unpacked(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the tar in a gzip, zstd or plain layer. Media types are too often wrong to go by."""
    sent = io.BufferedReader(_Chunks(chunks), _CHUNK_BYTES)
    stream: _Readable = sent
    start = sent.peek(4)
    if start.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=sent)
    elif start.startswith(zstandard.FRAME_HEADER) or start[1:4] == _SKIPPABLE_FRAME:
        stream = zstandard.ZstdDecompressor().stream_reader(sent, read_across_frames=True)
    while chunk := stream.read(_CHUNK_BYTES):
        yield chunk


def _padded(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield a tar with its closing zeros, which some builders leave out."""
    size = 0
    for chunk in chunks:
        size += len(chunk)
        check_limit(size, MAX_LAYER_BYTES, "bytes")
        yield chunk
    yield bytes(-size % _BLOCK + _BLOCK)


def _counted(chunks: Iterator[bytes], transfer: Transfer) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        check_limit(size, MAX_LAYER_BYTES, "bytes")
        transfer.advance(len(chunk))
        yield chunk


def _hashed(chunks: Iterator[bytes], update: Callable[[bytes], None]) -> Iterator[bytes]:
    for chunk in chunks:
        update(chunk)
        yield chunk


def check_limit(amount: int, limit: int, unit: str) -> None:
    """End `stream_layer` with an error that names the limit, if the amount is over it."""
    if amount > limit:
        raise _OverLimit(f"{limit:,} {unit}")
