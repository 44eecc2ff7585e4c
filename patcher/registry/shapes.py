"""Turn an `[[edit]]` or a `[[need]]` into its shapes, and refuse any that could never work."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, get_args

from patcher.errors import did_you_mean
from patcher.registry.patch import (
    Action,
    Anchor,
    AppendEdit,
    Binding,
    FixedShape,
    NeedShape,
    PatternEdit,
    Shape,
    TextEdit,
)
from patcher.registry.schema import EditTable, NeedTable, PlaceTable
from patcher.syntax.pattern import BadPattern, NotPython, Pattern, parse_pattern, spread_name
from patcher.syntax.text import is_python

_ANCHORS = ("find", "find_text", "binds")
_ACTIONS: tuple[Action, ...] = get_args(Action)
_PLACES_FOR_A_CLAUSE = (("after", "if"), ("after", "elif"), ("before", "elif"))
_NOT_A_REGEX = (
    ".\nAn anchor is whole code with `$X` for holes, such as `def f($$$):`, and no regex. "
    "For exact text use `find_text`"
)


class BadKey(ValueError):
    """One key has a bad value. The message starts with the key."""


def shapes_of(
    table: EditTable | NeedTable, key: str, parameters: Collection[str]
) -> Iterator[Shape]:
    """Yield a shape for each variant and each of its files. `key` names the table in errors."""
    for index, variant in _variants(table, key, parameters):
        variant.check_files()
        if isinstance(table, NeedTable):
            shape = variant.need()
        elif variant.needs_no_change:
            shape = variant.fixed_shape()
        else:
            shape = variant.edit()
        for file in dict.fromkeys(variant.keys["file"]):
            yield replace(shape, file=file, variant=index)


def _given(table: PlaceTable) -> dict[str, Any]:
    return {name: getattr(table, name) for name in table.model_fields_set}


def _variants(
    table: EditTable | NeedTable, key: str, parameters: Collection[str]
) -> Iterator[tuple[int | None, "_Variant"]]:
    if not table.variant:
        yield None, _Variant(_given(table), key, parameters)
    for index, variant in enumerate(table.variant):
        own, inherited = _given(variant), _given(table)
        needs_no_change = "fixed" in own and own.keys().isdisjoint([*_ANCHORS, *_ACTIONS])
        # A variant's own anchor, of whatever kind, takes the place of the table's. So for actions.
        for group in (_ANCHORS, _ACTIONS):
            if needs_no_change or not own.keys().isdisjoint(group):
                inherited = {name: value for name, value in inherited.items() if name not in group}
        if "append" in own:
            inherited = {
                n: value for n, value in inherited.items() if n not in (*_ANCHORS, "under")
            }
        name = f"{key}.variant[{index + 1}]"
        yield index, _Variant(inherited | own, name, parameters, needs_no_change)


@dataclass(frozen=True)
class _Variant:
    """The keys of one variant, with those that it inherits."""

    keys: dict[str, Any]
    name: str
    parameters: Collection[str]
    needs_no_change: bool = False

    @property
    def is_in_python(self) -> bool:
        return all(map(is_python, self.keys["file"]))

    def check_files(self) -> None:
        if not self.keys.get("file"):
            raise self._bad("file", "this key is required")
        for key in ("find", "binds", "scope", "under", "imports"):
            if self.keys.get(key) and not self.is_in_python:
                raise self._bad(key, "only for Python files; use `find_text` alone")
        if self.keys.get("under") and "find" not in self.keys:
            raise self._bad("under", "goes with `find`")

    def need(self) -> Shape:
        anchor: Anchor | None = self.keys.get("find_text")
        key = self._one_of(_ANCHORS, required=False)
        if key == "find":
            anchor = self._anchor("find", self.keys["find"])
        elif key == "binds":
            anchor = Binding(self.keys["binds"])
        return NeedShape(anchor=anchor, **self._common(default_count=None))

    def fixed_shape(self) -> Shape:
        return FixedShape(**self._common(default_count=None))

    def edit(self) -> Shape:
        common = self._common(default_count=1)
        common["imports"] = tuple(map(self._import, self.keys.get("imports", ())))
        if "append" in self.keys:
            return AppendEdit(code=self._appended_code(), **common)
        key = self._one_of(("find", "find_text"), required=True)
        action = self._one_of(_ACTIONS, required=True)
        if action == "replace" and self.keys[key] == self.keys[action]:
            raise self._bad("replace", "it is the anchor itself, and changes nothing")
        if key == "find_text":
            return TextEdit(anchor=self.keys[key], action=action, code=self.keys[action], **common)
        anchor = self._anchor("find", self.keys["find"])
        code = self._pattern(action, self.keys[action])
        if fault := _fault_of_new_code(anchor, action, code):
            raise self._bad(action, fault)
        return PatternEdit(anchor=anchor, action=action, code=code, **common)

    def _appended_code(self) -> Pattern | str:
        self._one_of(_ACTIONS, required=True)
        for key in ("find", "find_text"):
            if key in self.keys:
                raise self._bad(key, "`append` takes no anchor; remove it, or use `after`")
        if not self.is_in_python:
            return str(self.keys["append"])
        code = self._pattern("append", self.keys["append"])
        if code.holes:
            raise self._bad("append", f"`{min(code.holes)}` is bound by no anchor")
        if code.kind in ("header", "clause") or not code.nodes:
            raise self._bad("append", "expected whole statements")
        return code

    def _common(self, default_count: int | None) -> dict[str, Any]:
        """Return the fields that every kind of shape has."""
        fixed = tuple(self.keys.get("fixed", ()))
        if self.is_in_python and "find_text" not in self.keys:
            fixed = tuple(self._anchor("fixed", text) for text in fixed)
        count = self.keys.get("count", default_count)
        return {
            "file": self.keys["file"][0],
            "scope": self.keys.get("scope", ""),
            "count": None if count == "all" else count,
            "under": tuple(map(self._header, self.keys.get("under", ()))),
            "fixed": fixed,
        }

    def _bad(self, key: str, fault: str) -> BadKey:
        return BadKey(f"{self.name}.{key}: {fault}")

    def _one_of(self, choices: tuple[str, ...], required: bool) -> Any:
        found = [key for key in choices if key in self.keys]
        if len(found) > 1 or (required and not found):
            listed = ", ".join(f"`{key}`" for key in choices)
            raise BadKey(f"{self.name}: give exactly one of {listed}")
        return next(iter(found), None)

    def _pattern(self, key: str, text: str) -> Pattern:
        try:
            pattern = parse_pattern(text)
        except NotPython as error:
            raise self._bad(key, f"{error}{_NOT_A_REGEX if key == 'find' else ''}") from None
        except BadPattern as error:
            raise self._bad(key, str(error)) from None
        for unknown in sorted(pattern.parameters.difference(self.parameters)):
            hint = did_you_mean(unknown, self.parameters) or " Holes are upper-case."
            raise self._bad(key, f"`${unknown}` is not a parameter.{hint}")
        return pattern

    def _anchor(self, key: str, text: str) -> Pattern:
        pattern = self._pattern(key, text)
        if not pattern.nodes:
            raise self._bad(key, "holds no code; match a comment with `find_text`")
        if pattern.kind == "clause":
            raise self._bad(key, "match a clause by its header alone, as in `elif x:`")
        if spread_name(pattern.nodes[0]) or spread_name(pattern.nodes[-1]):
            raise self._bad(key, "`$$$` cannot open or close an anchor")
        return pattern

    def _header(self, text: str) -> Pattern:
        pattern = self._pattern("under", text.strip().removesuffix(":") + ":")
        if pattern.kind != "header":
            raise self._bad("under", "expected a header such as `if x:`")
        return pattern

    def _import(self, text: str) -> Pattern:
        pattern = self._pattern("imports", text)
        nodes = pattern.nodes
        if (
            pattern.holes
            or len(nodes) != 1
            or not isinstance(nodes[0], (ast.Import, ast.ImportFrom))
        ):
            raise self._bad("imports", f"expected one import statement, got {text!r}")
        return pattern


def _fault_of_new_code(anchor: Pattern, action: Action, code: Pattern) -> str:
    """Say why new code could stand at no site of its anchor, or return ""."""
    if unbound := sorted(code.holes - (anchor.holes - {"$_", "$$$"})):
        return f"`{unbound[0]}` is not bound by `find`"
    has_header = "header" in (anchor.kind, code.kind)
    is_same_header = (code.kind, code.keyword) == ("header", anchor.keyword)
    if action == "replace" and has_header and not is_same_header:
        return "a header replaces a header of the same kind"
    if action != "replace" and (code.kind == "header" or not code.nodes):
        return "expected whole statements"
    if code.kind == "clause" and (action, anchor.keyword) not in _PLACES_FOR_A_CLAUSE:
        return f"`{code.keyword}` goes after an `if` or `elif` header, or before an `elif`"
    if action == "before" and anchor.keyword in ("elif", "except") and code.kind != "clause":
        return f"no statement can stand before an `{anchor.keyword}`"
    return ""
