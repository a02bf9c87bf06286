"""The loops of a fused store, run step by step, against the store's own meaning."""

import ml_dtypes
import numpy as np
import pytest

import augend as ag
from augend.api.program import unwrap
from augend.check.npu.instructions import Vector
from augend.check.npu.program import decode
from augend.check.npu.vector_loops.accesses import first_element
from augend.check.npu.vector_loops.nests import build, shapes
from augend.check.npu.vector_loops.steps import Loop
from augend.ir.expressions import tree
from augend.ir.ops import OPS
from augend.ir.scalar import SCALARS
from augend.targets.layout import element_places

WIDTH = 16


class Machine:
    """Each buffer is a flat array, as it is stored. A lane that is not used holds zero."""

    def __init__(self, work, memory, at):
        self.work, self.memory, self.at, self.stored = work, memory, at, 0

    def places(self, access, limits=()):
        operand, at = self.work.operands[access.operand], self.at
        start = (first_element(operand) + access.offset).evaluate(at)
        lanes = {
            n: start + (step if isinstance(step, int) else step.evaluate(at))
            for n, step in enumerate(access.lanes)
            if step is not None and all(end.lanes[n] < end.left.evaluate(at) for end in limits)
        }
        return self.memory[operand.buffer], list(lanes), list(lanes.values())

    def run(self, nest, values):
        for item in nest:
            if isinstance(item, Loop):
                for trip in range(item.trips):
                    self.at[item.name] = trip
                    self.run(item.body, values)
                continue
            result = self.step(item, *(values[operand] for operand in item.operands))
            values[item.operands[0] if item.kind == "update" else item] = result

    def step(self, step, *operands):
        vector = np.zeros(WIDTH, step.dtype.numpy)
        match step.kind:
            case "const":
                vector[:] = step.number
            case "load":
                flat, lanes, places = self.places(step.access)
                vector[lanes] = flat.take(places, mode="clip")
            case "store":
                flat, lanes, places = self.places(step.access, step.limits)
                flat[places] = operands[0][lanes]
                self.stored += len(lanes)
            case "apply":
                vector[:] = OPS[step.op.name].meaning(step.op, self.at, *operands)
            case "combine":
                vector[:] = SCALARS[step.op.attrs.get("fn", "add")].meaning(*operands)
            case "pad":
                vector[:] = np.where(step.active, *operands)
            case "swap":
                vector[:] = operands[0][np.arange(WIDTH) ^ step.number]
            case _:
                vector[:] = operands[-1]
        return vector


def assert_every_shape_agrees(work, at):
    random, memory, values = np.random.default_rng(0), {}, {}
    for buffer, _ in work.operands:
        size = buffer.size // buffer.type.dtype.itemsize
        memory[buffer] = (9 * random.standard_normal(size)).astype(buffer.type.dtype.numpy)

    def places(operand):
        return operand.window.of(element_places(operand.buffer.memory, operand.buffer.type), at)

    for op in tree(work.op.operands[1]):
        if load := work.loads.get(op.result):
            values[op.result] = memory[load.buffer][places(load)]
        else:
            values[op.result] = OPS[op.name].meaning(op, at, *map(values.get, op.operands))
    expected = memory[work.target.buffer].copy()
    expected[places(work.target)] = values[work.op.operands[1]]
    for n, shape in enumerate(shapes(work, WIDTH, columns=8)):
        copies = tuple((axis, 2) for axis in range(len(work.target.window.shape)))
        for variant in (shape._replace(masked=True), shape._replace(copies=copies, terms=3)):
            machine = Machine(work, {key: flat.copy() for key, flat in memory.items()}, dict(at))
            machine.run(build(work, variant, hoists=n), {})
            np.testing.assert_array_equal(machine.memory[work.target.buffer], expected)
            assert machine.stored == work.target.window.size


@pytest.mark.parametrize(
    ("target", "function", "shapes", "dtype"),
    [
        ("etsoc1", lambda x, y: ag.transpose(x) * y + 2, [(37, 5), (37,)], np.float32),
        ("etsoc1", lambda x: ag.sum(x, 1), [(3, 109)], np.float32),
        ("etsoc1", lambda x: ag.sum(x, 1), [(70, 21)], np.float32),
        ("etsoc1", lambda x: ag.sum(x, 0), [(11, 19)], np.float32),
        ("etsoc1", lambda x: ag.max(x, 1), [(2, 101)], np.int32),
        ("xdna2", ag.matmul, [(11, 20), (20, 13)], ml_dtypes.bfloat16),
    ],
)
def test_every_shape_gives_the_stores_bits(target, function, shapes, dtype):
    program = ag.compile(function, *(np.zeros(shape, dtype) for shape in shapes), target=target)
    engine = unwrap(program).lower().engine
    decoded = decode(engine.function, engine.target)
    at = {span.name: 0 for op in engine.function.body.walk() for span in op.spans}
    vectors = [work for work in decoded.work.values() if isinstance(work, Vector)]
    assert vectors
    for work in vectors:
        inside = all(x.window.is_inside(dict.fromkeys(at, (0, 0))) for x in work.operands)
        if inside:
            assert_every_shape_agrees(work, at)
