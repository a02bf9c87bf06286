"""Each ONNX operator with dimensions, against the graph that is imported for just that shape."""

import re
from contextlib import suppress

import numpy as np
import onnx.parser
import pytest

import augend as ag
from augend.driver.compiled import simplified
from augend.frontends import import_model
from augend.interp import interpret
from tests.dynamic.comparing import assert_same_bits, example

SIZES = (1, 1, 1), (2, 0, 3), (0, 3, 2), (3, 2, 0), (2, 4, 8), (3, 5, 7), (1, 37, 18)
NAMED = {"end": 2**63 - 1, "start": -(2**63), "back": -1}
NAMED |= {name: n for n, name in enumerate(("zero", "one", "two", "three", "four"))}
PRELUDE = " ".join(
    [
        *(f"{name} = Constant<value_ints = [{n}]>()" for name, n in NAMED.items()),
        *(f"at{n} = Constant<value_int = {n}>()" for n in range(3)),
        "half = Constant<value_float = 0.5>() third = Constant<value_float = 0.3>()",
        "shape = Shape(x) last = Shape<start = -1>(x) n = Squeeze(last) real = Cast<to = 1>(n)",
    ]
)
"""What the cases may use. Nodes that none reads are dropped."""


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>() "


def floats(name, *shape, kind="float", first=None):
    values = np.random.default_rng(0).integers(1, 99, np.prod(shape, dtype=int)).tolist()
    values = [n / 37 for n in values] if kind == "float" else values
    text = ", ".join(map(str, [first or values[0], *values[1:]]))
    return f"{name} = Constant<value = {kind}{list(shape) or ''} {{{text}}}>() "


def each(template, *options):
    return " ".join(template.replace("#", str(n)).replace("@", x) for n, x in enumerate(options))


ROWS, CUBE, IMAGE = "float[a, b] x", "float[a, b, c] x", "float[a, 4, b, c] x"
POOL = "kernel_shape = [3, 2], strides = [2, 2]"
SCALING = floats("s") + floats("z", kind="uint8") + floats("i", kind="int8")
CASES = {
    "extremes": (CUBE, each("y# = Reduce@(x, one)", "Max", "Min", "LogSumExp")),
    "sums": (CUBE, each("y# = Reduce@(x, one)", "Mean", "L1", "L2", "LogSum", "SumSquare")),
    "integer reductions": (
        "int32[a, b] x",
        each("y# = Reduce@(x, one)", "Mean", "Max") + "w = Cast<to = 7>(x) y2 = ReduceMean(w)",
    ),
    "product": (ROWS, "y0 = ReduceProd(x, one)"),
    "integer product": ("int32[a, b] x", "s = Sign(x) y0 = ReduceProd(s, one)"),
    "places": (CUBE, "y0 = ArgMax<axis = 1>(x) y1 = ArgMin<axis = 1, select_last_index = 1>(x)"),
    "softmaxes": (CUBE, each("y# = @<axis = 1>(x)", "LogSoftmax", "Hardmax", "LpNormalization")),
    "scans": (CUBE, each("y# = CumSum<@ = 1>(x, at1)", "reverse", "exclusive")),
    "norms of channels": (
        "float[a, 4, b, c] x",
        floats("s", 4) + "y0 = InstanceNormalization(x, s, s)"
        "y1 = BatchNormalization(x, s, s, s, s)"
        "y2 = GroupNormalization<num_groups = 2>(x, s, s)"
        "y3, y4, y5 = BatchNormalization<training_mode = 1>(x, s, s, s, s)",
    ),
    "norms with given scales": (
        "float[a, b, c] x, float[b] s, float[c] t",
        "y0 = InstanceNormalization(x, s, s) y1, y2, y3 = LayerNormalization(x, t, t)"
        "y4 = BatchNormalization(x, s, s, s, s) y5 = RMSNormalization(x, t)",
    ),
    "narrow floats": (
        "float16[a, b] x",
        "y0 = Softmax(x) y1 = ReduceMean(x) y2 = ReduceMax(x, one) y3 = Gemm<transB = 1>(x, x)",
    ),
    "pools": (
        IMAGE,
        each(
            f"y# = AveragePool<{POOL}, pads = [1, 0, 1, 1], @ = 1>(x)",
            "ceil_mode",
            "count_include_pad",
        )
        + f"y2 = LpPool<{POOL}, pads = [1, 1, 1, 1]>(x)",
    ),
    "pools that round up": (
        IMAGE,
        f"y0, y1 = MaxPool<{POOL}, ceil_mode = 1, storage_order = 1>(x)"
        f"y2 = AveragePool<{POOL}, ceil_mode = 1, count_include_pad = 1>(x)"
        f"y3 = AveragePool<{POOL}>(x)",
    ),
    "global pools": (IMAGE, each("y# = Global@Pool(x)", "Max", "Average", "Lp")),
    "same padding": (
        IMAGE,
        floats("w", 5, 4, 3, 2) + floats("d", 4, 1, 3, 3)
        + 'y0 = Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, w)'
        'y1 = Conv<auto_pad = "SAME_LOWER", strides = [2, 2], group = 4>(x, d)'
        + f'y2 = AveragePool<auto_pad = "SAME_LOWER", {POOL}>(x)'
        f'y3 = MaxPool<auto_pad = "SAME_UPPER", {POOL}>(x)',
    ),
    "same padding with given filters": (
        "float[a, 4, b, c] x, float[3, 4, 3, 3] w, float[4, 1, 3, 3] d",
        'y0 = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)'
        'y1 = Conv<auto_pad = "SAME_UPPER", strides = [2, 2], group = 4>(x, d)',
    ),
    "transposed convolutions": (
        IMAGE,
        floats("w", 4, 3, 3, 2) + floats("v", 4, 1, 3, 2, first="inf")
        + "y0 = ConvTranspose<strides = [2, 3], pads = [1, 0, 1, 0], output_padding = [1, 0]>(x, w)"
        'y1 = ConvTranspose<strides = [2, 3], auto_pad = "SAME_UPPER">(x, w)'
        "y2 = ConvTranspose<strides = [2, 2], group = 4>(x, v)",
    ),
    "a transposed convolution that cuts": (
        "float[a, 2, b] x, float[2, 3, 2] w",
        "y0 = ConvTranspose<strides = [3], pads = [2, 3]>(x, w)"
        "y1 = ConvTranspose<strides = [2], output_shape = [9]>(x, w)",
    ),
    "constant padding": (ROWS, ints("p", 1, -3, 0, 4) + "y0 = Pad(x, p, half)"),
    "repeating padding": (
        ROWS,
        ints("p", 0, 3, 0, 2) + each('y# = Pad<mode = "@">(x, p)', "edge", "reflect", "wrap"),
    ),
    "padding by sizes": (
        ROWS,
        "gap = Sub(four, last) p = Concat<axis = 0>(zero, zero, zero, gap) y0 = Pad(x, p)"
        "rest = Mod(gap, four) q = Concat<axis = 0>(zero, zero, zero, rest) m = Pad(x, q)"
        "s = Concat<axis = 0>(back, four) y1 = Reshape(m, s)",
    ),
    "ranges": (
        ROWS,
        "y0 = Range(half, real, third) y1 = Range(at1, n, at2) k = Neg(at2) y2 = Range(n, at0, k)",
    ),
    "sizes through floats": (
        ROWS,
        "h = Mul(real, half) k = Cast<to = 7>(h) e = Unsqueeze(k, zero) y0 = Slice(x, zero, e, one)"
        "t = Cast<to = 1>(three) q = Div(real, t) c = Ceil(q) f = Cast<to = 7>(c)"
        "y1 = ConstantOfShape(f)"
        "r = Sqrt(real) y2 = Div(x, r) y3 = Size(x)",
    ),
    "reductions of a shape": (
        CUBE,
        "p = ReduceProd(shape) y0 = Reshape<allowzero = 1>(x, p) m = ReduceMax(shape)"
        "y1 = ConstantOfShape(m)",
    ),
    "gathers": (
        CUBE,
        ints("i", 0, -1, 0) + "y0 = Gather<axis = 1>(x, i) y1 = Gather<axis = 1>(x, back)",
    ),
    "gathers by data": (
        "float[a, b, 3] x, float[a, c, 3] v",
        "s = Sign(v) t = Cast<to = 7>(s) i = Min(t, zero) y0 = GatherElements<axis = 1>(x, i)"
        "j = Slice(i, zero, one, two) y1 = GatherND<batch_dims = 1>(x, j)"
        "y2 = Gather<axis = 1>(x, j)",
    ),
    "repeats": (
        ROWS,
        "r = Concat<axis = 0>(last, two) y0 = Tile(x, r) s = Concat<axis = 0>(last, one, one)"
        "y1 = Expand(x, s)"
        "e = Concat<axis = 0>(one, zero) y2 = Tile(x, e)",
    ),
    "splits": (
        ROWS,
        "y0, y1, y2 = Split<axis = 1, num_outputs = 3>(x) y3, y4 = Split<num_outputs = 2>(x)",
    ),
    "gates": (ROWS, "u, v = Split<axis = 1, num_outputs = 2>(x) y0 = Mul(u, v)"),
    "slices": (
        CUBE,
        "y0 = Slice(x, back, start, one, back) y1 = Slice(x, one, back, two, two)"
        "f = Flatten<axis = 0>(x)"
        "y2 = Slice(f, two, end, one) y3 = Slice(x, end, zero, one, back)",
    ),
    "masks": (
        CUBE,
        "y0 = Trilu(x) k = Neg(n) y1 = Trilu<upper = 0>(x, k) ones = Mul(shape, zero)"
        "free = Equal(shape, back)"
        "s = Where(free, ones, shape) m = ConstantOfShape<value = bool[1] {1}>(s) t = Trilu(m)"
        "y2 = Where(t, x, half)",
    ),
    "blocks": (IMAGE, "y0 = DepthToSpace<blocksize = 2>(x) y1 = SpaceToDepth<blocksize = 2>(y0)"),
    "blocks of any image": (CUBE, "i = Unsqueeze(x, zero) y0 = SpaceToDepth<blocksize = 2>(i)"),
    "patches": (
        CUBE,
        "h = Div(shape, two) p = Slice(h, one, two) q = Slice(h, two, three)"
        "s = Concat<axis = 0>(zero, p, two, q, two) r = Reshape(x, s) y0 = ReduceMax(r, two)",
    ),
    "reshapes": (
        IMAGE,
        ints("s", 0, 2, -1) + ints("t", -1, 2) + "y0 = Reshape(x, s) y1 = Reshape(x, t)"
        "y2 = Flatten<axis = 3>(x)",
    ),
    "products": (
        "int32[a, b] x, float[b, c] v, float[c] bias",
        "s = Sign(x) t = Transpose(s) y0 = MatMul(s, t) f = Cast<to = 1>(s)"
        "y1 = Gemm<alpha = 0.3>(f, v, bias) y2 = MatMul(v, bias)",
    ),
    "dynamic quantisation": (
        "float[a, b, 5] x",
        floats("w", 5, 7, kind="int8") + "y0, y1, y2 = DynamicQuantizeLinear(x)"
        "y3 = MatMulInteger(y0, w, y2)",
    ),
    "scales along a dimension": (
        "int8[a, b] x, float[b] s, int8[b] z",
        "y0 = DequantizeLinear(x, s, z) y1 = QuantizeLinear(y0, s, z)",
    ),
    "scales in blocks": (
        ROWS,
        "s = Slice(x, zero, end, one, four) y0 = QuantizeLinear<block_size = 4>(x, s)",
    ),
    "QDQ": (
        "uint8[a, 4, b, c] x",
        SCALING + floats("w", 5, 4, 3, 3, kind="int8")
        + "f = DequantizeLinear(x, s, z) g = DequantizeLinear(w, third)"
        "h = Conv<pads = [1, 1, 1, 1]>(f, g)"
        f"r = Relu(h) p = MaxPool<{POOL}, pads = [1, 1, 1, 1]>(r) y0 = QuantizeLinear(p, real, z)"
        "t = Transpose<perm = [0, 1, 3, 2]>(f) y1 = MatMul(f, t)",
    ),
    "QLinear": (
        "uint8[a, 4, b, c] x",
        SCALING + floats("w", 5, 4, 3, 3, kind="int8")
        + 'y0 = QLinearConv<auto_pad = "SAME_UPPER", strides = [2, 2]>'
        '(x, third, z, w, third, i, s, z)'
        "t = Transpose<perm = [0, 1, 3, 2]>(x) y1 = QLinearMatMul(x, third, z, t, third, z, s, z)",
    ),
}  # fmt: skip


def parsed(inputs, nodes):
    outputs = ", ".join(sorted(set(re.findall(r"\by\d\b", nodes))))
    text = f"""<ir_version: 10, opset_import: ["" : 23]>
        case ({inputs}) => ({outputs}) {{ {PRELUDE} {nodes} }}"""
    return onnx.parser.parse_model(text)


def specs_of(model):
    for port in model.graph.input:
        kind = port.type.tensor_type
        shape = [ag.Dim(n.dim_param) if n.dim_param else n.dim_value for n in kind.shape.dim]
        yield port.name, ag.Spec(shape, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_an_operator_has_the_bits_of_its_fixed_shapes(name):
    model, rng, compared = parsed(*CASES[name]), np.random.default_rng(0), 0
    program = ag.load(data := model.SerializeToString())
    for sizes in (dict(zip("abc", triple, strict=True)) for triple in SIZES):
        inputs = {key: example(rng, spec, sizes) for key, spec in specs_of(model)}
        try:
            graph = import_model(data, name, {key: x.shape for key, x in inputs.items()})
            expected = interpret(simplified(graph), *inputs.values())
        except ag.AugendError:
            continue
        # An odd size passes there only by accident, with an empty batch or a 1 that broadcasts.
        with suppress(*[ag.InputError] * (name in ("gates", "patches"))):
            assert_same_bits(program(inputs), expected, sizes)
            compared += 1
    assert compared >= 2


@pytest.mark.parametrize("depth", ["24", "c"])
def test_scores_are_scaled_alike_whether_or_not_their_mask_folds(depth):
    """For one token the mask is a constant, and only then is the attention recognised."""
    nodes = """
        t = Transpose<perm = [1, 0]>(k) s = MatMul(x, t) r = Sqrt(real) scaled = Div(s, r)
        rows = Shape<end = 1>(x) column = Concat<axis = 0>(rows, one)
        all = ConstantOfShape<value = bool[1] {1}>(column) masked = Where(all, scaled, half)
        p = Softmax(masked) y0 = MatMul(p, k)
    """
    model = parsed(f"float[a, {depth}] x, float[b, {depth}] k", nodes)
    program, rng = ag.load(model.SerializeToString()), np.random.default_rng(0)
    inputs = {key: example(rng, spec, {"a": 1, "b": 9, "c": 24}) for key, spec in specs_of(model)}
    fixed = program.with_shapes({key: x.shape for key, x in inputs.items()})
    assert_same_bits(program(inputs), fixed(inputs))


def test_a_past_is_copied_only_into_the_present():
    nodes = "y0 = Concat<axis = 0>(x, new) y1 = Neg(y0)"
    program = ag.load(parsed("float[a, 8] x, float[b, 8] new", nodes).SerializeToString())
    assert "op.alloc" not in str(program.ir("tile"))
    past, new = np.ones((3, 8), np.float32), np.zeros((2, 8), np.float32)
    assert_same_bits(program(past, new), (both := np.concatenate([past, new]), -both))
