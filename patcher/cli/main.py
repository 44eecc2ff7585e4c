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
from patcher.cli.help import Command, Program
from patcher.errors import CannotRun, LaunchRefused, PatcherError

COMMANDS = {
    "apply": "patching.apply",
    "check": "patching.check",
    "accept": "accept.accept",
    "diff": "patching.diff",
    "revert": "patching.revert",
    "export": "export.export",
    "list": "catalogue.list_patches",
    "show": "catalogue.show",
    "new": "new.new",
    "test": "testing.test",
    "edit": "edit.edit",
    "save": "edit.save",
    "rebase": "rebase.rebase",
    "matrix": "releases.matrix",
    "cache": "releases.cache",
    "run": "run.run",
    "watch": "watch.watch",
}
"""Each command, with its module in this package and its function there."""

_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main() -> None:
    """Run the command line of this process, and exit with its code."""
    # Planning builds large trees without cycles; collecting at the default rate doubles its time.
    gc.set_threshold(200_000)
    # Python has None for a stream that the shell closed, as with `>&-`.
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = invoke(sys.argv[1:])
    except OSError:
        if _command_in(sys.argv[1:]) != "run":
            raise
        # Not even the error can be printed. A plain exit would try again, and change the code.
        os._exit(LaunchRefused.exit_code)
    gc.freeze()  # This spares the collections at exit.
    sys.exit(status)


def invoke(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit code."""
    try:
        app = _app(arguments)
        if not arguments:
            app(["--help"], "patcher", standalone_mode=False)
            return CannotRun.exit_code
        return int(app(list(arguments), "patcher", standalone_mode=False) or 0)
    except PatcherError as error:
        return _fail(arguments, str(error), error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if _command_in(arguments) == "run":
            return _fail(arguments, "The report could not be written: its reader has gone.")
        return _BROKEN_PIPE
    except OSError as error:
        return _fail(arguments, f"{error.filename or 'I/O error'}: {error.strerror}.")
    except MemoryError:
        return _fail(arguments, "Out of memory. Raise the limit, or patch fewer files in one run.")
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except Exception as error:
        # A usage error. Its class is click's or typer's own copy, by the version of typer.
        if hasattr(error, "format_message"):
            command = f"patcher {_command_in(arguments)}".strip()
            return _fail(arguments, f"{error.format_message()}\nSee `{command} --help`.")
        # Python's own exit code for a crash, 1, would pass for the server's.
        if _command_in(arguments) == "run":
            return _fail(arguments, f"patcher failed unexpectedly with {error!r}.")
        raise


def _command_in(arguments: Sequence[str]) -> str:
    """Return the command that a command line names, or "" if it names none."""
    if arguments and arguments[0] in COMMANDS:
        return arguments[0]
    return ""


def _app(arguments: Sequence[str]) -> typer.Typer:
    """Return the application. To start quickly, it holds only the command that is named."""
    app = typer.Typer(
        cls=Program,
        context_settings={"help_option_names": ["-h", "--help"]},
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_root)
    wanted = _command_in(arguments)
    for name, place in COMMANDS.items():
        if name == wanted or not wanted:
            module, function = place.split(".")
            command = getattr(import_module(f"patcher.cli.{module}"), function)
            app.command(name, cls=Command)(command)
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
    """Patch an installed vLLM: anchor-checked, idempotent, all or nothing.

    Each patch quotes the code that it changes. If that code has moved, patcher writes nothing,
    says what moved, and exits 1.
    """


def _fail(arguments: Sequence[str], message: str, code: int = CannotRun.exit_code) -> int:
    """Report an error, and return the exit code for it."""
    from patcher.report.machine import print_error

    own_arguments = takewhile(lambda word: word != "--", arguments)
    print_error(message, as_json="--json" in own_arguments)
    if _command_in(arguments) == "run":
        return LaunchRefused.exit_code
    return code
