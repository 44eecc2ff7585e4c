"""Look for one shape of an edit or a need in a source."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from patcher.engine.edits.change import Change, of_text
from patcher.engine.edits.inserting import insertions, is_inserted, lacking_imports
from patcher.engine.edits.replacing import replacement
from patcher.engine.edits.splice import Splice
from patcher.engine.sites.finding import Excerpt, Finding, Fit
from patcher.registry.patch import Binding, Shape
from patcher.syntax.bindings import bindings
from patcher.syntax.match import (
    DEFINITIONS,
    Place,
    Site,
    find,
    find_scope,
    find_text,
    redefinitions,
)
from patcher.syntax.pattern import Pattern
from patcher.syntax.source import Source, unparsable
from patcher.syntax.text import split_lines

_BREAK_IN_BRACKETS = re.compile(r"(?<=[(\[{])\r?\n\s*|\n\s*(?=[)\]}])")


def survey(edit: str, shape: Shape, source: Source | None) -> tuple[Finding, list[Site]]:
    """What the shape finds, and the sites to change if it fits."""
    miss = Finding(edit, shape.file, Fit.MISS, expected=shape.count, shape=shape)
    if source is None:
        return replace(miss, fit=Fit.NO_FILE), []
    by_tree = shape.scope or any(
        not isinstance(anchor, str) for anchor in filter(None, (shape.anchor, *shape.fixed))
    )
    try:
        scopes = find_scope(source, shape.scope) if by_tree else None
    except SyntaxError as error:
        return replace(miss, fit=Fit.UNREADABLE, message=unparsable(source, error)), []
    if scopes == []:
        return replace(miss, fit=Fit.NO_SCOPE), []
    if twice := redefinitions(scopes or ()):
        rows = tuple(node.lineno - 1 for node in twice)
        message = f"{twice[0].name} is defined again, so its first code never runs"
        return replace(miss, rows=rows, found=len(rows), message=message), []

    sites = _sites(shape, source, scopes)
    fit, shown, twins = _judge(edit, shape, source, scopes, sites)
    has_too_many = fit is Fit.MISS and shape.action and len(sites) > (shape.count or 0)
    finding = replace(
        miss,
        fit=fit,
        rows=tuple(source.row(site.start) for site in shown),
        found=len(sites),
        excerpts=tuple(_excerpt(source, site) for site in shown) if has_too_many else (),
        twin=source.row(twins[0].start) if twins else None,
    )
    if fit is Fit.RESULT and lacking_imports(shape.imports, source):
        return replace(finding, fit=Fit.SITES), []
    return finding, sites if fit is Fit.SITES else []


def changes_for(
    edit: str, shape: Shape, source: Source, sites: Sequence[Site], pins: Sequence[int]
) -> list[Change]:
    """`pins` are the rows of the edit's blocks that are in place already."""
    if isinstance(shape.code, str):
        spans = {
            "replace": [(site.start, site.end) for site in sites],
            "before": [(site.start, site.start) for site in sites],
            "after": [(site.end, site.end) for site in sites],
        }
        return [of_text(edit, source, *span, shape.code) for span in spans[shape.action or ""]]
    splices = [_splice(edit, shape, source, site) for site in sites]
    if shape.action == "replace":
        return [change for splice in splices for change in replacement(splice)]
    return insertions(splices, pins)


def _excerpt(source: Source, site: Site) -> Excerpt:
    parent = site.place and site.place.parent
    around = [place.node for place in parent.upwards()] if parent else []
    lines = source.lines[source.row(site.start) : source.row(site.end - 1) + 1]
    return Excerpt(
        ".".join(node.name for node in reversed(around) if isinstance(node, DEFINITIONS)),
        " ".join(_BREAK_IN_BRACKETS.sub("", "".join(lines)).split()),
    )


def _splice(edit: str, shape: Shape, source: Source, site: Site) -> Splice:
    assert isinstance(shape.anchor, Pattern) and isinstance(shape.code, Pattern) and shape.action
    return Splice(edit, source, shape.anchor, site, shape.action, shape.code)


def _search(
    anchor: Pattern | str, source: Source, scopes: list[Place] | None, under: Sequence[Pattern] = ()
) -> list[Site]:
    if isinstance(anchor, str):
        return find_text(source, scopes, anchor)
    return find(source, scopes or (), anchor, under)


def _sites(shape: Shape, source: Source, scopes: list[Place] | None) -> list[Site]:
    anchor, code = shape.anchor, shape.code
    if anchor is None:
        return []
    if isinstance(anchor, Binding):
        bound = [
            node
            for s in scopes or ()
            for node in bindings(source, s.node).places.get(anchor.name, ())
        ]
        return [Site(source.start(node), source.end(node)) for node in bound]
    sites = _search(anchor, source, scopes, shape.under)
    if shape.action == "replace" and isinstance(anchor, Pattern) and isinstance(code, Pattern):
        needs_statement = anchor.kind == "expression" and code.kind == "statements"
        return [site for site in sites if not needs_statement or site.is_whole_statement]
    return sites


def _judge(
    edit: str, shape: Shape, source: Source, scopes: list[Place] | None, sites: list[Site]
) -> tuple[Fit, list[Site], list[Site]]:
    """How the shape fits; the sites or the fix to point at; and other code like its result."""
    if not sites and shape.fixed:
        fixes = [_search(pattern, source, scopes) for pattern in shape.fixed]
        if all(fixes):
            return Fit.FIXED, fixes[-1][:1], []
    counted = len(sites) == shape.count if shape.count is not None else bool(sites)
    if shape.action is None:
        holds = counted if shape.anchor is not None else not shape.fixed
        return Fit.SITES if holds else Fit.MISS, sites, []

    results = _results(edit, shape, source, scopes, sites)
    telling = bool(results) and _is_evidence(shape)
    done = [site for site in sites if telling and any(result.holds(site) for result in results)]
    passes_for_fixed = telling and len(results) == shape.count
    if passes_for_fixed and len(done) == len(sites):
        return Fit.RESULT, results, []
    if counted and not done:
        return Fit.SITES, sites, results if passes_for_fixed else []
    is_deletion = not (shape.code.nodes if isinstance(shape.code, Pattern) else shape.code)
    if not sites and (is_deletion or (results and not telling)):
        return Fit.GONE, [], []
    return Fit.MISS, sites, []


def _results(
    edit: str, shape: Shape, source: Source, scopes: list[Place] | None, sites: list[Site]
) -> list[Site]:
    """Where the edit's own result is already."""
    anchor, code = shape.anchor, shape.code
    if isinstance(anchor, str) and isinstance(code, str):
        result = {"replace": code, "before": code + anchor, "after": anchor + code}
        return find_text(source, scopes, result[shape.action or ""]) if code else []
    assert isinstance(code, Pattern)
    if shape.action != "replace":
        return [site for site in sites if is_inserted(_splice(edit, shape, source, site))]
    return find(source, scopes or (), code, shape.under) if code.nodes else []


def _is_evidence(shape: Shape) -> bool:
    """Whether finding the result says that the edit was made.

    Not if it is as common as a bare name, nor if the anchor has it too, as when code is removed.
    """
    anchor, code = shape.anchor, shape.code
    if shape.action != "replace":
        return True
    if isinstance(anchor, str) and isinstance(code, str):
        return code not in anchor and not code.strip().replace("_", "").isalnum()
    assert isinstance(anchor, Pattern) and isinstance(code, Pattern)
    if code.kind == "expression" and isinstance(code.expression, (ast.Name, ast.Constant)):
        return False
    as_code = Source(shape.file, split_lines(anchor.lead_in + anchor.code + anchor.lead_out + "\n"))
    return not find(as_code, [Place(as_code.tree)], code)
