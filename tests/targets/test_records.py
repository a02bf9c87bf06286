"""The kernel library on machines that nobody has built: the passes know only the record."""

import os
from dataclasses import replace

import numpy as np
import pytest
from lang.test_kernels import dense_relu, layer
from support import assert_same, edgy, run, wide_matmul, wide_rescale

import augend as ag
from augend.driver.compiled import cache_key
from augend.driver.options import resolve
from augend.driver.targets import find_target
from augend.targets.record import Tiling

COUNT = int(os.environ.get("AUGEND_RANDOM_KERNELS", "16"))
KIB = 1024


class Maker:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def instructions(self, record):
        shape = {side: self.pick(2, 4, 8, 16) for side in ("rows", "depth", "columns")}
        changes = {"overflow": self.pick("wraps", "saturates", "unknown"), **shape}
        changes["block"] = self.pick(16, 48, 256), self.pick(16, 64, 256)
        units = [unit._replace(**changes, cycles=self.pick(1, 3)) for unit in record.instructions]
        # Some can only widen, and some must recentre unsigned operands.
        dropped = self.pick((), (), (ag.u8,), (ag.u8, ag.i8) if len(units) > 4 else ())
        return tuple(unit for unit in units if unit.a not in dropped and unit.b not in dropped)

    def with_memories(self, record, changes):
        memories = tuple(m._replace(**changes.get(m.name, {})) for m in record.memories)
        return replace(record, name="random", memories=memories)

    def with_pipes(self):
        """A matrix unit and vector units, each with memories of its own."""
        record, units = find_target(self.pick("ascend-a2", "ascend-a5")), self.pick(1, 2, 3)

        def memory(*sizes):
            tiling = Tiling(self.pick(4, 16), 32, 1, self.pick(False, True), self.pick(False, True))
            return {"capacity": self.pick(*sizes) * KIB, "tiling": self.pick(None, tiling)}

        changes = {name: memory(4, 16, 64) for name in ("L0A", "L0B")}
        changes["L1"] = {**memory(32, 128), "banks": self.pick(1, 4)}
        changes["L0C"] = {"capacity": self.pick(4, 32) * KIB, "flag_bytes": self.pick(None, 512)}
        changes["UB"] = {"capacity": self.pick(16, 64) * KIB, "units": units}
        queues = (x._replace(units=units) if x.units > 1 else x for x in record.fabric.lanes)
        timing = record.fabric.timing._replace(barrier_cycles=self.pick(0, 1000))
        fabric = record.fabric._replace(cores=self.pick(1, 3, 8), lanes=(*queues,), timing=timing)
        record = replace(record, hardware=fabric, instructions=self.instructions(record))
        return self.with_memories(record, changes)

    def with_dmas(self):
        """An array of programmable cores, perhaps with no multicast or no memory tiles."""
        record, size = find_target("xdna2"), self.pick(16, 32, 128) * KIB
        strips, columns = (
            Tiling(self.pick(1, 4, 8), self.pick(8, 16), None, True),
            self.pick(2, 3, 8),
        )
        layout = self.pick(None, strips, strips)
        changes = {
            "core": {"capacity": size},
            "core.left": {"capacity": size // 8, "tiling": layout},
            "core.right": {"capacity": size // 8, "tiling": layout},
            "core.sums": {"capacity": size // self.pick(2, 4), "tiling": layout},
            "memory tile": {"capacity": size * self.pick(4, 8)},
        }
        gone = self.pick((), (), ("tile.row",), ("tile.row", "tile.column"), ("memory tile",))
        fabric = record.fabric
        routes = (r for r in fabric.routes if not any(g in r.source + r.target for g in gone))
        dmas = [
            dma._replace(
                dimensions=self.pick(2, 3, 4),
                largest_count=self.pick(63, 1023),
                descriptors=dma.descriptors * self.pick(2, 4),
            )
            for dma in fabric.dmas
        ]
        word = self.pick(1, 2, 4, 4, 8)
        fabric = fabric._replace(
            cores=columns * self.pick(1, 2),
            columns=columns,
            routes=(*routes,),
            dmas=(*dmas,) if word > 1 else (),
            word_bytes=word,
            timing=fabric.timing._replace(barrier_cycles=self.pick(0, 0, 2000)),
        )
        record = replace(record, hardware=fabric, instructions=self.instructions(record))
        return self.with_memories(record, changes)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(COUNT))
def test_the_library_on_a_random_record(seed):
    maker = Maker(seed)
    record, rng = maker.with_dmas() if seed % 3 else maker.with_pipes(), maker.rng
    m, k, n = (maker.pick(1, 7, 32, 45, 96) for _ in range(3))
    a, b = edgy(rng, (*maker.pick((), (), (2,)), m, k), np.uint8), edgy(rng, (k, n), np.int8)
    bias, shift = edgy(rng, n, np.int16), rng.integers(36, 42, n, np.int32)

    def library(a, b):
        sums = ag.matmul(a, b, zero_points=(131, -5), bias=bias)
        return sums, ag.rescale(ag.matmul(a, b), 2**30, shift), ag.rescale(a, 2**30, 32), b.T

    is_constant = maker.pick(False, True)
    program = ag.compile(library, a, ag.const(b) if is_constant else b, target=record)
    expected = (
        wide_matmul(a, b, 131, -5, bias),
        wide_rescale(wide_matmul(a, b), 2**30, shift),
        wide_rescale(a, 2**30, 32),
        b.T,
    )
    for actual, right in zip(run(program, a, *[b][is_constant:]), expected, strict=True):
        assert_same(actual, right)

    x, w, bias, y, expected = layer(m, k, n)
    program = ag.compile(dense_relu, x, w, bias, y, -2, 3, target=record)
    assert_same(run(program, x, w, bias, y), expected)


def variations(value):
    """Each way to change one figure, word or flag, however deep it lies."""
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float | str):
        yield value + ("'" if isinstance(value, str) else 1)
    elif isinstance(value, frozenset):
        yield value | {"other"}
    elif isinstance(value, tuple):
        remake = getattr(value, "_make", tuple)
        for place, part in enumerate(value):
            yield from (
                remake((*value[:place], new, *value[place + 1 :])) for new in variations(part)
            )
    else:
        yield ag.i64 if value is not ag.i64 else ag.i8


@pytest.mark.parametrize("target", ["ascend-a2", "xdna2"])
def test_every_figure_of_a_record_is_in_the_cache_key(target):
    x, record = np.ones((4, 4), np.int8), find_target(target)
    function = ag.compile(ag.matmul, x, x, target=record)._compiled.function
    record = replace(
        record, hardware=record.fabric._replace(vector_ops=record.fabric.vector_ops[:2])
    )
    records = [record] + [
        replace(record, **{field: changed})
        for field in ("memories", "instructions", "hardware")
        for changed in variations(getattr(record, field))
    ]
    options = resolve(target=record)
    keys = {cache_key(function, options._replace(target=each)) for each in records}
    assert len(keys) == len(records) > 300


def test_a_changed_plan_policy_or_topology_is_not_served_from_the_cache():
    a, record = np.ones((256, 256), np.int8), find_target("xdna2")

    def facts(**changes):
        target = replace(record, **changes)
        program = ag.compile(lambda a: ag.matmul(a, a, zero_points=(1, 2)), a, target=target)
        return program.report.to_dict()

    first = facts()
    assert first == facts()
    assert facts(hardware=record.fabric._replace(cores=4, columns=2))["cores_used"] == 4
    assert facts(instructions=record.instructions[4:])["instructions"] == ["mac.4x4x8.i16.i16"]
    small_blocks = tuple(unit._replace(block=(16, 16)) for unit in record.instructions)
    assert facts(instructions=small_blocks)["estimate"]["cycles"] > first["estimate"]["cycles"]
