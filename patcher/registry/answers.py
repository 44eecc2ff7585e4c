"""The answers that people have given to doubts: reading `accepted.toml`, and adding to it.

Each line of the file names its answer, and so means the same wherever it stands. That lets git
merge two versions of the file by keeping the lines of both, which `.gitattributes` asks it to do.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patcher.errors import CannotRun
from patcher.registry.patch import Answer, Patch
from patcher.registry.textfile import FORMAT, Table, parse_toml, read_text
from patcher.syntax.text import with_newlines

ANSWERS_FILE = "accepted.toml"

_HEAD = f"""\
# Answers that `patcher accept` has recorded. To take one back, delete its lines.
format = {FORMAT}
"""
_MERGE_RULE = f"{ANSWERS_FILE} merge=union"
_OWN_LINE = re.compile(r'format = \d+|answer\.\w+\.\w+ = (".*[^"]"|\[.*\]|true)')
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
_MEND = "Mend it or restore it from git. Without that file, each doubt is asked again."


class _AnswerTable(Table):
    patch: str
    doubt: str
    code: list[str] = []  # noqa: RUF012
    target: str = ""
    upstream: bool = False
    why: str = ""


class _AnswersTable(Table):
    format: int
    answer: dict[str, _AnswerTable] = {}  # noqa: RUF012


def with_stored_answers(patches: Iterable[Patch], folders: Sequence[Path]) -> dict[str, Patch]:
    """Return the patches by ID, each with the answers that any of the folders holds for it."""
    answers: list[Answer] = []
    for folder in folders:
        path = folder / ANSWERS_FILE
        if (text := _text_of(path)) is not None:
            answers += _parse(text, path)
    return {patch.id: answered(patch, answers) for patch in patches}


def answered(patch: Patch, answers: Iterable[Answer]) -> Patch:
    """Return a patch with those of the answers that are for it, besides the ones that it has."""
    own = [answer for answer in answers if answer.patch == patch.id]
    if not own:
        return patch
    return replace(patch, answers=(*patch.answers, *own))


def texts_with_answers(
    folder: Path, answers: Sequence[Answer], ids: Iterable[str] = ()
) -> Iterator[tuple[Path, str | None, str]]:
    """Yield each file that records answers in a folder of patches, with its old and its new text.

    Each patch in `ids` gets a heading, which keeps apart the lines that two branches add later.
    """
    if not answers:
        return
    path = folder / ANSWERS_FILE
    old = _text_of(path)
    file = _Lines(with_newlines(old or _HEAD).rstrip("\n").split("\n"))
    for patch in sorted({*ids, *(answer.patch for answer in answers)}):
        file.add_heading(patch)
    for answer in answers:
        file.add(answer)
    new = "\n".join(file.lines) + "\n"
    _refuse_if_misread(new, path, [*_parse(old or _HEAD, path), *answers])
    yield path, old, new

    path = folder / ".gitattributes"
    old = _text_of(path)
    if ANSWERS_FILE not in (old or ""):
        yield path, old, "\n".join([*(old or "").splitlines(), _MERGE_RULE, ""])


def _text_of(path: Path) -> str | None:
    if path.exists() or path.is_symlink():
        return read_text(path)
    return None


@dataclass
class _Lines:
    """The lines of the file. Those that people have added stay where they are."""

    lines: list[str]

    def add_heading(self, patch: str) -> None:
        heading = f"## {patch}"
        if heading not in self.lines:
            later = [row for row in self._headings() if self.lines[row] > heading]
            if later:
                self.lines[later[0] : later[0]] = [heading, ""]
            else:
                self.lines += ["", heading]

    def add(self, answer: Answer) -> None:
        """Put an answer below the others of its patch, in the place of any with the same key."""
        self.lines = [line for line in self.lines if not line.startswith(f"answer.{answer.key}.")]
        heading = self.lines.index(f"## {answer.patch}")
        end = min((row for row in self._headings() if row > heading), default=len(self.lines))
        while not self.lines[end - 1].strip():
            end -= 1
        gap = [""] if end > heading + 1 else []
        self.lines[end:end] = [*gap, *_lines_of(answer)]

    def _headings(self) -> list[int]:
        return [row for row, line in enumerate(self.lines) if line.startswith("## ")]


def _lines_of(answer: Answer) -> list[str]:
    values = {"patch": _quoted(answer.patch), "doubt": _quoted(answer.doubt)}
    if answer.code:
        values["code"] = f"[{', '.join(map(_quoted, answer.code))}]"
    if answer.target:
        values["target"] = _quoted(answer.target)
    if answer.upstream:
        values["upstream"] = "true"
    if answer.why:
        values["why"] = _quoted(answer.why)
    return [f"answer.{answer.key}.{name} = {value}" for name, value in values.items()]


def _quoted(text: str) -> str:
    """Return a TOML string on one line. What a reviewer could not see in it is spelled out."""
    spelled = []
    for character in text.encode(errors="replace").decode():
        if character in _ESCAPES or character.isprintable():
            spelled.append(_ESCAPES.get(character, character))
        else:
            spelled.append(f"\\U{ord(character):08x}")
    return f'"{"".join(spelled)}"'


def _parse(text: str, path: Path) -> list[Answer]:
    try:
        table = parse_toml(_without_repeats(text), path, _AnswersTable)
    except CannotRun as error:
        raise CannotRun(f"{error}\n{_MEND}") from None
    answers = []
    for key, one in table.answer.items():
        code = tuple(one.code)
        answers.append(Answer(key, one.patch, one.doubt, code, one.target, one.upstream, one.why))
    return answers


def _without_repeats(text: str) -> str:
    """Blank each line that a merge has kept twice, and each further reason for one answer."""
    seen = set()
    lines = []
    for line in with_newlines(text).split("\n"):
        name = line.partition(" = ")[0]
        is_only_for_people = name.endswith((".why", ".target"))
        identity = name if is_only_for_people else line
        lines.append("" if identity in seen else line)
        if _OWN_LINE.fullmatch(line):
            seen.add(identity)
    return "\n".join(lines)


def _refuse_if_misread(text: str, path: Path, answers: Sequence[Answer]) -> None:
    """Refuse to add lines where someone's layout would give them another meaning."""
    try:
        keys = {answer.key for answer in _parse(text, path)}
    except CannotRun:
        keys = set()
    if keys != {answer.key for answer in answers}:
        raise CannotRun(
            f"{path} is laid out so that no answer can be added. Write each of its values on a "
            "line of its own, as `answer.KEY.NAME = …`."
        )


def folder_for_answers(patch: Patch, folders: Iterable[Path], own_patches: Path) -> Path:
    """Return the innermost folder of patches that holds a patch, or else the user's own."""
    holders = [folder for folder in folders if patch.path.is_relative_to(folder)]
    if patch.built_in or not holders:
        return own_patches.resolve()
    return max(holders, key=lambda folder: len(folder.parts))
