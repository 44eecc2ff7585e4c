"""Read a wheel's files, trusting neither its paths nor its sizes."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from email.parser import BytesHeaderParser
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from patcher import MAIN_PACKAGE
from patcher.errors import CannotRun
from patcher.targets.releases.release import Contents, is_source

MAX_READ = 512 * 2**20
"""The most bytes that one read may unpack: about ten times the sources of a release."""

Span = tuple[int, int]
"""Offsets into a file: the first byte, and the one after the last."""

_INSTALLED_AT_TOP = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")


class DamagedWheel(CannotRun):
    """The bytes are not those of a wheel. Fetching them again may help."""


class Archive:
    """An open wheel. `prefetch` is told which spans of `file` are about to be read."""

    def __init__(
        self, file: IO[bytes], name: str, prefetch: Callable[[Sequence[Span]], None] | None = None
    ) -> None:
        self._name = name
        self._prefetch = prefetch
        with self._noticing_damage():
            self._zip = ZipFile(file)
        self._members = {
            self._installed_path(member): member
            for member in self._zip.infolist()
            if not member.filename.endswith(("/", ".pyc"))
        }

    def contents(self) -> Contents:
        """The names of all files, with the bytes of the sources."""
        metadata = [path for path in self._members if _METADATA.fullmatch(path)]
        if len(metadata) != 1 or f"{MAIN_PACKAGE}/__init__.py" not in self._members:
            raise CannotRun(
                f"{self._name} is not a wheel of vLLM: it must hold {MAIN_PACKAGE}/__init__.py and "
                "one dist-info folder. Name another target."
            )
        held = self.read(filter(is_source, self._members))
        version = BytesHeaderParser().parsebytes(held[metadata[0]])["Version"]
        if not version:
            raise CannotRun(f"{self._name} names no version in its METADATA. Rebuild the wheel.")
        return Contents(str(version).strip(), frozenset(self._members), held)

    def read(self, paths: Iterable[str]) -> dict[str, bytes]:
        """The bytes of some files, each checked against its CRC."""
        with self._noticing_damage():
            members = {path: self._members[path] for path in paths}
            if sum(member.file_size for member in members.values()) > MAX_READ:
                raise CannotRun(
                    f"{self._name} would unpack to more than {MAX_READ // 2**20} MiB, far more "
                    "than vLLM's sources. Name another target."
                )
            if self._prefetch:
                self._prefetch(self._spans(members.values()))
            return {path: self._unpack(member) for path, member in members.items()}

    def _unpack(self, member: ZipInfo) -> bytes:
        # zipfile can bound the output of no other method.
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise BadZipFile(f"{member.filename!r} is neither stored nor deflated")
        with self._zip.open(member) as file:
            # A size caps what is inflated; the extra byte makes zipfile reach its CRC check.
            return file.read(member.file_size + 1)

    def _spans(self, members: Iterable[ZipInfo]) -> list[Span]:
        starts = sorted(member.header_offset for member in self._zip.infolist())
        ends = dict(zip(starts, [*starts[1:], self._zip.start_dir], strict=True))
        return sorted((member.header_offset, ends[member.header_offset]) for member in members)

    def _installed_path(self, member: ZipInfo) -> str:
        path = _INSTALLED_AT_TOP.sub("", member.filename)
        if {"", ".", ".."} & set(path.split("/")) or "\\" in path or ":" in path.split("/")[0]:
            raise CannotRun(
                f"{self._name} holds a path that leaves its package: {member.filename!r}. "
                "Do not install this wheel."
            )
        return path

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        # RuntimeError is zipfile's word for an encrypted member or an unknown feature.
        except (
            BadZipFile,
            zlib.error,
            EOFError,
            KeyError,
            OverflowError,
            RuntimeError,
            ValueError,
        ) as error:
            raise DamagedWheel(
                f"{self._name} is damaged or not a wheel ({error}). Download or build it again."
            ) from error
