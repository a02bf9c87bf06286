"""LLVM vectors: their types, constants, shuffles, and loads and stores of part of one."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence

from augend.backends.cpu.codegen.code import Code, Reg
from augend.ir import Index
from augend.ir.sizes import is_dynamic
from augend.numerics.dtypes import DType, boolean


def element(dtype: DType) -> str:
    """LLVM's element type for `dtype` in a register. Narrow floats are held as f32."""
    if dtype.is_float:
        return "double" if dtype.bits == 64 else "float"
    return "i1" if dtype is boolean else f"i{dtype.bits}"


def stored_item(dtype: DType) -> str:
    """LLVM's element type for `dtype` in memory."""
    return f"i{dtype.bits}" if dtype.bits < 32 else element(dtype)


def vector(item: str, lanes: int) -> str:
    return f"<{lanes} x {item}>"


def parts(value: Reg) -> tuple[int, str]:
    """A vector's lanes and element type."""
    lanes, _, item = value.type[1:-1].partition(" x ")
    return int(lanes), item


def suffix(type: str) -> str:
    """How an overloaded intrinsic's name spells a vector type."""
    lanes, item = parts(Reg(type, ""))
    return f"v{lanes}{ {'float': 'f32', 'double': 'f64'}.get(item, item) }"


def splat(number: float, like: str) -> Reg:
    item = parts(Reg(like, ""))[1]
    if item in ("float", "double"):
        exact = struct.unpack("f", struct.pack("f", number))[0] if item == "float" else number
        text = f"0x{struct.pack('>d', exact).hex()}"
    else:
        bits = int(item[1:])
        text = str((int(number) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
    return Reg(like, f"splat ({item} {text})")


def mask(active: Iterable[bool]) -> Reg:
    bits = [f"i1 {int(on)}" for on in active]
    return Reg(vector("i1", len(bits)), f"<{', '.join(bits)}>")


def _constants(numbers: Sequence[int]) -> Reg:
    return Reg(vector("i32", len(numbers)), f"<{', '.join(f'i32 {n}' for n in numbers)}>")


def below(code: Code, numbers: Sequence[int], limit: int) -> Reg:
    """A mask of the lanes whose number is less than `limit`, which may be a size."""
    if not is_dynamic(limit):
        return mask(number < limit for number in numbers)

    def compared() -> Reg:
        limits = spread_size(code, limit, "i32", len(numbers))
        return compare(code, "icmp slt", _constants(numbers), limits)

    active: Reg = code.once((tuple(numbers), Index.of(limit)), compared)
    return active


def counts_up(code: Code, numbers: Reg) -> Reg:
    """Whether each lane of i32 is one more than the last."""
    lanes = parts(numbers)[0]
    ramp = code.binary("add", shuffle(code, numbers, None, [0] * lanes), _constants(range(lanes)))
    equal = code.convert("bitcast", compare(code, "icmp eq", numbers, ramp), f"i{lanes}")
    return code.let("i1", f"icmp eq {equal}, -1")


def first_lanes(code: Code, count: int, lanes: int) -> Reg:
    return below(code, range(lanes), count)


def spread_size(code: Code, size: Index | int, item: str, lanes: int) -> Reg:
    return broadcast(code, code.convert("trunc", code.index(Index.of(size)), item), lanes)


def zero_unless(code: Code, active: Reg, value: Reg) -> Reg:
    return code.select(active, value, splat(0, value.type))


def shuffle(code: Code, a: Reg, b: Reg | None, picks: Sequence[int]) -> Reg:
    """Lanes of `a` and then `b`. Without `b`, lanes past the end of `a` are zero."""
    lanes, item = parts(a)
    if list(picks) == list(range(lanes)):
        return a
    order = f"<{', '.join(f'i32 {pick}' for pick in picks)}>" if any(picks) else "zeroinitializer"
    other = b or Reg(a.type, "zeroinitializer")
    text = f"shufflevector {a}, {other}, {vector('i32', len(picks))} {order}"
    return code.let(vector(item, len(picks)), text)


def resized(code: Code, value: Reg, lanes: int) -> Reg:
    """The first lanes of `value`, or all of them and zeros."""
    have = parts(value)[0]
    return shuffle(code, value, None, [min(lane, have) for lane in range(lanes)])


def joined(code: Code, values: Sequence[Reg]) -> Reg:
    """Concatenates vectors of one type. Their number must be a power of two."""
    if len(values) == 1:
        return values[0]
    left, right = joined(code, values[: len(values) // 2]), joined(code, values[len(values) // 2 :])
    return shuffle(code, left, right, range(2 * parts(left)[0]))


def broadcast(code: Code, scalar: Reg, lanes: int) -> Reg:
    type = vector(scalar.type, lanes)
    first = code.let(type, f"insertelement {type} poison, {scalar}, i32 0")
    return shuffle(code, first, None, [0] * lanes)


def gather(code: Code, item: str, pointers: Iterable[Reg], lanes: int) -> Reg:
    """One element from each address, then zeros."""
    result = Reg(vector(item, lanes), "zeroinitializer")
    for lane, pointer in enumerate(pointers):
        scalar = code.let(item, f"load {item}, {pointer}, align 1")
        result = code.let(result.type, f"insertelement {result}, {scalar}, i32 {lane}")
    return result


def load(code: Code, pointer: Reg, item: str, count: int, lanes: int, masked: bool) -> Reg:
    """`count` elements, then zeros. Nothing after them is touched."""
    if masked and (is_dynamic(count) or count & (count - 1)):
        type = vector(item, lanes)
        active, zeros = first_lanes(code, count, lanes), Reg(type, "zeroinitializer")
        return code.call(type, f"llvm.masked.load.{suffix(type)}.p0", pointer, active, zeros)
    type = vector(item, count)
    return resized(code, code.let(type, f"load {type}, {pointer}, align 1"), lanes)


def store(code: Code, pointer: Reg, value: Reg, count: int, masked: bool) -> None:
    if masked and (is_dynamic(count) or count & (count - 1)):
        active = first_lanes(code, count, parts(value)[0])
        code.call("void", f"llvm.masked.store.{suffix(value.type)}.p0", value, pointer, active)
    else:
        code.do(f"store {resized(code, value, count)}, {pointer}, align 1")


def load_by_lane(code: Code, first: Reg, stride: int, type: str, count: int) -> Reg:
    """`count` elements that lie `stride` bytes apart, then zeros. Both may be sizes."""
    cell = code.let_at_entry("ptr", f"alloca {type}, align 64")
    code.do(f"store {type} zeroinitializer, {cell}")
    _each_lane(code, first, stride, Reg(type, cell.name), count, is_load=True)
    return code.let(type, f"load {type}, {cell}")


def store_by_lane(code: Code, first: Reg, stride: int, value: Reg, count: int) -> None:
    cell = code.let_at_entry("ptr", f"alloca {value.type}, align 64")
    code.do(f"store {value}, {cell}")
    _each_lane(code, first, stride, Reg(value.type, cell.name), count, is_load=False)


def _each_lane(code: Code, first: Reg, stride: int, cell: Reg, count: int, is_load: bool) -> None:
    """Copies between memory and the lanes of the vector at `cell`."""
    item = parts(cell)[1]

    def copy(lane: Index, _: Sequence[Reg]) -> None:
        near = code.let("ptr", f"getelementptr {item}, ptr {cell.name}, {code.index(lane)}")
        far = code.let("ptr", f"getelementptr i8, {first}, {code.index(lane * stride)}")
        source, target = (far, near) if is_load else (near, far)
        code.do(f"store {code.let(item, f'load {item}, {source}, align 1')}, {target}, align 1")

    code.loop(0, count, copy)


def intrinsic(code: Code, name: str, *operands: Reg) -> Reg:
    """Calls an LLVM intrinsic whose result has the type of its first operand."""
    return code.call(operands[0].type, f"llvm.{name}.{suffix(operands[0].type)}", *operands)


def compare(code: Code, test: str, a: Reg, b: Reg) -> Reg:
    return code.let(vector("i1", parts(a)[0]), f"{test} {a}, {b.name}")


def resize_items(code: Code, value: Reg, bits: int, signed: bool = True) -> Reg:
    """Integers extended or cut to `bits` each."""
    lanes, item = parts(value)
    opcode = "trunc" if int(item[1:]) > bits else "sext" if signed else "zext"
    return code.convert(opcode, value, vector(f"i{bits}", lanes))


def interleaved(code: Code, rows: Sequence[Reg], item_bytes: int) -> Reg:
    """The first element of each row, then the second of each, and so on.

    LLVM lowers this badly as one shuffle. Unpack instructions work within 16 bytes, so each row
    is first permuted in such a way that unpacking leaves everything in order.
    """
    count, item = parts(rows[0])
    size, group = count * item_bytes, len(rows)
    span = min(size, 16)
    if group * item_bytes > span:  # Not even one element of each row fits in a zip.
        order = [row * count + lane for lane in range(count) for row in range(group)]
        return shuffle(code, joined(code, rows), None, order)
    if size > span:
        blocks = size // span
        units = [v * blocks + block for block in range(blocks) for v in range(group)]
        as_units = vector(f"i{8 * span // group}", len(units))
        rows = [shuffle(code, code.convert("bitcast", row, as_units), None, units) for row in rows]

    def zipped(rows: Sequence[Reg]) -> list[Reg]:
        if len(rows) == 1:
            return list(rows)
        half = len(rows) // 2
        unit = half * item_bytes
        type, lanes, per_span = vector(f"i{8 * unit}", size // unit), size // unit, span // unit
        results = []
        for pair in zip(zipped(rows[:half]), zipped(rows[half:]), strict=True):
            a, b = (code.convert("bitcast", side, type) for side in pair)
            for first in (0, per_span // 2):
                picks = [
                    n // per_span * per_span + first + n % per_span // 2 + n % 2 * lanes
                    for n in range(lanes)
                ]
                results.append(shuffle(code, a, b, picks))
        return results

    pieces = [code.convert("bitcast", part, vector(item, count)) for part in zipped(rows)]
    return joined(code, pieces)


def transposed(code: Code, rows: Sequence[Reg], runs_once: bool = False) -> Sequence[Reg]:
    """Transposes a square in registers, by swapping ever larger blocks. Missing rows are zeros.

    LLVM is slow at shuffles, so code that `runs_once` loops over one perfect shuffle instead.
    """
    lanes = parts(rows[0])[0]
    square = [*rows, *[Reg(rows[0].type, "zeroinitializer")] * (lanes - len(rows))]
    rounds, half = lanes.bit_length() - 1, lanes // 2

    def zipped(_: object, now: Sequence[Reg]) -> list[Reg]:
        picks = [lane // 2 + lanes * (lane % 2) for lane in range(2 * lanes)]
        pairs = zip(now[:half], now[half:], strict=True)
        return [shuffle(code, *ab, part) for ab in pairs for part in (picks[:lanes], picks[lanes:])]

    if runs_once and lanes >= 16:
        return code.loop(0, rounds, zipped, square)
    if parts(rows[0]) == (16, "i8"):
        return code.loop(0, rounds, zipped, square, unroll=rounds)
    for size in (1 << step for step in range(rounds)):
        low = [lane + (lanes - size) * bool(lane & size) for lane in range(lanes)]
        for row in (row for row in range(lanes) if not row & size):
            a, b = square[row], square[row + size]
            square[row] = shuffle(code, a, b, low)
            square[row + size] = shuffle(code, a, b, [pick + size for pick in low])
    return square
