"""The manual's chip, which owes nothing to a built-in one, and the ways to get a record wrong."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, edgy, run, wide_matmul, wide_rescale

import augend as ag
from augend.driver.targets import all_targets, find_target


@cache
def sketch():
    page = (Path(__file__).parents[2] / "docs/internals/targets.md").read_text()
    names = {}
    exec(re.search(r"## From nothing.*?```python\n(.*?)\na = ", page, re.DOTALL)[1], names)
    return names["chip"]


def changed(record, path, change):
    """The record with a new value, or a function of the old one, at a path such as `a[0].b`."""
    if not path:
        return change(record) if callable(change) else change
    key, rest = re.fullmatch(r"[.\[]?(\w+)\]?(.*)", path).groups()
    if key.isdigit():
        at = int(key)
        return (*record[:at], changed(record[at], rest, change), *record[at + 1 :])
    new = {key: changed(getattr(record, key), rest, change)}
    return replace(record, **new) if isinstance(record, ag.Target) else record._replace(**new)


def test_it_runs_a_quantised_layer_on_its_own_instructions():
    rng = np.random.default_rng(0)
    x, w = edgy(rng, (20, 70), np.int8), edgy(rng, (70, 12), np.int8)

    def layer(x):
        return ag.rescale(ag.matmul(x, w, zero_points=(3, 0)), 2**30 + 7, 40)

    program = ag.compile(layer, x, target=sketch())
    assert_same(run(program, x), wide_rescale(wide_matmul(x, w, 3), 2**30 + 7, 40))
    assert program.report.to_dict()["instructions"] == ["mac"]


def test_it_is_not_taken_for_an_old_record():
    bare = changed(changed(sketch(), "hardware.vector_ops", ()), "hardware.timing.scalar_cycles", 0)
    assert find_target(bare) == bare


def test_the_built_in_records_pass():
    for target in all_targets():
        assert find_target(replace(target)) == target


def but_first(parts):
    return parts[1:]


@pytest.mark.parametrize(
    ("start", "path", "change", "problem"),
    [
        (None, "hardware.timing.moves", but_first, r"has no cost .* add \('dram', 'a', Cost"),
        (None, "hardware.timing.vector", None, "is None; give a Cost"),
        (None, "hardware.timing.vector.bytes_per_cycle", 0, "is 0; give a number above 0"),
        (None, "hardware.timing.basis", "known", "give 'measured' or"),
        (None, "hardware.timing.barrier_cycles", np.nan, "from 0 up"),
        (None, "hardware.cores", 2.5, "give a whole number"),
        (None, "hardware.routes", but_first, "has no route from dram to a"),
        (None, "hardware.routes", lambda routes: routes[:-1], "has no route from sram to dram"),
        (None, "hardware.routes[1].target", "B", "names 'B', which is no memory"),
        (None, "hardware.routes[1].lane", "dma", "no queue; choose from load, store"),
        (None, "hardware.matrix_lane", "cube", "no queue"),
        (None, "hardware.links", (), "has no events from load to vector"),
        (None, "hardware.lanes[3].reaches", (), "lacks 'vectors'"),
        (None, "hardware.vector_ops[0].name", "cast to int8", "no type"),
        (None, "hardware.vector_ops[0].name", "plus", "no vector op"),
        (None, "memories", list, "give a tuple"),
        (None, "memories", lambda memories: memories[:-1], "has none that holds 'vectors'"),
        (None, "memories[3].name", "a", "repeats 'a'"),
        (None, "memories[2].capacity", None, "give the bytes of a"),
        (None, "instructions[0].a", ag.f32, "does not sum into i32"),
        (None, "instructions[0].block", (64,), "give a tuple of 2"),
        (None, "types[1]", "int8", "give a type such as ag.f32"),
        ("xdna2", "hardware.dmas", but_first, "has none for dram"),
        ("xdna2", "hardware.largest_extent", 1, "less than one block of .*; give at least 8"),
        ("xdna2", "memories[0].shared_by", "row", "only a staging memory that is per_column"),
        ("ascend-a2", "memories[2].shared_by", "row", "give 'core'"),
        ("ascend-a2", "memories[3].partitions", 8, "tiled, .* has none; give 0"),
        ("trn2", "memories[2].partitions", 8, "the chip's other memories have 128"),
        ("etsoc1", "hardware.timing.caches", None, "needs a Caches"),
        ("cpu", "memories", but_first, "has none that holds 'accumulators'"),
    ],
)
def test_a_fault_is_named(start, path, change, problem):
    record = changed(find_target(start) if start else sketch(), path, change)
    with pytest.raises(ag.InputError, match=f" {re.escape(path)} .*{problem}"):
        ag.compile(ag.exp, np.ones(4, np.float32), target=record)


def test_fewer_partitions_work_in_whole_quadrants_but_are_not_for_nki(tmp_path):
    def with_partitions(count):
        def narrowed(memories):
            return tuple(m._replace(partitions=count) if m.partitions else m for m in memories)

        record = changed(find_target("trn2"), "memories", narrowed)
        return ag.compile(lambda x: ag.max(x @ x.T, 0), x, target=record)

    x = np.random.default_rng(0).integers(-9, 10, (70, 100)).astype(np.float32)
    assert_same(run(program := with_partitions(64), x), (x @ x.T).max(0))
    with pytest.raises(ag.UnsupportedError, match="NKI's tiles have 128 partitions"):
        program.export(tmp_path)
    with pytest.raises(ag.InputError, match=r"partitions is 8, .* a multiple of 32"):
        with_partitions(8)
    with pytest.raises(ag.InputError, match=r"limit allows 128 terms; .* 256 partitions"):
        with_partitions(256)
