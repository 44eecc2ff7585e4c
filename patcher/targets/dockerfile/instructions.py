"""Split a Dockerfile into instructions, as BuildKit does.

`dockerfile-parse` would take `from vllm import x` in a here-document for a stage.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from patcher.errors import CannotRun

MAX_INSTRUCTIONS = 1000
MAX_INSTRUCTION_LENGTH = 2**16
"""BuildKit's limit on a line. Here it holds for a line with those that continue it."""

_KEYWORDS = """
    ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER ONBUILD RUN SHELL
    STOPSIGNAL USER VOLUME WORKDIR
    """.split()  # noqa: SIM905
_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S.*)", re.IGNORECASE)
_HERE_DOCUMENT = re.compile(r"""\d*<<(-?)(\\?["']?)([A-Za-z_][^<\s"')]*)["']?""")


@dataclass(frozen=True)
class Document:
    """A here-document."""

    name: str
    text: str
    is_quoted: bool
    """Variables are not replaced in a document whose name is quoted."""


@dataclass(frozen=True)
class Instruction:
    path: Path
    line: int
    keyword: str
    flags: tuple[str, ...]
    arguments: str
    """The rest of the instruction as one line, without its here-documents."""
    documents: tuple[Document, ...] = ()
    escape: str = "\\"

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def body(self) -> str:
        """Return the arguments with their here-documents, as a shell would get them."""
        return "\n".join([self.arguments, *(each.text + each.name for each in self.documents)])

    @property
    def text(self) -> str:
        return " ".join([self.keyword, *self.flags, self.body])

    def words(self) -> list[str]:
        """Return the arguments' words, with their quotes."""
        return _words_of(self.arguments, self.escape)

    def json_words(self) -> list[str] | None:
        """Return the arguments if they are written as a JSON list."""
        with suppress(ValueError, RecursionError):
            words = json.loads(self.arguments)
            if isinstance(words, list) and all(isinstance(word, str) for word in words):
                return words
        return None

    def values_of(self, flag: str) -> list[str]:
        """Return what follows the `=` in each use of a flag such as `--from`."""
        pairs = [each.partition("=") for each in self.flags]
        return [value for name, _, value in pairs if name == flag]

    def error(self, message: str) -> CannotRun:
        return CannotRun(f"{self.where}: {message}")


def instructions_of(text: str, path: Path, first_line: int = 1) -> list[Instruction]:
    """Return the instructions of a Dockerfile's text."""
    lines = re.split(r"\r\n?|\n", text)
    escape = _escape_of(lines, path)
    numbered = iter(enumerate(lines, first_line))
    instructions: list[Instruction] = []
    for number, joined in _joined(numbered, escape):
        where = f"{path}:{number}"
        if len(joined) > MAX_INSTRUCTION_LENGTH or len(instructions) == MAX_INSTRUCTIONS:
            raise CannotRun(
                f"{where}: the limit is {MAX_INSTRUCTIONS:,} instructions, each of "
                f"{MAX_INSTRUCTION_LENGTH >> 10} KiB. Build the image, and give --target that."
            )
        keyword, rest = _first_word(joined, escape)
        if keyword.upper() not in _KEYWORDS:
            raise CannotRun(
                f"{where}: {keyword[:40]!r} is not an instruction. "
                f"If it continues the line above, end that with a {escape}."
            )
        keyword = keyword.upper()
        flags = []
        while rest.startswith("--") and keyword in ("FROM", "RUN", "COPY", "ADD"):
            flag, rest = _first_word(rest, escape)
            flags.append(flag)
        documents: tuple[Document, ...] = ()
        if keyword in ("RUN", "COPY", "ADD", "ONBUILD"):
            documents = tuple(_documents(rest, numbered, where))
        instructions.append(
            Instruction(path, number, keyword, tuple(flags), rest, documents, escape)
        )
    return instructions


def _escape_of(lines: list[str], path: Path) -> str:
    """Return the escape character, which a directive at the very top may choose."""
    for number, line in enumerate(lines, 1):
        directive = _DIRECTIVE.fullmatch(line)
        if directive is None:
            break
        if directive[1].lower() == "escape":
            if directive[2].strip() not in ("\\", "`"):
                raise CannotRun(f"{path}:{number}: the escape character must be \\ or `.")
            return directive[2].strip()
    return "\\"


def _joined(lines: Iterator[tuple[int, str]], escape: str) -> Iterator[tuple[int, str]]:
    """Yield each instruction as one line, with the number of its first."""
    first = 0
    parts: list[str] = []
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not parts:
            first = number
        if line.rstrip().endswith(escape):
            parts.append(line.rstrip()[:-1])
            continue
        yield first, "".join([*parts, line]).strip()
        parts = []
    if last := "".join(parts).strip():  # The last line ends in the escape character.
        yield first, last


def _word_pattern(escape: str) -> re.Pattern[str]:
    mark = re.escape(escape)
    return re.compile(rf"""(?:{mark}.|"(?:{mark}.|[^"{mark}])*"?|'[^']*'?|\S)+""")


def _words_of(text: str, escape: str) -> list[str]:
    return _word_pattern(escape).findall(text)


def _first_word(text: str, escape: str) -> tuple[str, str]:
    word = _word_pattern(escape).match(text)
    assert word is not None
    return word[0], text[word.end() :].lstrip()


def _documents(arguments: str, lines: Iterator[tuple[int, str]], where: str) -> Iterator[Document]:
    """Take the lines of an instruction's here-documents from `lines`."""
    for word in _words_of(re.sub(r"(<<-?)[ \t]+", r"\1", arguments), "\\"):
        opening = _HERE_DOCUMENT.fullmatch(word)
        if opening is None:
            continue
        drops_tabs, quote, name = opening.groups()
        body = []
        for _, line in lines:
            line = line.lstrip("\t") if drops_tabs else line
            if line == name:
                break
            body.append(f"{line}\n")
        else:
            raise CannotRun(
                f"{where}: this here-document never ends. "
                f"End it with a line that holds only {name}, with no spaces around it."
            )
        yield Document(name, "".join(body), is_quoted=bool(quote))
