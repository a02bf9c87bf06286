"""Seeded random kernels, against the same source run as plain Python."""

import os
import random
import runpy

import numpy as np
import pytest
from lang import plain
from support import PATHS, assert_same, edgy, run_everywhere

import augend as ag

SIDE = 40
COUNT = int(os.environ.get("AUGEND_RANDOM_KERNELS", "36"))


class Writer:
    """Writes statements over x, w and c (inputs), y and z (outputs), and tiles t0 and t1."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.shape = self.random.choice([1, 2, 7, 13]), self.random.choice([1, 3, 16, 19])
        self.indices = []

    def limits(self):
        return self.random.choice(["0", "1", "2", "4", "6", "1, 5", *self.indices])

    def start(self, room):
        index = self.random.choice([*self.indices, "0"])
        forms = [f"{self.random.randint(0, room)}", index, f"2 * {index} + 1", f"{index} % 3"]
        return self.random.choice([*forms, f"5 - {index}", f"min({index}, 2)", f"{index} // 2"])

    def view(self, name, rows, columns):
        flip = self.random.random() < 0.2
        parts = []
        for extent in (columns, rows) if flip else (rows, columns):
            step = 2 if extent < 14 and self.random.random() < 0.15 else 1
            start = self.start(SIDE - extent * step)
            parts.append(f"{start} : {start} + {extent * step} : {step}")
        return f"{name}[{', '.join(parts)}]" + ".T" * flip

    def operand(self, rows, columns):
        if self.random.random() < 0.2:
            return f"ag.cast({self.view('y', rows, columns)}, ag.i8, saturate=True)"
        return self.view(self.random.choice("xwc"), rows, columns)

    def product(self, total):
        (rows, columns), depth = self.shape, self.random.choice([1, 4, 9, 21])
        zeros = (
            self.random.choice(["0", "5", f"c[0, :{rows}] & 63"]),
            self.random.choice(["0", "7", f"x[1, :{columns}] & 7"]),
        )
        a, b = self.operand(rows, depth), self.operand(depth, columns)
        return f"ag.mma({total}, {a}, {b}, zero_points=({zeros[0]}, {zeros[1]}))"

    def tile(self, depth=2):
        choice, (rows, columns) = self.random.randrange(9 if depth else 3), self.shape
        if choice == 0:
            return self.random.choice(["t0", "t1", "t0[::-1]"])
        if choice < 3:
            return f"({self.view(self.random.choice('xwcyz'), rows, columns)} + 0)"
        a, b = self.tile(depth - 1), self.tile(depth - 1)
        side = self.random.choice(
            [self.view("w", 1, columns), self.view("z", rows, 1), *self.indices]
        )
        return [
            f"({a} - {b})",
            f"ag.maximum({a}, {side})",
            f"ag.where({a} > {side}, {b}, 3)",
            f"({a} * 3 + {side})",
            f"ag.drain({self.product(f'ag.acc({self.shape}, ag.i32)')})",
            f"ag.drain({self.product(f'ag.acc({self.shape}, ag.i32, init={a})')})",
        ][choice - 3]

    def small(self):
        return f"({self.tile()} & 4095)"

    def nested(self, depth, body):
        index = f"i{len(self.indices)}"
        head = f"for {index} in range({self.limits()}):"
        self.indices.append(index)
        lines = body(depth - 1)
        self.indices.pop()
        return [head, *(f"    {line}" for line in lines)]

    def block(self, depth):
        return [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth)]

    def statement(self, depth):
        choice = self.random.randrange(7 if depth else 4)
        if choice < 2:
            return [f"{self.view(self.random.choice('yz'), *self.shape)}[...] = {self.small()}"]
        if choice < 4:
            return [self.random.choice([f"t0 = {self.small()}", f"t0, t1 = t1, {self.small()}"])]
        if choice == 4 or (choice == 5 and not self.indices):
            return self.nested(depth, self.block)
        if choice == 5:
            test = self.random.choice(["{} < 2", "{} % 2", "{} == 1", "{} != 0", "0 < {} < 4"])
            arms = [[f"    {line}" for line in self.block(depth - 1)] for _ in range(2)]
            return [
                f"if {test.format(self.random.choice(self.indices))}:",
                *arms[0],
                "else:",
                *arms[1],
            ]
        name = f"sum{depth}"
        loop = self.nested(depth, lambda d: [f"{name} = {self.product(name)}", *self.statement(d)])
        return [
            f"{name} = ag.acc({self.shape}, ag.i32, init=t1)",
            *loop,
            f"t1 = ag.drain({name}) & 4095",
        ]

    def source(self):
        rows, columns = self.shape
        lines = [
            f"t0 = t1 = x[:{rows}, :{columns}] + 0",
            *self.block(3),
            f"z[-{rows}:, -{columns}:] = t0 - t1",
        ]
        head = "import augend as ag\n@ag.kernel\ndef kernel(x, w, c, y: ag.Out, z: ag.Out):\n"
        return head + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_kernel(seed, tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(Writer(seed).source())
    print(path.read_text())
    kernel, rng = runpy.run_path(path)["kernel"], np.random.default_rng(seed)
    x, w, c = (edgy(rng, (SIDE, SIDE), dtype) for dtype in (np.int8, np.uint8, np.int8))
    y, z = (edgy(rng, (SIDE, SIDE), np.int8).astype(np.int32) for _ in range(2))
    program = ag.compile(kernel, x, w, ag.const(c), y, z, target=PATHS[seed % len(PATHS)])
    outputs = (
        run_everywhere(program, x, w, y, z) if seed % 3 == 0 else program(x, w, y.copy(), z.copy())
    )
    for actual, expected in zip(outputs, plain.run(kernel, x, w, c, y, z)[3:], strict=True):
        assert_same(actual, expected)
