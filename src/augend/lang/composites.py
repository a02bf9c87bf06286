"""Activations, norms and attention: from a user's arguments to the ops."""

from __future__ import annotations

from math import sqrt
from typing import Any

from augend.ir import OpName, Shape
from augend.ir.requirements import agree
from augend.ir.sizes import is_dynamic
from augend.ir.type_rules import IllTyped, broadcast
from augend.ir.window import broadcasts_to
from augend.lang import arithmetic
from augend.lang.arithmetic import (
    as_real,
    cast,
    common_float,
    converted,
    flag,
    floats,
    real,
    symbolic,
)
from augend.lang.decompositions import composite
from augend.lang.reductions import axes_of, new_names
from augend.lang.trace import current, refusal
from augend.lang.values import Tile, is_number
from augend.numerics.dtypes import boolean
from augend.numerics.floats import computed_in, is_narrow


def softmax(x: Any, axis: Any = -1) -> Any:
    """`exp(x)` over its sum along `axis`. Large elements do not overflow."""
    array = floats(x, "softmax")
    axes, names = axes_of(axis, array.ndim), new_names("softmax", 1)
    y = composite("softmax", array, axes=axes, names=names, result=array.dtype)
    return cast(y, array.dtype)


def norm(x: Any, scale: Any, bias: Any = None, *, name: OpName, eps: Any) -> Any:
    array = floats(x, name)
    y = composite(
        name,
        array,
        axes=axes_of(-1, array.ndim),
        eps=as_real(eps, "eps", least=0),
        names=new_names(name, 2 if name == "layer_norm" else 1),
        result=array.dtype,
    )

    def parameter(given: Any, what: str) -> Tile:
        value = converted(given if is_number(given) else symbolic(given), y.dtype)
        _need_broadcast(value.shape, y.shape, what)
        return Tile(value)

    y = y if scale is None else y * parameter(scale, "scale")
    return cast(y if bias is None else y + parameter(bias, "bias"), array.dtype)


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))` of each element."""
    array = real(x)
    return cast(arithmetic.sigmoid(array), array.dtype)


def gelu(x: Any, *, approximate: str = "none") -> Any:
    """As in PyTorch: by the error function, or with `approximate="tanh"` by tanh."""
    if not (isinstance(approximate, str) and approximate in ("none", "tanh")):
        raise refusal(f'approximate is "none" or "tanh", not {approximate!r}')
    array = real(x)
    return cast(composite("gelu", array, approximate=approximate == "tanh"), array.dtype)


def attention(
    q: Any, k: Any, v: Any, *, mask: Any = None, causal: bool = False, scale: float | None = None
) -> Any:
    """PyTorch's scaled dot-product attention, on `(..., heads, tokens, depth)`. Not for kernels.

    `k` and `v` may have fewer heads, each serving that many neighbours in `q`. `mask` is True
    where a query may attend, or has floats to add to the scores. With `causal`, query i attends
    to keys 0 to i. `scale` is `1 / sqrt(depth)` by default.
    """
    if current().builder.level != "graph":
        raise refusal("attention is for graphs; in a kernel, write it with ag.mma and ag.softmax")
    given = [floats(x, "attention") for x in (q, k, v)]
    dtype = common_float([x.dtype for x in given])
    q, k, v = (cast(x, dtype) for x in given)
    heads, batch = _heads_and_batch(q.shape, k.shape, v.shape)
    scores, operands = (*batch, q.shape[-2], k.shape[-2]), [q, k, v]
    if mask is not None:
        mask = symbolic(mask)
        if mask.dtype.is_integer:
            raise refusal(f"a mask has truth values or floats, not {mask.dtype}; use mask != 0")
        _need_broadcast(mask.shape, scores, "the mask")
        operands.append(mask if mask.dtype is boolean else cast(mask, computed_in(dtype)))
    if heads:
        # The query heads that share a key head get an axis, along which that one is broadcast.
        q, k, v, *masks = operands
        masks = [mask.broadcast(scores) for mask in masks]
        q, *masks = (x.reshape(*x.shape[:-3], *heads, *x.shape[-2:]) for x in (q, *masks))
        operands = [q, k[..., None, :, :], v[..., None, :, :], *masks]
    q, k, *others = operands
    y = composite(
        "attention",
        q,
        k.transpose((*range(k.ndim - 2), k.ndim - 1, k.ndim - 2)),
        *others,
        scale=1 / sqrt(q.shape[-1] or 1) if scale is None else as_real(scale, "scale"),
        names=new_names("attention", 3),
        causal=flag(causal, "causal"),
        zero_if_masked=mask is not None,
        result=dtype if is_narrow(dtype) else None,
    )
    return cast(y.reshape(*scores[:-1], v.shape[-1]), dtype)


def trailing_attention(q: Any, k: Any, v: Any, scale: float, name: str = "attention") -> Any:
    """Causal attention of the newest tokens to themselves and all before them.

    The arrays are `(heads, tokens, depth)`, and `k` and `v` may have fewer heads.
    """
    _heads_and_batch(q.shape, k.shape, v.shape)
    (heads, tokens, depth), shared = q.shape, k.shape[0]
    y = composite(
        "attention",
        q.reshape(shared, heads // shared, tokens, depth),
        k[:, None].transpose(0, 1, 3, 2),
        v[:, None],
        scale=scale,
        names=new_names(name, 3),
        causal=True,
        trailing=True,
    )
    return y.reshape(heads, tokens, v.shape[-1])


def _heads_and_batch(q: Shape, k: Shape, v: Shape) -> tuple[Shape, Shape]:
    """The key heads and the query heads for each, if grouped, and the result's leading axes."""
    shapes = f"q, k and v have shapes {q}, {k} and {v}"
    if (
        min(map(len, (q, k, v))) < 2
        or len(k) != len(v)
        or not all(map(agree, (q[-1], *k[:-1]), (k[-1], *v[:-1])))
    ):
        raise refusal(
            f"{shapes}; each is (..., heads, tokens, depth), with one depth for q and k, "
            "and all else the same for k and v"
        )
    heads: Shape = ()
    if min(len(q), len(k)) > 2 and k[-3] not in (1, q[-3]) and not is_dynamic(q[-3], k[-3]):
        if not (0 < k[-3] < q[-3] and q[-3] % k[-3] == 0):
            raise refusal(f"{shapes}, but the heads of q must be a multiple of those of k and v")
        heads, k = (k[-3], q[-3] // k[-3]), (*k[:-3], 1, *k[-2:])
    try:
        return heads, broadcast(q[:-2], k[:-2])
    except IllTyped:
        raise refusal(f"{shapes}, whose batches do not broadcast together") from None


def _need_broadcast(shape: Shape, whole: Shape, what: str) -> None:
    if not broadcasts_to(shape, whole):
        raise refusal(f"{what} has shape {shape}, which does not broadcast to {whole}")
