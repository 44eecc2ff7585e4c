"""What some patches change in Python files, and so which of them may have caused an error."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection

from patcher.checks.modules import Modules
from patcher.checks.types.interface import breaks, users_of
from patcher.checks.types.rewording import functions_at
from patcher.engine.draft import Draft
from patcher.engine.plan import Plan
from patcher.syntax.source import Source, row_below
from patcher.syntax.text import is_python


class Changes:
    def __init__(self, plan: Plan, patches: Collection[str], modules: Modules) -> None:
        self.patches: set[str] = set()
        """Those of the patches that change a Python file."""
        self.old: dict[str, Source | None] = {}
        """Each file that they change, as it is without any patch, or None if it is added."""
        self.written: list[str] = []
        """The files that they change and do not delete."""
        self.users: set[str] = set()
        """The files that may use a name which the patches remove, or whose signature they alter."""
        self._modules = modules
        self._owners: dict[str, list[str]] = {}
        self._breakers: dict[str, set[str]] = defaultdict(set)
        for path, draft in plan.drafts.items():
            authors = {block.patch for block in draft.blocks if block.patch in patches}
            if authors and is_python(path):
                self._add(draft, authors)

    def author_of(self, path: str, row: int) -> str:
        """Return the patch that writes a row of a file, or "" if it is not one of these."""
        return "".join(self.authors_of(path, range(row, row + 1)))

    def authors_of(self, path: str, rows: range) -> set[str]:
        """Return those of the patches that write some of the rows of a file."""
        return self.patches.intersection(self._owners.get(path, ())[rows.start : rows.stop])

    def new_rows(self, path: str) -> set[int]:
        return {row for row, owner in enumerate(self._owners[path]) if owner in self.patches}

    def upstream_rows(self, path: str) -> set[int]:
        return {row for row, owner in enumerate(self._owners[path]) if not owner}

    def breakers_in(self, text: str) -> set[str]:
        """Return the patches that break a name which a text has between backquotes."""
        culprits: set[str] = set()
        for name in re.findall(r"\w+", " ".join(re.findall(r"`[^`]+`", text))):
            culprits |= self.patches & self._breakers.get(name, set())
        return culprits

    def _add(self, draft: Draft, authors: set[str]) -> None:
        path, baseline = draft.path, draft.document.baseline
        self.patches |= authors
        self._owners[path] = list(draft.owners())
        new = None
        if draft.lines is not None:
            self.written.append(path)
            new = self._modules.source(path)
        if baseline is None:
            self.old[path] = None
            return
        old = self.old[path] = Source(path, baseline)
        if new and self._only_adds_steps(draft, new):  # This saves parsing the old file.
            return
        for broken in breaks(old, new):
            member = broken.member
            self._breakers[member.spelling] |= _who_removes(member.name, draft) or authors
            self.users.update(users_of(broken, self._modules))

    def _only_adds_steps(self, draft: Draft, new: Source) -> bool:
        """Say whether the patches only add imports, and lines in the bodies of functions."""
        if not new.parses or any(b.old for b in draft.blocks if b.patch in self.patches):
            return False
        rows = {row for row in self.new_rows(draft.path) if new.lines[row].strip()}
        for function in functions_at(new, rows):
            rows -= set(range(new.row(new.header_end(function.body[0])) + 1, row_below(function)))
        for statement in new.tree.body:
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                rows -= set(new.rows(statement))
        return not rows


def _who_removes(name: str, draft: Draft) -> set[str]:
    """Return the patches that take a name out of a file."""
    patches = set()
    for block in draft.blocks:
        if re.search(rf"\b{re.escape(name)}\b", "".join(block.old)):
            patches.add(block.patch)
    return patches
