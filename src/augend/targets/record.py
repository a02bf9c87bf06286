"""What a target is: a frozen record that the passes read and never name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from augend.numerics.dtypes import DType
from augend.numerics.integers import ceil_div
from augend.targets.timing import Cost, Timing

Scope = Literal["core", "row", "column"]
"""Which cores share something: none, or those of a row or column of the array."""


class Evidence(NamedTuple):
    """What a figure rests on."""

    kind: Literal["documented", "measured", "guessed"]
    source: str


class Toolchain(NamedTuple):
    """What exports are written for. `format` names the exporter, and `version` is the toolchain's
    name and version. `detail` says what was done to earn the `evidence`, with which tool."""

    format: str
    version: str
    evidence: Literal[
        "run by us",
        "run on the vendor's emulator",
        "accepted by the vendor's assembler",
        "checked only by us",
    ]
    detail: str
    architecture: str = ""
    """The toolchain's name for the chip, if it serves several."""


class Tiling(NamedTuple):
    """A matrix stored as blocks of `rows` by `columns`, padded to whole blocks.

    The extent along `bytes_axis`, if there is one, is in bytes instead of elements.
    """

    rows: int
    columns: int
    bytes_axis: int | None
    blocks_by_columns: bool = False
    """Whether the blocks are in column-major order."""
    elements_by_columns: bool = False
    """Whether the elements within a block are in column-major order."""
    in_squares: bool = False
    """Whether a matrix is padded to whole squares of blocks, which is how a move transposes it."""
    columns_by_type: tuple[tuple[DType, int], ...] = ()
    """The element types whose blocks have another number of `columns`, each with that number."""


class Memory(NamedTuple):
    """`capacity` is in bytes, and None where only the host limits it.

    `holds` is what the planner puts here: `shared` (all cores), `private` (one core),
    `constants` (packed once), `accumulators`, an instruction's `left`, `right` or `bias`,
    `vectors` (the vector unit's operands), or `staging` on the way to another memory.
    """

    name: str
    holds: str
    capacity: int | None
    alignment: int
    evidence: Evidence
    tiling: Tiling | None = None
    units: int = 1
    """How many of these each core has."""
    banks: int = 1
    """The equal parts of its address range. A buffer that fits one never straddles two."""
    flag_bytes: int | None = None
    """The bytes covered by each unit flag, where the memory has them."""
    part_of: str | None = None
    """The memory whose routes this one shares."""
    within: str | None = None
    """The physical memory of which this is a logical part. Each stage takes as many of its bytes as
    it needs, and `capacity` only limits the choice of block shapes."""
    per_column: bool = False
    """Whether a column's cores share one of these, in which each has its own buffers."""
    shared_by: Scope = "core"
    """The cores that share each buffer here, which multicast moves fill and read."""
    partitions: int = 0
    """If set, a matrix's rows (a left operand's columns) are interleaved over this many partitions,
    and it takes the same bytes in each."""
    holds_groups: bool = False
    """Whether each bank holds one accumulation group: an open sum that only a product can start."""
    per_worker: bool = False
    """Whether each of a core's workers has its own."""
    registers_of: str | None = None
    """The queue whose registers these are. Any vector op on that queue clobbers them."""

    @property
    def space(self) -> str:
        return self.part_of or self.name

    @property
    def is_global(self) -> bool:
        """Whether it is off the chip."""
        return self.holds in ("shared", "private")

    @property
    def physical(self) -> str:
        return self.within or self.name


class Instruction(NamedTuple):
    """Adds a `rows` by `depth` block of `a` times a `depth` by `columns` block of `b`.

    `cycles` is the cost of one. `block` is the most rows and columns that should be summed at
    once. Where `pair_limit` is set, the sum of two products saturates there. `reload` is the cost
    of bringing one block of sums into registers and back, once for each product.
    """

    name: str
    a: DType
    b: DType
    acc: DType
    rows: int
    depth: int
    columns: int
    cycles: float
    block: tuple[int, int]
    evidence: Evidence
    pair_limit: int | None = None
    overflow: Literal["wraps", "saturates", "unknown"] = "wraps"
    reload: float = 0
    pair_bits: int | None = None
    """If set, the sum of each two float products is first rounded to this many bits."""
    chain: int | None = None
    """If known, how many float products are added one by one before such sums are joined."""
    limit: tuple[int, int, int] | None = None
    """The most rows, terms and columns of one product."""
    adder: Literal["fused", "truncating", "stepwise", "flushing"] | None = None
    """If known, how float products join the sum, in ascending order. A "fused" adder takes one at
    a time and rounds to nearest; a "truncating" one takes two, and rounds toward zero. Both flush
    subnormals, skip a word of zeros, and start an overwriting product with no addend. A
    "stepwise" one is a plain chain of f32 fused multiply-adds, and a "flushing" one is the same
    but for subnormals."""
    resumes: bool = True
    """Whether it can add to sums that were moved into the accumulator, and not multiplied there."""
    pairs_halves: bool = False
    """Whether a pair is a term from each half of the `depth`. Fewer terms are then not paired."""
    summed: int = 0
    """If set, so many pairs are added in 16 bits before they are widened. The weights' outliers
    go to a list, so that no such sum passes the `pair_limit`."""
    listed: float = 0
    """The entries that such a list has room for, for each 16 terms."""
    skips_zeros: bool = False
    """Whether it leaves out the terms in which `a` is 0. It sums a block one row at a time."""
    splits_bytes: bool = False
    """Whether it takes `a` four bits at a time, so that no sum passes the `pair_limit`."""

    @property
    def flushes(self) -> bool:
        """Whether subnormal operands reach it, and count as zero."""
        return self.adder in ("fused", "truncating", "flushing")

    @property
    def products_per_cycle(self) -> float:
        return self.rows * self.depth * self.columns / self.cycles

    def cycles_for(self, m: int, k: int, n: int) -> float:
        """The cycles of an m x k x n product, which is padded to whole blocks."""
        blocks = ceil_div(m, self.rows) * ceil_div(n, self.columns)
        return blocks * (ceil_div(k, self.depth) * self.cycles + self.reload)


class Processor(NamedTuple):
    """What LLVM generates code for, and the caches and rates that blocks are chosen by.

    `triple`, `model` and `features` are in LLVM's spelling. `vector_bytes` is the size of a vector
    register, and `masked_access` says whether loads and stores can take a mask.
    """

    triple: str
    model: str
    features: tuple[str, ...]
    vector_bytes: int
    masked_access: bool
    l1_bytes: int
    l2_bytes: int
    reads_in_streams: bool = False
    """Whether one core reads memory faster if several streams are prefetched at once."""
    l1_ways: int = 8
    l2_ways: int = 8
    l2_sharers: int = 1
    """How many hardware threads use one L2."""
    l3_bytes: int = 16 << 20
    unit_bytes: int = 64
    """The width of a vector unit. A longer vector takes several passes through it."""
    fill_rates: tuple[int, int, int] = (32, 16, 6)
    """The bytes that reach a busy core in a cycle from L2, from L3 and from memory."""


class Lane(NamedTuple):
    """An in-order queue of instructions on one side of a core. Queues run independently.

    A result smaller than `overlap_bytes` needs a `fence` before the queue adds to it again. Moves
    travel on a `stream`, at which the cores in `shared_by` and the queues that name it take turns.

    This class and the fields called `lane` keep that word, because pickles and users' records
    have it. Everywhere else a lane is an element of a vector.
    """

    name: str
    side: str
    units: int = 1
    overlap_bytes: int = 0
    stream: str = ""
    shared_by: Scope = "core"
    reaches: tuple[str, ...] = ()
    """If it runs vector ops, the memories that they can use, by what each `holds`."""
    issuer: str | None = None
    """The queue that issues its instructions without blocking, and awaits them at a `fence`."""
    is_cached: bool = False
    """Whether it has a cache of its own, which nothing keeps coherent."""
    is_buffered: bool = False
    """Whether its writes stay in a write buffer until the next barrier of all cores."""


class Dma(NamedTuple):
    """The engine that reads and writes one memory. Lengths and strides are in words.

    It has `channels` each way, and they have equal shares of the `descriptors`. A descriptor walks
    up to `dimensions` axes, of which the inner two count up to `largest_count`. It can start from
    so many addresses in turn, its `iterations`, and waits on one of the tile's `locks`. A task is a
    chain of descriptors, run up to `repeats` times, and a channel has so many tasks `queued`.
    """

    memory: str
    channels: int
    descriptors: int
    dimensions: int
    largest_count: int
    largest_stride: int
    largest_length: int
    evidence: Evidence
    locks: int = 16
    iterations: int = 64
    repeats: int = 256
    queued: int = 4


class Route(NamedTuple):
    """A queue that moves tiles, the conversions it can make, and the types it can add atomically.

    With `by_lines`, it moves up to that many lines of a worker's memory. At the other end, rows are
    dense and whole lines apart, and start at a multiple of the bytes that a row has in one line.
    """

    source: str
    target: str
    lane: str
    evidence: Evidence
    casts: tuple[tuple[DType, DType], ...] = ()
    atomic: tuple[DType, ...] = ()
    by_lines: int = 0
    largest_stride: int = 0
    """If set, a matrix in global memory must have dense rows, at most this many elements apart."""
    transposes: bool = False
    """Whether dense columns will do as well."""
    lookup: Cost | None = None
    """If set, it can fetch the rows of a table that a column of numbers names, at this cost. The
    numbers are in the memory to which the rows go."""
    transposed_types: tuple[DType, ...] = ()
    """The types that it can transpose on their way into a partitioned memory."""
    offset_cycles: int | None = None
    """If set, a move can add a number to its off-chip address, and then takes so much longer. The
    number is in the memory at its other end. A write is skipped if it leads outside the tensor."""

    def takes(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
        if not self.largest_stride:
            return True
        down, across = (s if n > 1 else 1 for n, s in zip(shape[-2:], strides[-2:], strict=True))
        if self.transposes and shape[-2] > 1 and down == 1:
            down, across = across, down
        return across == 1 and 0 < down <= self.largest_stride


class Link(NamedTuple):
    """The events between queues of these `sides`. The first link that fits a pair applies.

    An event is a semaphore that counts up to `depth`, and keeps its count between launches. Each
    ordered pair of queues has its own `events` if `per_pair`; otherwise all share them. With
    `broadcast`, every unit takes part in each signal and wait.
    """

    sides: frozenset[str]
    events: int
    depth: int
    per_pair: bool
    broadcast: bool
    evidence: Evidence


class VectorOp(NamedTuple):
    """A vector instruction: what it means, on which operand `types`, and what it costs.

    `name` is a `map` function, a primitive, "cast", "gather", "guard", or "fold" and its function,
    perhaps with " columns". It ends with " to <type>" if the result has another type.
    """

    name: str
    types: tuple[DType, ...]
    evidence: Evidence
    lane: str | None = None
    """The queue that runs it, if not the vector queue."""
    steps: int | None = None
    """Unused. Stored records hold their fields by position."""
    mnemonic: str = ""
    """The vendor's name, or several joined by "+". It may also be `FREE` or `SCALAR`."""
    cost: Cost | None = None
    """If not the timing's `vector`. A programmable core has `lanes` and `cycles` instead."""
    forms: tuple[str, ...] = ()
    """For each operand, the letters of `vector_ops.FORMS` that it may be. Without them, any."""
    overflow: Literal["wraps", "saturates", "clamps", "unknown"] = "wraps"
    """What an integer result that does not fit does. Only "saturates" turns NaN into 0."""
    domain: tuple[float, float] | None = None
    """The limits within which its operands must lie."""
    converts: tuple[DType, ...] = ()
    """The types that it also reads and writes, at no cost, as the listed casts would."""
    lanes: int = 0
    cycles: float = 1
    """For `lanes` elements, or for one in a scalar loop."""
    limit: tuple[int, int] | None = None
    """The most rows and columns of one instruction."""
    scratch: bool = False
    """Whether it uses as many of the `routine_bytes` as its largest operand has."""
    flushes: bool = False
    """Whether subnormal operands and results count as zero."""
    code_bytes: int = 0
    """What it takes of a programmable core's program memory."""


class Assumption(NamedTuple):
    """What a program relies on if it has one of `ops`, with a first operand of one of `types`.

    `ops` names instructions and vector ops. A fold counts as the function that it folds with.
    """

    ops: tuple[str, ...]
    types: tuple[DType, ...]
    claim: str


class Fabric(NamedTuple):
    """Equal cores whose queues move tiles between memories and synchronise with events.

    `relay_lane` passes on signals between units that have no link. The cores stand in `columns`.
    Where there are `dmas`, a move carries whole words of `word_bytes` and obeys their limits.
    """

    cores: int
    lanes: tuple[Lane, ...]
    routes: tuple[Route, ...]
    links: tuple[Link, ...]
    matrix_lane: str
    vector_lane: str
    relay_lane: str
    largest_extent: int
    """The most rows, terms or columns of one matmul, if its instruction has no `limit`."""
    vector_ops: tuple[VectorOp, ...]
    vector_types: tuple[DType, ...]
    """Unused, like `emulated_types`. Stored records hold their fields by position."""
    timing: Timing
    columns: int = 1
    dmas: tuple[Dma, ...] = ()
    word_bytes: int = 1
    emulated_types: tuple[DType, ...] = ()
    free_casts: bool = False
    """Whether a vector instruction converts its operands and its result between float types."""
    workers: int = 1
    """If several, each has all the queues, and they meet only at barriers."""
    line_bytes: int = 1
    """The size of a cache line."""
    names: tuple[str, str] = ("core", "worker")
    """What the vendor calls a core and a worker."""
    routine_bytes: int = 0
    """Above the vector memory's capacity, for an instruction that needs `scratch`."""
    assumptions: tuple[Assumption, ...] = ()
    masks: bool = False
    """Whether a comparison gives a mask, which unlike a boolean in memory is not a byte."""
    program_bytes: int = 0
    """The size of a core's program memory, if that limits it."""

    @property
    def has_workers(self) -> bool:
        return self.workers > 1

    @property
    def matrix_units(self) -> int:
        """The number on the whole chip."""
        return self.cores * self.workers * self.queue(self.matrix_lane).units

    @property
    def is_programmable(self) -> bool:
        """Whether a processor runs the vector code, and so can fuse a whole expression."""
        return self.has_one_processor or self.has_workers

    @property
    def has_one_processor(self) -> bool:
        """Whether one processor runs vector code and products, and so can work on sums in place."""
        return self.matrix_lane == self.vector_lane

    def per_line(self, dtype: DType) -> int:
        return max(self.line_bytes // dtype.itemsize, 1)

    def reaches(self, memory: Memory) -> bool:
        """Whether the vector queue can read and write a memory."""
        return memory.holds in self.queue(self.vector_lane).reaches

    def dma(self, memory: Memory) -> Dma:
        return next(dma for dma in self.dmas if dma.memory in (memory.physical, memory.space))

    def queue(self, name: str) -> Lane:
        for queue in self.lanes:
            if queue.name == name:
                return queue
        raise KeyError(name)

    def route(self, source: Memory, target: Memory, queue: str | None = None) -> Route | None:
        """The one on `queue` if there is one, and otherwise the first."""
        start, end, first = source.space, target.space, None
        for route in self.routes:
            if route.source == start and route.target == end:
                if route.lane == queue:
                    return route
                first = first or route
        return first

    def link(self, a: str, b: str) -> Link | None:
        sides = {self.queue(a).side, self.queue(b).side}
        return next((link for link in self.links if link.sides >= sides), None)


@dataclass(frozen=True, slots=True)
class Target:
    """A machine, as data. Its fields are provisional.

    `hardware` is a `Processor`, for which code is generated, or a `Fabric`, which is simulated.
    """

    name: str
    description: str
    types: tuple[DType, ...]
    memories: tuple[Memory, ...]
    instructions: tuple[Instruction, ...]
    hardware: Processor | Fabric
    evidence: Evidence
    promotes_sums: bool = True
    """Whether it takes the pass that widens what feeds a float sum."""
    toolchain: Toolchain | None = None

    @property
    def is_simulated(self) -> bool:
        """Whether its programs run on the simulator and have an estimate, and no machine code."""
        return isinstance(self.hardware, Fabric)

    @property
    def workers(self) -> int:
        """How many share the work and the memory of one core."""
        return self.hardware.workers if isinstance(self.hardware, Fabric) else 1

    @property
    def word_bytes(self) -> int:
        """A move to or from memory carries a multiple of this."""
        return self.hardware.word_bytes if isinstance(self.hardware, Fabric) else 1

    @property
    def converts_freely(self) -> bool:
        """Whether an instruction can convert between float types as it reads and writes."""
        hardware = self.hardware
        return isinstance(hardware, Processor) or hardware.free_casts or hardware.is_programmable

    @property
    def checks_sums(self) -> bool:
        """Whether an accumulator or an atomic add can be checked for overflow at run time."""
        return isinstance(self.hardware, Processor)

    @property
    def reduces_in_order(self) -> bool:
        """Whether its float reductions are known to follow `numerics.orders`."""
        return isinstance(self.hardware, Processor)

    @property
    def processor(self) -> Processor:
        assert isinstance(self.hardware, Processor)
        return self.hardware

    @property
    def fabric(self) -> Fabric:
        assert isinstance(self.hardware, Fabric)
        return self.hardware

    def memory(self, name: str) -> Memory:
        for memory in self.memories:
            if memory.name == name:
                return memory
        raise KeyError(name)

    def memory_for(self, role: str) -> Memory:
        return next(memory for memory in self.memories if memory.holds == role)

    def limits(self, instruction: Instruction) -> tuple[int, int, int]:
        """The most rows, terms and columns of one product on an NPU."""
        most = self.fabric.largest_extent
        return instruction.limit or (most, most, most)

    @property
    def flushes(self) -> bool:
        return any(instruction.flushes for instruction in self.instructions)

    @property
    def multiplies_integers(self) -> bool:
        return any(instruction.acc.is_integer for instruction in self.instructions)

    def capacity_of(self, memory: Memory) -> int | None:
        """The size of the physical memory that `memory` is, or is part of."""
        return self.memory(memory.physical).capacity

    def instruction(self, name: str) -> Instruction:
        return next(instruction for instruction in self.instructions if instruction.name == name)
