"""Turn an `[[edit]]` or a `[[need]]` into its shapes, refusing any that could never work."""

import ast
from collections.abc import Collection, Iterator
from typing import Any, get_args

from patcher.errors import did_you_mean
from patcher.registry.patch import Action, Binding, Shape
from patcher.registry.schema import EditTable, NeedTable, PlaceTable
from patcher.syntax.pattern import BadPattern, Pattern, parse_pattern, run_name
from patcher.syntax.text import is_python

_ANCHORS = ("find", "find_text", "binds")
_ACTIONS: tuple[Action, ...] = get_args(Action)
_NOT_A_REGEX = (
    ".\nAn anchor is whole code with `$X` for holes, such as `def f($$$):`, and no regex. "
    "For exact text use `find_text`"
)


class BadKey(ValueError):
    """A problem with one key; the message starts with the key."""


def shapes_of(
    table: EditTable | NeedTable, key: str, parameters: Collection[str]
) -> Iterator[Shape]:
    """One shape for each variant and candidate file. `key` names the table in errors."""
    is_edit = isinstance(table, EditTable)
    if not table.variant:
        yield from _Keys(_given(table), key, parameters).shapes(is_edit, None)
    for index, variant in enumerate(table.variant):
        own, shared = _given(variant), _given(table)
        needs_no_change = "fixed" in own and not own.keys() & {*_ANCHORS, *_ACTIONS}
        for group in (_ANCHORS, _ACTIONS):
            if needs_no_change or own.keys() & set(group):
                shared = {name: value for name, value in shared.items() if name not in group}
        keys = _Keys(shared | own, f"{key}.variant[{index + 1}]", parameters)
        yield from keys.shapes(is_edit and not needs_no_change, index)


def _given(table: PlaceTable) -> dict[str, Any]:
    return {name: getattr(table, name) for name in table.model_fields_set}


class _Keys:
    """The keys of one variant, with those that it inherits."""

    def __init__(self, given: dict[str, Any], key: str, parameters: Collection[str]) -> None:
        self.given, self.key, self.parameters = given, key, parameters

    def shapes(self, changes: bool, variant: int | None) -> Iterator[Shape]:
        given = self.given
        if not given.get("file"):
            raise BadKey(f"{self.key}.file: this key is required")
        anchor_key = self.one_of(_ANCHORS[:2] if changes else _ANCHORS, required=changes)
        action = self.one_of(_ACTIONS, required=changes)
        all_python = all(map(is_python, given["file"]))
        for name in ("find", "binds", "scope", "under", "imports"):
            if given.get(name) and not all_python:
                raise BadKey(f"{self.key}.{name}: only for Python files; use `find_text` alone")
        if anchor_key != "find" and given.get("under"):
            raise BadKey(f"{self.key}.under: goes with `find`")

        anchor, code = given.get(anchor_key), given.get(action)
        fixed = tuple(given.get("fixed", ()))
        if action == "replace" and anchor == code:
            raise BadKey(f"{self.key}.replace: it is the anchor itself, and changes nothing")
        if anchor_key == "find":
            anchor = self.anchor("find", given["find"])
            code = self.new_code(anchor, action) if action else None
        if anchor_key == "binds":
            anchor = Binding(given["binds"])
        if all_python and anchor_key != "find_text":
            fixed = tuple(self.anchor("fixed", text) for text in fixed)
        under = tuple(map(self.header, given.get("under", ())))
        imports = tuple(map(self.import_statement, given.get("imports", ())))
        for file in dict.fromkeys(given["file"]):
            yield Shape(
                file=file,
                scope=given.get("scope", ""),
                anchor=anchor,
                action=action or None,
                code=code,
                count=given.get("count", 1 if changes else None),
                under=under,
                imports=imports,
                fixed=fixed,
                variant=variant,
            )

    def one_of(self, names: tuple[str, ...], required: bool) -> Any:
        found = [name for name in names if name in self.given]
        if len(found) > 1 or (required and not found):
            listed = ", ".join(f"`{name}`" for name in names)
            raise BadKey(f"{self.key}: give exactly one of {listed}")
        return found[0] if found else ""

    def pattern(self, name: str, text: str) -> Pattern:
        try:
            pattern = parse_pattern(text)
        except BadPattern as error:
            hint = _NOT_A_REGEX if name == "find" and "not valid" in str(error) else ""
            raise BadKey(f"{self.key}.{name}: {error}{hint}") from None
        for unknown in sorted(pattern.parameters.difference(self.parameters)):
            hint = did_you_mean(unknown, self.parameters) or " Holes are upper-case."
            raise BadKey(f"{self.key}.{name}: `${unknown}` is not a parameter.{hint}")
        return pattern

    def anchor(self, name: str, text: str) -> Pattern:
        pattern = self.pattern(name, text)
        if not pattern.nodes:
            problem = "holds no code; match a comment with `find_text`"
        elif pattern.kind == "clause":
            problem = "match a clause by its header alone, as in `elif x:`"
        elif run_name(pattern.nodes[0]) or run_name(pattern.nodes[-1]):
            problem = "`$$$` cannot open or close an anchor"
        else:
            return pattern
        raise BadKey(f"{self.key}.{name}: {problem}")

    def new_code(self, anchor: Pattern, action: Action) -> Pattern:
        code = self.pattern(action, self.given[action])
        unbound = sorted(code.holes - (anchor.holes - {"$_", "$$$"}))
        if unbound:
            problem = f"`{unbound[0]}` is not bound by `find`"
        elif (
            action == "replace"
            and (code.kind, code.keyword) != ("header", anchor.keyword)
            and (anchor.kind == "header" or code.kind == "header")
        ):
            problem = "a header replaces a header of the same kind"
        elif action != "replace" and (code.kind == "header" or not code.nodes):
            problem = "expected whole statements"
        elif code.kind == "clause" and (action, anchor.keyword) not in (
            ("after", "if"),
            ("after", "elif"),
            ("before", "elif"),
        ):
            problem = f"`{code.keyword}` goes after an `if` or `elif` header, or before an `elif`"
        elif action == "before" and anchor.keyword in ("elif", "except") and code.kind != "clause":
            problem = f"no statement can stand before an `{anchor.keyword}`"
        else:
            return code
        raise BadKey(f"{self.key}.{action}: {problem}")

    def header(self, text: str) -> Pattern:
        pattern = self.pattern("under", text.strip().removesuffix(":") + ":")
        if pattern.kind != "header":
            raise BadKey(f"{self.key}.under: expected a header such as `if x:`")
        return pattern

    def import_statement(self, text: str) -> Pattern:
        pattern = self.pattern("imports", text)
        if pattern.holes or [type(n) for n in pattern.nodes] not in (
            [ast.Import],
            [ast.ImportFrom],
        ):
            raise BadKey(f"{self.key}.imports: expected one import statement, got {text!r}")
        return pattern
