"""Decide whether an error that ty reports is certain, doubtful, or no error at run time.

ty believes annotations, and sees no attribute that is set from outside its class.
"""

import ast
import builtins
import re
from dataclasses import dataclass, replace
from functools import cached_property

from patcher.checks.modules import Modules
from patcher.checks.types.classes import Classes
from patcher.checks.types.place import CATCH_ALL, Place
from patcher.checks.types.stubs import OF_WRAPPERS, WITH_SPECIAL_NAMES
from patcher.checks.types.ty import ATTRIBUTE_RULE, IMPORT_RULES, Finding
from patcher.syntax.bindings import imported_module

_BUILT_IN = set(dir(builtins))
_SETS_COMPUTED_NAMES = (
    # A `setattr` whose name the class also gives to `getattr` only replaces what is there.
    r"""\A(?![\s\S]*(?:get|has)attr\(self, \w+\))[\s\S]*setattr\(\s*(self|cls),\s*[^\s"']"""
    r"""|self\.(register_(buffer|parameter|module)|add_module)\(\s*[^\s"']"""
    r"|self\.__dict__(\.update|\[)|def __getattr"
    r"""|\bextra["']? ?[=:] ?["']allow"""  # such a pydantic model keeps any field that it is given
    r"|^ +model_config = [A-Z_]+$"  # and so may one whose settings lie elsewhere
)
_PLAIN_DECORATOR = re.compile(
    r"dataclass|config|final|runtime_checkable|total_ordering|register\w*"
)
"""These add no attribute to a class. `config` is vLLM's own kind of dataclass."""


@dataclass(frozen=True)
class Fault:
    """Code that would fail when it runs."""

    place: Place
    message: str
    """What the code does, as in "reads `x.y`, which is not there"."""
    doubt: str = ""
    """Why it may work all the same. A fault without a doubt is certain."""


class Judge:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules

    @cached_property
    def _classes(self) -> Classes:
        return Classes(self._modules)

    def fault(self, finding: Finding, place: Place) -> Fault | None:
        """Return what a finding means at run time, or None if it means nothing."""
        if place.is_ignored or place.is_for_type_checkers:
            return None
        if finding.rule in IMPORT_RULES:
            return self._import_fault(place)
        if finding.rule == ATTRIBUTE_RULE:
            return self._attribute_fault(finding, place)
        return self._call_fault(finding, place)

    def lookup_fault(self, place: Place, module: str) -> Fault | None:
        """Return the fault in reading an attribute of a module, if the module lacks it."""
        node = place.node
        assert isinstance(node, ast.Attribute)
        if self._is_expected(place, node) or not self._modules.lacks(module, node.attr):
            return None
        doubt = _guard(place, node.attr, "AttributeError") or self._set_elsewhere(node.attr)
        message = f"reads `{ast.unparse(node)}`, which {module} does not have"
        return Fault(place, message, doubt)

    def _import_fault(self, place: Place) -> Fault | None:
        if place.caught() & {"ImportError", "ModuleNotFoundError", *CATCH_ALL}:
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
        is_patched = module.partition(".")[0] in self._modules.patched
        if not (is_patched and self._modules.lacks(module, name)):
            return None
        if name:
            return Fault(place, f"imports `{name}` from {module}, which is not there")
        return Fault(place, f"imports {module}, which is not there")

    def _attribute_fault(self, finding: Finding, place: Place) -> Fault | None:
        node = place.node
        if isinstance(node, ast.AugAssign):
            node = node.target
        if not isinstance(node, ast.Attribute) or self._is_expected(place, node):
            return None
        name = node.attr
        if name in OF_WRAPPERS:
            return None
        receiver = _receiver(finding.message, name)
        is_module = finding.message.startswith("Module ")
        if is_module and receiver.partition(".")[0] in self._modules.patched:
            return self.lookup_fault(place, receiver)

        # `list[Request]` is a list, but `type[Request]` has the attributes of a `Request`.
        outermost = re.sub(r"(?<!type)\[.*\]", "", receiver)
        names = set(re.findall(r"\w+", outermost))
        if "Self@" in outermost:
            names = {place.class_name, *re.findall(r"& (\w+)", outermost)}
        own = {found for found in names - _BUILT_IN if found in self._classes}
        if not own:
            # A type such as `object` says too little, and stubs leave out private names.
            if receiver == "None" or name.startswith("_") or self._modules.may_define(name):
                return None
            message = f"reads `{ast.unparse(node)}`, which `{receiver}` does not have"
            return Fault(place, message, "the value may be of another type")
        if name.startswith("__") and self._classes.bases(own) & WITH_SPECIAL_NAMES:
            return None
        doubt = _guard(place, name, "AttributeError") or self._attribute_doubt(own, name)
        belied = _belied_annotation(place, node)
        if belied and not doubt and self._modules.may_define(name):
            doubt = belied
        message = f"reads `{ast.unparse(node)}`, which {' or '.join(sorted(own))} does not have"
        return Fault(place, message, doubt)

    def _is_expected(self, place: Place, node: ast.Attribute) -> bool:
        """Say whether the code sets the attribute itself, or is ready for its absence."""
        is_updated = any(isinstance(outer, ast.AugAssign) for outer in place.nodes[-2:])
        if isinstance(node.ctx, ast.Store) and not is_updated:
            return True
        if place.is_ignored or place.is_for_type_checkers or "AttributeError" in place.caught():
            return True
        sets_it = rf"\b{re.escape(ast.unparse(node))} *(:[^=\n]+)?=(?!=)"
        is_of_self = getattr(node.value, "id", "") == "self"
        if not is_of_self and re.search(sets_it, place.file.masked):
            return True
        return _sets_by_name(node.attr, place.file.text)

    def _attribute_doubt(self, receivers: set[str], name: str) -> str:
        classes = self._classes
        family = classes.bases(classes.subclasses(receivers))
        defines = rf"def {name}\(|\b(self|cls)\.{name}\b *[:=,](?!=)|^ +{name} *(:|= )"
        others = family - classes.bases(receivers)
        if relative := classes.first_with(defines, others):
            return f"{relative} has it"
        if setter := classes.first_with(_SETS_COMPUTED_NAMES, classes.bases(receivers)):
            return f"{setter} makes attributes as it runs"
        if classes.first_with(
            rf"\b(self|cls)\.{name} *(:[^=\n]+)?=(?!=)", classes.bases(receivers)
        ):
            return "it is set in code that may not run"
        if owner := classes.first_with(rf'^ +"{name}": ', classes.bases(receivers)):
            return f"{owner} may set it by its name"
        if protocol := classes.first_with(r"\Aclass \w+\([^:]*\bProtocol\b", receivers):
            return f"{protocol} is a protocol, and the value may have more"
        if decorator := self._decorator_of(receivers):
            if path := self._file_of_class_decorator(name):
                return f"a decorator in {path} may add it"
            if not self._is_defined(decorator):
                return f"`@{decorator}` may add it"
        return self._set_elsewhere(name)

    def _set_elsewhere(self, name: str) -> str:
        """Return a doubt if some code sets an attribute of this name on an object from outside."""
        assigns = rf"\.{name}(?<!\bself\.{name}) *(:[^=\n]+)?=(?!=)"
        for path, content in self._modules.sources_with(name):
            text = content.decode(errors="replace")
            if re.search(assigns, text) or _may_set_by_name(name, text):
                return f"{path} sets an attribute of that name"
        return ""

    def _file_of_class_decorator(self, name: str) -> str | None:
        """Return a file that has a name and that rebuilds classes, as a decorator would."""
        for path, content in self._modules.sources_with(name):
            if re.search(rb"cls\.(__bases__|__init__) =", content):
                return path
        return None

    def _decorator_of(self, classes: set[str]) -> str | None:
        """Return a decorator that may change some classes or their bases."""
        for name in sorted(self._classes.decorators(self._classes.bases(classes))):
            if not _PLAIN_DECORATOR.fullmatch(name):
                return name
        return None

    def _call_fault(self, finding: Finding, place: Place) -> Fault | None:
        call = _call_at(finding, place)
        if call is None or "TypeError" in place.caught():
            return None
        callee = ast.unparse(call.func)
        if _is_chosen_as_it_runs(callee, finding, place):
            return None
        keyword = ""
        if finding.rule == "unknown-argument":
            keyword = "".join(re.findall(r"`(\w+)`", finding.message)[:1])
        doubt = _guard(place, keyword, "TypeError") or self._call_doubt(finding, call, keyword)
        doubt = doubt or _belied_annotation(place, call.func)
        if not doubt and len(place.meanings_of(callee)) > 1:
            doubt = f"`{callee}` is bound in several places"
        reason = finding.message[0].lower() + finding.message[1:]
        return Fault(place, f"calls `{callee}` wrongly: {reason}", doubt)

    def _call_doubt(self, finding: Finding, call: ast.Call, keyword: str) -> str:
        is_spread = any(isinstance(argument, ast.Starred) for argument in call.args)
        if is_spread and not keyword:
            return "the number of its arguments is known only as it runs"
        callee = ast.unparse(call.func)
        method = re.search(r"`(\w+)\.(\w+)`($|:)", finding.message)
        if not method:
            name = callee.rpartition(".")[2]
            function = re.search(r"(?:function|class) `(\w+)`($|:)", finding.message)
            if function and self._is_defined(function[1]):
                return ""
            if name in self._classes:
                return self._constructor_doubt(name)
            return "the value may be another function than its type says"
        owner, name = method[1], method[2]
        if owner not in self._classes:
            return "the value may be of another type"
        if name == "__init__" and callee.rpartition(".")[2] in self._classes:
            return self._constructor_doubt(callee.rpartition(".")[2])
        if callee.startswith("super("):
            return ""
        overrides = rf"def {name}\("
        if keyword:
            overrides += rf"(?:(?!\) *(->.*)?:$)[\s\S])*?(\b{keyword}\b|\*\*)"
        if subclass := self._classes.first_with(
            overrides, self._classes.subclasses([owner]) - {owner}
        ):
            return f"{subclass} has a `{name}` of its own"
        return ""

    def _constructor_doubt(self, name: str) -> str:
        if decorator := self._decorator_of({name}):
            return f"`@{decorator}` may change what it takes"
        return ""

    def _is_defined(self, name: str) -> bool:
        if name in self._classes:
            return not self._constructor_doubt(name)
        definition = f"def {name}(".encode()
        return any(definition in content for _, content in self._modules.sources_with(name))


def _receiver(message: str, attribute: str) -> str:
    """Return the type or the module that a message says has no such attribute."""
    quoted: list[str] = re.findall(r"`([^`]+)`", message)
    if len(quoted) > 1 and quoted[0] == attribute:
        return quoted[1]
    return "".join(quoted[:1])


def _call_at(finding: Finding, place: Place) -> ast.Call | None:
    """Return the call that a finding is about. Most point at one of its arguments."""
    nodes = place.nodes
    if finding.rule != "missing-argument":
        nodes = nodes[:-1]
    return replace(place, nodes=nodes).call


def _is_chosen_as_it_runs(callee: str, finding: Finding, place: Place) -> bool:
    """Say whether ty can know only a fallback, as for `getattr(param, "load", default_load)`."""
    if callee.startswith("type("):  # of a value that may be None, or anything
        return "`object.__init__`" in finding.message
    is_local = callee.isidentifier() and f" {callee} = getattr(" in place.function_text
    return is_local or callee.startswith("getattr(")


def _belied_annotation(place: Place, read: ast.expr) -> str:
    """Return a doubt if the file admits that an attribute's owner is not of its stated type."""
    if not isinstance(read, ast.Attribute):
        return ""
    owner = ast.unparse(read.value)
    admits = rf" {re.escape(owner)} = (?!None\b).*# *type: *ignore(?!\[(?!assignment))"
    text = place.file.text if "." in owner else place.function_text
    if re.search(admits, text):
        return f"`{owner}` is given a value of another type"
    return ""


def _sets_by_name(name: str, text: str) -> bool:
    if f'"{name}"' not in text and f"'{name}'" not in text:
        return False
    setter = r"(setattr|register_(buffer|parameter|module)|add_module|replace_parameter)"
    return bool(re.search(rf"""{setter}\w*\(([^()]*,)?\s*["']{name}["']""", text))


def _may_set_by_name(name: str, text: str) -> bool:
    """Say whether a text may give a name to a helper that sets the attribute.

    That is so for a call such as `fill(self, "name", value)`, and for a row `("name", value),`.
    """
    call = rf"""(?<!getattr)\(\s*(self|layer|module),\s*["']{name}["'],"""
    row = rf"""\n\s*\("{name}", [^"]"""
    return _sets_by_name(name, text) or bool(re.search(f"{call}|{row}", text))


def _guard(place: Place, name: str, error: str) -> str:
    """Return a doubt if the code seems to be written for releases with and without a name."""
    if place.caught() & {error, *CATCH_ALL}:
        return "an `except` would hide the error"
    asks_by_name = rf"""(hasattr|getattr)\([^\n]*["']{name}["']|["']{name}["'] (not )?in """
    if place.is_behind_probe or (name and re.search(asks_by_name, place.file.text)):
        return "a test may keep it from running"
    return ""
