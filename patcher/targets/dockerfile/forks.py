"""Look for signs that a project with another name installs the main package."""

import re
import tarfile
import zipfile
import zlib

from patcher.errors import CannotRun
from patcher.syntax.shell_words import UNSURE
from patcher.targets.dockerfile.call import Call
from patcher.targets.dockerfile.requirements import Wanted, repository_name
from patcher.targets.releases.url import open_wheel_url
from patcher.targets.wheel import OtherWheel


def may_be_fork(wanted: Wanted, call: Call) -> bool:
    """Return whether a project's files or its address show that it may hold the main package."""
    package, address = call.run.options.package, wanted.address
    if wanted.path:
        file = call.files.file_on_this_machine(wanted.path)
        return file is not None and _archive_may_hold(package, file)
    if address.startswith("git+"):
        return repository_name(address) == package and "subdirectory=" not in address
    # Fetching every wheel would stop a check at each server that only the build can reach.
    if ".whl" in address and is_named_after(package, wanted):
        return _remote_wheel_may_hold(package, address)
    return False


def is_named_after(package: str, wanted: Wanted) -> bool:
    """Return whether a project has a package's name in its own, as a plugin or a fork does."""
    return wanted.name != "vllm-patcher" and package in (wanted.name or "").split("-")


def _archive_may_hold(package: str, file: str) -> bool:
    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                names = archive.namelist()
        else:
            with tarfile.open(file) as sources:
                names = sources.getnames()
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error):
        return False  # pip could not install it either, so there would be no image.
    top = r"([^/]+\.data/\w+lib/)?" if file.endswith(".whl") else r"(\./)?[^/]+/(src/)?"
    return any(re.fullmatch(rf"{top}{package}/__init__\.py", name) for name in names)


def _remote_wheel_may_hold(package: str, address: str) -> bool:
    if UNSURE in address:
        return True
    try:
        open_wheel_url(address, package)
    except CannotRun as error:
        return not isinstance(error, OtherWheel)
    return True
