"""The cache key of a function, and the machine code that the cache keeps under that key."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from augend.driver.options import Options
from augend.graph.common_subexpressions import repeated_constants
from augend.ir import Function, Index
from augend.ir.dim import UNBOUNDED
from augend.ir.failures import Failure
from augend.ir.ops import is_product
from augend.ir.sizes import dimensions_of, is_dynamic, most, size_of
from augend.numerics.dtypes import Array, as_dtype, i8, u8
from augend.numerics.integers import next_power_of_two
from augend.report.facts import Facts
from augend.runtime import cache, memory
from augend.runtime.dimensions import Dimension, Signature, Values
from augend.runtime.dynamic import Build
from augend.runtime.entry import Image, set_up
from augend.runtime.executable import Executable
from augend.runtime.plan import Plan, Slot

_FIRST_CAPACITY = 1024


def simplified(function: Function) -> Function:
    """Runs `pipeline.simplify`, but does not import the pipeline if nothing would change."""
    if function.level != "graph" or not _may_simplify(function):
        return function
    from augend.driver.pipeline import simplify

    return simplify(function)


def _may_simplify(graph: Function) -> bool:
    """Whether it computes with nothing but constants somewhere, or may be quantised."""
    constant, ops = {p.value for p in graph.params if p.role == "captured"}, graph.body.ops
    for op in ops:
        if op.name in ("quantize", "dequantize"):
            return True
        # A cast marked `wide` is never folded.
        if constant.issuperset(op.operands) and (op.name != "cast" or "wide" not in op.attrs):
            if op.name not in ("const", "load"):
                return True
            constant.add(op.result)
    widens_bytes = any(op.name == "cast" and op.operands[0].dtype in (i8, u8) for op in ops)
    return widens_bytes and any(is_product(op) and op.result.dtype.is_float for op in ops)


def cache_key(function: Function, options: Options, capacities: Values | None = None) -> str:
    """Hashes everything that can change a `simplified` function's code or error messages.

    Integer constants are keyed by value, which covers whatever was proved from them. Of floats,
    the code depends only on whether a convolution's weights are finite, and which constants are
    equal. A target that flushes subnormals is planned by their values too.
    """
    locations = {op.location: None for op in function.body.walk()}
    order = {location: number for number, location in enumerate(locations)}
    where = (
        [location.explain("") for location in locations],
        [order[op.location] for op in function.body.walk()],
    )
    flushes, arrays = options.target.flushes, function.constants.values()
    values = [_bytes_of(array).data for array in arrays if flushes or array.dtype.kind in "iub"]
    floats = _non_finite_weights(function, options), repeated_constants(function)
    return cache.key(
        str(function), repr(where), options.key, repr((floats, capacities or {})), *values
    )


def _non_finite_weights(function: Function, options: Options) -> str:
    """Says which float convolutions have finite weights, which may meet or miss any zeros."""
    if not any(op.name == "conv" and op.result.dtype.is_float for op in function.body.ops):
        return ""
    from augend.interp.finite_weights import has_finite_weights

    if options.precision.auto_cast != "none" or options.precision.winograd:
        from augend.driver.pipeline import with_precision

        function = with_precision(function, options)
    layers = (op for op in function.body.ops if op.name == "conv" and op.result.dtype.is_float)
    return repr([has_finite_weights(op, function) for op in layers])


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def first_capacities(function: Function) -> dict[str, int]:
    """For each dimension that has no stated maximum. Scratch space follows the real sizes, so a
    generous capacity costs only the tightness of some bounds."""
    open_ended = (each for each in function.dimensions if each.dim and each.dim.max is None)
    return {
        str(each): max(_FIRST_CAPACITY, next_power_of_two(2 * each.limits[0]))
        for each in open_ended
    }


def up_to(function: Function, capacities: Values) -> Function:
    """The function that is compiled: the same one, for dimensions up to these capacities."""
    if not capacities:
        return function
    from augend.ir.substitution import with_capacities

    return with_capacities(function, capacities)


def signature(function: Function) -> Facts:
    """The function's name, and the arrays that it takes and gives, as plain data.

    A size that is not fixed is given as text, and `sizes` has the name and the maximum that users
    see for it.
    """
    params = [param for param in function.params if not param.is_constant]
    axes, sizes = function.dimension_axes(), {}
    for size in (size for param in params for size in param.value.shape if is_dynamic(size)):
        sizes[str(Index.of(size))] = shown_size(size)
    for symbol, (place, axis) in axes.items():
        sizes[str(Index.of(params[place].value.shape[axis]))] = shown_size(
            size_of(Index.of(symbol))
        )
    tensors = [
        (
            p.name,
            p.role,
            [str(Index.of(n)) if is_dynamic(n) else n for n in p.value.shape],
            p.value.dtype.name,
        )
        for p in params
    ]
    dimensions = [(str(s), str(s.dim), *at, str(s.low), str(s.high)) for s, at in axes.items()]
    return {"name": function.name, "tensors": tensors, "dimensions": dimensions, "sizes": sizes}


def shown_size(size: int) -> tuple[str, int | None]:
    dims = {str(symbol): symbol.dim for symbol in dimensions_of([size]) if symbol.dim}
    text = str(Index.of(size))
    if text in dims:
        return dims[text].name, dims[text].max
    is_bounded = all(dim.max is not None for dim in dims.values()) and most(size) < UNBOUNDED
    named = re.sub(r"\w+", lambda word: str(dims.get(word[0], word[0])), text)
    return named, most(size) if is_bounded else None


def slots_of(facts: Facts) -> tuple[Slot, ...]:
    return tuple(
        Slot(name, as_dtype(dtype).numpy, tuple(shape), role)
        for name, role, shape, dtype in facts["tensors"]
    )


def signature_of(facts: Facts) -> Signature:
    dimensions = [Dimension(*fields) for fields in facts["dimensions"]]
    # The shapes of a script's results may depend on data.
    slots = tuple(x for x in slots_of(facts) if x.role == "in" or "script" not in facts)
    return Signature(slots, dimensions, {k: name for k, (name, _) in facts["sizes"].items()})


class Compiled(NamedTuple):
    """A CPU program's object code, and plain data about it."""

    facts: Facts
    code: bytes
    is_new: bool = False
    """It was compiled just now, and not found in the cache."""

    @staticmethod
    def of(function: Function, options: Options, capacities: Values | None = None) -> Compiled:
        capacities = first_capacities(function) if capacities is None else capacities
        key = cache_key(function, options, capacities)
        if found := cache.load(key):
            return Compiled(*found)
        from augend.driver.build import build

        facts, code = build(up_to(function, capacities), options)
        facts |= signature(function) | {"capacities": dict(capacities)}
        cache.store(key, facts, code)
        return Compiled(facts, code, is_new=True)

    def limited(self, threads: int) -> Compiled:
        """The same code, to be run on no more than `threads`."""
        if threads >= self.facts["threads"]:
            return self
        report = self.facts["report"] | {"cores_used": threads}
        return self._replace(
            facts=self.facts | {"report": report, "threads": threads, "is_limited": True}
        )

    def _plan(self) -> Plan:
        facts = self.facts
        return Plan(
            slots_of(facts),
            facts["packed_bytes"],
            facts["scratch_bytes"],
            facts["threads"],
            facts["release_gil"],
            tuple(Failure(*failure) for failure in facts["failures"]),
            is_limited="is_limited" in facts,
        )

    def raw(self, constants: Mapping[str, Array]) -> list[Array]:
        """The bytes of the constants that the code reads."""
        names = self.facts["constants"]
        return [_bytes_of(np.require(constants[name], None, ["C", "A"])) for name in names]

    def pack(self, constants: dict[str, Array]) -> list[Array]:
        """Runs the code's setup, which packs the constants, and returns the table that calls read.

        The table has the bytes of each raw constant, then of each packed buffer. Entries that no
        call reads are empty.
        `constants` is cleared, so that each can be freed as soon as it has been packed.
        """
        if "script" in (facts := self.facts):
            return []
        arena = memory.zeroed_arena(facts["packed_bytes"], "the program's packed constants")
        table = self.raw(constants)
        table += [arena[start : start + size] for start, size in facts["packed"]]
        constants.clear()
        set_up(self.code, self._plan(), table, facts["spent"], facts["chains"])
        return table

    def executable(self, constants: Sequence[Array]) -> Executable:
        return Executable(Image(self.code, constants), self._plan())

    def dynamic_build(self, constants: Sequence[Array]) -> Build:
        facts, image = self.facts, Image(self.code, constants)
        sizes = facts["capacities"], facts["symbols"], facts["arenas"]
        return Build(image, self._plan(), *sizes, facts, self.is_new)
