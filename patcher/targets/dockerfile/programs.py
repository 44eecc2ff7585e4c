"""What each program does to a stage's files. One that is not listed here may do anything."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from patcher.errors import CannotRun
from patcher.syntax.shell_words import UNSURE, best_guess
from patcher.targets.dockerfile import file_commands, pip, pythons
from patcher.targets.dockerfile.call import Call, Patching, arguments_of
from patcher.targets.dockerfile.inline_python import download_paths, only_reads
from patcher.targets.target import EXPORT_MARK, ExportedFile

_HARMLESS = """
    : [ add-apt-repository addgroup adduser alias alternatives apk apt-cache apt-key apt-mark arch
    base64 basename cat ccache chgrp chmod chown chpasswd chsh cmp command cut date
    debconf-set-selections df diff dirname dnf dpkg dpkg-query dpkg-reconfigure du echo egrep false
    fc-cache fc-list file free getent grep groupadd groupmod hash head hf hostname
    huggingface-cli id jq ldconfig ldd locale locale-gen ls lsb_release md5sum microdnf mktemp
    nproc npm nvcc nvidia-smi passwd pipx printenv printf pwd readlink realpath rmdir rpm rustup
    seq set sha1sum sha256sum sha512sum shift shopt sleep ssh-keygen ssh-keyscan stat sync
    tail tdnf test tr tree true type ulimit umask uname uniq update-alternatives
    update-ca-certificates update-ca-trust update-locale useradd userdel usermod vllm wait wc which
    whoami yum zypper
    """.split()  # noqa: SIM905
"""Programs that leave the code of Python's packages alone, but for what a `>` makes of them."""

_WRAPPERS = {
    "env": ("-u",),
    "exec": (),
    "nice": ("-n",),
    "nohup": (),
    "sudo": ("-u", "-g"),
    "time": (),
    "timeout": ("-s", "-k"),
    "uvx": ("--from", "--with", "--python", "-p"),
    "xargs": ("-I", "-n", "-P", "-d", "-L"),
}
"""Programs that start another, with their options that take a value."""

_INTERPRETERS = (".", "bash", "make", "perl", "sh", "source")
_PYTHON = re.compile(r"python[\d.]*")
_HARMLESS_MODULES = ("compileall", "ensurepip", "json.tool", "py_compile", "site")
_INSTALLERS = re.compile(
    r"https://(astral\.sh/uv/([\d.]+/)?install\.sh|bootstrap\.pypa\.io/get-pip\.py|sh\.rustup\.rs)"
)
"""The scripts that install uv, pip and Rust."""
_ADDRESS = re.compile(r"https?://[^\s\"'|;)]+")


def unwrapped(call: Call) -> Call:
    """Return the command that `sudo`, `env` and their like start. It may have no words."""
    while call.words:
        name, *words = call.program, *call.words[1:]
        if [name, *words[:2]] == ["uv", "tool", "run"]:
            name, words = "uvx", words[2:]
        if [name, *words[:1]] in (["pipx", "run"], ["conda", "run"]):
            options: tuple[str, ...] = ("--spec", "--python", "-n", "--name", "-p", "--prefix")
            del words[0]
        elif name in _WRAPPERS or (name == "command" and words[:1] not in (["-v"], ["-V"])):
            options = _WRAPPERS.get(name, ())
        else:
            break
        variables = dict(call.variables)
        while words and re.match(r"-|\w+=(?!=)|[\d.]+[smh]?$", words[0]):
            word = words.pop(0)
            if word in options:
                del words[:1]
            elif "=" in word:
                variables.update([word.partition("=")[::2]])
        if name == "xargs" and words:
            words = [word.replace("{}", f"{UNSURE}$_") for word in [*words, "{}"]]
        call = replace(call, words=words, variables=variables)
    return call


def follow(call: Call) -> None:
    """Record what a command does."""
    name = re.sub(r"(?<=^pip)[\d.]+$|(?<=patcher)[=@].*", "", call.program)
    is_installed = "/" not in call.words[0] or re.search(r"/s?bin/[^/]+$", call.words[0])
    if _PYTHON.fullmatch(name):
        _python(call)
    elif is_installed and name in _PROGRAMS:
        _PROGRAMS[name](call)
    elif is_installed and _downloads(call, name, call.words[1:]):
        _fill_folders(call, call.words[1:])
    elif not (is_installed and name in _HARMLESS) and not _only_answers(call):
        _unknown(call)


def _downloads(call: Call, name: str, arguments: Sequence[str]) -> bool:
    """Return whether a package's own tool fetches a model, as `hf download` does."""
    if not re.search(r"download(er)?$", name) and "download" not in arguments[:2]:
        return False
    folders = [".", *call.variables.get("PATH", "").split(":")]
    places = [f"{folder}/{name}{suffix}" for folder in folders for suffix in ("", ".py")]
    paths = [call.absolute(place) for place in (call.words[0], *places)]
    is_own = any(map(call.files.is_touched_by_build, paths))
    return not is_own and name not in _INTERPRETERS


def _fill_folders(call: Call, words: Sequence[str]) -> None:
    """Record that a download may write to the paths among its words."""
    naming = ("--local-dir", "--local_dir")
    folders = filter(call.is_known, arguments_of(words, naming).values(*naming))
    call.may_write([*folders, *(word for word in words if word.startswith("/"))])


def _only_answers(call: Call) -> bool:
    return "/" not in call.words[0] and list(call.words[1:]) in (["--version"], ["--help"])


def _unknown(call: Call) -> None:
    if not _runs_an_installer(call):
        shown = " ".join(call.words[: 2 if re.fullmatch(r"(ba)?sh|source|\.", call.program) else 1])
        call.doubt("", f"runs `{best_guess(shown)[:60]}`")


def _runs_an_installer(call: Call) -> bool:
    """Return whether an interpreter gets a well-known installer, from a pipe or a download."""
    if not re.fullmatch(r"(ba)?sh|python[\d.]*", call.program):
        return False
    words = list(call.words[1:])
    if words and words[0] not in ("-", "-s"):
        makers = call.files.makers_of(call.path(words[0]))
        return bool(makers) and all(_INSTALLERS.fullmatch(maker.origin) for maker in makers)
    # Which pipe feeds this command is not known, so each pipe into an interpreter must be one.
    fed = 0
    for before, after in pairwise(re.split(r"(?<!\|)\|(?!\|)", call.run.step.body)):
        program = re.match(r"\s*(?:\w+=\S* +|env +|sudo +)*(\S*)", after)
        if program and posixpath.basename(program[1]) not in _HARMLESS:
            addresses = _ADDRESS.findall(re.split(r"[;&|\n]", before)[-1])
            if len(addresses) != 1 or not _INSTALLERS.fullmatch(addresses[0]):
                return False
            fed += 1
    return fed > 0 and call.stdin is None


def _python(call: Call) -> None:
    words = list(call.words[1:])
    while words and re.fullmatch(r"-[BEIOPSqsu]+|-[WX].*", words[0]):
        del words[: 2 if words[0] in ("-W", "-X") else 1]
    if words and words[0].startswith("-m"):
        module, *rest = [words[0][2:], *words[1:]] if words[0] != "-m" else words[1:] or [""]
        if module in ("pip", "uv", "patcher", "venv", "virtualenv"):
            _PROGRAMS[module](call.of([call.words[0], *rest]))
        elif _downloads(call.of([module]), module.replace(".", "/"), rest):
            _fill_folders(call, rest)
        elif module not in _HARMLESS_MODULES:
            call.doubt("", f"runs the module `{best_guess(module)}`")
        return
    code = None
    if words[:1] == ["-c"]:
        code = "".join(words[1:2])
    elif words[:1] in ([], ["-"]):
        code = call.stdin
    if code is not None:
        if only_reads(code, call):
            call.may_write(download_paths(code))
        else:
            call.doubt("", "runs Python code that may write files")
    elif words and (exported := _exported_file(call, words[0])):
        _apply(call, "".join(words[1:2]), exported)
    elif pip.installs_another_project(call):
        return
    elif words not in (["-V"], ["--version"]) and not _runs_an_installer(call):
        call.doubt("", f"runs `{best_guess(' '.join([call.program, *words[:1]]))[:60]}`")


def _exported_file(call: Call, word: str) -> ExportedFile | None:
    """Return a file if `patcher export` has made it."""
    path = call.path(word)
    if call.files.makers_of(path) or not call.files.is_from_build(path):
        return None
    try:
        text = call.files.disk.text_of(path)
    except CannotRun:  # It is too large to be one.
        return None
    if EXPORT_MARK not in text[:200]:
        return None
    own = call.files.file_on_this_machine(path)
    name = posixpath.relpath(own) if own else posixpath.basename(path)
    return ExportedFile(call.run.step.where, name, text)


def _patcher(call: Call) -> None:
    arguments = arguments_of(call.words[1:], ("--target",))
    command = "".join(arguments.operands[:1])
    if arguments.has("--dry-run", "--help"):
        return
    if command in ("revert", "run") or UNSURE in command:
        call.doubt("", f"runs `patcher {best_guess(command)}`")
    elif command == "apply":
        _apply(call, arguments.value("--target") or call.variables.get("PATCHER_TARGET", ""))


def _apply(call: Call, target: str, exported: ExportedFile | None = None) -> None:
    """Record the moment at which the stage is first patched."""
    if call.run.patching is not None:
        return
    folder = ""
    if target:
        folder = pythons.folder_of_target(call, target)
    elif call.prefix and pythons.installed_at(call, call.prefix):
        folder = call.prefix
    is_certain = not call.may_not_run and (not target or call.is_known(target))
    call.run.patching = Patching(
        call.run.step, call.files, call.variables, folder, is_certain, exported
    )


def _find(call: Call) -> None:
    words = list(call.words[1:])
    starts = []
    while words and not words[0].startswith(("-", "(", "!")):
        starts.append(words.pop(0))
    names = {words[index + 1] for index, word in enumerate(words[:-1]) if word == "-name"}
    if names and names <= {"__pycache__", "*.pyc", "*.pyo"} and not {"!", "-not"} & set(words):
        return
    if "-delete" in words:
        call.may_write(starts or ["."])
    for index, word in enumerate(words):
        if word not in ("-exec", "-execdir"):
            continue
        command = words[index + 1 :]
        end = min((command.index(mark) for mark in ";+" if mark in command), default=None)
        for start in starts or ["."]:
            found = [each.replace("{}", f"{start}/{UNSURE}$_") for each in command[:end]]
            if found:
                follow(replace(call, words=found, may_not_run=True))


def _awk(call: Call) -> None:
    if any(re.search(r"inplace|system|>|\|", word) for word in call.words):
        _unknown(call)


def _conda(call: Call) -> None:
    package = call.run.options.package
    arguments = arguments_of(call.words[1:])
    names_it = any(word.startswith(package) for word in arguments.operands)
    if "clean" not in arguments.operands and (names_it or arguments.has("-f", "--file", "--all")):
        _unknown(call)


_PROGRAMS: dict[str, Callable[[Call], None]] = {
    **file_commands.PROGRAMS,
    "apt": pythons.apt,
    "apt-get": pythons.apt,
    "awk": _awk,
    "conda": _conda,
    "find": _find,
    "mamba": _conda,
    "micromamba": _conda,
    "patcher": _patcher,
    "pip": pip.pip,
    "uv": pip.uv,
    "venv": pythons.make_venv,
    "virtualenv": pythons.make_venv,
    "vllm-patcher": _patcher,
}
