"""Judge a use of an attribute that ty does not find.

ty believes annotations, and sees no attribute that is set from outside its class. So there are
three answers. Where the sources show how the value gets the attribute, there is no fault. Where
they show it for some values only, the fault has an excuse. Any other is certain.
"""

import ast
import builtins
import collections
import re

from patcher.checks.modules import Modules
from patcher.checks.types.classes import Classes
from patcher.checks.types.fault import Fault, fault_at
from patcher.checks.types.place import Place
from patcher.checks.types.stubs import OF_WRAPPERS, WITH_SPECIAL_NAMES
from patcher.syntax.rebinding import decorator_names

_BUILT_IN = set(dir(builtins))
_CONTAINERS = vars(builtins) | vars(collections)
_SETS_BY_A_VARIABLE = re.compile(
    # A `setattr` whose name the class also gives to `getattr` only replaces what is there.
    r"""\A(?![\s\S]*(?:get|has)attr\(self, \w+\))[\s\S]*setattr\(\s*(self|cls),\s*[^\s"']"""
)
_MAKES_ATTRIBUTES = re.compile(
    r"""self\.(register_(buffer|parameter|module)|add_module)\(\s*[^\s"']"""
    r"|self\.__dict__(\.update|\[)|def __getattr"
    r"""|\bextra["']? ?[=:] ?["']allow"""  # Such a pydantic model keeps any field that it is given,
    r"|^ +model_config = [A-Z_]+$",  # and so may one whose settings lie elsewhere.
    re.MULTILINE,
)
_PLAIN_DECORATOR = re.compile(
    r"dataclass|config|final|runtime_checkable|total_ordering|register\w*"
)
"""These add no attribute to a class. `config` is vLLM's own kind of dataclass."""


def receiver_in(message: str, attribute: str) -> str:
    """Return the type or the module that ty's message says has no such attribute."""
    quoted: list[str] = re.findall(r"`([^`]+)`", message)
    if len(quoted) > 1 and quoted[0] == attribute:
        return quoted[1]
    return "".join(quoted[:1])


def is_only_assigned(place: Place) -> bool:
    """Say whether a place is the target of a plain assignment, which does not read it."""
    is_updated = isinstance(place.nodes[-2], ast.AugAssign)
    return isinstance(getattr(place.node, "ctx", None), ast.Store) and not is_updated


def field_fault(place: Place, complaint: str, classes: Classes) -> Fault | None:
    """Return a fault if code gives a dataclass a field that it lacks, and that no code reads."""
    if not isinstance(node := place.node, ast.Attribute):
        return None
    own = _own_classes(receiver_in(complaint, node.attr), place, classes)
    decorators = [decorator_names(definition) for _, definition in classes.definitions(own)]
    if not any(names & {"dataclass", "config"} for names in decorators):
        return None
    for _, content in classes.modules.sources_with(node.attr):
        others = re.sub(_assignment(node.attr), "", content.decode(errors="replace"))
        if re.search(rf"""[."']{node.attr}\b""", others):
            return None
    lacking = " or ".join(sorted(own))
    message = f"assigns to `{ast.unparse(node)}`, which {lacking} does not have and nothing reads"
    return fault_at(place, message, "")


def read_at(place: Place) -> ast.Attribute | None:
    """Return the attribute that a place reads, unless its code has set it or asked for it."""
    node = place.node
    if isinstance(node, ast.AugAssign):
        node = node.target
    if not isinstance(node, ast.Attribute) or is_only_assigned(place):
        return None
    owner, text = ast.unparse(node.value), place.source.text
    if owner != "self" and re.search(_assignment(ast.unparse(node)), place.source.masked):
        return None
    asks = rf"""(has|get)attr\(\s*{re.escape(owner)},\s*["']{node.attr}["']"""
    if node.attr in OF_WRAPPERS or _sets_by_name(node.attr, text) or re.search(asks, text):
        return None
    return node


def module_fault(place: Place, module: str, modules: Modules) -> Fault | None:
    """Return the fault in reading an attribute of a patched package's module, if it lacks it."""
    node = read_at(place)
    if node is None or not modules.lacks(module, node.attr):
        return None
    message = f"reads `{ast.unparse(node)}`, which {module} does not have"
    return fault_at(place, message, "AttributeError", _set_elsewhere(node.attr, modules))


def attribute_fault(place: Place, complaint: str, classes: Classes) -> Fault | None:
    """Return what it means that ty finds no such attribute on an object."""
    node = read_at(place)
    if node is None:
        return None
    name, modules = node.attr, classes.modules
    receiver = receiver_in(complaint, name)
    own = _own_classes(receiver, place, classes)
    message = f"reads `{ast.unparse(node)}`, which {' or '.join(sorted(own))} does not have"
    if not own:
        # A type such as `object` says too little, and stubs leave out private names.
        if receiver == "None" or name.startswith("_") or modules.may_define(name):
            return None
        message = f"reads `{ast.unparse(node)}`, which `{receiver}` does not have"
        return fault_at(place, message, "AttributeError", "the value may be of another type")

    bases = classes.bases(own)
    if name.startswith("__") and bases & WITH_SPECIAL_NAMES:
        return None
    if openness := _why_it_may_have_more(own, classes):
        if modules.may_define(name):
            return None
        return fault_at(place, message, "AttributeError", openness)
    may_be_spelled_elsewhere = place.overrules_type_of(node.value) or _has_setattr(bases, classes)
    if may_be_spelled_elsewhere and modules.may_define(name):
        return None

    family = classes.bases(classes.subclasses(own)) - bases
    relatives = classes.that_define(name, family)
    relatives |= {base for base in family & _CONTAINERS.keys() if hasattr(_CONTAINERS[base], name)}
    if relatives and classes.leaves(own) <= classes.subclasses(relatives):
        return None
    if relatives:
        return fault_at(place, message, "AttributeError", f"{min(relatives)} has it")
    excuse = _set_elsewhere(name, modules) or _named_in_a_table(name, bases, classes)
    if excuse and "Module" in bases:  # vLLM's layers get their weights from outside.
        return None
    return fault_at(place, message, "AttributeError", excuse)


def _own_classes(receiver: str, place: Place, classes: Classes) -> set[str]:
    """Return the classes of the patched packages that a type, as ty writes it, stands for."""
    # `list[Request]` is a list, but `type[Request]` has the attributes of a `Request`.
    outermost = re.sub(r"(?<!type)\[.*\]", "", receiver)
    names = set(re.findall(r"\w+", outermost))
    if "Self@" in outermost:
        names = {place.class_name, *re.findall(r"& (\w+)", outermost)}
    return {name for name in names - _BUILT_IN if name in classes}


def _why_it_may_have_more(own: set[str], classes: Classes) -> str:
    """Return why a value of some classes may have attributes that their code does not name."""
    for name in sorted(own):
        if classes.is_protocol(name):
            return f"{name} is a protocol, and the value may have more"
    for source, node in classes.definitions(classes.bases(own)):
        if _MAKES_ATTRIBUTES.search(source.text[source.start(node) : source.end(node)]):
            return f"{node.name} makes attributes as it runs"
        for name in sorted(decorator_names(node)):
            if not (_PLAIN_DECORATOR.fullmatch(name) or classes.modules.defines(name)):
                return f"`@{name}` may add it"
    return ""


def _has_setattr(names: set[str], classes: Classes) -> bool:
    """Say whether one of some classes sets attributes whose names it is given."""
    for source, node in classes.definitions(names, "setattr("):
        if _SETS_BY_A_VARIABLE.search(source.text[source.start(node) : source.end(node)]):
            return True
    return False


def _set_elsewhere(name: str, modules: Modules) -> str:
    """Return an excuse if some code sets an attribute of this name on an object from outside."""
    assigns = rf"\.{name}(?<!\bself\.{name}) *(:[^=\n]+)?=(?!=)"
    # A helper may be given the name, as in `fill(self, "name", value)` or `("name", value),`.
    passes_on = (
        rf"""(?<!getattr)\(\s*(self|layer|module),\s*["']{name}["'],|\n\s*\("{name}", [^"]"""
    )
    for path, content in modules.sources_with(name):
        text = content.decode(errors="replace")
        if re.search(f"{assigns}|{passes_on}", text) or _sets_by_name(name, text):
            return f"{path} sets an attribute of that name"
    return ""


def _named_in_a_table(name: str, bases: set[str], classes: Classes) -> str:
    for _, node in classes.definitions(bases, f'  "{name}": '):
        return f"{node.name} may set it by its name"
    return ""


def _assignment(target: str) -> str:
    return rf"\b{re.escape(target)} *(:[^=\n]+)?=(?!=)"


def _sets_by_name(name: str, text: str) -> bool:
    if f'"{name}"' not in text and f"'{name}'" not in text:
        return False
    setter = r"(setattr|register_(buffer|parameter|module)|add_module|replace_parameter)"
    return bool(re.search(rf"""{setter}\w*\(([^()]*,)?\s*["']{name}["']""", text))
