"""Judge a call that ty finds wrong."""

import ast
import re
from dataclasses import replace

from patcher.checks.modules import Modules
from patcher.checks.types.classes import Classes
from patcher.checks.types.fault import Fault, fault_at
from patcher.checks.types.place import Place, meanings_of
from patcher.checks.types.ty import Finding
from patcher.syntax.bindings import FUNCTIONS, parameters_of

_VAGUE_TYPE = re.compile(r"`(~.*|object|None|.* [|&] .*)`")
"""Of a value with such a type, ty knows too little to say that it cannot be called."""


def call_fault(finding: Finding, place: Place, classes: Classes) -> Fault | None:
    """Return what it means that a call's arguments do not fit the function that ty sees."""
    call = _call_at(finding, place)
    if call is None:
        return None
    callee = ast.unparse(call.func)
    if _is_only_a_fallback(callee, finding, place):
        return None
    if isinstance(call.func, ast.Attribute) and place.overrules_type_of(call.func.value):
        excuse: str | None = f"`{ast.unparse(call.func.value)}` is given a value of another type"
    elif _is_bound_in_several_places(callee, place, classes.modules):
        excuse = f"`{callee}` is bound in several places"
    else:
        excuse = _excuse_of_callee(finding, callee, classes)
    if excuse is None:
        return None
    reason = finding.message[0].lower() + finding.message[1:]
    return fault_at(place, f"calls `{callee}` wrongly: {reason}", "TypeError", excuse)


def not_callable_fault(finding: Finding, place: Place, classes: Classes) -> Fault | None:
    """Return what it means that ty takes a called value for no function."""
    if place.call is None or _VAGUE_TYPE.search(finding.message.replace(" | None", "")):
        return None
    kind = "".join(re.findall(r"`[^`]+`", finding.message)[:1])
    # An annotation often names a class where it means `type[...]` of it. A method that has
    # become a property is called on an object, and with no arguments.
    is_like_getter = isinstance(place.call.func, ast.Attribute) and not (
        place.call.args or place.call.keywords
    )
    if kind.strip("`").removesuffix(" | None") in classes and not is_like_getter:
        return None
    message = f"calls `{ast.unparse(place.call.func)}`, which is no function but of type {kind}"
    return fault_at(place, message, "TypeError")


def _call_at(finding: Finding, place: Place) -> ast.Call | None:
    """Return the call that a finding is about. It points at that call, or at an argument of it."""
    # The argument that is one too many may be `self`, which is not written.
    is_whole_call = finding.rule == "missing-argument" or "expected 0, got" in finding.message
    if is_whole_call and isinstance(place.node, ast.Call):
        return place.node
    return replace(place, nodes=place.nodes[:-1]).call


def _is_only_a_fallback(callee: str, finding: Finding, place: Place) -> bool:
    """Say whether ty knows only a stand-in for what is called.

    That is `object` where it cannot find a class's constructor, which a decorator or a mixin may
    give. Or it is the default of a `getattr`, as in `getattr(param, "load", default_load)`.
    """
    if re.search(r"`object(\.__init__)?`", finding.message):
        return True
    is_local = callee.isidentifier() and f" {callee} = getattr(" in place.function_text
    return is_local or callee.startswith("getattr(")


def _is_bound_in_several_places(callee: str, place: Place, modules: Modules) -> bool:
    """Say whether a name may stand for several things, here or where it is imported from."""
    first, _, rest = callee.partition(".")
    meanings = place.meanings_of(first)
    if rest and len(meanings) == 1:  # as in `module.function`
        meanings = {f"{meaning}.{rest}" for meaning in meanings}
    elif rest:
        return False
    seen: set[str] = set()
    while len(meanings) == 1 and meanings.isdisjoint(seen):
        seen |= meanings
        module, _, name = meanings.pop().rpartition(".")
        is_patched = module.partition(".")[0] in modules.patched
        path = modules.file_of(module.replace(".", "/")) if is_patched else None
        if path and (source := modules.source(path)).parses:
            meanings = meanings_of(name, source, source.tree)
    return len(meanings) > 1


def _excuse_of_callee(finding: Finding, callee: str, classes: Classes) -> str | None:
    """Return why the value may take the call after all, "" if it cannot, or None if it does."""
    method = re.search(r"`(\w+)\.(\w+)`($|:)", finding.message)
    if not method:
        function = re.search(r"(?:function|class) `(\w+)`($|:)", finding.message)
        name = function[1] if function else callee.rpartition(".")[2]
        if name in classes or (function and classes.modules.defines(name)):
            return ""
        return "the value may be another function than its type says"
    owner, name = method[1], method[2]
    if owner not in classes:
        return "the value may be of another type"
    if callee.startswith("super(") or callee.rpartition(".")[2] in classes:
        return ""
    keyword = ""
    if finding.rule == "unknown-argument":
        keyword = "".join(re.findall(r"`(\w+)`", finding.message)[:1])
    overriding = set()
    for _, node in classes.definitions(classes.subclasses([owner]) - {owner}, f"def {name}("):
        if any(_may_take(member, name, keyword) for member in node.body):
            overriding.add(node.name)
    if not overriding:
        return ""
    if keyword and classes.leaves([owner]) <= classes.subclasses(overriding):
        return None
    return f"{min(overriding)} has a `{name}` of its own"


def _may_take(member: ast.stmt, name: str, keyword: str) -> bool:
    """Say whether a statement of a class defines a method, and with a keyword if one is given."""
    if not isinstance(member, FUNCTIONS) or member.name != name:
        return False
    parameters = [parameter.arg for parameter in parameters_of(member)]
    return not keyword or keyword in parameters or member.args.kwarg is not None
