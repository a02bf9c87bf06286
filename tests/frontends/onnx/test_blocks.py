"""ONNX's block-scaled weights, against ONNX Runtime and float64."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import assert_agree, load, model, node, normal, onnx_runtime

import augend as ag

F16, F32 = np.float16, np.float32


def packed(codes, bits):
    """Neighbours along the last axis share a byte, low bits first."""
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % (8 // bits))])
    shifted = codes.reshape(*codes.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)
    return shifted.sum(axis=-1).astype(np.uint8)


def n_bits(x, bits=4, block=32, zeros=None, bias=False, groups=None, width=21, **attributes):
    """A model of one MatMulNBits, and its result in float64."""
    rng, depth = np.random.default_rng(bits), x.shape[-1]
    count = -(-depth // block)
    codes = rng.integers(0, 1 << bits, (width, count * block))
    scales = (rng.uniform(-1, 1, (width, count)) / 2**bits).astype(x.dtype)
    stored = {"b": packed(codes, bits).reshape(width, count, -1), "s": scales}
    points = np.full(scales.shape, 1 << bits - 1)
    if zeros == "packed":
        points = rng.integers(0, 1 << bits, scales.shape)
        stored["z"] = packed(points, bits)
    elif zeros == "float":
        stored["z"] = points = rng.uniform(0, 1 << bits, scales.shape).astype(x.dtype)
    if groups is not None:
        stored["g"] = groups.astype(np.int32)
    if bias:
        stored["c"] = normal(width, dtype=x.dtype)
    groups = np.arange(depth) // block if groups is None else groups
    real = (codes[:, :depth] - points[:, groups].astype(float)) * scales[:, groups]
    names = " ".join(name if name in stored else "-" for name in "bszgc")
    sizes = {"K": depth, "N": width, "bits": bits, "block_size": block} | attributes
    product = node("MatMulNBits", f"x {names}", domain="com.microsoft", **sizes)
    return model([product], {"x": x}, stored), x @ real.T + stored.get("c", 0)


def block_ops(program):
    return program.ir("graph").count("op.block_")


@pytest.mark.parametrize(
    ("shape", "dtype", "form"),
    [
        ((3, 64), F32, {}),
        ((2, 3, 80), F32, {"bits": 2, "block": 16, "zeros": "packed"}),
        ((100,), F32, {"bits": 8, "zeros": "packed", "bias": True}),
        ((1, 300), F32, {"block": 128, "zeros": "packed"}),
        ((2, 96), F32, {"zeros": "float", "bias": True}),
        ((2, 96), F16, {"zeros": "packed", "bias": True}),
        ((2, 96), F32, {"zeros": "float", "groups": np.arange(96) % 3}),
    ],
)
def test_a_product_agrees_with_onnx_runtime_and_float64(shape, dtype, form):
    x = normal(*shape, dtype=dtype)
    proto, exact = n_bits(x, **form)
    program = load(proto)
    assert_agree([program(x)], [exact.astype(dtype)])
    assert_agree([program(x)], onnx_runtime(proto, {"x": x}))
    assert block_ops(program) == 1


def test_packed_zero_points_follow_g_idx():
    """ONNX Runtime drops them, against its own description."""
    x = normal(2, 96)
    proto, exact = n_bits(x, zeros="packed", groups=np.arange(96)[::-1] // 32)
    assert_agree([load(proto)(x)], [exact.astype(F32)])


def test_accuracy_level_4_rounds_the_activations_as_onnx_runtime_does():
    x = normal(3, 128)
    proto, exact = n_bits(x, zeros="packed", accuracy_level=4)
    rounded = load(proto)(x)
    assert_agree([rounded], onnx_runtime(proto, {"x": x}))
    assert abs(rounded - exact).max() > 1e-3
    assert_agree([load(proto, precision=ag.Precision(activations="f32"))(x)], [exact.astype(F32)])


def test_an_empty_matrix_stands_for_zeros():
    x = normal(2, 32)
    proto, _ = n_bits(x, bias=True)
    empty = onnx.numpy_helper.from_array(np.zeros((21, 0, 16), np.uint8), "b")
    proto.graph.initializer[0].CopyFrom(empty)
    np.testing.assert_array_equal(load(proto)(x), np.tile(normal(21), (2, 1)))


@pytest.mark.parametrize(
    ("form", "error", "message"),
    [
        ({"weight_prepacked": 1}, ag.UnsupportedError, "MatMulNBits with weight_prepacked"),
        ({"bits": 1}, ag.UnsupportedError, "MatMulNBits with 1 bits"),
        ({"groups": np.arange(64) // 40}, ag.UnsupportedError, "g_idx does not give 32 terms"),
        ({"block_size": 24}, ag.InputError, "block_size is 24"),
        ({"K": 96}, ag.InputError, "but K is 96"),
        ({"N": 1 << 20}, ag.InputError, r"B has shape \[21, 2, 16\]"),
        ({"N": -1}, ag.InputError, "N is -1"),
        ({"accuracy_level": 5}, ag.InputError, "accuracy_level is 5"),
    ],
)
def test_a_product_is_refused_by_its_cause(form, error, message):
    with pytest.raises(error, match=message):
        load(n_bits(normal(1, 64), **form)[0])


def blocked(kind, shape, axis, block, dtype=F32, has_zeros=True):
    """Codes, scales and zero points, and the tensor that they stand for."""
    rng, limits = np.random.default_rng(0), ml_dtypes.iinfo(kind)
    counts = [-(-n // block) if a == axis else n for a, n in enumerate(shape)]
    codes, zeros = (rng.integers(limits.min, limits.max + 1, own) for own in (shape, counts))
    scales = (rng.uniform(-1, 1, counts) / limits.max).astype(dtype)
    zero, scale = (x.take(np.arange(shape[axis]) // block, axis) for x in (zeros, scales))
    stored = {"w": codes.astype(kind), "s": scales} | (
        {"z": zeros.astype(kind)} if has_zeros else {}
    )
    return stored, (codes - zero * has_zeros) * scale.astype(float)


def dequantizing(stored, axis, block):
    return node("DequantizeLinear", " ".join(stored), "real", axis=axis, block_size=block)


@pytest.mark.parametrize(
    ("kind", "block", "dtype", "has_zeros"),
    [
        (ml_dtypes.int4, 32, F32, False),
        (ml_dtypes.int4, 16, F16, True),
        (ml_dtypes.uint4, 64, F32, True),
        (np.int8, 32, F32, True),
        (np.uint8, 1 << 40, F32, True),
    ],
)
def test_dequantised_blocks_feed_a_product(kind, block, dtype, has_zeros):
    stored, real = blocked(kind, (72, 5), 0, block, dtype, has_zeros)
    x, nodes = normal(2, 3, 72, dtype=dtype), [node("MatMul", "x real")]
    program = load(model([dequantizing(stored, 0, block), *nodes], {"x": x}, stored))
    assert_agree([program(x)], [(x @ real).astype(dtype)])
    assert block_ops(program) == 1


def test_a_tied_table_is_held_once_for_gather_and_gemm():
    stored, real = blocked(ml_dtypes.uint4, (40, 64), 1, 32)
    nodes = [
        dequantizing(stored, 1, 32),
        node("Gather", "real ids", "rows"),
        node("Gemm", "rows real c", transB=1, alpha=0.5),
    ]
    inputs = {"ids": np.array([39, 0, -3])}
    proto = model(nodes, inputs, stored | {"c": normal(40)}, "rows y")
    program = load(proto)
    assert_agree(program(inputs), onnx_runtime(proto, inputs))
    np.testing.assert_array_equal(program(inputs)[0], real[inputs["ids"]].astype(F32))
    assert block_ops(program) == 2
    assert program.ir("graph").count("op.tensor('captured', i32") == 1
    with pytest.raises(ag.InputError, match="an index"):
        program({"ids": np.array([40, 0, 0])})


@pytest.mark.parametrize(("axis", "block"), [(1, 32), (0, 8)])
def test_other_blocks_are_multiplied_as_floats(axis, block):
    stored, real = blocked(ml_dtypes.int4, (32, 64), axis, block)
    x, nodes = normal(2, 32), [dequantizing(stored, axis, block), node("MatMul", "x real")]
    program = load(model(nodes, {"x": x}, stored))
    assert_agree([program(x)], [(x @ real).astype(F32)])
    assert block_ops(program) == 0


def test_one_scale_serves_every_block():
    stored = {"w": np.arange(128, dtype=np.uint8).reshape(64, 2), "s": np.full((1, 1), 0.5, F32)}
    x, nodes = normal(1, 64), [dequantizing(stored, 0, 32), node("MatMul", "x real")]
    assert_agree([load(model(nodes, {"x": x}, stored))(x)], [(x @ (stored["w"] / 2)).astype(F32)])


def test_without_promotion_dequantised_weights_are_rounded_to_f16():
    stored, real = blocked(np.int8, (32, 4), 0, 32, F16)
    x, nodes = np.eye(32, dtype=F16) * 3, [dequantizing(stored, 0, 32), node("MatMul", "x real")]
    strict = ag.Precision(mixed_precision_accumulation=False)
    program = load(model(nodes, {"x": x}, stored), precision=strict)
    np.testing.assert_array_equal(program(x), real.astype(F16) * 3)


@pytest.mark.parametrize(
    ("kind", "shape", "axes", "dtype", "has_zeros", "bits"),
    [
        (ml_dtypes.int4, (20, 48), (0, 1), F32, False, 4),
        (ml_dtypes.uint4, (48, 20), (1, 0), F16, True, 4),
        (ml_dtypes.int4, (20, 2, 32), (0, 2), F32, True, 4),
        (ml_dtypes.int4, (20, 6), (0, 0), F32, True, 4),
        (np.uint8, (20, 48), (0, 1), F32, True, 4),
        (np.uint8, (20, 48), (0, 1), F32, False, 2),
        (np.uint8, (20, 48), (0, 1), F32, False, 8),
    ],
)
def test_a_lookup_agrees_with_onnx_runtime(kind, shape, axes, dtype, has_zeros, bits):
    stored, _ = blocked(kind, shape, axes[1], 16, dtype, has_zeros)
    for name in stored.keys() & {"w", "z"} if kind is np.uint8 else ():
        stored[name] = packed(stored[name] >> 8 - bits, bits)
    attributes = {"gather_axis": axes[0], "quantize_axis": axes[1], "block_size": 16, "bits": bits}
    names = "w ids s z" if has_zeros else "w ids s"
    lookup = node("GatherBlockQuantized", names, domain="com.microsoft", **attributes)
    inputs = {"ids": np.array([[19, 0, -20], [-1, 20, -(1 << 40)]])}
    proto = model([lookup], inputs, stored)
    program = load(proto)
    np.testing.assert_array_equal(program(inputs), onnx_runtime(proto, inputs)[0], strict=True)
    assert block_ops(program) == (len(shape) == 2 and axes[0] != axes[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "settings"),
    [
        ("QOperator", {"is_symmetric": True, "accuracy_level": 4}),
        ("QOperator", {"is_symmetric": False, "op_types_to_quantize": ("MatMul", "Gather")}),
        ("QOperator", {"is_symmetric": False, "bits": 8}),
        ("QDQ", {"is_symmetric": True}),
        ("QDQ", {"is_symmetric": False}),
    ],
)
def test_files_from_onnx_runtimes_quantiser_run_at_any_length(form, settings):
    from onnxruntime.quantization import QuantFormat, matmul_nbits_quantizer

    nodes = [node("Gather", "table ids", "h"), node("MatMul", "h up", "u")]
    nodes += [node("Relu", "u", "r"), node("MatMul", "r down")]
    for place, each in enumerate(nodes):
        each.name = f"layer_{place}"
    weights = {"table": normal(50, 64), "up": normal(64, 80) / 8, "down": normal(80, 24) / 8}
    original = model(nodes, {"ids": np.zeros((1, 3), np.int64)}, weights, shapes={"ids": (1, "n")})
    quantiser = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        original,
        block_size=32,
        quant_format=QuantFormat[form],
        **settings,
    )
    quantiser.process()
    proto = quantiser.model.model
    program = load(proto)
    assert block_ops(program) >= 2
    for length in 1, 9:
        inputs = {"ids": np.arange(length)[None] * 5}
        assert_agree([program(inputs)], onnx_runtime(proto, inputs))
