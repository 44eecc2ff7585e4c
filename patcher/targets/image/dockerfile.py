"""Find the image that a Dockerfile's last stage starts from.

`dockerfile-parse` would take `from vllm import x` in a here-document for a stage.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from patcher.errors import CannotRun
from patcher.registry.textfile import read_text
from patcher.targets.image.manifest import own_platform, parse_platform
from patcher.targets.progress import note
from patcher.targets.target import TargetOptions, title_of

_DIRECTIVE = re.compile(r"#\s*(\w+)\s*=\s*(\S+)\s*")
_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\S)+""")
_HERE_DOCUMENT = re.compile(r"""\d*<<-?\\?(["']?)([A-Za-z_][^<\s"')]*)\1""")
_QUOTED = re.compile(r""""((?:\\.|[^"\\])*)"|'([^']*)'""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)([^{}]*)\})")


@dataclass(frozen=True)
class Stage:
    """The image that a stage comes from in the end, and the line that names it."""

    image: str
    platform: str | None
    line: int
    unset: tuple[str, ...] = ()
    """The variables in the name that have no value and no default."""


def base_of(path: Path, options: TargetOptions) -> Stage:
    """Return the base of the last stage, through ARGs and earlier stages."""
    given = _build_arguments(options.build_args)
    variables = _platform_variables(options.platform)
    named: dict[str, int] = {}
    stages: list[Stage] = []
    installs: list[int | None] = []  # For each stage, a line that installs the main package.
    for line, keyword, text in _instructions(path):
        if keyword == "ARG" and not stages:
            for word in _WORD.findall(text):
                name, has_default, default = word.partition("=")
                if name in given:
                    variables[name] = given[name]
                elif has_default:
                    variables[name] = _expand(default, variables, f"{path}:{line}")
        elif keyword == "FROM":
            stage, name = _stage(text, variables, path, line)
            earlier = named.get(stage.image.lower())
            named[name.lower()] = len(stages)
            stages.append(stage if earlier is None else stages[earlier])
            installs.append(None if earlier is None else installs[earlier])
        elif keyword == "RUN" and stages and _installs(text, options.package):
            installs[-1] = line
    if not stages:
        raise CannotRun(f"{path} has no FROM line. Name a Dockerfile, or the image itself.")
    base = stages[-1]
    _check(base, path, options.package)
    if installs[-1]:
        note(
            f"Warning: {path}:{installs[-1]} installs {title_of(options.package)} itself. "
            "Only the base image is checked; give --target what that line installs."
        )
    return base


def _installs(script: str, package: str) -> bool:
    """Return whether a pip command installs a package by name, as a wheel or by git."""
    by_name = rf"[\s\"']{package}(?![\w/.-])"
    as_wheel = rf"[\s\"'/]{package}-[\d*]\S*\.whl"
    by_git = rf"git\+\S*/{package}(\.git)?(?![\w/.-])"
    for command in re.split(r"[&;|]", script):
        # One pattern for all three steps would take cubic time on a long line.
        after_pip = "".join(re.split(r"\bpip3?\b", command, maxsplit=1)[1:])
        arguments = "".join(re.split(r"\binstall\b", after_pip, maxsplit=1)[1:])
        if re.search(f"{by_name}|{as_wheel}|{by_git}", arguments):
            return True
    return False


def _check(base: Stage, path: Path, package: str) -> None:
    # A variable with no value is empty, which suits a prefix or a suffix but not a whole tag.
    if base.unset and re.search(r"^$|^[/:]|//|[/:@]$|:v?(-|$)", base.image):
        name = base.unset[0]
        raise CannotRun(
            f"{path}:{base.line}: {name} has no value. Give --build-arg {name}=VALUE, "
            "or a default in an ARG before the first FROM."
        )
    if base.image in ("", "scratch"):
        raise CannotRun(
            f"{path}:{base.line}: the last stage starts from no image. Give --target the image "
            f"that it copies from, {package}==VERSION, a wheel's URL or git+URL@REF."
        )


def _stage(text: str, variables: Mapping[str, str], path: Path, line: int) -> tuple[Stage, str]:
    """Return what a FROM line starts from, and the name that it gives the stage."""
    where = f"{path}:{line}"
    words, platform = _WORD.findall(text), None
    while words and words[0].startswith("--"):
        flag, _, value = words.pop(0).partition("=")
        if flag == "--platform":
            platform = _expand(value, variables, where)
    if len(words) not in (1, 3):
        raise CannotRun(f"{where}: write this as FROM IMAGE, or FROM IMAGE AS NAME.")
    unset = []
    for bare, braced, modifier in _VARIABLE.findall(words[0]):
        if not modifier and (bare or braced) not in variables:
            unset.append(bare or braced)
    name = words[2] if len(words) == 3 else f"#{line}"
    return Stage(_expand(words[0], variables, where), platform, line, tuple(unset)), name


def _instructions(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield each instruction's first line number, its keyword, and the rest of it as one line."""
    lines = re.split(r"\r\n|\n", read_text(path))
    escape = "\\"
    for line in lines:
        if not (directive := _DIRECTIVE.fullmatch(line)):
            break
        if directive[1].lower() == "escape":
            escape = directive[2]
    numbered = iter(enumerate(lines, 1))
    first, joined = 0, ""
    for number, line in numbered:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        first = first or number
        if line.rstrip().endswith(escape):
            joined += line.rstrip().removesuffix(escape)
            continue
        keyword, *rest = (joined + line).split(None, 1)
        body = "".join(rest)
        if keyword.upper() in ("RUN", "COPY", "ADD", "ONBUILD"):
            body += _here_documents(body, numbered, f"{path}:{first}")
        yield first, keyword.upper(), body
        first, joined = 0, ""
    if joined.strip():  # The last line ends in the escape character.
        keyword, *rest = joined.split(None, 1)
        yield first, keyword.upper(), "".join(rest)


def _here_documents(instruction: str, lines: Iterator[tuple[int, str]], where: str) -> str:
    """Take the lines of an instruction's here-documents from `lines`, and return them."""
    body = ""
    for word in _WORD.findall(re.sub(r"(<<-?)[ \t]+", r"\1", instruction)):
        if opening := _HERE_DOCUMENT.fullmatch(word):
            for _, line in lines:
                if line.lstrip("\t") == opening[2]:
                    break
                body += f"; {line}"
            else:
                raise CannotRun(
                    f"{where}: this here-document never ends. "
                    f"End it with a line that holds only {opening[2]}, with no spaces around it."
                )
    return body


def _expand(word: str, variables: Mapping[str, str], where: str) -> str:
    """Return a word without its quotes, and with its variables replaced, innermost first."""

    def value_of(variable: re.Match[str]) -> str:
        name, modifier = variable[1] or variable[2], variable[3] or ""
        # A value is not expanded again.
        value = variables.get(name, "").replace("$", "\0")
        is_set = bool(value) if modifier.startswith(":") else name in variables
        operator, operand = modifier.lstrip(":")[:1], modifier.lstrip(":")[1:]
        if not modifier or (operator in "-?" and is_set):
            return value
        if operator == "-":
            return operand
        if operator == "+":
            return operand if is_set else ""
        if operator == "?":
            raise CannotRun(f"{where}: {name} has no value. Give --build-arg {name}=VALUE.")
        # Only the last stage's base matters, so this is an error only if it ends up there.
        return variable[0].replace("$", "\0")

    word = _QUOTED.sub(lambda quoted: quoted[1] or (quoted[2] or "").replace("$", "\0"), word)
    while (expanded := _VARIABLE.sub(value_of, word)) != word:
        word = expanded
    return word.replace("\0", "$")


def _build_arguments(settings: Sequence[str]) -> dict[str, str]:
    """Return the values of `--build-arg`. As for Docker, a bare name takes the variable's."""
    given = {}
    for setting in settings:
        name, has_value, value = setting.partition("=")
        if has_value:
            given[name] = value
        elif name in os.environ:
            given[name] = os.environ[name]
    return given


def _platform_variables(wanted: str | None) -> dict[str, str]:
    own = own_platform()
    variables = {}
    for role, platform in ("BUILD", own), ("TARGET", parse_platform(wanted or str(own))):
        variables[f"{role}PLATFORM"] = str(platform)
        variables[f"{role}OS"] = platform.os
        variables[f"{role}ARCH"] = platform.architecture
        variables[f"{role}VARIANT"] = platform.variant or ""
    return variables
