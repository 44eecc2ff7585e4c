"""Fit Triton's interpreter to vLLM's kernels, and take the repeated work out of a launch."""

import dataclasses
import functools
import inspect
import itertools
import math

from triton.language import core
from triton.runtime import autotuner, interpreter


@functools.cache
def _interpret_language(function, patch=interpreter._patch_lang):
    """The interpreter does this at each launch and undoes it after, which is most of the cost."""
    return patch(function)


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


def install():
    _remember_types()
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    interpreter._patch_lang = _interpret_language
    interpreter.GridExecutor.__call__ = _launch
    # With no device to time it on, a kernel takes its largest tiles: the fewest programs.
    autotuner.Autotuner._bench = lambda *args, config, **kw: [-math.prod(config.kwargs.values())]
