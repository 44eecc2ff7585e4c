"""What an install was before the hand edit, and which of its changes a new patch does not take."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from patcher.authoring.wanted import NOT_AN_EDIT, Wanted
from patcher.engine.inventory import Inventory
from patcher.engine.target import Home, Target
from patcher.errors import CannotRun
from patcher.registry.diff_paths import is_excluded
from patcher.registry.paths import OWN_FOLDER, is_target_path
from patcher.targets.releases.fetch import fetch_release
from patcher.targets.target import OpenTarget, Unrecorded

_IS_TEXT = ("edited", "missing", "new")


@dataclass(frozen=True)
class Untaken:
    """A change of the install that is not in the new patch."""

    path: str
    how: str
    option: str
    """The option of `patcher new` that would take it, or "" if no patch can."""


def release_of(target: Target) -> OpenTarget:
    """Return the release of a target's version, to compare the target with."""
    version = (target.version(target.package) or "").partition("+")[0]
    hint = "Give --base the image, commit or wheel that it came from, or a copy of it."
    if not version[:1].isdigit() or "dev" in version:
        name = f"{target.package} {version or 'with no version'}"
        raise CannotRun(f"{name} at {target.location} is no release to compare with. {hint}")
    try:
        return fetch_release(f"{target.package}=={version}", target.package)
    except CannotRun as error:
        raise CannotRun(f"{error}\n{hint}") from None


@dataclass(eq=False)
class Original(OpenTarget):
    """The base and, for a package that the base lacks, what its RECORD in the install describes.

    A file that has RECORD's hash is read from the install, and any other from its release.
    """

    base: OpenTarget
    install: OpenTarget
    _changes: dict[str, Unrecorded] = field(init=False)
    _inventory: Inventory = field(init=False)
    _is_in_base: dict[str, bool] = field(default_factory=dict)
    _releases: dict[str, Target] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._inventory = Inventory(self.install)
        self._changes = {}
        for change in self.install.unrecorded():
            if not self._is_patchers(change):
                self._changes[change.path] = change

    @property
    def package(self) -> str:
        return self.base.package

    @property
    def location(self) -> str:
        return self.base.location

    def version(self, package: str) -> str | None:
        if self._comes_from_base(package):
            return self.base.version(package)
        return self.install.version(package)

    def files(self, package: str) -> Sequence[str]:
        if self._comes_from_base(package):
            return self.base.files(package)
        paths = {path for path in self.install.files(package) if f"/{OWN_FOLDER}/" not in path}
        for path, change in self._changes.items():
            if change.how == "new":
                paths.discard(path)
            elif path.startswith(f"{package}/"):
                paths.add(path)
        return sorted(paths)

    def read(self, path: str) -> bytes | None:
        package, slash, _ = path.partition("/")
        if slash and self._comes_from_base(package):
            return self.base.read(path)
        if not slash and (content := self.base.read(path)) is not None:
            return content
        change = self._changes.get(path)
        if f"/{OWN_FOLDER}/" in path or (change and change.how == "new"):
            return None
        if change:
            return self._released(change)
        if not slash and not self.install.has_record(self.package):
            return None
        return self._inventory.baseline(path)

    def home(self) -> Home:
        return self.install.home()

    def patched_packages(self) -> Sequence[str]:
        return self.base.patched_packages()

    def known_identical(self, other: Target, paths: Iterable[str]) -> set[str]:
        return self.base.known_identical(other, paths)

    def untaken(
        self, wanted: Wanted, compared: Collection[str], exclude: Sequence[str]
    ) -> list[Untaken]:
        """Return the changes that no patch has. `compared` names packages and top-level files."""
        taken = {*wanted.left_out, *(changed.path for changed in wanted.changes)}
        for files in wanted.saved.values():
            taken.update(files)
        untaken = []
        for path, change in self._changes.items():
            top = path.partition("/")[0]
            if path in taken or is_excluded(path, exclude):
                continue
            option = self._option_for(change)
            if option and (top in compared or self._is_so_in_base(change)):
                continue
            if change.how == "no RECORD" and self._has_in_base(top):
                untaken += self._differences_in(top, taken, exclude)
            else:
                untaken.append(Untaken(path, change.how, option))
        return untaken

    def _option_for(self, change: Unrecorded) -> str:
        top, slash, _ = change.path.partition("/")
        if change.how == "no RECORD" and self._has_in_base(top):
            return f"--package {top}"
        if change.how not in _IS_TEXT or not is_target_path(change.path):
            return ""
        if NOT_AN_EDIT.search(change.path):
            return ""
        if slash:
            return f"--package {top}"
        return f"--include {top}"

    def _differences_in(
        self, package: str, taken: Collection[str], exclude: Sequence[str]
    ) -> list[Untaken]:
        """Return the changes of a package that has no RECORD, by comparing it with the base."""
        untaken = []
        for path in sorted({*self.base.files(package), *self.install.files(package)}):
            if path in taken or NOT_AN_EDIT.search(path) or is_excluded(path, exclude):
                continue
            if self.base.read(path) != self._inventory.baseline(path):
                untaken.append(Untaken(path, "differs from the base", f"--package {package}"))
        return untaken

    def _is_so_in_base(self, change: Unrecorded) -> bool:
        """Return whether the base has the same change, as the image that an install came from."""
        package, slash, _ = change.path.partition("/")
        if change.how == "no RECORD" or (slash and not self._has_in_base(package)):
            return False
        content = self.base.read(change.path)
        if content is None and not slash:
            return False
        return content == self._inventory.baseline(change.path)

    def _is_patchers(self, change: Unrecorded) -> bool:
        """Return whether patches in place account for all of a change."""
        if f"/{OWN_FOLDER}/" in change.path:
            return True
        if change.path not in self._inventory.documents:
            return False
        baseline = self._inventory.baseline(change.path)
        if baseline is None:
            return change.how == "new"
        return change.is_recorded(baseline)

    def _has_in_base(self, package: str) -> bool:
        if package not in self._is_in_base:
            self._is_in_base[package] = package == self.package or bool(self.base.files(package))
        return self._is_in_base[package]

    def _comes_from_base(self, package: str) -> bool:
        if self._has_in_base(package):
            return True
        return not self.install.has_record(package)

    def _released(self, change: Unrecorded) -> bytes:
        """Return a file as its distribution's release has it."""
        hint = "Give --base a copy of the environment from before the edit."
        if change.release not in self._releases:
            package = change.path.partition("/")[0].removesuffix(".py")
            try:
                self._releases[change.release] = fetch_release(change.release, package)
            except CannotRun as error:
                raise CannotRun(f"Cannot get the original {change.path}: {error}\n{hint}") from None
        content = self._releases[change.release].read(change.path)
        if content is None or not change.is_recorded(content):
            raise CannotRun(
                f"{change.path} of {change.release} on the index is not the one that was "
                f"installed. {hint}"
            )
        return content
