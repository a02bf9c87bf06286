"""The steps of random graphs. Each adds a node or a few, so a new operator needs one function."""

from math import prod

import numpy as np
from differential.onnx_graph import need
from onnx import TensorProto, helper

STEPS = []
I64 = np.iinfo(np.int64)
TYPES = (np.float32,) * 8 + (np.float16,) * 3 + (np.int8, np.uint8, np.int32, np.int64, np.float64)


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def any_step(g):
    (by_sizes if g.is_dynamic and g.chance(0.15) else g.choose(*STEPS))(g)
    need(len(g.nodes) <= 12)


def new_input(g):
    shape = [g.size() for _ in range(g.choose(0, 1, 2, 2, 2, 3, 3, 4, 4, 4))]
    dtype = g.choose(*TYPES)
    g.tensors.append(g.input(g.values(shape, dtype), dtype))


def by_sizes(g):
    """A model's arithmetic on a shape, and what it then does with the result."""
    x, other = g.pick("fi", lambda x: x.rank), g.pick(where=lambda x: x.rank)
    shape = g.add("Shape", other, dtype=np.int64)
    size = g.add("Gather", shape, g.constant([g.axis(other)]))
    if g.chance(0.5):
        size = g.add(
            g.choose("Add", "Mul", "Div", "Mod", "Min", "Max"), size, g.constant([g.choose(2, 3)])
        )
    match g.choose("Slice", "Range", "Expand", "Tile", "Pad", "Mul"):
        case "Slice":
            limits = g.choose((g.constant([0]), size), (size, g.constant([I64.max])))
            g.add("Slice", x, *limits, g.constant([g.axis(x)]))
        case "Range":
            stop = g.add("Squeeze", size, g.constant([0]))
            g.add("Range", g.constant(g.choose(0, 1)), stop, g.constant(g.choose(1, 2)))
        case "Expand":
            g.add("Expand", x, g.add("Concat", size, g.constant([1] * x.rank), axis=0))
        case "Tile":
            g.add("Tile", x, g.add("Concat", g.constant([1] * (x.rank - 1)), size, axis=0))
        case "Pad":
            widths = g.add("Concat", size, g.constant([g.choose(0, 1)]), axis=0)
            g.add("Pad", x, widths, g.constant(3, x.dtype), g.constant([g.axis(x)]))
        case _:
            to = helper.np_dtype_to_tensor_dtype(x.array.dtype)
            g.add("Mul", x, g.add("Cast", size, to=to, dtype=x.dtype), gain=size.largest)


@step(3)
def piecewise_linear(g):
    x = g.pick("fi")
    match g.choose("plain", "plain", "Clip", "LeakyRelu"):
        case "Clip":
            g.add("Clip", x, g.constant(-1, x.dtype), g.constant(g.choose(2, 6), x.dtype))
        case "LeakyRelu":
            g.add("LeakyRelu", g.pick("f"), alpha=0.25)
        case _:
            g.add(g.choose("Neg", "Abs", "Relu", "Identity"), x)


@step(1)
def rounding(g):
    g.add(g.choose("Floor", "Ceil", "Round", "Sign"), g.pick("f"), gain=None)


@step(3)
def smooth(g):
    x = g.pick("f", lambda x: x.largest < 30)
    operator = g.choose("Sigmoid", "Tanh", "Erf", "Softplus", "Gelu", "HardSwish", "Elu", "Exp")
    g.add(operator, x, gain=np.exp(x.largest) if operator == "Exp" else 2, rounds=True)


@step(1)
def of_positives(g):
    x = g.pick("f")
    positive = g.add("Add", g.add("Abs", x), g.constant(1, x.dtype))
    g.add(g.choose("Sqrt", "Log", "Reciprocal"), positive, rounds=True)


@step(6)
def arithmetic(g):
    x = g.pick("fiu")
    a, b = [x, g.partner(x)][:: g.choose(1, -1)]
    operator = g.choose("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min")
    g.add(operator, a, b, gain=a.largest + b.largest if operator == "Mul" else 1)


@step(2)
def division_or_power(g):
    x = g.pick("fiu")
    if g.chance(0.3):
        need(x.dtype not in (np.int8, np.uint8, np.int16))
        power = g.choose(0, 1, 2, 3)
        g.add("Pow", x, g.constant(power, x.dtype), gain=3 * x.largest**2 + 3)
        return
    sizes = [g.choose(1, 2, 3, 4, 7) for _ in range(prod(x.shape[-1:]))]
    signs = g.choose(1, -1) if x.kind != "u" else 1
    divisor = g.constant(np.reshape(sizes, x.shape[-1:]) * signs, x.dtype)
    g.add("Mod" if x.kind != "f" and g.chance(0.4) else "Div", x, divisor)


@step(3)
def selection(g):
    x = g.pick("fiu")
    operator = g.choose("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
    mask = g.add(operator, x, g.partner(x), gain=None, dtype=np.bool_)
    if g.chance(0.3):
        mask = g.add(g.choose("And", "Or", "Xor"), mask, g.partner(mask))
    if g.chance(0.8):
        g.add("Where", mask, x, g.partner(x), dtype=x.dtype)


@step(1)
def guarded_division(g):
    """The quotients that Where discards are infinite, so they fit no integer."""
    x = g.pick("f", lambda x: x.dtype == np.float32 and (x.array == 0).any())
    is_zero = g.add("Equal", x, g.constant(0, x.dtype), gain=None, dtype=np.bool_)
    quotient = g.add("Div", g.constant(8, x.dtype), x, private=True)
    whole = g.add("Cast", quotient, to=TensorProto.INT32, dtype=np.int32, private=True)
    g.add("Where", is_zero, g.constant(-1, np.int32), whole, dtype=np.int32)


@step(3)
def cast(g):
    x, dtype = g.pick(), g.choose(*TYPES, np.int16, np.bool_)
    is_float = np.dtype(dtype).kind == "f"
    if np.dtype(dtype).kind in "iu":
        wide = x.array.astype(np.float64)
        need(((np.iinfo(dtype).min <= wide) & (wide <= np.iinfo(dtype).max)).all())
    need(not is_float or x.largest < 2048)
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    g.add("Cast", x, to=to, dtype=dtype, gain=1 if is_float else None)


@step(4)
def transpose(g):
    x = g.pick(where=lambda x: x.rank > 1)
    g.add("Transpose", x, perm=g.rng.permutation(x.rank).tolist())


@step(4)
def reshape(g):
    x = g.pick()
    match g.choose("Reshape", "Reshape", "Flatten", "Unsqueeze", "Squeeze"):
        case "Reshape" if g.is_dynamic:
            kept = [0] * g.rng.integers(x.rank + 1)
            g.add("Reshape", x, g.constant([*kept, *g.choose([-1], [-1], [1, -1], [-1, 2])]))
        case "Reshape":
            sizes, left = [], x.array.size
            for _ in range(g.choose(0, 1, 1, 2, 3)):
                sizes.append(g.choose(*(n for n in range(1, 40) if left % n == 0)))
                left //= sizes[-1]
            shape = g.rng.permutation([*sizes, left])
            g.add("Reshape", x, g.constant(shape), allowzero=1)
        case "Flatten":
            g.add("Flatten", x, axis=g.axis(x))
        case "Unsqueeze":
            g.add("Unsqueeze", x, g.constant([g.rng.integers(-x.rank - 1, x.rank + 1)]))
        case _:
            need(1 in x.shape)
            g.add("Squeeze", x, g.constant([x.shape.index(1)]))


@step(3)
def slice_(g):
    x = g.pick()
    axis, stride = g.axis(x), g.choose(1, 1, 2, 3, -1, -2)
    n = x.shape[axis]
    ends = g.choose(0, 0, 1, n // 2, -n), g.choose(n, n - 1, -1, n + 3, I64.max)
    start, stop = ends if stride > 0 else (ends[1], g.choose(0, -n - 1, I64.min))
    g.add("Slice", x, *(g.constant([value]) for value in (start, stop, axis, stride)))


@step(2)
def repeat(g):
    x = g.pick()
    if x.rank and g.chance(0.4):
        g.add("Tile", x, g.constant([g.choose(1, 1, 2, 3) for _ in x.shape]))
    else:
        sizes = [g.size() if n == 1 else g.choose(n, 1) for n in (1, *x.shape)]
        g.add("Expand", x, g.constant(sizes[g.choose(0, 1) :]))


@step(3)
def concat_or_split(g):
    x = g.pick()
    axis = g.axis(x)
    if g.is_dynamic and g.chance(0.2):
        g.add("Split", x, axis=axis, count=2, num_outputs=2)
        return
    if g.chance(0.1 if g.is_dynamic else 0.35):
        first = g.rng.integers(x.shape[axis] + 1)
        g.add("Split", x, g.constant([first, x.shape[axis] - first]), axis=axis, count=2)
        return
    shape = list(x.shape)
    shape[axis] = g.size()
    twin = g.pick(where=lambda other: (other.shape, other.dtype) == (x.shape, x.dtype))
    parts = [x, *g.choose([twin], [g.fresh(shape, x.dtype)], [g.fresh(shape, x.dtype), twin])]
    g.add("Concat", *parts, axis=axis)


@step(2)
def pad(g):
    x = g.pick("fiu", lambda x: x.rank)
    mode = g.choose("constant", "constant", "edge", "reflect", "wrap")
    widths = [g.choose(0, 0, 1, 2) for _ in range(2 * x.rank)]
    need(mode == "constant" or all(w < n for w, n in zip(widths, x.shape * 2, strict=True)))
    g.add("Pad", x, g.constant(widths), g.constant(g.choose(0, 3), x.dtype), mode=mode)


@step(3)
def gather(g):
    x = g.pick()
    axis = g.axis(x)
    n = x.shape[axis]
    need(n)
    places = g.rng.integers(-n, n, [g.size() for _ in range(g.choose(0, 1, 1, 2))])
    indices = g.choose(g.constant, g.constant, g.input)(places, g.choose(np.int32, np.int64))
    g.add("Gather", x, indices, axis=axis)


@step(1)
def rearrange(g):
    x = g.pick("f", lambda x: x.rank > 1)
    if x.rank == 4 and x.shape[1] % 4 == 0:
        g.add("DepthToSpace", x, blocksize=2, mode=g.choose("DCR", "CRD"))
    elif x.rank == 4 and x.shape[2] % 2 == x.shape[3] % 2 == 0:
        g.add("SpaceToDepth", x, blocksize=2)
    else:
        g.add("Trilu", x, g.constant(g.choose(-1, 0, 2)), upper=g.choose(0, 1))


@step(5)
def reduce(g):
    x = g.pick("fi", lambda x: x.dtype not in (np.int8, np.int16))
    axes = sorted({g.axis(x) % x.rank for _ in range(g.choose(1, 1, 2))})
    terms = prod(x.shape[axis] for axis in axes)
    gains = {"Sum": terms, "L1": terms, "SumSquare": 2 * terms * x.largest, "Max": 1, "Min": 1}
    name = g.choose("Sum", "Sum", "Mean", "Mean", "Max", "Min", "L1", "SumSquare")
    need(terms or name in ("Sum", "L1", "SumSquare"))
    need(x.kind == "f" or name != "Mean")
    g.add(
        f"Reduce{name}",
        x,
        g.constant(axes),
        keepdims=g.choose(0, 1),
        gain=gains.get(name, 1),
        rounds=name == "Mean",
    )


@step(1)
def scan(g):
    x = g.pick("fi", lambda x: x.dtype not in (np.int8, np.int16))
    axis = g.axis(x)
    if x.shape[axis] and g.chance(0.5):
        flags = {"keepdims": g.choose(0, 1), "select_last_index": g.choose(0, 1)}
        g.add(g.choose("ArgMax", "ArgMin"), x, axis=axis, gain=None, dtype=np.int64, **flags)
    else:
        flags = {"exclusive": g.choose(0, 1), "reverse": g.choose(0, 1)}
        g.add("CumSum", x, g.constant(axis), gain=x.shape[axis], **flags)


@step(3)
def normalise(g):
    x = g.pick("f", lambda x: x.largest < 30)
    axis = g.axis(x)
    if g.chance(0.5):
        g.add(g.choose("Softmax", "Softmax", "LogSoftmax"), x, axis=axis, gain=2, rounds=True)
        return
    need(prod(x.shape[axis:]))
    scale, bias = (g.fresh(x.shape[axis:], x.dtype) for _ in range(2))
    g.add("LayerNormalization", x, scale, bias, axis=axis, epsilon=1.0, gain=12, rounds=True)


@step(5)
def product(g):
    x = g.pick("fiu", lambda x: x.rank and x.dtype not in (np.int16, np.int64))
    k = x.shape[-1]
    shape = (*g.choose((), (), x.shape[:-2]), k, g.size())
    if x.array.itemsize == 1:
        w = g.fresh(shape, g.choose(np.int8, np.uint8))
        zeros = (g.constant(g.values((), each.dtype), each.dtype) for each in (x, w))
        g.add("MatMulInteger", x, w, *zeros, dtype=np.int32)
        g.suits_onnx_runtime &= k > 0  # It leaves a sum of no terms unwritten.
    elif x.rank > 1 and g.chance(0.25):
        turned = g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        g.add("MatMul", x, turned, gain=k * x.largest)
    elif x.rank == 2 and x.kind == "f" and g.chance(0.5):
        w, bias = g.fresh(shape[::-1], x.dtype), g.fresh(shape[-1:], x.dtype)
        g.add("Gemm", x, w, bias, transB=1, alpha=g.choose(1.0, 0.5), gain=3 * k)
    else:
        g.add("MatMul", x, g.fresh(g.choose(shape, shape, shape, (k,)), x.dtype), gain=3 * k)


def _sliding(g, x, dilates=True):
    """A window's attributes, which fit the image."""
    space = x.shape[2:]
    sizes = [g.choose(1, 2, 3) for _ in space]
    dilations = [g.choose(1, 1, 2) if dilates else 1 for _ in space]
    pads = [int(g.rng.integers(size)) for size in sizes * 2]
    for axis, n in enumerate(space):
        need(n and (sizes[axis] - 1) * dilations[axis] < n + sum(pads[axis :: len(space)]))
    strides = [g.choose(1, 1, 2) for _ in space]
    return {"kernel_shape": sizes, "dilations": dilations, "pads": pads, "strides": strides}


def _is_image(x):
    return x.rank in (3, 4) and x.shape[1] and x.dtype != np.float64


def _filters(g, x, window):
    """Their shape, and the number of groups."""
    groups = g.choose(1, 1, x.shape[1])
    return (groups * g.choose(1, 2, 5), x.shape[1] // groups, *window["kernel_shape"]), groups


@step(5)
def convolution(g):
    x = g.pick("f", _is_image)
    window = _sliding(g, x)
    shape, groups = _filters(g, x, window)
    w, bias = g.fresh(shape, x.dtype), [g.fresh(shape[:1], x.dtype)] * g.choose(0, 1)
    g.add("Conv", x, w, *bias, group=groups, gain=3 * prod(shape[1:]), **window)


@step(3)
def pool(g):
    x = g.pick("f", lambda x: _is_image(x) and x.array.size)
    window = _sliding(g, x, dilates=False)
    match g.choose("MaxPool", "AveragePool", "GlobalAveragePool"):
        case "MaxPool":
            # At stride 1, the reference puts unequal pads on the wrong sides.
            need(max(window["strides"]) > 1 or len(set(window["pads"])) == 1)
            g.add("MaxPool", x, **window)
        case "AveragePool":
            g.add("AveragePool", x, count_include_pad=g.choose(0, 1), rounds=True, **window)
        case _:
            g.add("GlobalAveragePool", x, rounds=True)


def _scaling(g, dtype, shape=()):
    """Powers of two, so that a scaled value is exact."""
    scale = g.constant(2.0 ** g.rng.integers(-3, 1, shape), np.float32)
    return scale, g.constant(g.values(shape, dtype), dtype)


def _requantized(g, x):
    dtype = g.choose(np.int8, np.uint8)
    scaling = _scaling(g, dtype)
    codes = g.add("QuantizeLinear", x, *scaling, gain=None, dtype=dtype)
    return g.add("DequantizeLinear", codes, *scaling, dtype=np.float32)


def _weights(g, shape, axis):
    dtype = g.choose(np.int8, np.int8, np.uint8)
    scaling = _scaling(g, dtype, g.choose((), (shape[axis],)))
    codes = g.constant(g.values(shape, dtype), dtype)
    return g.add("DequantizeLinear", codes, *scaling, axis=axis, dtype=np.float32)


@step(6)
def qdq(g):
    """The patterns that a quantiser writes, which Augend turns into integer work."""
    x = _requantized(g, g.pick("f", lambda x: x.dtype == np.float32))
    match g.choose("nothing", "MatMul", "MatMul", "Conv", "Conv", "other"):
        case "nothing":
            return
        case "MatMul":
            need(x.rank)
            g.add("MatMul", x, _weights(g, (x.shape[-1], g.size()), 1))
        case "Conv":
            need(_is_image(x))
            window = _sliding(g, x)
            shape, groups = _filters(g, x, window)
            g.add("Conv", x, _weights(g, shape, 0), group=groups, **window)
        case _:
            g.choose(piecewise_linear, transpose, reshape, pad, gather, pool, arithmetic)(g)
    if g.tensors[-1].dtype == np.float32 and not g.tensors[-1].error:
        _requantized(g, g.tensors[-1])
