"""Blocks that someone has edited: tell a formatter's work from a change to their code."""

import ast
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property

from patcher.blocks.block import Block, apply_blocks
from patcher.syntax.layout import is_same_program, statements_and_comments
from patcher.syntax.source import Source, row_below
from patcher.syntax.text import indentation, is_python


class Editing(Enum):
    REFORMATTED = auto()
    """Only the layout differs."""
    CHANGED = auto()
    """Our own code was changed."""
    MIXED = auto()
    """Our code can no longer be told from someone else's."""


class EditedFile:
    """The text under a layer, on which the blocks on disk are compared with the planned ones."""

    def __init__(self, below: Source) -> None:
        self._below = below

    def editing(self, found: list[Block], planned: list[Block]) -> Editing:
        """Say what was done to one patch's blocks."""
        ours, theirs = self._texts_to_compare(found, planned)
        is_same = is_same_program(ours, theirs)
        if is_same and not any(map(_has_lost_its_code, found, planned)):
            return Editing.REFORMATTED
        if (
            is_same  # an import sorter has joined our import with one outside the markers
            or statements_and_comments(theirs) > statements_and_comments(ours)
            or any(map(_is_indented_anew, found, planned))
        ):
            return Editing.MIXED
        return Editing.CHANGED

    def _texts_to_compare(self, found: list[Block], planned: list[Block]) -> tuple[Source, Source]:
        """Return the planned text and the found one, cut down to a function if that is enough.

        To parse the whole file for each of its patches would take the square of the time.
        """
        differing = [
            block for block in (*found, *planned) if (block in found) != (block in planned)
        ]
        for rows in self._functions:
            if all(_is_inside(block, rows) for block in differing):
                ours = self._function_with(planned, rows)
                if ours.parses and len(ours.tree.body) == 1:
                    return ours, self._function_with(found, rows)
                break
        return self._file_with(planned), self._file_with(found)

    @cached_property
    def _functions(self) -> list[range]:
        """The rows of each function from its `def` on, the outer functions first."""
        if not (is_python(self._below.path) and self._below.parses):
            return []
        return [
            range(node.lineno - 1, row_below(node))
            for node in ast.walk(self._below.tree)
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
        ]

    def _file_with(self, blocks: list[Block]) -> Source:
        return Source(self._below.path, apply_blocks(self._below.lines, blocks) or ())

    def _function_with(self, blocks: list[Block], rows: range) -> Source:
        inside = [block for block in blocks if _is_inside(block, rows)]
        moved = [replace(block, row=block.row - rows.start) for block in inside]
        lines = apply_blocks(self._below.lines[rows.start : rows.stop], moved) or ()
        if indentation(self._below.lines[rows.start]):
            lines = ["class _:\n", *lines]
        return Source(self._below.path, lines)


def _is_inside(block: Block, function: range) -> bool:
    return function.start < block.row < function.stop and block.stop <= function.stop


def _first_filled(block: Block) -> str:
    return next(filter(str.strip, block.new), "")


def _has_lost_its_code(found: Block, planned: Block) -> bool:
    return bool(_first_filled(planned)) and not _first_filled(found)


def _is_indented_anew(found: Block, planned: Block) -> bool:
    """Say whether a block's old lines would come back at another depth than its code has now."""
    ours, theirs = _first_filled(planned), _first_filled(found)
    return bool(planned.old and ours and theirs) and indentation(ours) != indentation(theirs)
