"""Commands that write files. The plainest are followed, and the rest leave their paths unknown."""

import posixpath
import re
from collections.abc import Callable
from functools import partial

from patcher.targets.dockerfile.call import Arguments, Call, arguments_of
from patcher.targets.dockerfile.changes import Copied, Written
from patcher.targets.dockerfile.patterns import has_wildcard, matching
from patcher.targets.image import layer as entries

_PLAIN_COPY = {"-a", "-f", "-p", "-r", "-R", "-v", "--archive", "--force", "--recursive"}
_READING_GIT = ("config", "describe", "diff", "log", "ls-remote", "rev-parse", "show", "status")
_GIT_OPTIONS = ("-C", "-c", "-b", "--branch", "--depth", "-j", "--jobs", "-o", "--origin")
_WRITTEN_BY_SED = re.compile(r"[wW] +(/\S+)$", re.MULTILINE)


def _make_folder(call: Call, word: str) -> None:
    path = call.path(word)
    if call.is_known(word) and not call.files.disk.exists(path):
        call.change(Written(call.run.step, path, {path: entries.FOLDER}))


def _mkdir(call: Call) -> None:
    for word in arguments_of(call.words[1:], ("-m", "--mode")).operands:
        _make_folder(call, word)


def _rm(call: Call) -> None:
    for word in arguments_of(call.words[1:]).operands:
        _remove(call, word)


def _remove(call: Call, word: str) -> None:
    pattern = _link_path(call, word)
    if not pattern or not call.is_certain([word]):
        call.doubt(pattern, "may delete files")
        return
    paths = matching(pattern, call.files.disk) if has_wildcard(pattern) else [pattern]
    made = {_link_path(call, path): entries.DELETED for path in paths}
    call.change(Written(call.run.step, pattern, made))


def _cp(call: Call) -> None:
    arguments = _with_destination(call)
    is_plain = {name for name, _ in arguments.options} <= _PLAIN_COPY
    is_followed = is_plain and call.is_certain(arguments.operands)
    before = call.files
    for source, destination in _pairs(call, arguments):
        origin = call.absolute(source)
        if not is_followed or has_wildcard(destination):
            _may_copy(call, source, destination)
        else:
            source_files = partial(before.having, origin)
            call.change(Copied(call.run.step, call.path(destination), source_files, origin))
        if call.program == "mv":
            _remove(call, source)


def _ln(call: Call) -> None:
    arguments = _with_destination(call)
    if len(arguments.operands) == 1:
        arguments.operands.append(".")
    for source, destination in _pairs(call, arguments):
        path = _link_path(call, destination)
        is_plain = arguments.has("-s", "--symbolic") and not arguments.has("-r", "--relative")
        if is_plain and path and call.is_certain(arguments.operands):
            call.change(Written(call.run.step, path, {path: entries.SYMLINK + source}))
        else:
            # A later write to the link would reach the source.
            call.doubt(path, "makes a link")
            if call.is_known(source):
                call.may_write([source])


def _with_destination(call: Call) -> Arguments:
    with_value = ["-t", "--target-directory", "-m", "--mode", "--exclude", "--include"]
    if call.program == "install":
        with_value += ["-o", "-g"]
    arguments = arguments_of(call.words[1:], with_value)
    if call.program != "rsync":
        arguments.operands.extend(f"{each}/" for each in arguments.values(*with_value[:2]))
    return arguments


def _pairs(call: Call, arguments: Arguments) -> list[tuple[str, str]]:
    """Return each source of a `cp` or its like, with the path that it gets."""
    if not arguments.operands:
        return []
    *words, last = arguments.operands
    if not words or arguments.has("-T", "--no-target-directory", "--parents", "-n"):
        is_exact = call.program == "ln" or not words
        return [(word, last if is_exact else f"{last}/*") for word in words or [last]]
    sources = []
    for word in words:
        path = call.absolute(word)
        is_listed = has_wildcard(path) and call.is_known(word) and not call.files.makers_of(path)
        sources += (is_listed and matching(path, call.files.disk)) or [word]
    is_folder = last.endswith("/") or call.files.disk.is_folder(call.path(last))
    if len(sources) == 1 and not is_folder:
        return [(sources[0], last)]
    # rsync takes a folder's contents if its name ends in a slash.
    ending = "" if call.program == "rsync" else "/"
    return [(each, f"{last}/{posixpath.basename(each.rstrip(ending))}") for each in sources]


def _link_path(call: Call, word: str) -> str:
    """Return the path that a word names. If that is a link, it is not followed."""
    folder, _, name = call.absolute(word).rpartition("/")
    return f"{call.files.resolved(folder)}/{name}" if name else ""


def _install(call: Call) -> None:
    arguments = _with_destination(call)
    if arguments.has("-d") and call.program == "install":
        for word in arguments.operands:
            _make_folder(call, word)
        return
    for source, destination in _pairs(call, arguments):
        _may_copy(call, source, destination)


def _may_copy(call: Call, source: str, destination: str) -> None:
    reason = f"changes files with `{call.program}`"
    call.doubt(call.path(destination), reason, reads=[call.absolute(source)])


def _sed(call: Call) -> None:
    scripts = ("-e", "--expression", "-f", "--file")
    words = [re.sub(r"^(-[Enrsz]*i).+", r"\1", word) for word in call.words[1:]]
    arguments = arguments_of(words, scripts)
    if arguments.has("-i", "--in-place"):
        call.may_write(arguments.operands[0 if arguments.has(*scripts) else 1 :])
    for script in arguments.values(*scripts) or arguments.operands[:1]:
        call.may_write(_WRITTEN_BY_SED.findall(script))


def _writes_output(call: Call) -> None:
    naming = ("-o", "--output")
    call.may_write(arguments_of(call.words[1:], naming).values(*naming))


def _writes_operands(call: Call) -> None:
    call.may_write(arguments_of(call.words[1:]).operands)


def _patch(call: Call) -> None:
    arguments = arguments_of(call.words[1:], ("-d", "--directory", "-p", "-i", "--input", "-F"))
    if not arguments.has("--dry-run"):
        inside = call.inside(arguments.value("-d", "--directory"))
        inside.may_write(arguments.operands[:1] or ["."])


def _tar(call: Call) -> None:
    words = list(call.words[1:])
    if words and not words[0].startswith("-"):
        words[0] = f"-{words[0]}"
    arguments = arguments_of(words, ("-C", "--directory", "-f", "--file"))
    if arguments.has("-x", "--extract"):
        call.may_write(arguments.values("-C", "--directory") or ["."])


def _unzip(call: Call) -> None:
    call.may_write(arguments_of(call.words[1:], ("-d",)).values("-d") or ["."])


def _download(call: Call) -> None:
    is_curl = call.program == "curl"
    naming = ("-o", "--output") if is_curl else ("-O", "--output-document")
    placing = ("--output-dir",) if is_curl else ("-P", "--directory-prefix")
    arguments = arguments_of(call.words[1:], (*naming, *placing))
    addresses = [word for word in arguments.operands if "://" in word] or arguments.operands
    outputs = arguments.values(*naming)
    if not outputs and (not is_curl or arguments.has("-O", "--remote-name")):
        outputs = [posixpath.basename(address.partition("?")[0]) for address in addresses]
    inside = call.inside(arguments.value(*placing))
    origin = addresses[0] if len(addresses) == 1 else ""
    inside.may_write([output for output in outputs if output != "-"], origin)


def _git(call: Call) -> None:
    arguments = arguments_of(call.words[1:], _GIT_OPTIONS)
    call = call.inside(arguments.value("-C"))
    command, *operands = arguments.operands or ["status"]
    if command == "clone" and operands:
        name = posixpath.basename(operands[0].rstrip("/")).removesuffix(".git")
        ref = arguments.value("-b", "--branch") or "HEAD"
        call.may_write(operands[1:2] or [name], f"git+{operands[0]}@{ref}")
    elif command in ("checkout", "reset", "switch") and len(operands) == 1:
        origins = [maker.origin for maker in call.files.makers_of(call.path("."))]
        address = next(filter(None, origins), "").rpartition("@")[0]
        call.may_write(["."], address and f"{address}@{operands[0]}")
    elif command == "init" and operands:
        call.may_write(operands)
    elif command not in _READING_GIT and [command, *operands[:1]] != ["lfs", "install"]:
        call.may_write([".", *arguments.values("--directory", "--work-tree")])


PROGRAMS: dict[str, Callable[[Call], None]] = {
    "cp": _cp,
    "curl": _download,
    "dos2unix": _writes_operands,
    "git": _git,
    "gpg": _writes_output,
    "install": _install,
    "ln": _ln,
    "mkdir": _mkdir,
    "mv": _cp,
    "patch": _patch,
    "rm": _rm,
    "rsync": _install,
    "sed": _sed,
    "sort": _writes_output,
    "tar": _tar,
    "tee": _writes_operands,
    "touch": _writes_operands,
    "unzip": _unzip,
    "wget": _download,
}
