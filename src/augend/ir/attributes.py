"""The names of ops, and the type of each attribute. `ops.py` says which op takes which.

mypy holds the compiler to these types, and `ops.infer` holds IR text to them.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypedDict, cast

from augend.ir.index import Index, Symbol
from augend.ir.phases import AccPhase, StorePhase
from augend.ir.window import Shape, Widths, Window
from augend.numerics.dtypes import DType
from augend.numerics.integers import round_up

OpName = Literal[
    "const", "index", "map", "cast", "require", "rescale", "view", "gather", "reduce",
    "contract", "conv", "pad", "concat", "arange", "lookup", "bitcast",
    "dynamic_slice", "dynamic_update",
    "scan", "scatter", "argsort", "suppress", "recurrence",
    "softmax", "layer_norm", "rms_norm", "gelu", "attention", "pool", "quantize", "dequantize",
    "block_matmul", "block_lookup", "field_matmul",
    "alloc", "load", "store", "copy", "acc", "mma", "fold", "drain", "primitive", "guard",
    "signal", "wait", "fence", "barrier", "flush", "evict",
    "for", "if", "setup", "job", "rows", "scope",
]  # fmt: skip

ScalarName = Literal[
    "add", "sub", "mul", "neg", "abs", "max", "min", "where",
    "div", "sqrt", "floor", "rint", "exp", "log", "tanh", "erf",
    "floordiv", "mod", "shl", "shr", "and", "or", "xor",
    "lt", "le", "eq", "ne",
]  # fmt: skip

Elementwise = ScalarName | Literal["pow", "invert"]
"""The language also has these, which it writes with the others."""

Rounding = Literal["single", "double"]

SumKind = Literal[
    "sum", "mean", "avg_pool", "avg_pool2d", "lp_pool", "softmax",
    "layer_norm", "rms_norm", "group_norm", "batch_norm", "batch_norm_grad",
]  # fmt: skip
"""The operation that a reduction's sum is part of, as the report shows it."""

MEANS: tuple[SumKind, ...] = ("mean", "avg_pool", "avg_pool2d")
"""These only divide their sum by a count."""

Cell = Literal["rnn", "gru", "gru_reset_after", "lstm", "lstm_coupled"]
"""A GRU may reset its state after the product, and an LSTM may forget just what it takes in."""

ActivationName = Literal[
    "relu", "tanh", "sigmoid", "affine", "leakyrelu", "thresholdedrelu", "scaledtanh",
    "hardsigmoid", "elu", "softsign", "softplus",
]  # fmt: skip
Activation = tuple[ActivationName, float, float]
"""With its alpha and beta."""


class Panel(NamedTuple):
    """A matrix packed for an instruction: each `group` of rows is interleaved.

    Rows are padded with zeros to a multiple of `group`, and columns to a multiple of `lanes`. If
    it is `flagged`, one more group of rows ends with a word that says whether it has a subnormal.
    If its products are `summed` in 16 bits, so many groups at a time, more rows hold the `spare`
    bytes that its list of outliers needs. If it is `halved`, the even rows come before the odd.
    """

    group: int
    lanes: int
    flagged: bool = False
    summed: int = 0
    spare: int = 0
    halved: bool = False

    def place(self, row: Index, rows: int) -> Index:
        """Where one of so many rows is stored."""
        return row % 2 * Index.of((rows + 1) // 2) + row // 2 if self.halved else row

    def padded(self, rows: int, columns: int) -> tuple[int, int]:
        width, more = round_up(columns, self.lanes), self.group * self.flagged
        if self.spare and width:
            more += round_up(self.spare, self.group * width) // width
        return round_up(rows, self.group) + more, width


class Span(NamedTuple):
    """A loop index, which counts from `start` up to but not including `stop`."""

    name: str
    start: Index
    stop: Index

    @staticmethod
    def of(name: str, start: Index | int, stop: Index | int) -> "Span":
        """Its name is a symbol if a limit is known only at run time."""
        first, end = Index.of(start), Index.of(stop)
        is_dynamic = first.is_dynamic or end.is_dynamic
        return Span(Symbol(name, first, end - 1) if is_dynamic else name, first, end)

    def values(self, indices: Mapping[str, int]) -> range:
        return range(self.start.evaluate(indices), self.stop.evaluate(indices))


class Grid(NamedTuple):
    """The index at position `across` is spread over `columns` of cores, and `down` over rows."""

    across: int
    down: int
    columns: int

    def suits(self, indices: int, cores: int) -> bool:
        named = self.across != self.down and {self.across, self.down} <= set(range(indices))
        return named and self.columns > 0 and cores % self.columns == 0

    def widths(self, indices: int, cores: int) -> list[int]:
        """How many values of each index one wave takes."""
        spread = {self.across: self.columns, self.down: cores // self.columns}
        return [spread.get(place, 1) for place in range(indices)]


class Attrs(TypedDict, total=False):
    """The builder leaves out a flag that is False, and anything that is None."""

    # What an op makes, and from which elements.
    dtype: DType
    shape: Shape
    value: int | float | Index
    window: Window
    fn: ScalarName
    kind: str
    """Which of `primitives.PRIMITIVES` the op is."""
    axis: int
    axes: tuple[int, ...]
    widths: Widths
    dense: bool
    """A `pad`'s result lies in memory in the order of its axes."""

    # Integer ranges.
    check: bool
    """No proof rules out a result that does not fit, so the code must test for it."""
    wrap: bool
    """Keep the low bits. Passes ask for this inside a sum whose total is proved."""
    saturate: bool
    low: int
    high: int
    """Either limit may be a size."""
    what: str
    """What messages call a checked value. A sum's is a `SumKind`: read it with `sum_kind`."""
    stated: bool
    """The `what` of a `require` is the whole claim, as that of a store that binds a symbol is."""
    problem: str
    """The message of a `guard` that fails."""
    overflow: bool
    """That failure is an overflow, and not bad input."""
    rounding: Rounding
    limits: tuple[int, ...] | None
    """A convolution's sums are known to lie within these. A cast clamps its operand to them."""
    ranges: tuple[int, ...] | None
    """The proved limits of each operand. An `mma` has those of a, b and their zero points."""
    reach: int | None
    """The proved limit on the size of an accumulator's initial value."""

    # Float precision.
    truncate: bool
    wide: bool
    """Auto-cast leaves the op alone."""
    auto: bool
    """Auto-cast made this cast."""
    summed: str
    """The name of the sum whose operand this is."""
    promoted: bool
    """Promotion has left that operand unrounded."""
    result: DType | None
    """What a sum is rounded to afterwards, for the report."""
    algorithm: str
    given: tuple[DType, ...]
    """The operands' types before a dot algorithm rounded them to its `formats`."""
    formats: tuple[DType, ...]
    imprecise: bool
    streamed: Literal["a", "b"]
    """That operand of an `mma` comes from memory, and the rows after it are read next."""
    unpacks: bool
    """Its weights are block-scaled, so their types prove all that their values could."""

    # Sums.
    name: str
    """The accumulator's, as the report shows it."""
    at_once: bool
    """A reduction in one run: of one axis of a matrix, or of the first axes of a stack."""
    columns: bool
    pieces: Shape
    """An NPU's cores share an `mma`'s terms: those of each piece, the columns and rows of its
    blocks, and the terms of each step."""
    instruction: str
    """The record's name for what runs it. A vector op's may also be "free" or "scalar"."""
    phase: AccPhase | StorePhase

    # Composite ops.
    names: tuple[str, ...]
    """Those of its sums, in order."""
    eps: float
    approximate: bool
    """GELU by tanh, not erf."""
    scale: float
    causal: bool
    trailing: bool
    """The causal queries stand at the last of the keys, and not at the first."""
    fill: float
    """The score where a mask is False, if that is not -inf."""
    zero_if_masked: bool
    """A query with no key to attend to gives zeros, as in PyTorch, and not NaN."""
    zero_if_nan: bool
    """A weight that the softmax has left NaN becomes zero."""

    # Block-scaled weights. The first four are an `Encoding`.
    bits: int
    block: int
    zero: int
    table: tuple[int, ...]
    rounds: bool
    """The activations are rounded to i8, with a scale for each block."""

    # Routines.
    logarithmic: bool
    """A `scan` adds the numbers whose logarithms it is given, and gives logarithms."""
    descending: bool
    cell: Cell
    backwards: tuple[bool, ...]
    activations: tuple[tuple[Activation, ...], ...]
    """Like `backwards`, it has an entry for each direction of a `recurrence`."""
    clip: float
    extras: tuple[str, ...]
    """What the optional operands are. The op's type rule lists the choices."""

    # Convolutions and pools.
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    padding: Widths
    padded: Widths
    """The padding that the image has already been given."""
    real: tuple[tuple[int, int, int], ...]
    """For each axis, the `range` of pixels that are not zeros inserted by the compiler."""
    winograd: bool
    tile_side: int
    """How many results along each axis one of Winograd's transforms gives."""
    kernel: str
    """The library kernel that was chosen for a convolution or a product."""

    # Buffers. One starts at `address + slot * pitch` in that unit's memory.
    layout: Panel | None
    memory: str
    unit: int | None
    address: int
    arena: int
    """In place of an address, for a buffer whose size is known only at run time. An arena holds
    one buffer at a time, and each call makes it as large as the largest."""
    slot: Index
    pitch: int
    resident: int
    """The buffer keeps one of the program's tiles on the chip, and may take so many slots."""
    ring: bool
    """A pipelined loop's iterations take the matrices along the buffer's first axis in turn."""
    spilled: str | None
    """Why the planner has left a buffer of one stage off the chip."""

    # Stores, and the ops that order an NPU's queues.
    atomic: bool
    binds: Symbol
    """The rest of the block knows the stored integer by this symbol. Outside its limits, it is an
    error that ends the step."""
    through: bool
    """The store bypasses the caches, so it writes no other bytes of their lines."""
    neighbours: bool
    """The move only fetches the bytes that share a word with its window, to preserve them."""
    lane: str
    """The queue that runs the op. Stored IR text spells it so."""
    to: str
    source: str
    event: Index

    # Control flow.
    condition: Index
    spans: tuple[Span, ...]
    parallel: bool
    cores: int
    workers: int
    grid: Grid


def sum_kind(attrs: Attrs, default: SumKind = "sum") -> SumKind:
    """The type rule of a sum has held its `what` to this type."""
    return cast(SumKind, attrs.get("what", default))


def without(attrs: Attrs, *keys: str) -> Attrs:
    return cast(Attrs, {key: value for key, value in attrs.items() if key not in keys})


def only(attrs: Attrs, *keys: str) -> Attrs:
    return cast(Attrs, {key: value for key, value in attrs.items() if key in keys})
