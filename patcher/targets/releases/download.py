"""Read from a wheel on a server: by ranges where it allows them, else as one download."""

import hashlib
import io
import re
import tempfile
from collections.abc import Callable, Sequence
from typing import IO, TypeVar, cast

import httpx

from patcher.errors import CannotRun
from patcher.targets.client import Client, CutShort
from patcher.targets.contents import MAX_READ
from patcher.targets.progress import Transfer, note, transferring
from patcher.targets.releases.client import RangeRefused
from patcher.targets.releases.index import Link, local_path
from patcher.targets.wheel import Archive, DamagedWheel, Span, local_archive

T = TypeVar("T")

_MAX_WHEEL = 8 * 2**30
_BRIDGED_GAP = 64 * 2**10
"""Unwanted bytes between two wanted spans cost less than another request, up to about this."""


def read_wheel(client: Client, link: Link, label: str, take: Callable[[Archive], T]) -> T:
    """Return what `take` reads from a wheel. Bytes that arrive damaged are fetched once more."""
    if path := local_path(link.url):
        with local_archive(path) as archive:
            return take(archive)
    with transferring(label) as transfer:
        try:
            return _read_remote(client, link, transfer, take)
        except DamagedWheel:
            note(f"{link.filename} arrived damaged; fetching it again.")
            return _read_remote(client, link, transfer, take)


def _read_remote(client: Client, link: Link, transfer: Transfer, take: Callable[[Archive], T]) -> T:
    try:
        with tempfile.TemporaryFile() as spool:
            file = _RemoteFile(client, link, transfer, spool)
            return take(Archive(cast(IO[bytes], file), link.filename, file.prefetch))
    except OSError as error:
        raise CannotRun(
            f"Cannot store {link.filename} in {tempfile.gettempdir()}: {error.strerror}. "
            "Make room there, or set TMPDIR."
        ) from error


class _RemoteFile(io.RawIOBase):
    """A sparse copy of a wheel in `spool`, whose holes are filled as they are read."""

    def __init__(self, client: Client, link: Link, transfer: Transfer, spool: IO[bytes]) -> None:
        self._client, self._link, self._transfer, self._spool = client, link, transfer, spool
        self._filled: list[Span] = []
        self._position = 0
        self._size = 0
        # The answer tells the size. Some servers refuse HEAD, or a range from the end.
        self.prefetch([(0, 1)])

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        if start >= end:
            return b""
        self.prefetch([(start, end)])
        self._spool.seek(start)
        self._position = end
        return self._spool.read(end - start)

    def prefetch(self, spans: Sequence[Span]) -> None:
        """Fetch those of the sorted spans that the spool lacks."""
        wanted = []
        for start, end in _bridged(spans):
            if 0 <= start < end and not self._has((start, end)):
                wanted.append((start, end))
        size = sum(end - start for start, end in wanted)
        if size > MAX_READ:
            raise DamagedWheel(f"{self._link.filename} is damaged: its sizes are absurd.")
        self._transfer.expect(size)
        for span in wanted:
            if not self._has(span):
                self._fill(span)

    def _has(self, span: Span) -> bool:
        return any(start <= span[0] and span[1] <= end for start, end in self._filled)

    def _fill(self, span: Span) -> None:
        def receive(response: httpx.Response) -> Span:
            if response.status_code == httpx.codes.PARTIAL_CONTENT:
                return self._receive_span(response, span)
            return self._receive_all(response)

        whole = {"Accept-Encoding": "identity"}
        part = whole | {"Range": f"bytes={span[0]}-{span[1] - 1}"}
        try:
            self._filled.append(self._client.get(self._link.url, part, receive))
        except RangeRefused:
            self._filled.append(self._client.get(self._link.url, whole, self._receive_all))
        self._transfer.whole_size = self._size

    def _receive_span(self, response: httpx.Response, span: Span) -> Span:
        start, end = span
        sent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        if not sent or int(sent[1]) != start:
            raise CutShort("the server sent another range than the one asked for")
        self._size = int(sent[2])
        if self._copy(response, start, end)[0] != end:
            raise CutShort("the download was cut short")
        return span

    def _receive_all(self, response: httpx.Response) -> Span:
        self._transfer.expect(int(response.headers.get("Content-Length", 0)))
        self._size, sha256 = self._copy(response, 0, _MAX_WHEEL)
        if self._link.sha256 and self._link.sha256.lower() != sha256:
            raise CutShort("the download does not have the SHA-256 that its link gives")
        return 0, self._size

    def _copy(self, response: httpx.Response, start: int, limit: int) -> tuple[int, str]:
        """Write a body to the spool, and return the offset of its end and its SHA-256."""
        digest = hashlib.sha256()
        self._spool.seek(start)
        for chunk in self._client.chunks(response):
            if self._spool.tell() + len(chunk) > limit:
                raise CutShort("the server sent more than was asked for")
            self._spool.write(chunk)
            digest.update(chunk)
            self._transfer.advance(len(chunk))
        return self._spool.tell(), digest.hexdigest()


def _bridged(spans: Sequence[Span]) -> list[Span]:
    """Join sorted spans that lie close together."""
    joined: list[Span] = []
    for start, end in spans:
        if joined and start - joined[-1][1] <= _BRIDGED_GAP:
            start = joined.pop()[0]
        joined.append((start, end))
    return joined
