"""Fit Triton's interpreter to vLLM's kernels, and take the repeated work out of a launch."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import math
import pkgutil
from pathlib import Path

from fake_graph import recorded
from triton import language
from triton.language import core
from triton.runtime import autotuner, interpreter

# These assert a CUDA tensor, or half precision. Their kernels run without either.
FUSSY_LAUNCHERS = (
    "vllm.model_executor.layers.mamba.ops.gather_initial_states:gather_initial_states",
    "vllm.model_executor.layers.mamba.ops.scatter_states:scatter_states",
    "vllm.third_party.flash_linear_attention.ops.chunk:chunk_gated_delta_rule",
)


@functools.cache
def _interpret_language(function, patch=interpreter._patch_lang):
    """The interpreter does this at each launch and undoes it after, which is most of the cost."""
    undo = patch(function)
    # It overlooks a name such as `exp = tl.exp`.
    for name, value in function.__globals__.items():
        if inspect.isfunction(value) and core.is_builtin(value):
            function.__globals__[name] = getattr(language, value.__name__, value)
    if "flash_linear_attention" in function.__code__.co_filename:
        function.__globals__["range"] = lambda *bounds: list(map(_Counter, range(*bounds)))
    return undo


class _Counter(int):
    """The interpreter counts a loop in plain integers, which a kernel may cast as tensors."""

    def to(self, kind):
        return self


def _converted(value):
    # The interpreter fails on a bool.
    return interpreter._implicit_cvt(int(value) if isinstance(value, bool) else value)


def _launch(executor, *args, **kwargs):
    _interpret_language(executor.fn)
    known = {name: value for name, value in kwargs.items() if name in executor.arg_names}
    given = inspect.getcallargs(executor.fn, *args, **known)
    # Before the conversion below: vLLM's conv1d grid swaps tensors into the arguments.
    grid = executor.grid(given) if callable(executor.grid) else executor.grid
    grid = (*grid, 1, 1)[:3]
    arguments = {
        name: value if name in executor.constexprs else _converted(value)
        for name, value in given.items()
    }
    interpreter.interpreter_builder.set_grid_dim(*grid)
    for program in itertools.product(*map(range, grid)):
        interpreter.interpreter_builder.set_grid_idx(*program)
        executor.fn(**arguments)


def _remember_types():
    """Each operation of a kernel works out the same few types anew: a third of its time."""
    numpy_type, numpy_types = interpreter._get_np_dtype, {}
    init_block, blocks = core.block_type.__init__, {}
    init_tensor, tensors = core.tensor.__init__, {}

    def get_numpy_type(kind):
        if kind.name not in numpy_types:
            numpy_types[kind.name] = numpy_type(kind)
        return numpy_types[kind.name]

    def block(self, element_ty, shape):
        key = element_ty.name, *map(int, shape)
        if key not in blocks:
            init_block(self, element_ty, shape)
            blocks[key] = vars(self).copy()
        vars(self).update(blocks[key])

    def tensor(self, handle, type):
        if type.name not in tensors:
            init_tensor(self, handle, type)
            tensors[type.name] = vars(self).copy()
        vars(self).update(tensors[type.name], handle=handle)

    interpreter._get_np_dtype = get_numpy_type
    core.block_type.__init__, core.tensor.__init__ = block, tensor


def _drop_assertions(launcher):
    function = inspect.unwrap(getattr(launcher, "_dispatch_fn", launcher))
    file = function.__code__.co_filename
    parts = compile(Path(file).read_text(), file, "exec", optimize=1).co_consts
    function.__code__ = next(p for p in parts if getattr(p, "co_name", "") == function.__name__)


def install():
    _remember_types()
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    interpreter._patch_lang = _interpret_language
    interpreter.GridExecutor.__call__ = lambda *args, **kwargs: recorded(_launch, *args, **kwargs)
    # With no device to time it on, a kernel takes its largest tiles: the fewest programs.
    autotuner.Autotuner._bench = lambda *args, config, **kw: [-math.prod(config.kwargs.values())]
    for name in FUSSY_LAUNCHERS:
        with contextlib.suppress(ModuleNotFoundError):  # not every release has it
            _drop_assertions(pkgutil.resolve_name(name))
