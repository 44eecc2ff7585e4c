"""The entry point: find the command, run it, and turn its failure into a message and a code."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import takewhile
from typing import Annotated

import typer

from patcher import __version__
from patcher.errors import CannotRun, LaunchRefused, PatcherError

COMMANDS = (
    "apply",
    "check",
    "diff",
    "revert",
    "list",
    "show",
    "new",
    "rebase",
    "matrix",
    "cache",
    "run",
    "watch",
)
"""Each is a function of that name, in a module of that name."""

_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main() -> None:
    # Planning builds large trees without cycles; collecting at the default rate doubles its time.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    status = invoke(sys.argv[1:])
    gc.freeze()  # spares the collections at exit
    sys.exit(status)


def invoke(arguments: Sequence[str]) -> int:
    """Run a command line, and give its exit code."""
    try:
        status = _app(arguments)(list(arguments or ["--help"]), "patcher", standalone_mode=False)
        return int(status or 0) if arguments else CannotRun.exit_code
    except PatcherError as error:
        return _fail(arguments, str(error), error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except OSError as error:
        return _fail(arguments, f"{error.filename or 'I/O error'}: {error.strerror}.")
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except Exception as error:
        # A usage error. Its class is click's or typer's own copy, by the version of typer.
        if not hasattr(error, "format_message"):
            raise
        command = " ".join(["patcher", *(word for word in arguments[:1] if word in COMMANDS)])
        return _fail(arguments, f"{error.format_message()}\nSee `{command} --help`.")


def _app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    # Importing only the command that runs keeps every other out of its start-up time.
    for name in [word for word in arguments[:1] if word in COMMANDS] or COMMANDS:
        app.command(name)(getattr(import_module(f"patcher.cli.{name}"), name))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"patcher {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Patch an installed vLLM: anchor-checked, idempotent, all or nothing."""


def _fail(arguments: Sequence[str], message: str, code: int = CannotRun.exit_code) -> int:
    from patcher.report.console import show
    from patcher.report.machine import error_json, print_json

    show([[("error: ", "bold red"), message]], sys.stderr)
    if "--json" in takewhile(lambda word: word != "--", arguments):
        print_json(error_json(message))
    return LaunchRefused.exit_code if arguments[:1] == ["run"] else code
