"""What ty is told of the base classes and the decorators that it could not see through.

To ty, a class with an unknown base has every attribute, and a function with an unknown decorator
takes every call.
"""

import re

_MODULE_MEMBERS = """
    T_destination __call__ __setstate__ _apply _backward_hooks _backward_pre_hooks _buffers
    _call_impl _compiled_call_impl _forward_hooks _forward_hooks_always_called
    _forward_hooks_with_kwargs _forward_pre_hooks _forward_pre_hooks_with_kwargs
    _get_backward_hooks _get_backward_pre_hooks _get_name _is_full_backward_hook
    _load_from_state_dict _load_state_dict_post_hooks _load_state_dict_pre_hooks _modules
    _maybe_warn_non_full_backward_hook
    _named_members _non_persistent_buffers_set _parameters _register_load_state_dict_pre_hook
    _register_state_dict_hook _replicate_for_data_parallel _save_to_state_dict _slow_forward
    _state_dict_hooks _state_dict_pre_hooks _version _wrapped_call_impl add_module apply bfloat16
    buffers call_super_init children compile cpu cuda double dump_patches eval extra_repr float
    forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules
    mtia named_buffers named_children named_modules named_parameters parameters
    register_backward_hook register_buffer register_forward_hook register_forward_pre_hook
    register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
"""
_MODEL_MEMBERS = """
    _calculate_keys _copy_and_set_values _get_value _iter _setattr_handler construct copy dict
    from_orm json model_computed_fields model_config model_construct model_copy model_dump
    model_dump_json model_extra model_fields model_fields_set model_json_schema
    model_parametrized_name model_post_init model_rebuild model_validate model_validate_json
    model_validate_strings parse_file parse_obj parse_raw schema schema_json update_forward_refs
    validate
"""
_ANY_NAME = "from typing import Any\ndef __getattr__(name: str) -> Any: ...\n"
_STRUCT = """
from typing_extensions import dataclass_transform
def field(*, default: Any = ..., default_factory: Any = ..., name: Any = ...) -> Any: ...
@dataclass_transform(field_specifiers=(field,))
class Struct:
    def __init_subclass__(cls, **options: Any) -> None: ...
"""

_PYDANTIC_DATACLASS = """
from typing import Callable, TypeVar, overload
from typing_extensions import dataclass_transform
T = TypeVar("T")
@overload
def dataclass(cls: type[T], /, **options: Any) -> type[T]: ...
@overload
@dataclass_transform()
def dataclass(*, kw_only: bool = ..., **options: Any) -> Callable[[type[T]], type[T]]: ...
"""

_WRAPPERS = (
    rb"(functools\.)?(lru_)?cache",
    rb"torch\.(inference_mode|no_grad)",
    rb"instrument(?=\(span_name=)",
    rb"support_quantized_model_reload_from_hp_weights",
)
"""Decorators that pass each call on as it is. The last two are vLLM's own."""
OF_WRAPPERS = {"cache_clear", "cache_info", "cache_parameters", "__wrapped__"}
"""The attributes that a function has from those."""
_SIGN_OF_WRAPPER = re.compile(
    rb"@(?=(%b)(\([^()\n]*\))?\r?\n\s*(@|def |async def ))" % b"|".join(_WRAPPERS)
)


def _base_class(name: str, members: str) -> str:
    """Return the stub of a class that takes any arguments, and has some members and no others."""
    lines = [f"class {name}:", "    def __init__(self, *args: Any, **kwargs: Any) -> None: ..."]
    lines += [f"    {member}: Any" for member in members.split()]
    return "\n".join(lines) + "\n"


STUBS = {
    "torch/__init__.pyi": f"from . import nn as nn\n{_ANY_NAME}",
    # torch's own `Module` has a `__getattr__`, which would hide every `self.x` of a model.
    "torch/nn/__init__.pyi": _ANY_NAME + _base_class("Module", _MODULE_MEMBERS),
    "pydantic/__init__.pyi": _ANY_NAME + _base_class("BaseModel", _MODEL_MEMBERS),
    "pydantic/dataclasses.pyi": _ANY_NAME + _PYDANTIC_DATACLASS,
    "msgspec/__init__.pyi": _ANY_NAME + _STRUCT,
}
"""The text of each stub, by its path in `site-packages`."""
WITH_SPECIAL_NAMES = {"BaseModel", "Struct"}
"""These base classes have more names like `__this__` than their stubs list."""


def without_wrappers(content: bytes) -> bytes:
    """Return a source in which each decorator that changes no call is a comment."""
    return _SIGN_OF_WRAPPER.sub(b"#", content)
