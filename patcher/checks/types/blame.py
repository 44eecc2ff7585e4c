"""A fault that a patch has caused, and the problems that such faults make."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from patcher.checks.types.fault import Fault
from patcher.engine.outcome import Kind, Problem
from patcher.engine.subjects import Subject, code_at


@dataclass(frozen=True)
class Blame:
    patch: str
    fault: Fault
    is_in_new_code: bool = True

    @property
    def cause(self) -> tuple[object, ...]:
        """What two faults share if one look at the code settles both."""
        fault, place = self.fault, self.fault.place
        if not fault.excuse:
            # An optional edit is left out by its file, so each file of new code gets a problem.
            file = place.source.path if self.is_in_new_code else ""
            return self.patch, fault.message, file
        used: ast.AST = place.node
        if isinstance(used, ast.Attribute):
            used = used.value
        elif place.call:
            used = place.call.func
        return self.patch, ast.unparse(used), fault.excuse


def problems_of(blames: Iterable[Blame]) -> Iterator[Problem]:
    """Return one problem for each cause. It names the first fault, and shows the lines of all."""
    by_cause = defaultdict(list)
    for blame in blames:
        by_cause[blame.cause].append(blame)
    return map(_problem, by_cause.values())


def _problem(blames: Sequence[Blame]) -> Problem:
    patch, fault, lines = blames[0].patch, blames[0].fault, _lines(blames)
    message, file = f"it breaks code that {fault.message}", ""
    if blames[0].is_in_new_code:
        message, file = f"the new code {fault.message}", fault.place.source.path
    if fault.excuse:
        return Problem(patch, Kind.WARNING, f"{message}; but {fault.excuse}", lines)
    about: tuple[Subject, ...] = ()
    for broken in (blame.fault.place for blame in blames if not blame.is_in_new_code):
        about += code_at(broken.source, [broken.row])
    return Problem(patch, Kind.BAD_CODE, message, lines, file=file, about=about)


def _lines(blames: Sequence[Blame]) -> tuple[str, ...]:
    """Return each file that has one of the faults, with its lines of code below it."""
    by_file: dict[str, list[str]] = defaultdict(list)
    for blame in blames:
        source, row = blame.fault.place.source, blame.fault.place.row
        by_file[source.path].append(f"  {source.lines[row].strip()}")
    lines = []
    for path, code in by_file.items():
        lines += [path, *dict.fromkeys(code)]
    return tuple(lines)
