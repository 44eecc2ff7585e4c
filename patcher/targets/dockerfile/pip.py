"""Follow pip and uv, as far as they install or remove the packages that are patched."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from patcher.errors import CannotRun
from patcher.syntax.shell_words import UNSURE, best_guess
from patcher.targets.dockerfile import pythons
from patcher.targets.dockerfile.call import Arguments, Call, arguments_of
from patcher.targets.dockerfile.changes import Copied, Written
from patcher.targets.dockerfile.forks import is_named_after, may_be_fork
from patcher.targets.dockerfile.index_files import follow_pip_config, index_files
from patcher.targets.dockerfile.requirements import Request, Wanted, arguments_of_installer
from patcher.targets.git import open_commit
from patcher.targets.image import layer as entries
from patcher.targets.image.install import sites_under
from patcher.targets.install.sites import Package, find_package
from patcher.targets.record import rows_of
from patcher.targets.releases.fetch import fetch_release, is_exact
from patcher.targets.releases.settings import Settings, checked_url, read_settings
from patcher.targets.releases.url import open_wheel_url
from patcher.targets.target import title_of
from patcher.targets.wheel import Release, open_wheel

_HARMLESS_UV = ("cache", "export", "help", "init", "lock", "python", "self", "tool", "version")
_REINSTALLS = ("--force", "--force-reinstall", "--reinstall", "-I", "--ignore-installed")


def pip(call: Call) -> None:
    arguments = arguments_of_installer(call, is_uv=False)
    prefix = "/root/.local" if arguments.has("--user") else pythons.prefix_of(call)
    _follow_installer(call, arguments, prefix, is_uv=False)


def uv(call: Call) -> None:
    arguments = arguments_of_installer(call, is_uv=True)
    call = call.inside(arguments.value("--directory"))
    command = "".join(arguments.operands[:1])
    if command == "venv":
        pythons.make_venv(call.of(["uv", *call.words[call.words.index("venv") + 1 :]]))
    elif command == "pip":
        del arguments.operands[0]
        _follow_installer(call, arguments, _prefix_of_uv(call, arguments), is_uv=True)
    elif command == "build":
        call.may_write(["dist", *arguments.operands[1:]])
    elif command and command not in _HARMLESS_UV:
        project = [call.absolute("pyproject.toml"), call.absolute("uv.lock")]
        call.doubt("", f"runs `uv {best_guess(command)}`", reads=project)


def installs_another_project(call: Call) -> bool:
    """Follow `setup.py install` as pip's install, if it is known to be another project's."""
    arguments = arguments_of(call.words[1:])
    if arguments.operands not in (["setup.py", "install"], ["setup.py", "develop"]):
        return False
    project = Request(call, Arguments(["."])).wanted[0]
    if project.name in (None, canonicalize_name(call.run.options.package)):
        return False
    pip(call.of([call.words[0], "install", "."]))
    return True


def _prefix_of_uv(call: Call, arguments: Arguments) -> str:
    if not arguments.has("--system") and not call.variables.get("UV_SYSTEM_PYTHON"):
        for venv in call.variables.get("VIRTUAL_ENV"), call.absolute(".venv"):
            if venv and sites_under(call.files.disk, venv):
                return venv
    return pythons.prefix_of(call.of(["python3"]))


def _follow_installer(call: Call, arguments: Arguments, prefix: str, is_uv: bool) -> None:
    command = arguments.operands.pop(0) if arguments.operands else ""
    if command in ("wheel", "download"):
        folders = ("-w", "--wheel-dir", "-d", "--dest")
        folder = arguments_of(call.words, folders).value(*folders) or "."
        call.may_write([f"{folder}/*.whl"])
    if command == "config":
        follow_pip_config(call, arguments)
    if command not in ("install", "uninstall", "sync") or arguments.has("--dry-run"):
        return
    python = arguments.value("-p", "--python")
    # A bare version chooses no other place than the active one.
    if python and UNSURE not in python and not re.fullmatch(r"[\d.]+", python):
        prefix = pythons.folder_of_target(call, python) or pythons.SYSTEM
    if folder := arguments.value("--prefix"):
        prefix = call.path(folder)
    site = pythons.site_of(call, prefix)
    if folder := arguments.value("-t", "--target"):
        site = call.path(folder)
    if folder := arguments.value("--root"):
        site = call.path(folder) + site
    if command == "sync":
        call.doubt(site, "runs `uv pip sync`")
        return
    request = Request(call, arguments)
    installer = _Installer(call, request, site, is_uv)
    for wanted in request.wanted:
        if not wanted.is_constraint:
            installer.follow(wanted, removes=command == "uninstall")
    if command == "install":
        installer.follow_side_effects()


@dataclass(frozen=True)
class _Installer:
    call: Call
    request: Request
    site: str
    is_uv: bool

    @property
    def package(self) -> str:
        return self.call.run.options.package

    def follow(self, wanted: Wanted, *, removes: bool) -> None:
        for other in self.call.run.options.other_packages:
            # A project's name may go on after its package's, as flashinfer-python's does.
            if wanted.name is None or f"{wanted.name}-".startswith(f"{canonicalize_name(other)}-"):
                self._doubt(wanted, f"may change {other}, which a patch changes", other)
        if wanted.name is None:
            self._doubt(wanted, f"installs `{best_guess(wanted.text)[:60]}`, which cannot be read")
        elif wanted.name != canonicalize_name(self.package):
            if may_be_fork(wanted, self.call):
                title = title_of(self.package)
                reason = f"installs {wanted.name}, which may be {title} under another name"
                self._doubt(wanted, reason)
        elif removes:
            self._replace({})
            self._doubt_if_uncertain(wanted)
        elif wanted.requirement:
            self._install_release(wanted, wanted.requirement.specifier)
        elif self._install_address(wanted) or self._install_path(wanted):
            self._doubt_if_uncertain(wanted)
        else:
            self._doubt(wanted, f"installs a {title_of(self.package)} that cannot be read")

    def follow_side_effects(self) -> None:
        """Record what an install may do to the main package without asking for it."""
        folder, title = f"{self.site}/{self.package}", title_of(self.package)
        asked = [each.name for each in self.request.wanted if not each.is_constraint]
        if canonicalize_name(self.package) in asked:
            return
        if self.request.arguments.has("--exact"):
            self.call.doubt(folder, "removes what it does not name")
        elif self._installed() and self._may_replace_as_dependency():
            self.call.doubt(folder, f"may replace {title} as a dependency")

    def _may_replace_as_dependency(self) -> bool:
        arguments = self.request.arguments
        if arguments.has("--no-deps"):
            return False
        if self._is_named_by("-P", "--upgrade-package", "--reinstall-package"):
            return True
        is_eager = self.is_uv or arguments.value("--upgrade-strategy") == "eager"
        renews_all = arguments.has(*_REINSTALLS) or (is_eager and arguments.has("-U", "--upgrade"))
        for wanted in self.request.wanted:
            if wanted.is_constraint and wanted.name == canonicalize_name(self.package):
                if not wanted.requirement or not self._is_met(wanted.requirement.specifier):
                    return True
            elif renews_all and not wanted.is_constraint and is_named_after(self.package, wanted):
                return True  # A plugin likely requires the main package.
        return False

    def _is_met(self, versions: SpecifierSet) -> bool:
        installed = self._installed_version()
        return installed is not None and versions.contains(installed, prereleases=True)

    def _install_release(self, wanted: Wanted, versions: SpecifierSet) -> None:
        arguments = self.request.arguments
        for other in self.request.wanted:
            if other.name == wanted.name and other.requirement and not other.requirement.marker:
                versions &= other.requirement.specifier
        is_pinned = is_exact(versions)
        upgrades = arguments.has("-U", "--upgrade") or self._is_named_by("-P", "--upgrade-package")
        title = title_of(self.package)
        if self._is_met(versions) and not self._reinstalls() and (is_pinned or not upgrades):
            if self.request.has_unread_constraints and not is_pinned:
                self._doubt(wanted, f"installs {title} by constraints that cannot be read")
            return
        if self._has_unknown_index():
            self._doubt(wanted, f"installs {title} from a place that cannot be read")
            return
        if is_pinned or not self._installed():
            name = f"{self.package}{versions}"
            self._unpack(lambda: fetch_release(name, self.package, self._settings))
        for file in index_files(self.call, arguments, self.site, is_uv=self.is_uv):
            reason = f"installs {title} from an index that {file} may name"
            self.call.doubt(f"{self.site}/{self.package}", reason, reads=[file])
        if not is_pinned:
            pin = f"{self.package}==VERSION"
            self._doubt(wanted, f"installs {title} with no exact version", origin=pin)
        elif wanted.requirement and wanted.requirement.marker:
            self._doubt(wanted, f"installs {title} only on some machines")
        else:
            self._doubt_if_uncertain(wanted)

    def _install_address(self, wanted: Wanted) -> bool:
        address = wanted.address
        if UNSURE in address:
            return False
        if address.startswith("git+"):
            self._unpack(lambda: open_commit(address, self.package))
        elif ".whl" in address:
            self._unpack(lambda: open_wheel_url(address, self.package), may_skip=not self.is_uv)
        else:
            return False
        return True

    def _install_path(self, wanted: Wanted) -> bool:
        call, path = self.call, wanted.path
        if not path or call.files.makers_of(path):
            return False
        if path.endswith(".whl") and (file := call.files.file_on_this_machine(path)):
            self._unpack(lambda: open_wheel(Path(file), self.package), may_skip=not self.is_uv)
            return True
        before = call.files
        parents = [path, f"{path}/src"]
        init = f"{self.package}/__init__.py"
        holders = [each for each in parents if before.disk.is_file(f"{each}/{init}")]
        if not holders:
            return False
        if wanted.is_editable:
            link = f"{self.site}/__editable__.{self.package}.pth"
            self._replace({link: entries.TEXT + holders[0]}, str.encode)
        else:
            self._replace({})
            folder, source = f"{self.site}/{self.package}", f"{holders[0]}/{self.package}"
            call.change(Copied(call.run.step, folder, lambda: before, source))
        return True

    def _unpack(self, fetch: Callable[[], Release], *, may_skip: bool = False) -> None:
        """Install a build. With `may_skip`, pip keeps an installed one of the same version."""
        try:
            release = fetch()
        except CannotRun as error:
            raise self.call.run.step.error(str(error)) from error
        version = release.contents.version
        if may_skip and str(self._installed_version()) == version and not self._reinstalls():
            return
        made = {f"{self.site}/{path}": entries.TEXT + path for path in release.contents.paths}
        metadata = f"Name: {self.package}\nVersion: {version}\n".encode()
        if not any(path.endswith(".dist-info/METADATA") for path in made):
            made[f"{self.site}/{self.package}-{version}.dist-info/METADATA"] = entries.TEXT
        self._replace(made, lambda path: release.read(path) if path else metadata)
        for doubt in release.doubts():
            self.call.doubt(
                f"{self.site}/{self.package}", f"installs a release, but {doubt.message}"
            )

    def _replace(
        self, made: dict[str, str], read: Callable[[str], bytes | None] = lambda _: b""
    ) -> None:
        """Uninstall what is there, and make some files. What no RECORD lists stays, as with pip."""
        disk, site = self.call.files.disk, self.site
        gone = []
        if old := self._installed():
            dist_info = old.dist_info()
            rows = rows_of(disk.text_of(f"{dist_info}/RECORD"))
            gone = [posixpath.normpath(f"{site}/{row.path}") for row in rows]
            gone = [
                path for path in gone if path.startswith(f"{site}/") and ".dist-info/" not in path
            ]
            if not gone:
                gone = [f"{site}/{self.package}", f"{site}/__editable__.{self.package}.pth"]
            gone += [dist_info] if dist_info else []
        step = self.call.run.step
        self.call.change(Written(step, site, dict.fromkeys(gone, entries.DELETED)))
        self.call.change(Written(step, site, {site: entries.FOLDER, **made}, read))

    def _installed(self) -> Package | None:
        package = find_package(self.package, [self.site], self.call.files.disk)
        return package if package and package.has_init else None

    def _installed_version(self) -> Version | None:
        installed = self._installed()
        try:
            return Version(installed.version() or "0") if installed else None
        except InvalidVersion:
            return Version("0")

    def _reinstalls(self) -> bool:
        arguments = self.request.arguments
        return arguments.has(*_REINSTALLS) or self._is_named_by("--reinstall-package")

    def _is_named_by(self, *options: str) -> bool:
        values = self.request.arguments.values(*options)
        return any(re.split("[<>=!~]", value)[0].lower() == self.package for value in values)

    def _places(self, options: tuple[str, ...], variables: tuple[str, ...]) -> list[str]:
        """Return the places that the build names, by options or else by variables."""
        words = self.request.arguments.values(*options)
        for name in variables:
            is_for_this_tool = name.startswith("UV_") == self.is_uv
            words += self.call.variables.get(name, "").split() if is_for_this_tool else []
        return words

    def _indexes(self) -> tuple[list[str], list[str], list[str]]:
        """Return the main indexes, the extra ones and the pages of links that the build names."""
        main = ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX")
        extra = ("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX")
        return (
            self._places(("-i", "--index-url", "--default-index"), main)[:1],
            self._places(("--extra-index-url", "--index"), extra),
            self._places(("-f", "--find-links"), ("PIP_FIND_LINKS", "UV_FIND_LINKS")),
        )

    def _has_unknown_index(self) -> bool:
        places = [place for each in self._indexes() for place in each]
        return any(UNSURE in place or not place.startswith("http") for place in places)

    def _settings(self, project: str) -> Settings:
        """Return this machine's settings, with the places that the build names."""
        subject = f"{self.call.run.step.where} names the index"
        main, extra, links = (
            [checked_url(url, subject) for url in urls] for urls in self._indexes()
        )
        settings = read_settings(project)
        indexes = (
            []
            if self.request.arguments.has("--no-index")
            else [*extra, *(main or settings.indexes)]
        )
        return replace(settings, indexes=tuple(indexes), find_links=(*links, *settings.find_links))

    def _doubt_if_uncertain(self, wanted: Wanted) -> None:
        if not self.call.is_certain():
            self._doubt(wanted, f"may or may not replace {title_of(self.package)}")

    def _doubt(self, wanted: Wanted, reason: str, package: str = "", origin: str = "") -> None:
        makers = self.call.files.makers_of(wanted.path) if wanted.path else []
        for address in wanted.address, *(maker.origin for maker in makers):
            if not origin and (address.startswith("git+") or ".whl" in address):
                origin = address
        path = f"{self.site}/{package or self.package}"
        reads = [wanted.path] if wanted.path else []
        self.call.doubt(path, reason, origin, reads)
