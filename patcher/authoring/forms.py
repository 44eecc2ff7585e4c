"""Choose the form in which a new patch says one file's change: patterns, text or the whole file."""

import ast
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from patcher.authoring.pattern_edits import pattern_edits
from patcher.authoring.text_edits import text_edits
from patcher.authoring.toml_text import Keys
from patcher.authoring.trial import Trial
from patcher.authoring.wanted import ChangedFile, has_the_comments, means_the_same, source_of
from patcher.registry.patch import Shape
from patcher.syntax.bindings import name_bound_by
from patcher.syntax.source import Source
from patcher.syntax.text import is_python
from patcher.syntax.tree import DEFINITIONS

_WAYS = [
    ("patterns", pattern_edits, False),
    ("patterns", pattern_edits, True),
    ("text", text_edits, False),
    ("text", text_edits, True),
]
"""The ways to make edits, the most readable first: a name, a function, and `needs_evidence`."""


@dataclass(frozen=True)
class Form:
    """One file's part of a new patch."""

    way: str
    """`patterns`, `text`, `overlay`, `added`, `deleted`, `diff` or `helper`."""
    text: str = ""
    """The text that it gives. It means the wanted code, but may be laid out otherwise."""
    edits: Sequence[Keys] = ()
    needs: Sequence[Keys] = ()
    kept: Collection[Shape] = ()
    """The edits of the patch's earlier text that stay as they are."""
    rank: int = len(_WAYS)
    """Its index among the ways to make edits."""


@dataclass(frozen=True)
class Forms:
    """The forms that one file's change can take."""

    changed: ChangedFile
    keeps_comments: bool = False
    """Whether a form is acceptable only if it has every comment of the edit."""
    existing: Sequence[Shape] = ()
    """The edits that the patch's earlier text makes in this file."""
    importing: Sequence[Shape] = ()
    """Those of its edits that no longer fit, and bring imports."""
    shunned: Sequence[Keys] = ()
    """New edits that would do, but are not to be chosen."""
    way: str = ""
    """`overlay`, `diff` or `helper`, if the earlier text has settled the form."""

    def best(self, first_rank: int = 0) -> Form:
        """Return the most readable form. Raise SyntaxError for Python that does not parse."""
        path, old, new = self.changed.path, self.changed.old, self.changed.new
        if new is None:
            return Form(self.way if self.way in ("diff", "helper") else "deleted")
        trial = self._trial()
        if is_python(path):
            _ = trial.new.tree
        if self.way in ("diff", "helper"):
            return Form(self.way, trial.new.text)
        if old is None:
            return Form("added", trial.new.text)
        if self.way:
            return Form(self.way, trial.new.text)
        for rank in range(first_rank, len(_WAYS)):
            if _WAYS[rank][0] == "patterns" and not is_python(path):
                continue
            for kept in self._choices_to_keep(trial):
                if form := self._with_edits(trial, rank, kept):
                    return form
        return Form("overlay", trial.new.text)

    def clearer(self, form: Form, doubted: Collection[int]) -> Form:
        """Return a form in which the edits at these indexes are more surely seen to be made."""
        trial = self._trial()
        edits = list(form.edits)
        for index in doubted:
            keys = trial.with_fixed(edits[index])
            if keys is None:
                return self.best(form.rank + 1)
            edits[index] = keys
        return replace(form, edits=edits)

    def _trial(self) -> Trial:
        path, old, new = self.changed.path, self.changed.old, self.changed.new
        return Trial(source_of(path, old or b""), source_of(path, new or b""), needs_evidence=False)

    def _choices_to_keep(self, trial: Trial) -> Iterator[Sequence[Shape]]:
        """Yield the existing edits that still hold, then all of those but one, and then none."""
        holding = [*filter(trial.is_made, self.existing), *self.importing]
        yield holding
        if len(holding) > 1:
            yield from combinations(holding, len(holding) - 1)
        if holding:
            yield ()

    def _with_edits(self, trial: Trial, rank: int, kept: Sequence[Shape]) -> Form | None:
        """Return the form that adds new edits to the kept ones, or None if they fall short."""
        way, edits_of, needs_evidence = _WAYS[rank]
        start: Source | None = trial.old
        if kept:
            start = trial.result((), kept)
        if start is None:
            return None
        edits = edits_of(Trial(start, trial.new, needs_evidence, self.shunned))
        if edits is None:
            return None
        # All edits of a patch are matched on the same text, so none may rest on a kept one's code.
        if kept and not all(map(trial.fits, edits)):
            return None
        result = trial.result(edits, kept)
        if result is None or not means_the_same(result, trial.new):
            return None
        if self.keeps_comments and not has_the_comments(trial.old, trial.new, result):
            return None
        needs = []
        if is_python(start.path):
            needs = list(_overrides(start.tree.body, trial.new.tree.body, ""))
        return Form(way, result.text, edits, needs, kept, rank)


def _overrides(olds: list[ast.stmt], news: list[ast.stmt], scope: str) -> Iterator[Keys]:
    """Yield a need for each name of a module or a class that the edit defines once more.

    Without it, the first definition would be taken for upstream's copy of the second.
    """
    old_names, new_names = _names_defined(olds), _names_defined(news)
    for name in old_names:
        if new_names[name] > old_names[name]:
            keys = {"why": f"The new code defines `{name}` again", "scope": scope, "binds": name}
            if not scope:
                del keys["scope"]
            yield keys
    old_classes = {node.name: node for node in olds if isinstance(node, ast.ClassDef)}
    for node in news:
        if isinstance(node, ast.ClassDef) and node.name in old_classes:
            inner = f"{scope}.{node.name}".removeprefix(".")
            yield from _overrides(old_classes[node.name].body, node.body, inner)


def _names_defined(suite: list[ast.stmt]) -> Counter[str]:
    names = []
    for node in suite:
        targets: Sequence[ast.expr] = ()
        if isinstance(node, DEFINITIONS):
            names.append(node.name)
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            names += [name_bound_by(alias) for alias in node.names if "." not in alias.name]
        elif isinstance(node, ast.Assign):
            targets = node.targets
        elif isinstance(node, ast.AnnAssign):
            targets = [node.target]
        names += [target.id for target in targets if isinstance(target, ast.Name)]
    return Counter(name for name in names if name not in ("_", "*"))
