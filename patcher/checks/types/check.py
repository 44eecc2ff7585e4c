"""One type check: what ty is given, and which patch each of its findings is blamed on."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from patcher.checks.imports import new_imports
from patcher.checks.modules import Modules
from patcher.checks.types import ty
from patcher.checks.types.blame import Blame, problems_of
from patcher.checks.types.changes import Changes
from patcher.checks.types.classes import Classes
from patcher.checks.types.judge import depends_on_python, fault_of
from patcher.checks.types.lookups import Lookups, foreign_import_fault
from patcher.checks.types.place import place_at
from patcher.checks.types.rewording import fields_that_hide_none, reworded
from patcher.engine.outcome import Kind, Problem
from patcher.engine.plan import Plan
from patcher.engine.subjects import Subject
from patcher.engine.touched import touched_code, version_of

_OLDEST_PYTHON = (3, 9)
_NEWEST_PYTHON = (3, 14)
"""vLLM has run on these and all between. The pinned ty knows no newer one."""
_CANNOT_RUN = "the type check could not run"


class TypeCheck:
    def __init__(self, plan: Plan, patches: set[str]) -> None:
        self._plan = plan
        self._modules = Modules(plan)
        self._classes = Classes(self._modules)
        self._changes = Changes(plan, patches, self._modules)
        self._python = plan.target.python_version()

    def problems(self) -> Iterator[Problem]:
        if not self._changes.patches:
            return
        blames = list(self._blames_without_ty())
        try:
            blames += self._blames_from_ty()
        except ty.CannotCheck as error:
            message, lines = f"{_CANNOT_RUN}: {error}", ("Mend that, or pass --no-type-check.",)
            for patch in sorted(self._changes.patches):
                about = self._all_that_it_may_use(patch)
                yield Problem(patch, Kind.DOUBT, message, lines, about=about, question=_CANNOT_RUN)
        yield from problems_of(blames)

    def _all_that_it_may_use(self, patch: str) -> tuple[Subject, ...]:
        """Return the code that a patch touches, and the versions of its packages for the rest."""
        outcome = self._plan.by_id[patch]
        subjects = touched_code(self._plan, outcome)
        for match in outcome.matches:
            subjects += version_of(match.file, self._plan)
        return subjects

    def _blames_without_ty(self) -> Iterator[Blame]:
        changes, lookups = self._changes, Lookups(self._classes)
        for path in changes.written:
            source = self._modules.source(path)
            if not source.parses:
                continue
            for new in new_imports(self._plan.drafts[path], source):
                if new.patch not in changes.patches:
                    continue
                if fault := foreign_import_fault(new, source, self._modules):
                    yield Blame(new.patch, fault)
            for fault in lookups.faults(
                source, changes.new_rows(path), changes.upstream_rows(path)
            ):
                yield Blame(changes.author_of(path, fault.place.row), fault)

    def _blames_from_ty(self) -> Iterator[Blame]:
        """Yield the errors that the patches cause. Each further run of ty can only clear some."""
        python = min(max(self._python or _NEWEST_PYTHON, _OLDEST_PYTHON), _NEWEST_PYTHON)
        written, sources = set(self._changes.written), self._new_sources()
        suspects = {}
        for finding in ty.findings_in([written, self._changes.users - written], sources, python):
            if blames := self._blames(finding):
                suspects[finding] = blames

        if self._python is None:  # Code is then wrong only if it suits no Python.
            unsure = set(filter(depends_on_python, suspects))
            unsure -= set(ty.findings_in([_paths(unsure)], sources, _OLDEST_PYTHON))
            suspects = {found: suspects[found] for found in suspects if found not in unsure}

        old_sources = self._old_sources()
        old_paths = _paths(filter(self._may_be_old, suspects)) & old_sources.keys()
        known = set(map(_identity, ty.findings_in([old_paths], old_sources, python)))
        for finding, blames in suspects.items():
            if _identity(finding) not in known:
                yield from blames

    def _blames(self, finding: ty.Finding) -> list[Blame]:
        """Return an error as the fault of each patch that may have caused it."""
        changes, path = self._changes, finding.path
        authors = changes.authors_of(path, range(finding.start[0], finding.end[0] + 1))
        culprits = changes.breakers_in(finding.message)
        is_call = finding.rule in (*ty.CALL_RULES, ty.NOT_CALLABLE_RULE, ty.COROUTINE_RULE)
        may_matter = path in changes.old or culprits or is_call
        if not may_matter or not (source := self._modules.source(path)).parses:
            return []
        place = place_at(source, finding.start, finding.end)
        if authors:
            if finding.rule in ty.IMPORT_RULES and not depends_on_python(finding):
                return []  # `missing_imports` and `foreign_import_fault` judge these.
            place = replace(place, upstream_rows=changes.upstream_rows(path))
            fault = fault_of(finding, place, self._classes)
            return [Blame(min(authors), fault)] if fault else []

        if finding.rule == ty.COROUTINE_RULE:
            culprits |= changes.breakers_in(f"`{ast.unparse(place.node)}`")
        elif is_call and place.call:
            culprits |= changes.breakers_in(f"`{ast.unparse(place.call.func)}`")
        if not culprits and finding.rule not in (*ty.IMPORT_RULES, ty.SYNTAX_RULE):
            # New code may have given a variable a value of another type.
            culprits = changes.authors_of(path, place.function_rows)
        if culprits and (fault := fault_of(finding, place, self._classes)):
            return [Blame(patch, fault, is_in_new_code=False) for patch in sorted(culprits)]
        return []

    def _may_be_old(self, finding: ty.Finding) -> bool:
        """Say whether a file could have an error without the patches. It saves a run of ty."""
        old = self._changes.old.get(finding.path)
        if old is None or finding.rule != ty.ATTRIBUTE_RULE:
            return True
        place = place_at(self._modules.source(finding.path), finding.start, finding.end)
        return getattr(place.node, "attr", "") in old.text

    def _sources(self) -> dict[str, bytes]:
        """Return every source. Those that ty checks are in UTF-8, since it reads nothing else."""
        sources = dict(self._modules.patched_sources)
        for path in self._changes.users:
            sources[path] = self._modules.source(path).text.encode(errors="replace")
        return sources

    def _new_sources(self) -> dict[str, bytes]:
        sources = self._sources()
        fields = fields_that_hide_none(sources)
        for path in self._changes.written:
            text = reworded(self._modules.source(path), self._changes.new_rows(path), fields)
            sources[path] = text.encode(errors="replace")
        return sources

    def _old_sources(self) -> dict[str, bytes]:
        sources = self._sources()
        for path, old in self._changes.old.items():
            sources.pop(path, None)
            if old:
                sources[path] = old.text.encode(errors="replace")
        return sources


def _paths(findings: Iterable[ty.Finding]) -> set[str]:
    return {finding.path for finding in findings}


def _identity(finding: ty.Finding) -> tuple[str, str]:
    """Return what an error keeps when its code moves, even to another method."""
    return finding.path, re.sub(r"Self@\w+", "Self", finding.message)
