"""What the configuration's `pin` means to a command."""

import re
from contextlib import suppress
from dataclasses import replace

from patcher.engine.target import Target
from patcher.errors import PatchFailed
from patcher.report.console import print_warning
from patcher.report.setup import Setup, repeated_target
from patcher.targets.network import without_secrets


def target_or_pin(setup: Setup, given: str | None) -> str | None:
    """Return the target of a command that takes the pin where none is given."""
    return given or setup.config.pin


def beside_pin(setup: Setup, install: Target, given: str | None, *, strict: bool = False) -> Setup:
    """Warn if a command that takes the install has found another release than the pinned one.

    Return the setup for its report. A command that the report suggests might take the pin, so it
    is given the install by name.
    """
    if not setup.config.pin:
        return setup
    if warning := _other_release(setup.config.pin, install):
        if strict:
            raise PatchFailed(f"{warning} Nothing was written, since --strict fails on a warning.")
        print_warning(warning)
    if given:
        return setup
    return replace(setup, arguments=(*setup.arguments, *repeated_target(install.location)))


def _other_release(pin: str, install: Target) -> str:
    """Return a warning if a pin names a release or its wheel, and the install is another."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet
    from packaging.version import InvalidVersion

    if release := re.fullmatch(r"[\w.-]+\s*([=<>~!].*)", pin):
        wanted = release[1]
    elif wheel := re.search(r"(?:^|/)\w+-(\d[\w.]*)[^/]*\.whl$", pin):
        wanted = f"=={wheel[1]}"
    else:
        return ""
    version = install.version(install.package) or "(no version)"
    with suppress(InvalidSpecifier, InvalidVersion):
        if SpecifierSet(wanted).contains(version, prereleases=True):
            return ""
    return (
        f"The pin is {without_secrets(pin)}, but {install.location} is {version}, "
        "so `patcher check` tries other code than this. Change the pin, or install that release."
    )
