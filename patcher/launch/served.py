"""Refuse a launch whose server would run other code than the patched code."""

import os
from collections.abc import Mapping

from patcher.engine.plan import Plan
from patcher.errors import CannotRun
from patcher.launch.command import SHELLS
from patcher.launch.invocation import Invocation
from patcher.launch.masking import Mask
from patcher.launch.rules import Problems
from patcher.launch.undoing import Patched
from patcher.launch.wrappers import Route
from patcher.registry.paths import package_of
from patcher.syntax.shell_words import best_guess
from patcher.targets.target import OpenTarget, title_of

_IN_FRONT = "put `patcher run` inside the script or wrapper, directly in front of the server"


def check_steps(
    route: Route, target: OpenTarget, planned: Plan, mask: Mask, problems: Problems
) -> None:
    """Refuse each step of the command that would change a patched package."""
    steps = [
        step for step in route.steps if not (step.runs(target.package) or _serves(step, route))
    ]
    if any(map(_is_unread_script, steps)):
        problems.warn(
            "The command runs a script that patcher cannot read, which could change "
            f"{title_of(target.package)}. To have that checked, {_IN_FRONT}."
        )
    for package in _patched_packages(target, planned):
        patched = _patched(package, route, target, planned)
        for step in filter(patched.is_changed_by, steps):
            where = f" in {step.scripts[-1]}" if step.scripts else ""
            shown = " ".join(mask.command(list(map(best_guess, step.words))))
            problems.refuse(
                f"`{shown}`{where} changes {title_of(package)} after it is patched, which would "
                f"drop the patches or their checks. Let that step come first: {_IN_FRONT}."
            )


def check_imports(
    route: Route, target: OpenTarget, planned: Plan, problems: Problems, *, is_target_named: bool
) -> None:
    """Refuse a server that would import another copy of a patched package."""
    # A dry run may be made on a release or an image, which no Python here imports.
    if target.folder_of(target.package) is None:
        return
    title = title_of(target.package)
    for server in route.servers:
        if server.chooser and not is_target_named:
            problems.refuse(
                f"Which {title} the command starts depends on {server.chooser}, which cannot be "
                f"followed. Name that {title} with --target, or {_IN_FRONT}."
            )
        elif server.chooser or not (server.certain or server.is_guess):
            problems.warn(
                f"{server.chooser or 'The command'} may start another {title} than the patched "
                f"one. To have that checked, {_IN_FRONT}."
            )
    packages = _patched_packages(target, planned)
    for server in {server.place: server for server in route.servers}.values():
        imported: Mapping[str, str] = {}
        try:
            imported = server.imported_folders(packages)
        except CannotRun as error:
            if server.certain:
                problems.refuse(str(error))
        for package, folder in imported.items():
            patched = target.folder_of(package)
            if patched is None or os.path.realpath(patched) == os.path.realpath(folder):
                continue
            mismatch = f"{title_of(package)} from {folder}, but the target has it in {patched}"
            # Where the Python is not seen, a user who names the target is trusted to know better.
            is_unseen = (server.is_guess or server.chooser) and not _is_on_path(folder, server)
            if is_target_named and is_unseen:
                problems.warn(
                    f"Unless its script or wrapper chooses otherwise, the command imports "
                    f"{mismatch}. Give the server's own command, so that this can be checked."
                )
            else:
                problems.refuse(
                    f"The command would import {mismatch}. Name the one that it imports with "
                    f"--target, or {_IN_FRONT}."
                )


def _is_unread_script(step: Invocation) -> bool:
    """Return whether a step is a shell script that comes from a pipe, or does not exist yet."""
    is_missing = step.program.endswith(".sh") and not step.which(step.words[0])
    return step.program in SHELLS or is_missing


def _serves(step: Invocation, route: Route) -> bool:
    """Return whether a step is the server, and no installer that merely comes last."""
    is_installer = "install" in step.words
    return not is_installer and any(step.words == server.words for server in route.servers)


def _patched_packages(target: OpenTarget, planned: Plan) -> list[str]:
    written = {package_of(write.path, target.package) for write in planned.writes}
    return sorted({*target.patched_packages(), *written})


def _patched(package: str, route: Route, target: OpenTarget, planned: Plan) -> Patched:
    folders = set()
    for server in route.servers:
        for entry in (server.first_on_path, *_python_path(server)):
            # Beside a console script, the package's name is that of the script.
            if not os.path.isfile(os.path.join(entry, package)):
                folders.add(os.path.realpath(os.path.join(entry, package)))
    files = set()
    if folder := target.folder_of(package):
        folder = os.path.realpath(folder)
        folders.add(folder)
        for path in (*planned.inventory.documents, *(write.path for write in planned.writes)):
            if package_of(path, target.package) == package:
                files.add(os.path.join(os.path.dirname(folder), path))
    return Patched(package, folders, files)


def _python_path(server: Invocation) -> list[str]:
    """Return the folders of the server's PYTHONPATH."""
    entries = best_guess(server.environ.get("PYTHONPATH", "")).split(os.pathsep)
    return [os.path.abspath(os.path.join(server.folder, entry)) for entry in entries if entry]


def _is_on_path(folder: str, server: Invocation) -> bool:
    """Return whether PYTHONPATH leads to a package's folder, as it would for any Python."""
    return os.path.dirname(folder) in _python_path(server)
