"""The registry as `list` and `show` present it."""

import textwrap
from collections.abc import Iterator
from typing import Any

from patcher.registry.patch import Binding, Patch, Shape
from patcher.report.console import Line
from patcher.syntax.pattern import Pattern

_WIDTH = 80


def when_selected(patch: Patch) -> str:
    required = [name for name, parameter in patch.parameters.items() if parameter.default is None]
    return f"needs {', '.join(required)}" if required else "opt-in" if patch.opt_in else "default"


def list_lines(patches: list[Patch]) -> Iterator[Line]:
    for patch in patches:
        yield [
            (patch.id, "bold"),
            (f"  ({when_selected(patch)}{'' if patch.built_in else ', yours'})", "dim"),
        ]
        yield from _prose(patch.summary, "  ")


def show_lines(patch: Patch) -> Iterator[Line]:
    yield from list_lines([patch])
    readme = patch.path.with_name("README.md")
    yield f"  {readme if patch.path.suffix == '.toml' and readme.is_file() else patch.path}"
    relations = {
        "requires": patch.requires,
        "follows": patch.follows - patch.requires,
        "conflicts with": patch.conflicts,
    }
    sections = {
        "Parameters": [
            line
            for name, p in patch.parameters.items()
            for line in _entry(
                name, p.help, p.rule, "" if p.default is None else f"default {p.default!r}"
            )
        ],
        "Variables": [
            line for name, effect in patch.variables.items() for line in _entry(name, effect)
        ],
        "Sites": [
            line
            for edit in patch.edits
            for shape in edit.shapes
            for line in _shape(edit.name, shape)
        ],
        "Files": [f"  {file}" for file in _files(patch)],
        "Needs": [
            line
            for need in patch.needs
            for line in _prose(need.why or need.shapes[0].file, "  ", "    ")
        ],
        "Tripwires": [line for t in patch.tripwires for line in _entry(t.text, t.why)],
        "Order": [f"  {how} {', '.join(sorted(ids))}" for how, ids in relations.items() if ids],
        "Unaffected": [f"  {patch.unaffected}"] if patch.unaffected else [],
    }
    for title, lines in sections.items():
        if lines:
            yield ""
            yield [(title, "bold")]
            yield from lines


def patch_json(patch: Patch) -> dict[str, Any]:
    return {
        "id": patch.id,
        "summary": patch.summary,
        "path": str(patch.path),
        "built_in": patch.built_in,
        "opt_in": patch.opt_in,
        "unaffected": patch.unaffected or None,
        "parameters": {
            name: {key: value for key, value in vars(p).items() if value is not None}
            for name, p in patch.parameters.items()
        },
        "variables": dict(patch.variables),
        "sites": [
            {
                "edit": edit.name,
                "file": s.file,
                "scope": s.scope,
                "find": _text(s.anchor),
                "expected": s.count,
            }
            for edit in patch.edits
            for s in edit.shapes
        ],
        "files": _files(patch),
    }


def _files(patch: Patch) -> list[str]:
    helpers = (f"{name} (helper)" for name in patch.helpers)
    return [*(whole.file for whole in patch.files), *(diff.file for diff in patch.diffs), *helpers]


def _prose(text: str, first: str, rest: str | None = None) -> list[str]:
    wrapper = textwrap.TextWrapper(
        _WIDTH, first, rest or first, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.wrap(text)


def _entry(name: str, *facts: str) -> list[str]:
    return [f"  {name}", *_prose("; ".join(filter(None, facts)), "    ")]


def _text(anchor: Pattern | Binding | str | None) -> str | None:
    return (
        anchor.text
        if isinstance(anchor, Pattern)
        else anchor.name
        if isinstance(anchor, Binding)
        else anchor
    )


def _shape(edit: str, shape: Shape) -> Iterator[str]:
    yield f"  {edit}: {shape.file}"
    codes = [("in", shape.scope), ("find", _text(shape.anchor)), (shape.action, _text(shape.code))]
    for label, code in (*codes, *(("fixed", _text(fix)) for fix in shape.fixed)):
        for number, line in enumerate(code.split("\n") if code else ()):
            yield f"    {'' if number else label:8}{line}".rstrip()
