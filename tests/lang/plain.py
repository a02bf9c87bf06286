"""The kernel language as plain Python on wide NumPy arrays: the reference for captured kernels."""

import itertools
import types

import numpy as np

import augend

Tensor = Out = None
i8, i32, i64 = np.int8, np.int32, np.int64
maximum, minimum, where, arange = np.maximum, np.minimum, np.where, np.arange


def tiles(extent, size):
    return [slice(start, min(start + size, extent)) for start in range(0, extent, size)]


def parallel(*spaces):
    return spaces[0] if len(spaces) == 1 else itertools.product(*spaces)


def block_shape(a, b):
    return 5, 7, 3


def acc(shape, dtype, init=0):
    return np.array(init, np.int64)


def mma(total, a, b, zero_points=(0, 0)):
    za, zb = map(np.asarray, zero_points)
    return total + (a - (za[:, None] if za.ndim == 1 else za)) @ (b - zb)


def scratch(shape, dtype):
    return np.zeros(shape, np.int64)


def drain(total):
    return total


def cast(x, dtype, saturate=False):
    return np.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max) if saturate else np.array(x)


def store(view, value, atomic=False):
    view[...] = view * atomic + value


def run(kernel, *arguments):
    """Runs a kernel's own code on copies of the arguments, and returns those."""
    module = types.SimpleNamespace(**globals())
    scope = dict(kernel.function.__globals__, ag=module)
    for name, value in scope.items():
        function = value.function if isinstance(value, type(kernel)) else value
        if isinstance(function, types.FunctionType) and function.__globals__.get("ag") is augend:
            scope[name] = types.FunctionType(function.__code__, scope, name, function.__defaults__)
    wide = [x.astype(np.int64) if isinstance(x, np.ndarray) else x for x in arguments]
    code, closure = kernel.function.__code__, kernel.function.__closure__
    types.FunctionType(code, scope, closure=closure)(*wide)
    return wide
