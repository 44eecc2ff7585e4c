"""A program that runs a test or imports modules in the target's Python, and notes what happens.

Usage: inside.py ORDER, a JSON file that `process.py` writes.

That Python need not have patcher, and may be 3.9, so this uses the standard library alone.
"""

from __future__ import annotations

import ast
import faulthandler
import importlib
import json
import os
import runpy
import signal
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any


class Witness:
    """Notes each module of the target's packages that is loaded from outside the copy."""

    def __init__(self, order: dict[str, Any]) -> None:
        self._notes: str = order["notes"]
        self._copy: str = order["copy"] + os.sep
        self._packages: list[str] = order["packages"]

    def note(self, **facts: object) -> None:
        """Write facts down at once, since the process may not live to its end."""
        with open(self._notes, "a", encoding="ascii") as file:
            file.write(json.dumps(facts) + "\n")

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Find a module as Python's other finders do, and see where it lies."""
        if name.partition(".")[0] not in self._packages:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                self._see(name, spec)
                return spec
        return None

    def see_loaded_modules(self) -> None:
        """Look at the modules that were loaded before this finder, or past it."""
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in self._packages:
                self._see(name, getattr(module, "__spec__", None))

    def _see(self, name: str, spec: ModuleSpec | None) -> None:
        if not isinstance(spec, ModuleSpec) or not spec.has_location or not spec.origin:
            return
        # A package may give a module of another package a second name, inside itself.
        if spec.name == name and not os.path.abspath(spec.origin).startswith(self._copy):
            self.note(kind="foreign", origin=spec.origin)


def main() -> None:
    """Do what the order says."""
    with open(sys.argv[1], encoding="ascii") as file:
        order = json.load(file)
    if os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2, all_threads=False, chain=True)
    witness = Witness(order)
    witness.note(kind="started")
    sys.meta_path.insert(0, witness)
    witness.see_loaded_modules()
    site.addsitedir(order["copy"])  # This runs the `.pth` files that patches add.
    try:
        if order["script"]:
            _run_script(order["script"], order["copy"], witness)
        else:
            _import_each(order["modules"], witness)
    finally:
        witness.see_loaded_modules()


def _run_script(script: str, copy: str, witness: Witness) -> None:
    sys.argv = [script]
    # The script's folder comes after the copy, since it may hold a patch's own `vllm/`.
    sys.path.insert(sys.path.index(copy) + 1, os.path.dirname(script))
    try:
        with _assertions_of_threads():
            runpy.run_path(script, run_name="__main__")
        _refuse_uncalled_tests(script)
    except Exception as error:
        witness.note(kind="error", **_describe(error))
        sys.stderr.write(_steps_to(error))
        sys.exit(1)


@contextmanager
def _assertions_of_threads() -> Iterator[None]:
    """Raise an assertion that has failed in another thread, which Python would only print."""
    failed: list[AssertionError] = []
    print_error = threading.excepthook

    def keep(raised: threading.ExceptHookArgs) -> None:
        if isinstance(raised.exc_value, AssertionError):
            failed.append(raised.exc_value)
        print_error(raised)

    threading.excepthook = keep
    yield
    if failed:
        raise failed[0]


def _refuse_uncalled_tests(script: str) -> None:
    """Raise if a script that ended by itself is written for pytest, and so has checked nothing."""
    with open(script, "rb") as file:
        tree = ast.parse(file.read())
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for node in tree.body:
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            continue
        is_test = node.name.lower().startswith("test") or node.name.endswith(("Test", "Tests"))
        if is_test and node.name not in used:
            raise RuntimeError(
                f"nothing calls {node.name}, and a test is a plain script. Call it, or end with "
                '`if __name__ == "__main__": raise SystemExit(pytest.main([__file__]))`'
            )


def _import_each(modules: list[str], witness: Witness) -> None:
    sys.argv = [""]
    for module in modules:
        try:
            importlib.import_module(module)
        except BaseException as error:
            witness.note(kind="import", output=_steps_to(error), **_describe(error))
        else:
            witness.note(kind="import")


def _describe(error: BaseException) -> dict[str, str]:
    """Return an error's first line, the module that it misses, and the module that raised it."""
    message = f"{type(error).__name__}: {error}".partition("\n")[0].removesuffix(": ")
    while error.__cause__ and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    missing = ""
    if isinstance(error, ModuleNotFoundError):
        missing = error.name or ""
    raised_in = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "<module>":
            raised_in = frame.f_globals.get("__name__", "")
    return {"message": message, "missing": missing, "raised_in": raised_in}


def _steps_to(error: BaseException) -> str:
    """Return an error and its causes, each below the lines that led to it."""
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link:
        link.stack[:] = [frame for frame in link.stack if not _is_plumbing(frame.filename)]
        link = link.__cause__ or link.__context__
    return "".join(part for part in report.format() if not part.startswith("Traceback (most"))


def _is_plumbing(filename: str) -> bool:
    """Say whether a file is this program or a part of Python's own library."""
    if filename.startswith((__file__, "<frozen ")):
        return True
    return filename.startswith(sysconfig.get_path("stdlib")) and "-packages/" not in filename


if __name__ == "__main__":
    main()
