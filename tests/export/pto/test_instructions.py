"""Every vector instruction in the records, with each type that it lists."""

import numpy as np
import pytest
from check.npu.programs import A2, A5, Source
from export.pto.test_text import assert_runs, export

import augend as ag
from augend.ir.scalar import identity
from augend.numerics.dtypes import as_dtype, boolean

SHAPE = ROWS, COLUMNS = 5, 19
SHAPES = {"t": SHAPE, "r": (1, COLUMNS), "c": (ROWS, 1), "T": SHAPE[::-1]}
SHAPES["k"] = 2 * ROWS - 1, COLUMNS
AXES = {"T": ((1, 1), (0, 1)), "k": ((0, 2), (1, 1))}
TESTS = ("lt", "le", "eq", "ne")


class Writer:
    """A program that takes each instruction's operands in, runs it, and sends its result out."""

    def __init__(self):
        self.params, self.examples, self.lines = {}, [], []

    def operand(self, dtype, form, place, shape=None):
        if form in "si":
            value = f"value={3.0 if dtype.is_float else 1 if dtype is boolean else 3}"
            return (
                f"op.{'const' if form == 's' else 'index'}({value}, dtype={dtype}, shape={SHAPE})"
            )
        shape, name = shape or SHAPES[form], f"u{len(self.lines)}"
        param = f"x{place}_{dtype}_{'_'.join(map(str, shape))}"
        if param not in self.params:
            self.params[param] = f"in {dtype}{shape}"
            self.examples.append(np.zeros(shape, dtype.numpy))
        self.lines += [
            f"{name} = alloc({dtype}, {shape}, 'UB', {2048 * place})",
            f"move({name} <- {param}, IN)",
        ]
        window = f", window=op.window({shape}, (0, 0), {AXES.get(form)}, {SHAPE})"
        return f"op.load({name}{window * (form in AXES)})"

    def small(self, value, dtype, high):
        """Brings integers within 0 to `high`."""
        for fn, limit in (("max", 0), ("min", high)):
            number = f"op.const(value={limit}, dtype={dtype}, shape=())"
            clamped = f"op.map({value}, {number}, fn='{fn}', instruction='t{fn}s')"
            value = self.held(clamped, dtype, SHAPE, 8 + (fn == "min"))
        return value

    def held(self, value, dtype, shape, place):
        name = f"u{len(self.lines)}"
        self.lines += ["hand(IN, V, 0)", f"{name} = alloc({dtype}, {shape}, 'UB', {2048 * place})"]
        self.lines += [f"op.store({name}, {value}, lane=V)", "hand(V, IN, 0)"]
        return f"op.load({name})"

    def add(self, entry, dtype, last_form):
        name, *rest = entry.name.split()
        named, result, shape = f"instruction='{entry.mnemonic}'", dtype, SHAPE
        forms = [*entry.forms[:-1], last_form]
        table = (COLUMNS,) if name == "gather" else None
        a = self.operand(dtype, forms[0], 0, table)
        b = self.operand(ag.i32 if table else dtype, forms[1], 1) if forms[1:] else ""
        if name in ("shl", "shr") and last_form == "t":
            b = self.small(b, dtype, 15)
        if name == "gather":
            value = f"op.gather({a}, {self.small(b, ag.i32, COLUMNS - 1)}, {named})"
        elif name == "copy":
            value = f"op.primitive({a}, kind='copy', dtype={dtype}, {named})"
        elif name == "cast":
            result = as_dtype(rest[-1])
            value = f"op.cast({a}, dtype={result}, saturate={result.is_integer}, {named})"
        elif name == "fold":
            shape = SHAPES["r" if rest[1:] else "c"]
            start = identity(rest[0], dtype)
            start = f"float('{start}')" if dtype.is_float else start
            start = f"op.const(value={start}, dtype={dtype}, shape=())"
            fn = f"fn='{rest[0]}', " * (rest[0] != "add")
            sums = f"op.acc({start}, dtype={dtype}, shape={shape})"
            sums = f"op.fold({sums}, {a}, {fn}columns={bool(rest[1:])}, {named})"
            value = f"op.drain({sums}, wrap={dtype.is_integer})"
        elif name in TESTS:
            mask = self.held(f"op.map({a}, {b}, fn='{name}', {named})", boolean, SHAPE, 4)
            choices = ", ".join(self.operand(dtype, "t", place) for place in (2, 3))
            value = f"op.map({mask}, {choices}, fn='where', instruction='tsel')"
        else:
            wraps = dtype.is_integer and name in ("add", "sub", "mul", "shl")
            value = f"op.map({a}, {b}{', ' * bool(b)}fn='{name}', wrap={wraps}, {named})"
        self.send(value, result, shape, f"{name}_{dtype}")

    def send(self, value, result, shape, label):
        output = f"y{len(self.params)}_{label}"
        self.params[output] = f"result {result}{shape}"
        made = self.held(value, result, shape, 5)
        self.lines += [
            "hand(V, OUT, 0)",
            f"op.store({output}, {made}, lane=OUT)",
            "hand(OUT, IN, 0)",
        ]

    def finished(self):
        ordered = sorted(self.params.items(), key=lambda pair: pair[1].startswith("result"))
        params = ", ".join(f"{name}: {kind}" for name, kind in ordered)
        return Source(params, "\n".join(self.lines)).parse(), *self.examples


def every_instruction(target, is_wanted=lambda dtype: True):
    """A mask is tested with each comparison, and a guard with the checks."""
    writer = Writer()
    for entry in target.fabric.vector_ops:
        for dtype in filter(is_wanted, entry.types if entry.name not in ("where", "guard") else ()):
            for form in entry.forms[-1]:
                if form != "i" or dtype is ag.i32:
                    writer.add(entry, dtype, form)
    return writer.finished()


def scalar_loops():
    """What is left to the scalar unit: most of i64, and any op that has no room for its steps."""
    writer = Writer()
    maps = {
        ag.i64: "add mul max xor lt", ag.u16: "min", ag.f32: "div max ne",
        ag.f16: "add", ag.bf16: "mul",
    }  # fmt: skip

    def add(value, dtype):
        writer.send(f"{value[:-1]}, instruction='scalar')", dtype, SHAPE, "loop")

    for dtype, names in maps.items():
        for fn in names.split():
            a, b = writer.operand(dtype, "t", 0), writer.operand(dtype, "c", 1)
            wraps = dtype.is_integer and fn in ("add", "mul")
            add(f"op.map({a}, {b}, fn='{fn}', wrap={wraps})", boolean if fn in TESTS else dtype)
    for fn in ("tanh", "floor", "abs"):
        add(f"op.map({writer.operand(ag.f32, 't', 0)}, fn='{fn}')", ag.f32)
    for source, dtype in (ag.i64, ag.bf16), (ag.f32, ag.tf32), (ag.f16, ag.i64):
        value = writer.operand(source, "t", 0)
        add(f"op.cast({value}, dtype={dtype}, saturate={dtype.is_integer})", dtype)
    add(f"op.primitive({writer.operand(ag.i64, 'T', 0)}, kind='copy', dtype=i64)", ag.i64)
    table, indices = writer.operand(ag.f16, "t", 0, (COLUMNS,)), writer.operand(ag.i32, "t", 1)
    add(f"op.gather({table}, {indices})", ag.f16)
    return writer.finished()


@pytest.mark.slow
def test_scalar_loops(tmp_path):
    export(tmp_path, *scalar_loops())
    assert_runs(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("target", [A2, A5], ids=["A2", "A5"])
def test_each_instruction_means_what_its_entry_says(tmp_path, target):
    export(tmp_path, *every_instruction(target), target=target)
    assert_runs(tmp_path)
