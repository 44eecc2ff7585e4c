"""Find the install in an image as the image's own Python would, without running anything."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from patcher.engine.target import Target, TargetDoubt
from patcher.errors import CannotRun
from patcher.targets.image.manifest import Process
from patcher.targets.image.overlay import Overlay
from patcher.targets.install.environment import Environment
from patcher.targets.install.sites import Package, find_package, inherits_sites
from patcher.targets.progress import note
from patcher.targets.record import matching_paths, rows_of
from patcher.targets.target import ExportedFile, TargetOptions, title_of

_SITE = re.compile(r"(.*)/lib(?:64)?/(python[^/]*)/((?:site|dist)-packages)")
SYSTEM_PREFIXES = ("/root/.local", "/usr/local", "/usr", "")
"""The prefixes whose sites the system's Python imports from, in its order."""
_TOOLKIT = re.compile(
    r"/(usr/local|opt)/(nvidia|cuda|rocm|mpi|ucx|hpcx|amazon|tensorrt)\b|.*/\.cargo$"
)
"""Prefixes that base images put on PATH and that hold no Python."""
_RUNS_MODULE = re.compile(r"\bpython[\d.]*(?: -[uBOEs]+)* -m")


class ImageInstall(Environment):
    """The packages of one Python in an image."""

    def __init__(self, overlay: Overlay, location: str, main: Package, python: "_Python") -> None:
        super().__init__(main, python.sites())
        self._overlay = overlay
        self._location = location
        self._python = python
        self.found_doubts: list[TargetDoubt] = []
        self.found_export: ExportedFile | None = None
        self._others: dict[str, Package | None] = {main.name: main}

    @property
    def location(self) -> str:
        return self._location

    def doubts(self) -> Sequence[TargetDoubt]:
        return self.found_doubts

    def exported_file(self) -> ExportedFile | None:
        return self.found_export

    def find(self, name: str) -> Package | None:
        """Return a package, after reading as many more layers as it takes to have it whole."""
        while name not in self._others:
            found = find_package(name, self._python.sites(), self._overlay)
            if _is_whole(found, self._overlay) or not self._overlay.read_next_layer():
                self._others[name] = found
                self.sites = self._python.sites()
        return self._others[name]

    def has_fetched(self, package: str) -> bool:
        """Return whether the layers read so far hold all of a package."""
        if self._overlay.has_every_layer():
            return True
        return _is_whole(find_package(package, self._python.sites(), self._overlay), self._overlay)

    def read(self, path: str) -> bytes | None:
        if "/" not in path:
            # A file beside the main package is in no RECORD of ours, so any layer may have it.
            while not self._overlay.is_decided(f"{self.main.site}/{path}"):
                if not self._overlay.read_next_layer():
                    break
        return super().read(path)

    def known_identical(self, other: Target, paths: Iterable[str]) -> set[str]:
        """Return the binary files that have, in `other`, the hash that RECORD gives them."""
        record = self.record_of(f"{self.package}/__init__.py")
        if record is None:
            return set()
        binary = {path for path in paths if self._overlay.is_binary(self.file_of(path) or "")}
        return matching_paths(self._overlay.text_of(record), binary, other.read)


@dataclass(frozen=True)
class _Python:
    """One Python of an image: a prefix such as a venv's, and a folder such as `python3.12`."""

    overlay: Overlay
    prefix: str
    version: str
    site_name: str
    """`dist-packages` for Debian's Python, and `site-packages` for any other."""
    python_path: tuple[str, ...]

    def sites(self) -> list[str]:
        """Return the folders that it imports from, as far as the layers read so far show them."""
        prefixes = [self.prefix]
        if self.prefix in SYSTEM_PREFIXES:
            prefixes = list(SYSTEM_PREFIXES)
        elif inherits_sites(self.prefix, self.overlay):
            prefixes += SYSTEM_PREFIXES
        sites = list(self.python_path)
        for prefix in prefixes:
            for name in dict.fromkeys([self.site_name, "site-packages", "dist-packages"]):
                for folder in f"lib/{self.version}", f"lib64/{self.version}", "lib/python3":
                    sites.append(f"{prefix}/{folder}/{name}")
        return list(filter(self.overlay.is_folder, sites))


@dataclass(frozen=True)
class Candidate:
    python: _Python
    package: Package
    is_named: bool
    """Whether the image's settings choose it over the system's Python."""
    is_first: bool
    """Whether it is where Python looks first, so that no lower layer can hide it."""


def find_install(
    overlay: Overlay, process: Process, location: str, folder: str, options: TargetOptions
) -> ImageInstall:
    """Return the image's install of the main package, or the one under `folder` if that is set."""
    candidates = search(overlay, process, folder, options.package)
    chosen = _the_one(candidates, overlay.name, folder, options.package)
    if folder:
        location += f" at {chosen.package.folder}"
    install = ImageInstall(overlay, location, chosen.package, chosen.python)
    # A run finds the patched packages first, so their layers must have been read by then.
    for name in options.other_packages:
        install.find(name)
    return install


def search(overlay: Overlay, process: Process, folder: str, name: str) -> list[Candidate]:
    """Return each install, after reading layers until the one that would be imported is whole."""
    while True:
        candidates = _candidates(overlay, process, folder, name)
        if candidates and candidates[0].is_first and _is_whole(candidates[0].package, overlay):
            return candidates
        if not overlay.read_next_layer():
            # Following a link may have read the last layers.
            return _candidates(overlay, process, folder, name)


def doubts_of_start(overlay: Overlay, process: Process, main: Package) -> list[TargetDoubt]:
    """Return a doubt if the image starts as `python -m` beside a checkout, which then serves."""
    command = " ".join([*(process.entrypoint or []), *(process.command or [])])
    if not _RUNS_MODULE.search(command) or process.variables.get("PYTHONSAFEPATH"):
        return []
    checkout = posixpath.join("/", process.working_folder or "", main.name)
    while not overlay.is_decided(f"{checkout}/__init__.py") and overlay.read_next_layer():
        pass
    is_another = overlay.real_path(checkout) != overlay.real_path(main.folder)
    if not is_another or not overlay.is_file(f"{checkout}/__init__.py"):
        return []
    message = f"the image starts with `python -m`, which imports {checkout} and not {main.folder}"
    advice = (
        f"To check that code, add #{checkout} to the target's name, and patch it with "
        f"`patcher apply --target {checkout}`. Or start the image in another folder."
    )
    return [TargetDoubt(message, (advice,), subject=(checkout,))]


def sites_under(overlay: Overlay, prefix: str) -> list[str]:
    """Return the site folders of the Pythons that are installed at a prefix."""
    sites = []
    for version in overlay.names_in(f"{prefix}/lib"):
        if version.startswith("python"):
            sites += [f"{prefix}/lib/{version}/{name}-packages" for name in ("site", "dist")]
    return list(filter(overlay.is_folder, sites))


def _candidates(overlay: Overlay, process: Process, folder: str, name: str) -> list[Candidate]:
    """Return each install in the layers read so far. The one that would be imported is first."""
    python_path = python_path_of(process)
    prefixes = _named_prefixes(process, process.variables.get("PATH", ""))
    if folder:
        # The folder may be a checkout that nothing in the image points to.
        python_path = (folder.removesuffix(f"/{name}"), folder)

    def rank(python: _Python) -> int:
        if python.prefix in prefixes:
            return prefixes.index(python.prefix)
        return len(prefixes) + (python.prefix not in SYSTEM_PREFIXES)

    # What a Dockerfile copies is not searched, so the likely places are tried too.
    sites = overlay.folders_named("site-packages", "dist-packages")
    for prefix in filter(None, (*prefixes, "/usr/local", folder)):
        sites += sites_under(overlay, prefix)
    pythons = []
    for site in dict.fromkeys(sites):
        if found := _SITE.fullmatch(site):
            pythons.append(_Python(overlay, found[1], found[2], found[3], python_path))
    pythons.sort(key=rank)
    if not pythons:
        pythons.append(_Python(overlay, "/usr", "python3", "dist-packages", python_path))
    first_prefix = [*prefixes, "/usr/local"][0]
    candidates: dict[str, Candidate] = {}
    for python in pythons:
        package = find_package(name, python.sites(), overlay)
        if package is None or not package.has_init:
            continue
        real = overlay.real_path(package.folder)
        paths = (real, package.folder, package.site)
        if folder and not any(f"{path}/".startswith(f"{folder}/") for path in paths):
            continue
        is_named = python.prefix in prefixes or package.site in python_path
        # A folder on PYTHONPATH may be in any layer, and outranks every site.
        is_first = package.site.startswith(f"{first_prefix}/lib") and not python_path
        candidates.setdefault(real, Candidate(python, package, is_named, is_first or bool(folder)))
    return list(candidates.values())


def python_path_of(process: Process) -> tuple[str, ...]:
    """Return the folders of PYTHONPATH. A relative or an empty one starts in the working folder."""
    setting = process.variables.get("PYTHONPATH")
    folders = []
    for entry in setting.split(":") if setting else []:
        folder = posixpath.join("/", process.working_folder or "", entry)
        folders.append(posixpath.normpath(folder))
    return tuple(folders)


def _named_prefixes(process: Process, path: str) -> list[str]:
    """Return the prefixes that the image's command and PATH put ahead of the system's Python."""
    folders = path.split(":")
    command = [*(process.entrypoint or []), *(process.command or [])]
    if command and re.fullmatch(r"/.*/bin/[^/]+", command[0]):
        own = posixpath.dirname(command[0])
        if posixpath.dirname(own) not in SYSTEM_PREFIXES:
            folders.insert(0, own)
        elif posixpath.basename(command[0]).startswith("python"):
            return []  # The command names the system's Python, whatever PATH says.
    return prefixes_on(":".join(folders))


def prefixes_on(path: str) -> list[str]:
    """Return the prefixes that a PATH puts ahead of the system's Python."""
    prefixes = []
    for folder in map(posixpath.normpath, path.split(":")):
        if folder in ("/usr/bin", "/bin"):
            break
        prefix, _, name = folder.rpartition("/")
        if name == "bin" and prefix not in SYSTEM_PREFIXES and not _TOOLKIT.match(prefix):
            prefixes.append(prefix)
    return prefixes


def _is_whole(package: Package | None, overlay: Overlay) -> bool:
    """Return whether the layers read so far have, or delete, every file in a package's RECORD."""
    if package is None or package.editable or not package.has_init:
        return False
    dist_info = package.dist_info()
    if dist_info is None:
        return False
    paths = []
    for row in rows_of(overlay.text_of(f"{dist_info}/RECORD")):
        if row.path.startswith(f"{package.name}/") and not row.path.endswith(".pyc"):
            paths.append(f"{package.site}/{row.path}")
    if f"{package.folder}/__init__.py" not in paths:
        return False
    return all(map(overlay.is_decided, [f"{dist_info}/METADATA", *paths]))


def _the_one(candidates: Sequence[Candidate], image: str, folder: str, name: str) -> Candidate:
    title = title_of(name)
    if not candidates and folder:
        raise CannotRun(f"{image} has no {title} under {folder}. Check the folder after the `#`.")
    if not candidates:
        raise CannotRun(
            f"{image} has no {title}. If your build installs it, give --target what it installs: "
            f"{name}==VERSION, a wheel's URL or git+URL@REF. If the image keeps it where no Python "
            "looks, add #FOLDER to the image's name."
        )
    first, *others = candidates
    has_rival = any(other.python.prefix == first.python.prefix for other in others)
    if others and (has_rival or not first.is_named):
        lines = [f"  {candidate.package.folder}" for candidate in candidates]
        advice = f"Choose with --target '{image}#{first.package.folder}'."
        raise CannotRun("\n".join([f"Found more than one {title} in {image}:", *lines, advice]))
    for other in others:
        note(
            f"Warning: {image} has another {title} in {other.package.folder}. "
            f"Its Python imports the one in {first.package.folder}."
        )
    return first
