"""Run the type checker `ty` on a copy of some sources. It reads them, and runs none."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

from patcher.checks.types.stubs import STUBS, without_wrappers

ATTRIBUTE_RULE = "missing-attribute"
IMPORT_RULES = ("import-not-found", "missing-module-member")
CALL_RULES = (
    "unknown-argument",
    "missing-argument",
    "too-many-positional-arguments",
    "parameter-already-assigned",
    "positional-only-parameter-as-kwarg",
)
NOT_CALLABLE_RULE = "not-callable"
NAME_RULE = "unresolved-reference"
COROUTINE_RULE = "unused-coroutine"
CONDITION_RULE = "redundant-condition"
_VALUE_RULES = (
    "not-iterable",
    "not-subscriptable",
    "unsupported-operator",
    "invalid-context-manager",
    "invalid-argument-type",
    "invalid-explicit-return",
)
"""Annotations are too often wrong for these, so they count only where the value is a coroutine."""
_OF_A_COROUTINE = re.compile(r"(?:of type|has type|found|` and) `CoroutineType\[[^`]*\]`")
_WANTS_A_COROUTINE = re.compile(r"Awaitable|Coroutine(?!Type)|Future")
ASSIGNMENT_RULE = "invalid-assignment"
FIELD_ORDER_RULE = "invalid-dataclass-field-order"
SYNTAX_RULE = "invalid-syntax"
"""ty always has this rule on. It covers syntax that is too new for the version of Python."""
_RULES = (
    ATTRIBUTE_RULE,
    *IMPORT_RULES,
    *CALL_RULES,
    NOT_CALLABLE_RULE,
    NAME_RULE,
    COROUTINE_RULE,
    CONDITION_RULE,
    *_VALUE_RULES,
    ASSIGNMENT_RULE,
    FIELD_ORDER_RULE,
)

_TIMEOUT_SECONDS = 600
_MEMORY_FOLDER = "/dev/shm"
_BYTES_A_PAGE = 4096

# A rule that ty does not know finds nothing, so every run must find one error of each rule here.
_CANARY_PATH = "patcher-canary.py"
_CANARY = """
import patcher_absent
from os import absent
def function(a): ...
object().absent
function()
function(1, 2)
function(1, a=1)
function(1, absent=1)
object()()
len(obj=unbound)
async def later(): ...
async def caller(): later()
def tests(): assert function
def iterates(): [*later()]
def subscripts(): later()[0]
def adds(): later() + 1
def enters():
    with later(): ...
def passes(): len(later())
def returns() -> int: return later()
number: int = ""
from dataclasses import dataclass
@dataclass
class Fields:
    first: int = 1
    second: int
"""


class CannotCheck(Exception):
    """The type checker gave no answer that can be trusted. The message says why."""


@dataclass(frozen=True)
class Finding:
    """One error that ty reports. Rows and columns count from 0, and columns count characters."""

    path: str
    rule: str
    message: str
    start: tuple[int, int]
    end: tuple[int, int]


def findings_in(
    batches: Iterable[Collection[str]], sources: Mapping[str, bytes], version: tuple[int, int]
) -> list[Finding]:
    """Return the errors in some of the sources under a version of Python, or raise CannotCheck.

    ty holds all that it has read until it ends, so each batch of paths gets a run of its own.
    """
    batches = [paths for paths in batches if paths]
    if not batches:
        return []
    python = "{}.{}".format(*version)
    findings = []
    try:
        with TemporaryDirectory(prefix="patcher-types-", dir=_scratch_place(sources)) as scratch:
            folder = os.path.realpath(scratch)
            _write(_files(sources, python), folder)
            for paths in batches:
                report = _run([_CANARY_PATH, *sorted(paths)], folder, python)
                findings += _trusted(_parse(report), paths)
    except OSError as error:
        raise CannotCheck(str(error)) from error
    return findings


def _trusted(findings: list[Finding], paths: Collection[str]) -> list[Finding]:
    """Return one run's errors in some files. Raise CannotCheck if it may have missed any."""
    for finding in findings:
        if finding.rule in ("io", "panic"):
            raise CannotCheck("ty failed on a file: " + finding.message.partition("\n")[0])
    working = {finding.rule for finding in findings if finding.path == _CANARY_PATH}
    for rule in _RULES:
        if rule not in working:
            raise CannotCheck(f"this version of ty does not report `{rule}`")
    wanted = []
    for finding in findings:
        if finding.path not in paths:
            continue
        if _lacks_await(finding.message):
            wanted.append(replace(finding, rule=COROUTINE_RULE))
        elif finding.rule in (*_RULES, SYNTAX_RULE) and finding.rule not in _VALUE_RULES:
            wanted.append(finding)
    return wanted


def _lacks_await(message: str) -> bool:
    """Say whether ty complains of a coroutine where code wants something else."""
    return bool(_OF_A_COROUTINE.search(message)) and not _WANTS_A_COROUTINE.search(message)


def _files(sources: Mapping[str, bytes], python: str) -> dict[str, bytes]:
    """Return the files of the copy, with an environment that holds only the stubs."""
    files = {f"sources/{_CANARY_PATH}": _CANARY.encode()}
    for path, content in sources.items():
        files[f"sources/{path}"] = without_wrappers(content)
    for path, stub in STUBS.items():
        files[f"environment/lib/python{python}/site-packages/{path}"] = stub.encode()
    return files


def _scratch_place(files: Mapping[str, bytes]) -> str | None:
    """Return a folder in memory with ample room for some files, or None for the usual place."""
    if "TMPDIR" in os.environ or not os.access(_MEMORY_FOLDER, os.W_OK):
        return None
    size = sum(len(content) + _BYTES_A_PAGE for content in files.values())
    if shutil.disk_usage(_MEMORY_FOLDER).free < 2 * size:
        return None
    return _MEMORY_FOLDER


def _write(files: Mapping[str, bytes], folder: str) -> None:
    # This runs for thousands of files, where pathlib would double the time.
    for parent in set(map(os.path.dirname, files)):
        os.makedirs(f"{folder}/{parent}", exist_ok=True)
    for path, content in files.items():
        with open(f"{folder}/{path}", "wb") as stream:
            stream.write(content)


def _run(paths: list[str], folder: str, python: str) -> bytes:
    command = [_program(), "check", "--config-file", os.devnull, "--no-respect-ignore-files"]
    command += ["--python", f"{folder}/environment", "--python-version", python]
    command += ["--python-platform", "linux", "--output-format", "gitlab", "--exit-zero"]
    # ty would let one such comment at the top of a file silence all of it.
    command += ["--config", "analysis.respect-type-ignore-comments = false"]
    command += ["--ignore", "all"]
    for rule in _RULES:
        command += ["--error", rule]
    try:
        ran = subprocess.run(
            [*command, "--", *paths],
            cwd=f"{folder}/sources",
            # No variable of the user's, such as PYTHONPATH, may change the answer.
            env={"TY_MAX_PARALLELISM": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise CannotCheck(f"ty gave no answer in {_TIMEOUT_SECONDS} s") from None
    if ran.returncode:
        complaint = ran.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise CannotCheck(f"ty ended with exit code {ran.returncode}. {complaint}".strip())
    return ran.stdout


def _program() -> str:
    try:
        from ty import find_ty_bin
    except ImportError:
        raise CannotCheck("the package `ty` is not installed") from None
    return find_ty_bin()


def _parse(report: bytes) -> list[Finding]:
    findings = []
    try:
        for entry in json.loads(report):
            rule, location = entry["check_name"], entry["location"]
            message = entry["description"].removeprefix(f"{rule}: ")
            begin, end = location["positions"]["begin"], location["positions"]["end"]
            start = (begin["line"] - 1, begin["column"] - 1)
            stop = (end["line"] - 1, end["column"] - 1)
            findings.append(Finding(location["path"], rule, message, start, stop))
    except (ValueError, LookupError, TypeError):
        raise CannotCheck("ty's report is in an unknown format") from None
    return findings
