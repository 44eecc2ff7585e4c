"""Match one shape of an edit or a need in a source, and turn its sites into changes."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from patcher.engine.change import Change, NewCode, change_text
from patcher.engine.insertion import appended, insertions, is_inserted, lacking_imports
from patcher.engine.outcome import Fit, Match
from patcher.engine.replacement import replacement
from patcher.registry.patch import (
    Anchor,
    AppendEdit,
    Binding,
    EditShape,
    PatternEdit,
    Shape,
    TextEdit,
)
from patcher.syntax.bindings import bindings
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import Place, Site, find, find_scope, find_text, redefinition, split_name
from patcher.syntax.source import Source, unparsable
from patcher.syntax.text import split_lines

_BREAK_IN_BRACKETS = re.compile(r"(?<=[(\[{])\r?\n\s*|\n\s*(?=[)\]}])")


def match_shape(name: str, shape: Shape, source: Source | None) -> Match:
    """Return what a shape finds in a source. `name` is what reports call its edit."""
    miss = Match(name, shape.file, Fit.MISS, expected=shape.count, shape=shape)
    if source is None:
        return replace(miss, fit=Fit.NO_FILE)
    try:
        scopes = find_scope(source, shape.scope) if shape.needs_tree else None
    except SyntaxError as error:
        return replace(miss, fit=Fit.UNREADABLE, message=unparsable(source, error))
    if scopes == []:
        return replace(miss, fit=Fit.NO_SCOPE)
    for scope in scopes or ():
        if twice := redefinition(source, scope):
            rows = tuple(node.lineno - 1 for node in twice)
            message = f"{twice[0].name} is defined again, so its first code never runs"
            return replace(miss, rows=rows, found=len(rows), message=message)

    sites = _anchor_sites(shape, source, scopes)
    miss = replace(miss, rows=_rows(source, sites), found=len(sites))
    if shape.fixed and not sites:
        fixes = [_search(fix, source, scopes) for fix in shape.fixed]
        if all(fixes):
            return replace(miss, fit=Fit.FIXED, rows=_rows(source, fixes[-1][:1]))
    if isinstance(shape, AppendEdit):
        return _match_append(miss, shape, source, scopes)
    if isinstance(shape, EditShape):
        return _match_edit(miss, shape, source, scopes, sites)
    # What is left is a need, or a variant that has only `fixed` and has not found it.
    holds = not shape.fixed and (shape.anchor is None or shape.allows(len(sites)))
    if not holds:
        return miss
    return replace(miss, fit=Fit.SITES, quoted=_all_rows(source, sites))


def changes_for(match: Match, source: Source, pins: Sequence[int] = ()) -> list[Change]:
    """Return the changes at a match's sites. `pins` are the rows of its blocks in place."""
    shape = match.shape
    if isinstance(shape, TextEdit):
        return [_text_change(match.edit, shape, source, site) for site in match.sites]
    if isinstance(shape, AppendEdit):
        return appended(match.edit, shape, source, match.sites, pins)
    if not isinstance(shape, PatternEdit):
        return []
    at_sites = [NewCode(match.edit, shape, source, site) for site in match.sites]
    if shape.action != "replace":
        return insertions(at_sites, pins)
    changes = []
    for new in at_sites:
        changes += replacement(new)
    return changes


def _text_change(name: str, shape: TextEdit, source: Source, site: Site) -> Change:
    start = site.end if shape.action == "after" else site.start
    end = site.start if shape.action == "before" else site.end
    return change_text(name, source, start, end, shape.code)


def _rows(source: Source, sites: Sequence[Site]) -> tuple[int, ...]:
    return tuple(source.row(site.start) for site in sites)


def _all_rows(source: Source, sites: Sequence[Site]) -> list[int]:
    rows: list[int] = []
    for site in sites:
        rows += range(source.row(site.start), source.row(site.end - 1) + 1)
    return rows


def _search(
    anchor: Anchor, source: Source, scopes: list[Place] | None, under: Sequence[Pattern] = ()
) -> list[Site]:
    if isinstance(anchor, str):
        return find_text(source, scopes, anchor)
    if not isinstance(anchor, Binding):
        return find(source, scopes or (), anchor, under)
    sites = []
    for scope in scopes or ():
        for node in bindings(source, scope.node).places.get(anchor.name, ()):
            sites.append(Site(source.start(node), source.end(node)))
    return sites


def _anchor_sites(shape: Shape, source: Source, scopes: list[Place] | None) -> list[Site]:
    if shape.anchor is None:
        return []
    sites = _search(shape.anchor, source, scopes, shape.under)
    if isinstance(shape, PatternEdit) and shape.replaces_expression_by_statements:
        return [site for site in sites if site.is_whole_statement]
    return sites


def _match_edit(
    miss: Match, shape: EditShape, source: Source, scopes: list[Place] | None, sites: list[Site]
) -> Match:
    """Decide whether an edit is still to be made, has been made upstream, or has missed."""
    results = _results(miss.edit, shape, source, scopes, sites)
    evidence = results if results and _result_is_evidence(shape) else []
    done = [site for site in sites if any(result.holds(site) for result in evidence)]
    passes_for_fixed = bool(evidence) and shape.allows(len(evidence))

    if passes_for_fixed and len(done) == len(sites):
        # If only its imports are lacking, the edit has those left to add.
        fit = Fit.SITES if lacking_imports(shape.imports, source) else Fit.RESULT
        covered = _all_rows(source, evidence)
        if isinstance(shape, PatternEdit) and shape.action != "replace":
            covered += _all_rows(source, _search(shape.code, source, scopes))
        return replace(miss, fit=fit, rows=_rows(source, evidence), covered=covered)
    to_change = [site for site in sites if site not in done]
    if shape.allows(len(to_change)) and (not done or shape.count is None):
        twin = source.row(evidence[0].start) if passes_for_fixed and not done else None
        return replace(_with_sites(miss, source, to_change), twin=twin)
    if not sites and (shape.deletes or (results and not evidence)):
        return replace(miss, fit=Fit.GONE)
    if len(sites) > (shape.count or 0):
        return replace(miss, excerpts=tuple(_excerpt(source, site) for site in sites))
    return miss


def _match_append(
    miss: Match, shape: AppendEdit, source: Source, scopes: list[Place] | None
) -> Match:
    """An `append` has one site for each definition of its scope, at the end of it."""
    results = _search(shape.code, source, scopes)
    ends = [Site(len(source.text), len(source.text))]
    if scopes:
        results = [site for site in results if _is_directly_in(site, scopes)]
        ends = [_end_of(source, scope) for scope in scopes]
    elif isinstance(shape.code, str):
        results = [site for site in results if _is_whole_lines(site, source)]
    if results:
        fit = Fit.SITES if lacking_imports(shape.imports, source) else Fit.RESULT
        return replace(
            miss, fit=fit, rows=_rows(source, results[:1]), covered=_all_rows(source, results)
        )
    if not shape.allows(len(ends)):
        return replace(miss, rows=_rows(source, ends), found=len(ends))
    return replace(
        miss, fit=Fit.SITES, rows=_rows(source, ends), found=len(ends), sites=tuple(ends)
    )


def _end_of(source: Source, scope: Place) -> Site:
    _, end = source.extent(scope.node)
    last = max(end - 1, 0)
    return Site(last, last, scope)


def _is_whole_lines(site: Site, source: Source) -> bool:
    """Say whether a site of exact text has its lines to itself, but for white space."""
    rest = source.text[site.end : source.starts[source.row(site.end - 1) + 1]]
    opens_line = source.opens_line(site.start) or source.text[site.start] in "\r\n"
    return opens_line and not rest.strip()


def _is_directly_in(site: Site, scopes: list[Place]) -> bool:
    """Say whether a site is made of statements of a scope's own body."""
    assert site.place
    statement = site.place.parent if site.is_whole_statement else site.place
    owner = statement and statement.parent
    return bool(owner and any(owner.node is scope.node for scope in scopes))


def _with_sites(match: Match, source: Source, sites: list[Site]) -> Match:
    match = replace(match, fit=Fit.SITES, rows=_rows(source, sites), found=len(sites))
    covered = _all_rows(source, sites)
    split_names = (split_name(source, site) for site in sites if not site.place)
    split = next(filter(None, split_names), "")
    return replace(match, sites=tuple(sites), quoted=covered, covered=covered, splits_name=split)


def _results(
    name: str, shape: EditShape, source: Source, scopes: list[Place] | None, sites: list[Site]
) -> list[Site]:
    """Return the places where the edit's own result stands already."""
    if shape.deletes:
        return []
    if isinstance(shape, TextEdit):
        return find_text(source, scopes, shape.result)
    if isinstance(shape, PatternEdit) and shape.action != "replace":
        return [site for site in sites if is_inserted(NewCode(name, shape, source, site))]
    return _search(shape.code, source, scopes, shape.under)


def _result_is_evidence(shape: EditShape) -> bool:
    """Say whether finding an edit's result shows that the edit was made.

    It does not if the result is as common as a bare name, or is a part of the anchor.
    """
    if shape.action != "replace":
        return True
    if isinstance(shape, TextEdit):
        is_bare_word = shape.code.strip().replace("_", "").isalnum()
        return shape.code not in shape.anchor and not is_bare_word
    assert isinstance(shape, PatternEdit)
    anchor, code = shape.anchor, shape.code
    if code.kind == "expression" and isinstance(code.expression, (ast.Name, ast.Constant)):
        return False
    quoted = Source(shape.file, split_lines(anchor.lead_in + anchor.code + anchor.lead_out + "\n"))
    return not find(quoted, [Place(quoted.tree)], code)


def _excerpt(source: Source, site: Site) -> tuple[str, str]:
    """Return the scope of a site, and its code on one line."""
    scope = site.place.scope if site.place else ""
    lines = source.lines[source.row(site.start) : source.row(site.end - 1) + 1]
    return scope, " ".join(_BREAK_IN_BRACKETS.sub("", "".join(lines)).split())
