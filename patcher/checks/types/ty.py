"""Run the type checker `ty` on a copy of some sources. It reads them, and runs none."""

import json
import os
import shutil
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from tempfile import TemporaryDirectory

ATTRIBUTE_RULE = "missing-attribute"
IMPORT_RULES = ("import-not-found", "missing-module-member")
CALL_RULES = (
    "unknown-argument",
    "missing-argument",
    "too-many-positional-arguments",
    "parameter-already-assigned",
)
SYNTAX_RULE = "invalid-syntax"
_RULES = (ATTRIBUTE_RULE, *IMPORT_RULES, *CALL_RULES)

_PYTHON = "3.12"
"""The version whose standard library is assumed. A target need not say which Python runs it."""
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
"""

# torch's own `Module` has a `__getattr__`, which would hide every `self.x` of a layer or a model.
_MODULE_MEMBERS = """
    T_destination __call__ __setstate__ _apply _backward_hooks _backward_pre_hooks _buffers
    _call_impl _compiled_call_impl _forward_hooks _forward_hooks_always_called
    _forward_hooks_with_kwargs _forward_pre_hooks _forward_pre_hooks_with_kwargs
    _get_backward_hooks _get_backward_pre_hooks _get_name _is_full_backward_hook
    _load_from_state_dict _load_state_dict_post_hooks _load_state_dict_pre_hooks _modules
    _maybe_warn_non_full_backward_hook
    _named_members _non_persistent_buffers_set _parameters _register_load_state_dict_pre_hook
    _register_state_dict_hook _replicate_for_data_parallel _save_to_state_dict _slow_forward
    _state_dict_hooks _state_dict_pre_hooks _version _wrapped_call_impl add_module apply bfloat16
    buffers call_super_init children compile cpu cuda double dump_patches eval extra_repr float
    forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules
    mtia named_buffers named_children named_modules named_parameters parameters
    register_backward_hook register_buffer register_forward_hook register_forward_pre_hook
    register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
"""
_ANY_NAME = "from typing import Any\ndef __getattr__(name: str) -> Any: ...\n"
_MODULE_CLASS = "class Module:\n    def __init__(self, *args: Any, **kwargs: Any) -> None: ...\n"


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


def findings_in(paths: Collection[str], sources: Mapping[str, bytes]) -> list[Finding]:
    """Return the errors in some of the sources, or raise CannotCheck."""
    files = {f"sources/{path}": content for path, content in sources.items()}
    files[f"sources/{_CANARY_PATH}"] = _CANARY.encode()
    files.update(_environment())
    try:
        with TemporaryDirectory(prefix="patcher-types-", dir=_scratch_place(files)) as scratch:
            folder = os.path.realpath(scratch)
            _write(files, folder)
            findings = _parse(_run([_CANARY_PATH, *sorted(paths)], folder))
    except OSError as error:
        raise CannotCheck(str(error)) from error
    for finding in findings:
        if finding.rule in ("io", "panic"):
            raise CannotCheck("ty failed on a file: " + finding.message.partition("\n")[0])
    working = {finding.rule for finding in findings if finding.path == _CANARY_PATH}
    for rule in _RULES:
        if rule not in working:
            raise CannotCheck(f"this version of ty does not report `{rule}`")
    rules = (*_RULES, SYNTAX_RULE)
    return [finding for finding in findings if finding.path in paths and finding.rule in rules]


def _environment() -> dict[str, bytes]:
    """Return the files of an environment that holds only a stub of torch."""
    torch = f"environment/lib/python{_PYTHON}/site-packages/torch"
    members = "".join(f"    {name}: Any\n" for name in _MODULE_MEMBERS.split())
    return {
        f"{torch}/__init__.pyi": f"from . import nn as nn\n{_ANY_NAME}".encode(),
        f"{torch}/nn/__init__.pyi": (_ANY_NAME + _MODULE_CLASS + members).encode(),
    }


def _scratch_place(files: Mapping[str, bytes]) -> str | None:
    """Return a folder in memory with ample room for some files, or None for the usual place."""
    if "TMPDIR" in os.environ or not os.access(_MEMORY_FOLDER, os.W_OK):
        return None
    size = sum(len(content) + _BYTES_A_PAGE for content in files.values())
    if shutil.disk_usage(_MEMORY_FOLDER).free < 2 * size:
        return None
    return _MEMORY_FOLDER


def _write(files: Mapping[str, bytes], folder: str) -> None:
    # This runs for a thousand files, where pathlib would double the time.
    for parent in set(map(os.path.dirname, files)):
        os.makedirs(f"{folder}/{parent}", exist_ok=True)
    for path, content in files.items():
        with open(f"{folder}/{path}", "wb") as stream:
            stream.write(content)


def _run(paths: list[str], folder: str) -> bytes:
    command = [_program(), "check", "--config-file", os.devnull, "--no-respect-ignore-files"]
    command += ["--python", f"{folder}/environment", "--python-version", _PYTHON]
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
