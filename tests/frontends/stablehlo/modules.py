"""Makes StableHLO with JAX or from a few lines of text, and runs it."""

import io

import jax
import numpy as np
from support import run

import augend as ag
from augend.frontends import import_model
from augend.interp import interpret


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def lowered(function, *examples, platform="cpu"):
    traced = jax.jit(function, keep_unused=True).trace(*examples)
    return traced.lower(lowering_platforms=(platform,))


def text(function, *examples, platform="cpu"):
    return lowered(function, *examples, platform=platform).as_text().encode()


def named_text(function, *examples):
    return lowered(function, *examples).as_text(debug_info=True).encode()


def generic_text(function, *examples):
    module = lowered(function, *examples).compiler_ir()
    return module.operation.get_asm(print_generic_op_form=True).encode()


def bytecode(function, *examples):
    lowered(function, *examples).compiler_ir().operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


def artifact(function, *examples):
    return jax.export.export(jax.jit(function))(*examples).mlir_module_serialized


def symbolic(function, *specs, constraints=()):
    """A spec is a shape as JAX writes it, of f32 unless it starts with "i32"."""
    scope = jax.export.SymbolicScope(constraints)
    examples = (
        jax.ShapeDtypeStruct(
            jax.export.symbolic_shape(spec.removeprefix("i32"), scope=scope),
            np.int32 if spec.startswith("i32") else np.float32,
        )
        for spec in specs
    )
    return artifact(function, *examples)


FORMS = (text, named_text, generic_text, bytecode, artifact)


def module(signature, *lines, others=""):
    body = "\n".join(lines)
    return f"func.func @main{signature} {{\n{body}\n}}\n{others}\n// stablehlo".encode()


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def interpreted(data, *inputs):
    return as_tuple(interpret(import_model(data, "model"), *inputs))


def native(data, *inputs, **options):
    return as_tuple(run(ag.load(data, **options), *inputs))


def assert_close(results, expected, rtol=0.0, atol=0.0):
    """Types and shapes must be the same. With no tolerance, so must the signs of zeros."""
    for position, pair in enumerate(zip(results, as_tuple(expected), strict=True)):
        got, wanted = map(np.asarray, pair)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), f"result {position}"
        if got.dtype.kind in "iub":
            np.testing.assert_array_equal(got, wanted, f"result {position}")
            continue
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(got, wanted, rtol, atol, err_msg=f"result {position}")
        if not rtol and not atol:
            assert (np.signbit(got) == np.signbit(wanted))[got == 0].all(), f"result {position}"


def assert_like_jax(function, *inputs, run=native, **tolerances):
    assert_close(run(text(function, *inputs), *inputs), jax.jit(function)(*inputs), **tolerances)
