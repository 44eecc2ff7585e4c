"""Judge the Python code in a RUN, such as one that prints a version or downloads a model."""

import ast
import re
import warnings

from patcher.syntax.shell_words import UNSURE
from patcher.targets.dockerfile.call import Call

_READING_MODULES = """
    ast datasets datetime huggingface_hub importlib inspect json math modelscope nltk os packaging
    pathlib platform re sentence_transformers site sys sysconfig textwrap tiktoken time tokenizers
    torch transformers
    """.split()  # noqa: SIM905
"""Modules that change no file but through one of the names below."""
_WRITERS = """
    __import__ copy copy_into dump eval exec exec_module execl execlp execv execvp getattr
    hardlink_to import_module link move move_into open popen posix_spawn remove removedirs rename
    renames replace rmdir save spawnl spawnv symlink symlink_to system touch truncate unlink write
    write_bytes write_text writelines
    """.split()  # noqa: SIM905


def only_reads(code: str, call: Call) -> bool:
    """Return whether some code surely leaves the packages alone.

    It may import any installed module, to see that this works. It may use only well-known ones.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    strangers = set()
    for node in nodes:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        for alias in node.names:
            module = (getattr(node, "module", None) or alias.name).partition(".")[0]
            if alias.name in (*_WRITERS, "*") or _is_the_builds_own(module, call):
                return False
            if module not in _READING_MODULES:
                strangers.add(alias.asname or alias.name.partition(".")[0])
    # A stranger's attributes may be printed, but not called or kept under another name.
    for node in nodes:
        if getattr(node, "attr", None) in _WRITERS or getattr(node, "id", None) in _WRITERS:
            return False
        if isinstance(node, ast.Call) and _root_of(node.func) in strangers:
            return False
        if isinstance(node, ast.Assign) and _root_of(node.value) in strangers:
            return False
    return UNSURE not in code


def download_paths(code: str) -> list[str]:
    """Return the absolute paths that some code spells out, if it downloads anything."""
    if "download" not in code:
        return []
    return re.findall(r"""["'](/[^"'{}\s]+)""", code)


def _is_the_builds_own(module: str, call: Call) -> bool:
    """Return whether a module is a script that the build has brought."""
    folders = [".", *filter(None, call.variables.get("PYTHONPATH", "").split(":"))]
    for folder in folders:
        for path in f"{folder}/{module}.py", f"{folder}/{module}/__init__.py":
            if call.files.is_from_build(call.path(path)):
                return module != call.run.options.package
    return False


def _root_of(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
