"""Runs an export's `.pto` text with NumPy. It shares no code with the exporter.

Pipes carry vector clocks, so an access to a chip's memory that no event, barrier or unit flag
orders is a `Race`. It shows that the text is self-consistent, not that the vendor accepts it.
"""

import json
import operator
import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from export.pto import pto_tiles, pto_vectors
from export.pto.pto_tiles import TYPES, Form, places

from augend.numerics.dtypes import as_dtype

NAMES = {"mat": "L1", "left": "L0A", "right": "L0B", "acc": "L0C", "bias": "BT", "vec": "UB"}
PIPES = ["S", "MTE2", "MTE1", "M", "FIX", "V", "MTE3"]
KIB = {"mat": 512, "left": 64, "right": 64, "acc": 128, "bias": 1, "vec": 184}
KIB_ON_A5 = {**KIB, "acc": 256, "bias": 4, "vec": 240}
BINARY = {
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul, "andi": operator.and_,
    "ori": operator.or_, "xori": operator.xor, "shli": operator.lshift, "shrsi": operator.rshift,
    "subf": operator.sub, "mulf": operator.mul,
    "divf": operator.truediv, "divsi": lambda a, b: abs(a) // abs(b) * (1 if a * b > 0 else -1),
    "remsi": lambda a, b: abs(a) % abs(b) * (1 if a > 0 else -1),
}  # fmt: skip


class Race(AssertionError):
    pass


class Stall(AssertionError):
    pass


class Line(NamedTuple):
    result: str
    op: str
    uses: list
    text: str
    type: str
    blocks: list


class Tile(NamedTuple):
    form: Form
    address: int
    is_subview: bool = False


class Run(NamedTuple):
    """`executed` counts each instruction, and the moves and bytes of each route."""

    outputs: dict
    statuses: list
    executed: Counter


class View(NamedTuple):
    array: np.ndarray
    offset: int
    shape: tuple = ()
    strides: tuple = ()
    layout: str = ""

    def elements(self):
        down, across = np.indices(self.shape)
        found = self.offset + down * self.strides[0] + across * self.strides[1]
        assert found.min() >= 0
        return found


def parse(text):
    """The tile types by their aliases, and each function's line by its name. A branch that yields
    a value is always taken, and is read as the op in it."""
    forms, nest = {}, [[]]
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("!"):
            fields = dict(re.findall(r"(\w+)=(\w+)", line))
            values = (int(x) if x.isdigit() else x for x in map(fields.get, Form._fields))
            forms[line.split()[0]] = Form(*values)
            continue
        if line.startswith("}"):
            nest.pop()
        else:
            line = re.sub(r"scf.if \S+ -> \S+ \{ \S+ = (.*?) scf.yield.*", r"\1", line)
            result, op, rest = re.fullmatch(r"(?:(%\w+) = )?([\w.]+)(.*)", line).groups()
            nest[-1].append(Line(result, op, re.findall(r"%\w+", rest), rest, line.split()[-1], []))
        if line.endswith("{"):
            nest[-1][-1].blocks.append([])
            nest.append(nest[-1][-1].blocks[-1])
    return forms, {re.search(r"@(\w+)", f.text)[1]: f for f in nest[0][0].blocks[0]}


def fitted(value, type):
    if type.startswith("f"):
        return TYPES[type](value)
    half = 1 << (32 if type == "index" else int(type[1:])) - 1
    assert type != "index" or -half <= value < half
    return (int(value) + half) % (2 * half) - half


def arithmetic(line, values):
    op, words = line.op.removeprefix("arith."), line.text.split()
    if op == "select":
        return values[1 if values[0] else 2]
    if op == "constant":
        number = fitted(words[0] if "f" in line.type else int(words[0]), line.type)
        assert np.isfinite(number)
        return number
    if op in BINARY:
        return fitted(BINARY[op](*values), line.type)
    if op in ("cmpi", "cmpf"):
        return bool(getattr(operator, words[0][-3:-1])(*values))
    if op == "bitcast":
        return fitted(TYPES[words[-3]](values[0]).view(TYPES[line.type]), line.type)
    if op == "sitofp":
        return np.int64(values[0]).astype(np.float32)
    assert op in ("extui", "extsi", "trunci", "index_cast", "fptosi", "truncf", "extf")
    return fitted(values[0] % (1 << int(words[-3][1:])) if op == "extui" else values[0], line.type)


class Part:
    """The cube of a core, which is `unit` None, or one of its vector cores."""

    def __init__(self, forms, is_a5, core, unit, counters, executed):
        self.executed, self.last = executed, []
        self.forms, self.is_a5, self.core, self.unit = forms, is_a5, core, unit
        self.counters, self.events, self.flags, self.memories = counters, {}, {}, {}
        self.has_ffts = False
        self.ticks, self.clocks = np.zeros(len(PIPES), int), np.zeros((len(PIPES),) * 2, int)

    def run(self, lines, env):
        """Yields while it waits for the other side."""
        for line in lines:
            if line.op == "scf.for":
                start, stop, step = (env[name] for name in line.uses[1:])
                assert min(start, stop) >= 0
                for number in range(start, stop, step):
                    yield from self.run(line.blocks[0], {**env, line.uses[0]: number})
            elif line.op == "scf.if":
                yield from self.run([*line.blocks, []][not env[line.uses[0]]], dict(env))
            elif line.blocks:
                if (line.op == "pto.section.cube") == (self.unit is None):
                    yield from self.run(line.blocks[0], dict(env))
            elif re.match(r"pto.(sync|\w+_intra_block)", line.op):
                yield from self.between_sides(line, int(line.type))
            elif line.op.startswith("arith"):
                env[line.result] = arithmetic(line, [env[name] for name in line.uses])
            else:
                env[line.result] = self.step(line, [env[name] for name in line.uses])

    def between_sides(self, line, event):
        """On A2 both vector cores take part. On A5 the cube names one, the second from 16."""
        is_cube, is_set = self.unit is None, "set" in line.op
        units = [0, 1] if is_cube else [self.unit]
        assert line.op.endswith("intra_block") == self.is_a5
        if self.is_a5:
            assert re.search("PIPE_(FIX|MTE[123]|V)>", line.text)
            units, event = ([event // 16], event % 16) if is_cube else (units, event)
        assert self.is_a5 or self.has_ffts
        assert 0 <= event < 16
        assert set(units) <= {0, 1}
        for key in ((is_cube == is_set, unit, event) for unit in units):
            while not (is_set or self.counters[key]):
                yield
            self.counters[key] += 1 if is_set else -1
            self.counters["steps"] += 1

    def step(self, line, values):
        op = line.op.removeprefix("pto.")
        pipes = [PIPES.index(p) for p in re.findall(r"PIPE_(\w+)", line.text) if p != "ALL"]
        if op in ("barrier", "set_flag", "wait_flag"):
            self.last.append(" ".join([op, *(PIPES[pipe] for pipe in pipes)]))
        match op:
            case "get_block_idx" | "get_subblock_idx":
                return self.core if op == "get_block_idx" else self.unit
            case "alloc_tile":
                return Tile(self.forms[line.type], values[0])
            case "subview":
                assert values[1:] == [0, 0]
                assert self.forms[line.type][2:6] == values[0].form.valid * 2
                return values[0]._replace(is_subview=True)
            case "addptr":
                return values[0]._replace(offset=values[0].offset + values[1])
            case "make_tensor_view":
                layout = re.search(r"layout<(\w+)>", line.text)[1]
                return View(*values[0][:2], tuple(values[1:3]), tuple(values[3:]), layout)
            case "partition_view":
                assert values[1:3] == [0, 0]
                assert values[0].layout == "nd" or values[0].shape[0] == values[0].strides[1]
                return values[0]._replace(shape=tuple(values[3:]))
            case "barrier" if pipes:
                assert not (self.is_a5 and PIPES[pipes[0]] == "V")
                self.clocks[pipes[0], pipes[0]] = self.ticks[pipes[0]]
            case "barrier":
                self.clocks[:] = self.ticks
            case "set_flag" | "wait_flag":
                key = *pipes, int(line.type[-3])
                assert 0 <= key[2] < 8
                if op.startswith("set") == (key in self.events):
                    raise Stall(line.text)
                if op.startswith("set"):
                    self.events[key] = self.finished(pipes[0])
                else:
                    self.learn(pipes[1], self.events.pop(key))
            case "return":
                if self.events or self.flags:
                    raise Stall("an event or a unit flag is left set")
            case "set_ffts":
                assert (self.is_a5, line.type) == (False, "!pto.ptr<i64>")
                self.has_ffts = True
            case _:
                return self.instruction(op, values, line.text)
        return None

    def finished(self, pipe):
        return np.where(np.arange(len(PIPES)) == pipe, self.ticks, self.clocks[pipe])

    def learn(self, pipe, clock):
        self.clocks[pipe] = np.maximum(self.clocks[pipe], clock)

    def access(self, pipe, tile, writes):
        """The tile's bytes, as its elements. A write spoils the rest of each block."""
        form, size = tile.form, tile.form.rows * tile.form.cols * tile.form.item
        blocks = np.arange(size // 32)
        if form.loc == "vec":
            blocks = blocks.reshape(form.rows, -1)[: form.v_row, : -(-form.v_col * form.item // 32)]
            size = 32 * (blocks.max() + 1)
        if form.loc not in self.memories:
            room = (KIB_ON_A5 if self.is_a5 else KIB)[form.loc] * 1024
            times = np.zeros((2, room // 32, len(PIPES)), int)
            self.memories[form.loc] = np.full(room, 0xFF, np.uint8), times
        stored, times = self.memories[form.loc]
        assert tile.address % {"left": 512, "right": 512, "acc": 1024}.get(form.loc, 32) == 0
        assert 0 <= tile.address <= len(stored) - size
        blocks = blocks.ravel() + tile.address // 32
        known = self.clocks[pipe].copy()
        if PIPES[pipe] != "V" or self.is_a5:
            known[pipe] = self.ticks[pipe]
        earlier = times[: 1 + writes, blocks]
        if ((earlier > known) & (earlier != self.ticks[pipe] * (np.arange(7) == pipe))).any():
            raise Race(f"{PIPES[pipe]} at byte {tile.address} of {form.loc}")
        times[int(not writes), blocks, pipe] = self.ticks[pipe]
        if writes and PIPES[pipe] != "S":
            stored.reshape(-1, 32)[blocks] = 0xFF
        return stored[tile.address : tile.address + size].view(TYPES[form.dtype])

    def instruction(self, op, values, text):
        tiles = [value for value in values if isinstance(value, Tile)]
        first, last = tiles[0].form.loc, tiles[-1].form.loc
        assert (first == "vec") == (self.unit is not None)
        named = {"tload": "MTE2", "tstore": "FIX" if first == "acc" else "MTE3"}
        kind = "S" if op.endswith("val") else {"vec": "V", "acc": "M"}.get(last, "MTE1")
        pipe = PIPES.index(named.get(op, kind))
        self.ticks[pipe] += 1
        self.count(op, values)
        if op == "tcvt":
            assert all(x.is_subview for x in tiles) or tiles[0].form[2:4] == tiles[1].form[2:4]
        if op == "tgetval":
            value = self.access(pipe, values[0], False)[values[1]]
            return fitted(value, tiles[0].form.dtype)
        if op == "tsetval":
            self.access(pipe, values[2], True)[values[0]] = values[1]
            return None
        if "st_phase final" in text:
            if tiles[0].address not in self.flags:
                raise Stall("a final store has no final product")
            self.learn(pipe, self.flags.pop(tiles[0].address))
        *ins, out = values
        forms = [x.form if isinstance(x, Tile) else None for x in ins]
        data = [
            self.access(pipe, x, False)[places(x.form)] if form else x
            for x, form in zip(ins, forms, strict=True)
        ]
        if op == "tstore":
            pto_tiles.check_move(forms[0], out)
            stored = (
                data[0].view(np.int8) if forms[0].item == 1 else data[0].astype(out.array.dtype)
            )
            out.array[out.elements()] = (
                stored + out.array[out.elements()] if "atomic_add" in text else stored
            )
            return None
        result = self.computed(op, out.form, forms, data, text)
        self.access(pipe, out, True)[places(out.form)] = result
        if op in pto_vectors.WITH_SCRATCH:
            self.access(pipe, ins[-1], True)
        if "acc_phase" in text and out.address in self.flags:
            raise Stall("a product waits for a unit flag that is never cleared")
        if "acc_phase final" in text:
            self.flags[out.address] = self.finished(pipe)
        return None

    def count(self, op, values):
        """A lookup's rows are one move, as are the pieces of a transposing move to L0A or L0B."""
        source, target = (
            NAMES[x.form.loc] if isinstance(x, Tile) else "GM" for x in (values[0], values[-1])
        )
        step = (op, target) if source == "L1" else op
        if op.startswith(("tmatmul", "tgemv")):
            left = next(x.form for x in values if x.form.loc == "left")
            self.executed[f"mad.{left.dtype}"] += 1
        elif op in ("tload", "tstore") or source == "L1":
            form = values[op == "tload"].form if source != "L1" else values[-1].form
            item = values[-1].array.itemsize if op == "tstore" else form.item
            is_more = self.last[-2:] in ([step, "barrier MTE1"], [step, "tgetval"])
            self.executed[f"{source} -> {target}", "moves"] += not is_more
            self.executed[f"{source} -> {target}", "bytes"] += form.v_row * form.v_col * item
        else:
            self.executed[op] += 1
        self.last = [*self.last[-1:], step]

    def computed(self, op, out, forms, data, text):
        if op == "tload":
            pto_tiles.check_move(out, data[0])
            assert data[0].array.dtype == (np.int8 if "f8" in out.dtype else TYPES[out.dtype])
            return data[0].array[data[0].elements()].view(TYPES[out.dtype])
        if op == "textract":
            assert out.blayout == ("col_major" if self.is_a5 and out.loc == "left" else "row_major")
            return pto_tiles.extract(out, forms[0], *data)
        if out.loc == "bias":
            assert (op, out.rows, out[1:]) == ("tmov", 1, forms[0][1:])
            return data[0]
        if out.loc != "acc":
            return pto_vectors.vector(op, out, forms, data, text, self.is_a5)
        start = data.pop(0 if op.endswith(".acc") else 2) if "." in op else 0
        left, right = (form for form in forms if form.loc in ("left", "right"))
        total = start + pto_tiles.product(op, out, left, right, *data)
        return np.clip(total, -(2**31), 2**31 - 1) if out.dtype == "i32" else total


def launch(forms, function, is_a5, cores, pointers, executed):
    for core in reversed(range(cores)):
        counters = defaultdict(int)
        env = dict(zip(function.uses, pointers, strict=True))
        parts = (Part(forms, is_a5, core, unit, counters, executed) for unit in (1, None, 0))
        running = [part.run(function.blocks[0], dict(env)) for part in parts]
        while running:
            before = counters["steps"], len(running)
            running = [part for part in running if next(part, "done") != "done"]
            if before == (counters["steps"], len(running)):
                raise Stall("the sides wait for each other")
        if any(count for key, count in counters.items() if key != "steps"):
            raise Stall("an event between the sides is left set")


def run(folder, text=None, **inputs):
    executed = Counter()
    manifest = json.loads((folder / "manifest.json").read_text())
    forms, functions = parse(text or (folder / "kernel.pto").read_text())
    memory = {
        "workspace": np.full(manifest["workspace_bytes"], 0xFF, np.uint8),
        "ffts": np.zeros(0, np.uint8),
        "status": np.zeros(4 * manifest["status_words"], np.uint8),
    }
    for buffer in manifest["buffers"]:
        fresh = np.full(buffer["bytes"], 0xFF, np.uint8)
        given = np.fromfile(folder / buffer["file"], np.uint8) if buffer["file"] else fresh
        memory[buffer["name"]] = inputs.get(buffer["label"], given).flatten().view(np.uint8)
    for each in manifest["launches"]:
        pointers = [
            View(memory[x["buffer"]].view(TYPES[x["type"][9:-1]]), 0) for x in each["arguments"]
        ]
        is_a5 = manifest["toolchain"]["architecture"] == "a5"
        with np.errstate(all="ignore"):
            launch(forms, functions[each["kernel"]], is_a5, each["cores"], pointers, executed)
    outputs = {
        x["name"]: memory[x["name"]].view(as_dtype(x["dtype"]).numpy).reshape(x["shape"])
        for x in manifest["buffers"]
        if x["expected"]
    }
    return Run(outputs, [int(x) for x in memory["status"].view(np.int32) if x], executed)
