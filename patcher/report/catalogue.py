"""The reports of `list` and `show`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from patcher.registry.patch import Binding, Edit, EditShape, Patch, Shape
from patcher.report.console import Line, Prose, show
from patcher.report.machine import Json, print_json
from patcher.report.setup import Setup
from patcher.syntax.pattern import Pattern


def print_list(setup: Setup, *, as_json: bool) -> None:
    """Print the ID and the summary of every patch."""
    patches = list(setup.registry.patches.values())
    if as_json:
        _print_json(patches, setup)
        return
    show([*setup.lines(), ""])
    for patch in patches:
        show(_summary_lines(patch))


def print_patch(patch: Patch, setup: Setup, *, as_json: bool) -> None:
    """Print all that there is to say of one patch."""
    if as_json:
        _print_json([patch], setup)
        return
    documentation = patch.path
    readme = patch.path.with_name("README.md")
    if patch.path.suffix == ".toml" and readme.is_file():
        documentation = readme
    show([*setup.lines(), "", *_summary_lines(patch), f"  {documentation}"])
    for title, lines in _sections(patch).items():
        if lines:
            show(["", [(title, "bold")], *lines])


def _summary_lines(patch: Patch) -> Iterator[Line]:
    required = [name for name, parameter in patch.parameters.items() if parameter.default is None]
    if required:
        label = f"needs {', '.join(required)}"
    elif patch.opt_in:
        label = "opt-in"
    else:
        label = "default"
    if not patch.built_in:
        label += ", yours"
    yield [(patch.id, "bold"), (f"  ({label})", "dim")]
    if patch.summary:
        yield _paragraph(patch.summary, "  ")


def _sections(patch: Patch) -> dict[str, list[Line]]:
    """Return the lines of `show` by title, in their order."""
    sections: dict[str, list[Line]] = defaultdict(list)
    for name, parameter in patch.parameters.items():
        facts = [parameter.help, parameter.rule]
        if parameter.default is not None:
            facts.append(f"default {parameter.default!r}")
        sections["Parameters"] += _entry(name, *facts)
    for name, effect in patch.variables.items():
        sections["Variables"] += _entry(name, effect)
    for edit in patch.edits:
        for shape in edit.shapes:
            sections["Sites"] += _shape_lines(edit, shape)
    for file in _files(patch):
        sections["Files"].append(f"  {file}")
    for need in patch.needs:
        sections["Needs"].append(_paragraph(need.why or need.shapes[0].file, "  ", hang=2))
    for tripwire in patch.tripwires:
        sections["Tripwires"] += _entry(tripwire.text, tripwire.why)
    relations = {
        "requires": patch.requires,
        "follows": patch.follows - patch.requires,
        "conflicts with": patch.conflicts,
    }
    for relation, ids in relations.items():
        if ids:
            sections["Order"].append(f"  {relation} {', '.join(sorted(ids))}")
    if patch.unaffected:
        sections["Unaffected"].append(f"  {patch.unaffected}")
    if patch.merged:
        sections["Merged"].append(f"  {patch.merged}")
    if patch.origin:
        sections["Origin"].append(f"  {patch.origin}")
    return sections


def _print_json(patches: Sequence[Patch], setup: Setup) -> None:
    print_json({"ok": True, "patches": list(map(_patch_json, patches))} | setup.as_json())


def _patch_json(patch: Patch) -> Json:
    parameters = {}
    for name, parameter in patch.parameters.items():
        keys = vars(parameter)
        parameters[name] = {key: value for key, value in keys.items() if value is not None}
    sites = []
    for edit in patch.edits:
        for shape in edit.shapes:
            site = {
                "edit": edit.name,
                "file": shape.file,
                "scope": shape.scope,
                "find": _text(shape.anchor),
                "expected": shape.count,
            }
            sites.append(site)
    return {
        "id": patch.id,
        "summary": patch.summary,
        "path": str(patch.path),
        "built_in": patch.built_in,
        "opt_in": patch.opt_in,
        "unaffected": patch.unaffected or None,
        "merged": patch.merged or None,
        "origin": patch.origin or None,
        "parameters": parameters,
        "variables": dict(patch.variables),
        "sites": sites,
        "files": _files(patch),
    }


def _files(patch: Patch) -> list[str]:
    files = [part.file for part in patch.files + patch.diffs]
    return files + [f"{name} (helper)" for name in patch.helpers]


def _paragraph(text: str, margin: str, hang: int = 0) -> Line:
    return [margin, Prose(" ".join(text.split()), hang=hang)]


def _entry(name: str, *facts: str) -> Iterator[Line]:
    yield f"  {name}"
    if any(facts):
        yield _paragraph("; ".join(filter(None, facts)), "    ")


def _text(code: Pattern | Binding | str | None) -> str | None:
    """Return an anchor or new code as the patch spells it."""
    if isinstance(code, Pattern):
        return code.text
    if isinstance(code, Binding):
        return code.name
    return code


def _shape_lines(edit: Edit, shape: Shape) -> Iterator[str]:
    title = f"  {edit.name}: {shape.file}"
    if edit.optional:
        title += " (optional)"
    yield title
    yield from _labelled("in", shape.scope)
    yield from _labelled("find", _text(shape.anchor))
    if isinstance(shape, EditShape):
        yield from _labelled(shape.action, _text(shape.code))
    for fix in shape.fixed:
        yield from _labelled("fixed", _text(fix))


def _labelled(label: str, code: str | None) -> Iterator[str]:
    """Yield the lines of some code, with a label in front of the first."""
    if not code:
        return
    for line in code.split("\n"):
        yield f"    {label:8}{line}".rstrip()
        label = ""
