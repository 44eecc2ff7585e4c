"""A wheel as a target: its sources in memory, and its other files on demand.

Neither the paths nor the sizes in a wheel are trusted.
"""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from patcher.engine.target import Target, TargetDoubt
from patcher.errors import CannotRun
from patcher.registry.paths import OWN_FOLDER, package_of
from patcher.syntax.text import is_python
from patcher.targets.contents import MAX_READ, Contents
from patcher.targets.record import matching_paths
from patcher.targets.target import OpenTarget, title_of

Span = tuple[int, int]
"""Offsets into a file: the first byte, and the one after the last."""

_INSTALLED_AT_TOP = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
_DIST_INFO = re.compile(r"[^/]+\.dist-info/")
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
# zipfile raises RuntimeError for an encrypted member or an unknown feature.
_DAMAGE = (BadZipFile, zlib.error, EOFError, KeyError, OverflowError, RuntimeError, ValueError)


class DamagedWheel(CannotRun):
    """The bytes are not those of a wheel. Fetching them again may help."""


class OtherWheel(CannotRun):
    """The wheel does not hold the main package."""


class Release(OpenTarget):
    """A build of the main package that is not installed."""

    def __init__(
        self,
        location: str,
        contents: Contents,
        fetch_file: Callable[[str], bytes],
        package: str,
        doubts: Sequence[TargetDoubt] = (),
    ) -> None:
        """`fetch_file` returns a file that the build has and `contents` does not hold."""
        self.contents = contents
        self.fetch_file = fetch_file
        self._location = location
        self._package = package
        self._doubts = doubts

    @property
    def package(self) -> str:
        return self._package

    @property
    def location(self) -> str:
        return self._location

    def version(self, package: str) -> str | None:
        if package != self.package:
            return None
        return self.contents.version

    def files(self, package: str) -> Sequence[str]:
        paths = self.contents.paths
        return sorted(path for path in paths if package_of(path, self.package) == package)

    def read(self, path: str) -> bytes | None:
        if path in self.contents.held:
            return self.contents.held[path]
        if path in self.contents.paths:
            return self.fetch_file(path)
        return None

    def patched_packages(self) -> Sequence[str]:
        patched = set()
        for path in self.contents.paths:
            if f"/{OWN_FOLDER}/" in path:
                patched.add(package_of(path, self.package))
        return [self.package, *sorted(patched - {self.package})]

    def doubts(self) -> Sequence[TargetDoubt]:
        return self._doubts

    def known_identical(self, other: Target, paths: Iterable[str]) -> set[str]:
        """Return the data files that have, in `other`, the hash that RECORD gives them."""
        record = b""
        for path, content in self.contents.held.items():
            if path.endswith(".dist-info/RECORD"):
                record += content
        data_files = {path for path in paths if not is_python(path)}
        return matching_paths(record.decode(errors="replace"), data_files, other.read)

    def unpack(self, folder: Path) -> None:
        """Lay out the sources and the dist-info as pip would. Binaries and data are left out."""
        try:
            for path in filter(_is_source, self.contents.held):
                file = folder / path
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(self.contents.held[path])
        except OSError as error:
            raise CannotRun(f"Cannot unpack {self.location} into {folder}: {error}") from error


class Archive:
    """An open wheel. `prefetch` is told which spans of `file` are about to be read."""

    def __init__(
        self, file: IO[bytes], name: str, prefetch: Callable[[Sequence[Span]], None] | None = None
    ) -> None:
        self._name = name
        self._prefetch = prefetch
        with self._noticing_damage():
            self._zip = ZipFile(file)
        self._members: dict[str, ZipInfo] = {}
        for member in self._zip.infolist():
            if not member.filename.endswith(("/", ".pyc")):
                self._members[self._installed_path(member)] = member

    def digest(self) -> str:
        """Return a digest of every file's name, size and CRC, which tells builds apart."""
        table = [(path, member.file_size, member.CRC) for path, member in self._members.items()]
        return hashlib.sha256(ascii(table).encode()).hexdigest()

    def contents(self, package: str) -> Contents:
        """Return the names of all files, with the bytes of the sources."""
        metadata = list(filter(_METADATA.fullmatch, self._members))
        if len(metadata) != 1 or f"{package}/__init__.py" not in self._members:
            raise not_a_wheel_of(package, self._name)
        held = self.read(filter(_is_source, self._members))
        version = BytesHeaderParser().parsebytes(held[metadata[0]])["Version"]
        if not version:
            raise CannotRun(f"{self._name} names no version in its METADATA. Rebuild the wheel.")
        return Contents(str(version).strip(), frozenset(self._members), held)

    def read(self, paths: Iterable[str]) -> dict[str, bytes]:
        """Return the bytes of some files, each checked against its CRC."""
        with self._noticing_damage():
            members = {path: self._members[path] for path in paths}
            if sum(member.file_size for member in members.values()) > MAX_READ:
                raise CannotRun(
                    f"{self._name} would unpack to more than {MAX_READ // 2**20} MiB, far more "
                    "than a package's sources. Name another target."
                )
            if self._prefetch:
                self._prefetch(self._spans(members.values()))
            return {path: self._unpack(member) for path, member in members.items()}

    def _unpack(self, member: ZipInfo) -> bytes:
        # zipfile can bound the output of no other method.
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise BadZipFile(f"{member.filename!r} is neither stored nor deflated")
        with self._zip.open(member) as file:
            # A size caps what is inflated. The extra byte makes zipfile reach its CRC check.
            return file.read(member.file_size + 1)

    def _spans(self, members: Iterable[ZipInfo]) -> list[Span]:
        starts = sorted(member.header_offset for member in self._zip.infolist())
        ends = dict(zip(starts, [*starts[1:], self._zip.start_dir], strict=True))
        return sorted((member.header_offset, ends[member.header_offset]) for member in members)

    def _installed_path(self, member: ZipInfo) -> str:
        path = _INSTALLED_AT_TOP.sub("", member.filename)
        parts = path.split("/")
        if {"", ".", ".."} & set(parts) or "\\" in path or ":" in parts[0]:
            raise CannotRun(
                f"{self._name} holds a path that leaves its package: {member.filename!r}. "
                "Do not install this wheel."
            )
        return path

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise DamagedWheel(
                f"{self._name} is damaged or not a wheel ({error}). Download or build it again."
            ) from error


def open_wheel(path: Path, package: str) -> Release:
    """Read the sources of a wheel on disk. Nothing is cached."""
    path = path.absolute()

    def fetch_file(name: str) -> bytes:
        with local_archive(path) as archive:
            return archive.read([name])[name]

    with local_archive(path) as archive:
        return Release(str(path), archive.contents(package), fetch_file, package)


@contextmanager
def local_archive(path: Path) -> Iterator[Archive]:
    """Open a wheel on disk."""
    try:
        with path.open("rb") as file:
            yield Archive(file, str(path))
    except OSError as error:
        raise CannotRun(f"Cannot read the wheel {path}: {error.strerror}.") from error


def not_a_wheel_of(package: str, name: str) -> OtherWheel:
    return OtherWheel(
        f"{name} is not a wheel of {title_of(package)}: it must hold {package}/__init__.py and one "
        "dist-info folder. Name another target, or set `package` in patcher.toml."
    )


def _is_source(path: str) -> bool:
    """Return whether a file is read up front. Every plan needs the Python files and metadata."""
    return is_python(path) or bool(_DIST_INFO.match(path))
