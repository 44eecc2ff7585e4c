"""Download a blob as one stream, and go on where it stopped whenever it is cut."""

import re
import ssl
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager

import httpx

from patcher.targets.client import Client, Unreachable

AskFrom = Callable[[int], AbstractContextManager[httpx.Response]]
"""A function that asks for a blob from some byte on."""

_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-\d+/(\d{1,18}|\*)")


def resumed(request: AskFrom, size: int) -> Generator[bytes, None, None]:
    """Yield a blob's bytes. Only tries that bring nothing new count against it."""
    received = 0
    pauses = Client.patient_pauses()
    while True:
        before = received
        try:
            with request(received) as response:
                start, end = _span_of(response, size)
                for chunk in _without_first(received - start, response.iter_bytes()):
                    received += len(chunk)
                    yield chunk
            if received >= end:
                return
            cause = "the answer ended too soon"
        except (httpx.HTTPError, ssl.SSLError) as error:
            cause = str(error).rstrip(".") or type(error).__name__
        except Unreachable as error:
            if not received:
                raise
            cause = str(error).rstrip(".")
        if received > before:
            pauses = Client.patient_pauses()
        elif (pause := next(pauses, None)) is not None:
            time.sleep(pause)
        else:
            raise Unreachable(
                f"Cannot get past byte {received:,} of a layer: {cause}. "
                "Check the network and HTTPS_PROXY, and try again."
            )


def _span_of(response: httpx.Response, size: int) -> tuple[int, int]:
    """Return the byte that an answer starts at, and the size of the whole blob."""
    if found := _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "")):
        return int(found[1]), int(found[2]) if found[2] != "*" else size
    # httpx notices a cut by itself where the answer has a length.
    return 0, 0 if "Content-Length" in response.headers else size


def _without_first(count: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Drop the bytes that have come before. A server may ignore the range that was asked for."""
    for chunk in chunks:
        if count < len(chunk):
            yield chunk[max(count, 0) :]
        count -= len(chunk)
