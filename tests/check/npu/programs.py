"""Hand-written engine programs, and ways to run them."""

import itertools
import re
import textwrap
from dataclasses import replace

import numpy as np
import pytest

import augend as ag
from augend.backends.npu.passes.legalize_stores import legalize_written
from augend.check.npu import verify_queues
from augend.interp import interpret
from augend.sim import Device, launch
from augend.targets.ascend import ASCEND_TARGETS

A2, A5 = ASCEND_TARGETS

_SHORTHAND = {
    r"\b(MTE1|MTE2|M|FIX|S)\b": r"'cube.\1'",
    r"\bIN\b": "'vector.MTE2'",
    r"\bV\b": "'vector.V'",
    r"\bOUT\b": "'vector.MTE3'",
    r"\b(PARTIAL|FINAL)\b": r"phase=ag.AccPhase.\1",
    r"\bDRAIN\b": "phase=ag.StorePhase.FINAL",
    r"\balloc\((\w+), (\(.*?\)), ('.*?'), ": r"op.alloc(dtype=\1, shape=\2, memory=\3, address=",
    r"\bsignal\((\S+), (\S+), ": r"op.signal(lane=\1, to=\2, event=",
    r"\bwait\((\S+), (\S+), ": r"op.wait(source=\1, lane=\2, event=",
    r"\bmove\((.*?) <- (.*?), (?=')": r"op.store(\1, op.load(\2), lane=",
    r"\bmad\((\S+) <- (.*?) \+ (\S+) @ (\S+), (\w+), (\(.*?\))": (
        r"op.store(\1, op.drain(op.mma(op.acc(\2, dtype=SUM_\5, shape=\6), op.load(\3), "
        r"op.load(\4), instruction='mad.\5')), lane='cube.M'"
    ),
    r"acc\(0, dtype=(\w+)": r"acc(op.const(value=ZERO_\1, dtype=\1, shape=()), dtype=\1",
    r"acc\((\w+(\[.*?\])?), dtype": r"acc(op.load(\1), dtype",
    "ZERO_SUM_i8": "0",
    r"ZERO_SUM_\w+": "0.0",
    "SUM_i8": "i32",
    r"SUM_\w+": "f32",
}


class Source:
    """Engine IR in a shorthand that keeps one op to a line. A comment labels its line.

    `signal(a, b, n)` and `wait(a, b, n)` are the two ends of event n from queue a to queue b, and
    `hand(a, b, n)` is both. `mad(c <- start + a @ b, type, shape)` is a product.
    """

    def __init__(self, params, body):
        self.params = params
        both = r"\1signal(\2)\3\n\1wait(\2)"
        self.body = re.sub(r"(?m)^( *)hand\((.*)\)(.*)$", both, textwrap.dedent(body).strip("\n"))

    def edit(self, **lines):
        """Replaces labelled lines, which keep their labels."""
        body = self.body
        for label, new in lines.items():
            (old,) = re.findall(rf"(?m)^.*# {label}$", body)
            indent = old[: len(old) - len(old.lstrip())]
            body = body.replace(old, textwrap.indent(f"{new or 'pass'}  # {label}", indent))
        return type(self)(self.params, body)

    def sub(self, old, new):
        assert old in self.params + self.body
        return type(self)(self.params.replace(old, new), self.body.replace(old, new))

    def line(self, label):
        ends = [line.endswith(f"# {label}") for line in self.body.splitlines()]
        return f"<ir>:{ends.index(True) + 3}"

    def parse(self):
        body = self.body
        for pattern, full in _SHORTHAND.items():
            body = re.sub(pattern, full, body)
        params = re.sub(r"(in|out|result) (\w+)(\(.*?\))", r"op.tensor('\1', \2, \3)", self.params)
        return ag.parse(f"@op.engine('f')\ndef f({params}):\n{textwrap.indent(body, '    ')}")


def verify(source, target=A2, protocol=True):
    return verify_queues(legalize_written(source.parse(), target), target, protocol)


def assert_names(error, source, words, at, others=()):
    """The message starts with the line `at`, names the lines `others`, and has a way out."""
    message = str(error)
    assert message.startswith(f"{source.line(at)}: "), message
    assert re.search(words, message), message
    assert all(re.search(rf"{source.line(label)}\b", message) for label in others), message
    assert "; " in message


def assert_refused(source, kind, words, at, *others, target=A2):
    with pytest.raises(kind) as caught:
        verify(source, target)
    assert type(caught.value) is kind
    assert_names(caught.value, source, words, at, others)


def inputs_for(function, seed=0):
    """Small whole numbers, whose float sums are exact in any order."""
    rng = np.random.default_rng(seed)
    given = [p.value for p in function.params if p.role in ("in", "out")]
    return [rng.integers(-9, 10, value.shape).astype(value.dtype.numpy) for value in given]


def simulate(function, inputs, target=A2, device=None):
    params, given = [p for p in function.params if not p.is_constant], iter(inputs)
    arrays = [
        np.zeros(p.value.shape, p.value.dtype.numpy) if p.role == "result" else next(given).copy()
        for p in params
    ]
    launch(legalize_written(function, target), target, arrays, device or Device(target))
    return [array for array, param in zip(arrays, params, strict=True) if param.is_written]


def assert_right(function, target=A2, device=None, seed=0):
    inputs = inputs_for(function, seed)
    outputs = simulate(function, inputs, target, device)
    for actual, expected in zip(outputs, interpret(function, *inputs), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def with_fabric(target, **changes):
    return replace(target, hardware=target.fabric._replace(**changes))


GEMV = Source(
    "x: in f32(1, 128), w: in f32(128, 64), y: result f32(1, 64)",
    """
    x1 = alloc(f32, (1, 128), 'L1', 0)  # x1
    w1 = alloc(f32, (128, 64), 'L1', 8192)  # w1
    a = alloc(f32, (1, 128), 'L0A', 0)  # a
    b = alloc(f32, (128, 64), 'L0B', 0)  # b
    c = alloc(f32, (1, 64), 'L0C', 0)  # c
    move(x1 <- x, MTE2)  # fetch_x
    move(w1 <- w, MTE2)  # fetch_w
    signal(MTE2, MTE1, 0)  # fetched
    wait(MTE2, MTE1, 0)  # await_fetch
    move(a <- x1, MTE1)  # load_a
    move(b <- w1, MTE1)  # load_b
    signal(MTE1, M, 0)  # loaded
    wait(MTE1, M, 0)  # await_load
    mad(c <- 0 + a @ b, f32, (1, 64), FINAL)  # product
    move(y <- c, FIX, DRAIN)  # drain
    """,
)

LEAKY = GEMV.edit(drain="hand(M, FIX, 0)\nmove(y <- c, FIX)")


def k_loop(steps, tiles=1, cores=1):
    """Double buffers in L1, single ones in L0, and phases chosen inside the loop."""
    return Source(
        f"x: in i8({20 * tiles}, {32 * steps}), w: in i8({32 * steps}, 24), "
        f"y: result i32({20 * tiles}, 24)",
        f"""
        for core in op.parallel(range({cores}), cores={cores}):
            signal(MTE1, MTE2, 0)
            signal(MTE1, MTE2, 1)
            signal(M, MTE1, 0)
            for turn in range(({tiles + cores - 1} - core) // {cores}):
                top = 20 * min(turn * {cores} + core, {tiles - 1})
                c = alloc(i32, (20, 24), 'L0C', 0)
                for k in range({steps}):
                    half = (turn * {steps} + k) % 2
                    x1 = alloc(i8, (20, 32), 'L1', 0, slot=half, pitch=1024)
                    w1 = alloc(i8, (32, 24), 'L1', 2048, slot=half, pitch=1024)
                    a = alloc(i8, (20, 32), 'L0A', 0)
                    b = alloc(i8, (32, 24), 'L0B', 0)
                    wait(MTE1, MTE2, half)  # await_free
                    move(x1 <- x[top : top + 20, 32 * k : 32 * k + 32], MTE2)  # fetch
                    move(w1 <- w[32 * k : 32 * k + 32, 0:24], MTE2)
                    hand(MTE2, MTE1, half)
                    wait(M, MTE1, 0)
                    move(a <- x1, MTE1)  # load
                    move(b <- w1, MTE1)
                    signal(MTE1, MTE2, half)
                    hand(MTE1, M, 0)
                    if k == 0:
                        mad(c <- 0 + a @ b, i8, (20, 24), {"PARTIAL" if steps > 1 else "FINAL"})
                    else:
                        op.fence(lane=M)  # fence
                        if k < {steps - 1}:
                            mad(c <- c + a @ b, i8, (20, 24), PARTIAL)  # middle
                        else:
                            mad(c <- c + a @ b, i8, (20, 24), FINAL)  # last
                    signal(M, MTE1, 0)
                move(y[top : top + 20, 0:24] <- c, FIX, DRAIN)
            wait(MTE1, MTE2, 0)
            wait(MTE1, MTE2, 1)
            wait(M, MTE1, 0)
        """,
    )


_OPERANDS = """
    x1 = alloc(f16, (16, 16), 'L1', 0)
    a = alloc(f16, (16, 16), 'L0A', 0)
    b = alloc(f16, (16, 16), 'L0B', 0)
    move(x1 <- x, MTE2)
    hand(MTE2, MTE1, 0)
    move(a <- x1, MTE1)
    move(b <- x1, MTE1)
    hand(MTE1, M, 0)
    c = alloc(f32, (16, 16), 'L0C', 0)  # c"""

TWO_RESULTS = Source(
    "x: in f16(16, 16), y: result f32(2, 16, 16)",
    _OPERANDS
    + """
    d = alloc(f32, (16, 16), 'L0C', 1024)  # d
    mad(c <- 0 + a @ b, f16, (16, 16), FINAL)  # first
    mad(d <- 0 + a @ b, f16, (16, 16), FINAL)  # second
    move(y[1, 0:16, 0:16] <- d, FIX, DRAIN)  # drain_d
    move(y[0, 0:16, 0:16] <- c, FIX, DRAIN)  # drain_c
    """,
)

HAND_OVER = Source(
    "x: in f16(16, 16), y: result f32(16, 16)",
    _OPERANDS
    + """
    g = alloc(f32, (16, 16), 'GM per core', 0)
    mad(c <- 0 + a @ b, f16, (16, 16), FINAL)
    move(g[0:8, 0:16] <- c[0:8, 0:16], FIX, DRAIN)
    move(g[8:16, 0:16] <- c[8:16, 0:16], FIX, DRAIN)  # drain
    signal(FIX, IN, 3)  # drained
    wait(FIX, IN, 3)  # await_drain
    u = alloc(f32, (8, 16), 'UB', 0)
    v = alloc(f32, (8, 16), 'UB', 0, unit=1)
    move(u <- g[0:8, 0:16], IN)  # take
    hand(IN, OUT, 0)
    move(y[0:8, 0:16] <- u, OUT)
    move(v <- g[8:16, 0:16], IN, unit=1)  # take_second
    hand(IN, V, 0, unit=1)
    op.store(v, op.map(op.load(v), op.load(v), fn='mul'), lane=V, unit=1)  # square
    hand(V, OUT, 0, unit=1)
    move(y[8:16, 0:16] <- v, OUT, unit=1)
    """,
)

ATOMIC = Source(
    "x: in i32(3, 5), y: result i32(1, 5)",
    """
    z = alloc(i32, (1, 5), 'UB', 0)
    op.store(z, op.const(value=0, dtype=i32, shape=()), lane=V)
    hand(V, OUT, 0)
    move(y <- z, OUT)  # clear
    op.barrier()  # barrier
    for i in op.parallel(range(3), cores=2):  # loop
        u = alloc(i32, (1, 5), 'UB', 32, slot=i // 2, pitch=32)
        move(u <- x[i : i + 1, 0:5], IN)
        hand(IN, OUT, i // 2)
        move(y <- u, OUT, atomic=True)  # add
    """,
)

RELAY = Source(
    "x: in i32(2, 8), y: result i32(2, 8)",
    """
    for i in range(2):
        g = alloc(i32, (1, 8), 'GM per core', 0)
        u = alloc(i32, (1, 8), 'UB', 0)
        v = alloc(i32, (1, 8), 'UB', 0, unit=1)
        move(u <- x[i : i + 1, 0:8], IN)
        hand(IN, OUT, 0)
        move(g <- u, OUT)
        hand(OUT, S, 0)
        hand(S, IN, 1)  # relayed
        move(v <- g, IN, unit=1)
        hand(IN, OUT, 0, unit=1)
        move(y[i : i + 1, 0:8] <- v, OUT, unit=1)
        hand(OUT, S, 2)
        hand(S, IN, 3)  # again
    """,
)


def vector(value, source="i32", result="i32", shape=(3, 5), out_shape=None):
    """Loads `u`, and returns `value` by way of `v`."""
    return Source(
        f"x: in {source}{shape}, y: result {result}{out_shape or shape}",
        f"""
        u = alloc({source}, {shape}, 'UB', 0)  # u
        v = alloc({result}, {out_shape or shape}, 'UB', 1024)  # v
        move(u <- x, IN)  # fetch
        hand(IN, V, 0)
        op.store(v, {value}, lane=V)  # compute
        hand(V, OUT, 0)
        move(y <- v, OUT)  # send
        """,
    )


def random_program(rng, most_turns=2):
    """Copies between three cells on three queues, with pairs of events put anywhere among them."""
    lines = []
    for row in range(rng.integers(2, 4)):
        a, b = (f"u[{n} : {n + 1}, 0:8]" for n in rng.permutation(3)[:2])
        there = f"[{row} : {row + 1}, 0:8]"
        choices = [f"move({a} <- x{there}, IN)", f"move({a} <- {b}, V)"]
        lines.append(rng.choice([*choices, f"move(y{there} <- {a}, OUT)"]))
    pairs = [*itertools.permutations(["IN", "V", "OUT"], 2), ("OUT", "S"), ("S", "IN")]
    for _ in range(rng.integers(1, 5)):
        event = "{}, {}, {}".format(*pairs[rng.integers(len(pairs))], rng.integers(2))
        for name in ("signal", "wait"):
            lines.insert(rng.integers(len(lines) + 1), f"{name}({event})")
    start = ["u = alloc(i32, (3, 8), 'UB', 0)", "move(u <- x, IN)", "op.barrier()"]
    loop = [
        f"for i in range({rng.integers(1, most_turns + 1)}):",
        *(f"    {line}" for line in lines),
    ]
    return Source("x: in i32(3, 8), y: out i32(3, 8)", "\n".join(start + loop))


# The operand memories hold two of the smallest tiles, which are padded to squares.
TINY = {"staging": 8192, "left": 2048, "right": 2048, "accumulators": 2048, "vectors": 16384}


def tiny(target, cores):
    memories = tuple(m._replace(capacity=TINY.get(m.holds, m.capacity)) for m in target.memories)
    instructions = tuple(i._replace(block=(16, 16)) for i in target.instructions)
    return with_fabric(replace(target, memories=memories, instructions=instructions), cores=cores)


def matmul(target, dtype, m, k, n, zero_points=None, constant=False):
    a, b = np.zeros((m, k), dtype), np.ones((k, n), dtype)
    if constant:
        program = ag.compile(lambda a: ag.matmul(a, b, zero_points=zero_points), a, target=target)
    else:
        program = ag.compile(
            lambda a, b: ag.matmul(a, b, zero_points=zero_points), a, b, target=target
        )
    return ag.parse(program.ir("engine"), program.constants)
