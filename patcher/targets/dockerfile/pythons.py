"""The Pythons of a stage: which one a command uses, and those that a step adds."""

import posixpath
import re

from patcher.targets.dockerfile.call import Call, arguments_of
from patcher.targets.dockerfile.changes import Written
from patcher.targets.image import layer as entries
from patcher.targets.image.install import SYSTEM_PREFIXES, prefixes_on, sites_under
from patcher.targets.install.sites import Package, find_package

SYSTEM = "/usr/local"
_VERSION = re.compile(r"(?:^|python@?)(3\.\d+)")


def prefix_of(call: Call) -> str:
    """Return the prefix of the Python that a command such as `pip` belongs to."""
    if "/" in call.words[0]:
        return SYSTEM if call.prefix in SYSTEM_PREFIXES else call.prefix
    for prefix in prefixes_on(call.variables.get("PATH", "")):
        if sites_under(call.files.disk, prefix):
            return prefix
    return SYSTEM


def folder_of_target(call: Call, word: str) -> str:
    """Return the folder that a `--target` or a `--python` stands for, which may be a program."""
    if re.fullmatch(r"python[\d.]*|[\d.]+", word) or re.search(r"/bin/python[\d.]*$", word):
        prefix = prefix_of(call.of([word]))
        return "" if prefix == SYSTEM else prefix
    return call.absolute(word) if call.is_known(word) else ""


def installed_at(call: Call, prefix: str) -> Package | None:
    """Return the main package as it is installed for the Python at a prefix."""
    disk = call.files.disk
    prefixes = SYSTEM_PREFIXES if prefix == SYSTEM else [prefix]
    sites = [site for each in prefixes for site in sites_under(disk, each)]
    package = find_package(call.run.options.package, sites, disk)
    return package if package and package.has_init else None


def site_of(call: Call, prefix: str) -> str:
    """Return the folder that the Python at a prefix installs into."""
    if installed := installed_at(call, prefix):
        return installed.site
    sites = sites_under(call.files.disk, prefix)
    version = _version_for(call, call.program)
    for site in [each for each in sites if f"/python{version}/" in each] or sites:
        return site
    name = "dist-packages" if prefix == SYSTEM else "site-packages"
    return f"{prefix}/lib/python{version}/{name}"


def make_venv(call: Call) -> None:
    """Follow `python -m venv`, `virtualenv` or `uv venv`."""
    arguments = arguments_of(call.words[1:], ("-p", "--python", "--prompt"))
    word = [*arguments.operands, ".venv"][0]
    prefix = call.path(word)
    if arguments.has("--clear") or not call.is_known(word):
        call.may_write([word])
    if sites_under(call.files.disk, prefix) or not call.is_known(word):
        return
    version = _version_for(call, arguments.value("-p", "--python") or call.program)
    settings = f"include-system-site-packages = {arguments.has('--system-site-packages')}\n"
    made = {
        f"{prefix}/lib/python{version}/site-packages": entries.FOLDER,
        f"{prefix}/pyvenv.cfg": entries.TEXT,
    }
    call.change(Written(call.run.step, prefix, made, lambda _: settings.encode()))


def apt(call: Call) -> None:
    """Add the site folder of each Python that apt installs by its version."""
    for word in call.words if "install" in call.words else []:
        if re.fullmatch(r"python3\.\d+", word):
            site = f"{SYSTEM}/lib/{word}/dist-packages"
            if not installed_at(call, SYSTEM):
                call.change(Written(call.run.step, site, {site: entries.FOLDER}))


def _version_for(call: Call, name: str) -> str:
    """Return the version in a Python's name, else that of the newest Python, else just `3`."""
    if named := _VERSION.search(posixpath.basename(name)):
        return named[1]
    disk = call.files.disk
    names = disk.names_in(f"{prefix_of(call)}/lib") or disk.names_in("/usr/lib")
    versions = [found[1] for found in map(_VERSION.search, names) if found]
    return max(versions, key=lambda version: int(version[2:]), default="3")
