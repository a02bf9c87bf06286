"""Batch norm and its gradient, from sums and elementwise steps in at least f32."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

from augend.ir.attributes import SumKind
from augend.ir.requirements import agree
from augend.ir.sizes import is_dynamic
from augend.lang.arithmetic import as_real, cast, elementwise, floats, symbolic
from augend.lang.reductions import axes_of, new_name, reduced, summand
from augend.lang.trace import current, refusal
from augend.lang.values import Symbolic, is_number
from augend.numerics.dtypes import f64
from augend.numerics.floats import computed_in


class Statistics(NamedTuple):
    """The mean is `origin + offset`. Subtracting these one at a time avoids cancellation.

    `x` is the input as it was summed. A rounded copy would not be centred on this mean.
    """

    x: Any
    origin: Any
    offset: Any
    var: Any

    @property
    def mean(self) -> Any:
        with current().at_full_width():
            return self.origin + self.offset


class BatchNorm:
    """Emits the steps of batch norm. Every result has the rank of `x`, and is in `self.dtype`."""

    def __init__(
        self, x: Any, eps: float, axis: int, what: SumKind = "batch_norm", given: Iterable[Any] = ()
    ) -> None:
        self.x, self.what = floats(x, what), what
        if isinstance(axis, tuple | list) or axis is None:
            raise refusal(f"axis is the one axis of the channels, not {axis!r}")
        self.eps, (self.axis,) = as_real(eps, "eps", least=0), axes_of(axis, self.x.ndim)
        self.axes = tuple(other for other in range(self.x.ndim) if other != self.axis)
        self.count = prod(self.x.shape[other] for other in self.axes)
        # Numbers and lists have no type of their own.
        has_f64 = any(symbolic(array).dtype is f64 for array in given if hasattr(array, "dtype"))
        self.dtype, self.name = f64 if has_f64 else computed_in(self.x.dtype), new_name(what)

    def by_channel(self, given: Any, what: str) -> Any:
        array, channels = symbolic(given), self.x.shape[self.axis]
        if array.ndim > 1 or not all(agree(n, channels) for n in array.shape):
            raise refusal(
                f"{what} has shape {array.shape}; give one value for each of {channels} channels"
            )
        shape = [channels if axis == self.axis else 1 for axis in range(self.x.ndim)]
        return cast(array, self.dtype).broadcast((channels,)).reshape(shape)

    def _sum(self, terms: Symbolic, part: str) -> Any:
        return reduced(terms, "add", self.axes, f"{self.name}.{part}", what=self.what)

    def _summand(self, x: Symbolic, part: str) -> Any:
        return cast(summand(x, f"{self.name}.{part}"), self.dtype)

    def statistics(self, mean: Any = None, var: Any = None) -> Statistics:
        """Computes those that are not given. It sums distances from the first element, which stay
        small even when the data is far from zero."""
        with current().at_full_width():
            if mean is not None:
                x, origin, offset = self.x, self.by_channel(mean, "mean"), 0.0
            else:
                x = self._summand(self.x, "mean")
                first = tuple(slice(1 if a in self.axes else None) for a in range(x.ndim))
                origin = x[first] if x.size else 0.0
                if x.size and is_dynamic(self.count):  # There may be no first element.
                    origin = reduced(x[first], "max", self.axes, "max")
                offset = self._sum(x - origin, "mean") / self.count
            if var is not None:
                return Statistics(x, origin, offset, self.by_channel(var, "var"))
            if mean is not None:
                return Statistics(x, origin, offset, self.statistics().var)
            distance = self._summand(self.x, "var") - origin - offset
            return Statistics(x, origin, offset, self._sum(distance * distance, "var") / self.count)

    def _inverse_deviation(self, statistics: Statistics) -> Any:
        return 1.0 / elementwise("sqrt", statistics.var + self.eps)

    def _centred(self, x: Any, statistics: Statistics) -> Any:
        moved = cast(x, self.dtype) - statistics.origin
        return moved if is_number(statistics.offset) else moved - statistics.offset

    def normalised(self, statistics: Statistics, scale: Any, bias: Any) -> Any:
        with current().at_full_width():
            factor = self._inverse_deviation(statistics)
            centred = self._centred(statistics.x, statistics)
            factor = factor if scale is None else factor * self.by_channel(scale, "scale")
            scaled = centred if bias is None else centred * factor
        # The last step is an elementwise result like any other, which auto-cast may narrow.
        return scaled * factor if bias is None else scaled + self.by_channel(bias, "bias")

    def gradients(
        self, grad: Any, statistics: Statistics, scale: Any, of_mean: bool, of_var: bool
    ) -> tuple[Any, Any, Any]:
        """The gradients for `x`, scale and bias. The flags say which statistics came from `x`."""
        grad = symbolic(grad)
        is_alike = grad.ndim == self.x.ndim and all(map(agree, grad.shape, self.x.shape))
        if not is_alike or not grad.dtype.is_float:
            raise refusal(
                f"grad must be floats of shape {self.x.shape}, not {grad.dtype} of {grad.shape}"
            )
        with current().at_full_width():
            inverse = self._inverse_deviation(statistics)
            for_x, x = self._summand(grad, "bias"), self._summand(self.x, "scale")
            for_bias, centred = self._sum(for_x, "bias"), self._centred(x, statistics)
            for_scale = self._sum(self._summand(grad, "scale") * centred, "scale") * inverse
            if of_mean:
                for_x = for_x - for_bias / self.count
            if of_var:
                distance = centred if of_mean else self._centred(x, self.statistics(var=0.0))
                for_x = for_x - distance * (for_scale * inverse / self.count)
            factor = inverse if scale is None else inverse * self.by_channel(scale, "scale")
        return for_x * factor, for_scale, for_bias


def batch_norm(
    x: Any,
    scale: Any = None,
    bias: Any = None,
    *,
    mean: Any = None,
    var: Any = None,
    eps: float = 1e-5,
    axis: int = 1,
) -> Any:
    """Normalises each channel along `axis`, by the batch's statistics where none are given."""
    norm = BatchNorm(x, eps, axis, given=(scale, bias, mean, var))
    return cast(norm.normalised(norm.statistics(mean, var), scale, bias), norm.x.dtype)


def batch_norm_grad(
    x: Any,
    grad: Any,
    scale: Any = None,
    *,
    mean: Any = None,
    var: Any = None,
    eps: float = 1e-5,
    axis: int = 1,
) -> Any:
    """From the gradient for `batch_norm`'s result, those for `x`, the scale and the bias.

    Statistics that are given count as constants.
    """
    norm = BatchNorm(x, eps, axis, "batch_norm_grad", (grad, scale, mean, var))
    statistics = norm.statistics(mean, var)
    for_x, for_scale, for_bias = norm.gradients(grad, statistics, scale, mean is None, var is None)
    return cast(for_x, norm.x.dtype), for_scale.reshape(-1), for_bias.reshape(-1)
