"""What to write in place of the names that NumPy, PyTorch, Triton, NKI and PyPTO have."""

from __future__ import annotations

from augend.numerics.dtypes import BY_NAME

_OURS = (
    "arange argmax argmin concatenate cos cumsum erf exp full gather log max maximum mean min "
    "minimum pad rsqrt sigmoid sin softmax sqrt sum tanh where zeros"
)
_OTHERS = {
    "astype to float half int long": "ag.cast(x, dtype)",
    "round rint around": "ag.cast(x, ag.i32), which rounds to nearest even",
    "floor": "r - ag.cast(r > x, r.dtype), where r = ag.cast(x, ag.i32)",
    "ceil": "r + ag.cast(r < x, r.dtype), where r = ag.cast(x, ag.i32)",
    "view": "ag.bitcast(x, dtype), or x.reshape(shape)",
    "clip clamp": "ag.minimum(ag.maximum(x, low), high)",
    "relu": "ag.maximum(x, 0)",
    "dot matmul einsum tensordot inner mm bmm nc_matmul": (
        "ag.drain(ag.mma(ag.acc(shape, dtype), a, b)) in a kernel, or ag.matmul in a graph"
    ),
    "outer": "a[:, None] * b",
    "flatten ravel squeeze": "x.reshape(shape)",
    "expand_dims unsqueeze": "None in a subscript, as in x[:, None]",
    "swapaxes permute trans t mT nc_transpose": "x.T, or x.transpose(axes)",
    "broadcast_to expand tile repeat": "ag.full(shape, x), or let an operator broadcast it",
    "stack vstack hstack cat concat": "ag.concatenate",
    "take take_along_axis index_select": "ag.gather(table, indices)",
    "copy clone contiguous ascontiguousarray": "the array itself, or store it in an ag.scratch",
    "array asarray tensor": "the array itself, or ag.concatenate to join several",
    "load": "a subscript, as in x[i, j]",
    "fill fill_ copyto memset assemble": "a store, as in y[...] = value",
    "empty empty_like ndarray": "ag.scratch(shape, dtype)",
    "zeros_like": "ag.zeros(x.shape, x.dtype)",
    "ones ones_like full_like": "ag.full(shape, value, dtype)",
    "amax nanmax": "ag.max",
    "amin nanmin": "ag.min",
    "fmax": "ag.maximum",
    "fmin": "ag.minimum",
    "any": "ag.max(mask, axis)",
    "all": "ag.min(mask, axis)",
    "count_nonzero": "ag.sum(x != 0, axis)",
    "var std": "ag.mean of the squares of x - ag.mean(x)",
    "norm": "ag.sqrt(ag.sum(x * x, axis))",
    "masked_fill masked_fill_ select putmask": "ag.where(mask, value, x)",
    "tril triu": "ag.where(ag.arange(rows)[:, None] >= ag.arange(columns), x, 0), or <= for triu",
    "iota mgrid": "ag.arange",
    "abs absolute fabs": "abs(x)",
    "negative neg": "-x",
    "square": "x * x",
    "power pow": "x ** n for a whole n, or ag.exp(ag.log(x) * n)",
    "reciprocal": "1 / x",
    "add subtract sub multiply mul divide div": "Python's operators",
    "exp2": "ag.exp(x * math.log(2))",
    "log2": "ag.log(x) / math.log(2)",
    "logaddexp": "m + ag.log(ag.exp(a - m) + ag.exp(b - m)), where m = ag.maximum(a, b)",
    "sign": "ag.where(x > 0, 1, ag.where(x < 0, -1, x))",
    "isnan": "x != x",
    "isinf": "abs(x) == math.inf",
    "isneginf": "x == -math.inf",
    "isfinite": "abs(x) < math.inf",
    "nan_to_num": "ag.where(x != x, 0, x)",
    "logical_and logical_or logical_not logical_xor invert": "&, |, ^ and ~ on truth values",
    "program_id spmd_dim": "the index of a loop over ag.parallel",
    "affine_range": "ag.parallel(range(n)), or range(n) if the iterations depend on each other",
    "sequential_range static_range loop": "range(n)",
    "ds": "a slice, or those that ag.tiles gives",
    "cdiv": "(a + b - 1) // b, or ag.tiles",
    "atomic_add": "ag.store(view, value, atomic=True)",
    "stride strides": "subscripts, since arrays have no addresses",
    "item": "x[i, j], and int(...) of it for an integer",
    "device_print": "ag.print",
    "numel": "x.size",
    "inf": "math.inf",
}
_TYPES = {dtype.storage: name for name, dtype in BY_NAME.items() if name not in ("boolean", "tf32")}

INSTEAD = (
    {name: f"ag.{name}" for name in _OURS.split()}
    | {storage: f"ag.{name}" for storage, name in _TYPES.items()}
    | {name: advice for names, advice in _OTHERS.items() for name in names.split()}
)

KEYWORDS = {
    "dim": "axis=",
    "keepdim": "keepdims=",
    "keep_dims": "keepdims=",
    "dtype": "out_dtype=, or ag.cast",
    "out": "a store, as in y[...] = value",
    "mask": "ag.where, or a shorter slice",
    "where": "ag.where",
    "buffer": "no such argument, since the compiler chooses memories",
}


def instead_of(name: str) -> str:
    return INSTEAD.get(name, "Python's operators and Augend's operations")
