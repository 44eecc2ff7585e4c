"""Decide what each kind of error that ty reports means at run time."""

import ast
import sys

from patcher.checks.types import ty
from patcher.checks.types.attributes import (
    attribute_fault,
    field_fault,
    is_only_assigned,
    module_fault,
    read_at,
    receiver_in,
)
from patcher.checks.types.calls import call_fault, not_callable_fault
from patcher.checks.types.classes import Classes
from patcher.checks.types.fault import Fault, fault_at
from patcher.checks.types.place import Place
from patcher.syntax.bindings import imported_module
from patcher.syntax.reads import LATER_BUILTINS

_IN_SOME_PYTHONS = """
    aifc annotationlib asynchat asyncore audioop cgi cgitb chunk compression crypt imghdr imp
    lib2to3 mailcap nis nntplib ossaudiodev pipes smtpd sndhdr spwd sunau telnetlib tomllib uu
    xdrlib
"""
_STANDARD_MODULES = {*sys.stdlib_module_names, *_IN_SOME_PYTHONS.split()}
"""The target's Python may be newer or older than the one that runs this."""
_NOT_IN_PYTHON = "which the target's Python does not have"


def fault_of(finding: ty.Finding, place: Place, classes: Classes) -> Fault | None:
    """Return what a finding means at run time, or None if it means nothing."""
    if finding.rule in ty.IMPORT_RULES:
        return _import_fault(place, classes)
    if finding.rule in ty.CALL_RULES:
        return call_fault(finding, place, classes)
    if finding.rule == ty.NOT_CALLABLE_RULE:
        return not_callable_fault(finding, place, classes)
    if finding.rule == ty.ATTRIBUTE_RULE and finding.message.startswith("Module "):
        return _module_fault(finding, place, classes)
    if finding.rule == ty.ATTRIBUTE_RULE and is_only_assigned(place):
        return field_fault(place, finding.message, classes)
    if finding.rule == ty.ATTRIBUTE_RULE:
        return attribute_fault(place, finding.message, classes)
    if finding.rule == ty.ASSIGNMENT_RULE and "read-only" in finding.message:
        message = f"assigns to `{ast.unparse(place.node)}`, which is read-only"
        return fault_at(place, message, "AttributeError")
    if finding.rule == ty.COROUTINE_RULE:
        return _coroutine_fault(place)
    if finding.rule == ty.CONDITION_RULE and finding.message.startswith(("Method ", "Function ")):
        return fault_at(place, f"tests `{ast.unparse(place.node)}` without calling it", "")
    if finding.rule == ty.NAME_RULE and (name := ast.unparse(place.node)) in LATER_BUILTINS:
        return fault_at(place, f"reads `{name}`, {_NOT_IN_PYTHON}", "NameError")
    if finding.rule == ty.FIELD_ORDER_RULE:
        return fault_at(place, "has a field without a default below one with", "TypeError")
    if finding.rule == ty.SYNTAX_RULE and " on Python 3." in finding.message:
        return Fault(place, f"does not parse: c{finding.message[1:]}")
    return None


def depends_on_python(finding: ty.Finding) -> bool:
    """Say whether a finding is about syntax or the standard library, which differ by version."""
    is_of_module = finding.rule in ty.IMPORT_RULES or finding.message.startswith("Module ")
    is_standard = is_of_module and _is_standard(receiver_in(finding.message, ""))
    return is_standard or finding.rule in (ty.SYNTAX_RULE, ty.NAME_RULE)


def _is_standard(dotted: str) -> bool:
    """Say whether a name is a public one of the standard library. ty lacks the private ones."""
    steps = dotted.split(".")
    return steps[0] in _STANDARD_MODULES and not any(step.startswith("_") for step in steps)


def _coroutine_fault(place: Place) -> Fault | None:
    what = f"the coroutine in `{ast.unparse(place.node)}`"
    if isinstance(place.node, ast.Call):
        what = f"`{ast.unparse(place.node.func)}`"
    return fault_at(place, f"does not await {what}, which then does nothing", "")


def _import_fault(place: Place, classes: Classes) -> Fault | None:
    if place.caught() & {"ModuleNotFoundError", "Exception", "BaseException"}:
        return None
    node, outer = place.node, place.nodes[-2]
    if isinstance(node, ast.ImportFrom):
        module, name = imported_module(place.source.path, node), ""
    elif isinstance(node, ast.alias) and isinstance(outer, ast.ImportFrom):
        module, name = imported_module(place.source.path, outer), node.name
    elif isinstance(node, ast.alias):
        module, name = node.name, ""
    else:
        return None
    what = f"`{name}` from {module}" if name else module
    package, modules = module.partition(".")[0], classes.modules
    if package in modules.patched and modules.lacks(module, name):
        return fault_at(place, f"imports {what}, which is not there", "ImportError")
    # A package may stand in for a module that the standard library has dropped.
    if _is_standard(f"{module}.{name}") and not modules.is_module(package):
        message = f"imports {what}, {_NOT_IN_PYTHON}"
        return fault_at(place, message, "ImportError")
    return None


def _module_fault(finding: ty.Finding, place: Place, classes: Classes) -> Fault | None:
    node = read_at(place)
    if node is None:
        return None
    module = receiver_in(finding.message, node.attr)
    if module.partition(".")[0] in classes.modules.patched:
        return module_fault(place, module, classes.modules)
    if _is_standard(f"{module}.{node.attr}"):
        message = f"reads `{ast.unparse(node)}`, {_NOT_IN_PYTHON}"
        return fault_at(place, message, "AttributeError")
    return None
