"""Embedding lookups on every NPU, against NumPy's indexing."""

import numpy as np
import pytest
from frontends.onnx.graphs import integers, load, model, node, normal, results
from support import NPUS, assert_same, run

import augend as ag
from augend.graph.lookups import can_look_up

TABLE = normal(300, 384)


def is_hosted(program):
    return bool(program.report.to_dict()["host_stages"])


@pytest.mark.parametrize("target", [name for name in NPUS if name != "ascend-a5"])
def test_rows_of_a_large_table(target):
    ids = np.int32([[0, 299, 7, 7, 150]])
    program = ag.compile(lambda ids: ag.gather(TABLE, ids), ids, target=target)
    assert_same(run(program, ids), TABLE[ids])
    assert is_hosted(program) == (target != "etsoc1" and not can_look_up(program.target))
    for wrong in -1, 300, 2**31 - 1, -(2**31):
        with pytest.raises(ag.InputError, match="an index into the table is outside 0 to 299"):
            program.simulate(np.int32([[0, 1, wrong, 3, 4]]))


CASES = {
    "more ids than partitions": (integers(np.uint8, 1000, 96), (3, 100), 0),
    "more ids than rows": (normal(2, 384), (1, 40), 0),
    "odd rows": (integers(np.int8, 2000, 37), (5,), 0),
    "rows longer than a block": (normal(3, 40_000), (2,), 0),
    "one id": (TABLE, (), 0),
    "an inner axis": (normal(3, 100, 40), (6,), 1),
    "single elements": (normal(20_000), (2, 9), 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize("case", CASES)
def test_onnx_gather(case, target):
    table, shape, axis = CASES[case]
    count = table.shape[axis]
    inputs = {"ids": np.asarray(np.random.default_rng(0).integers(-count, count, shape))}
    proto = model([node("Gather", "table ids", axis=axis)], inputs, {"table": table})
    program = load(proto, target=target)
    assert_same(*results(program, inputs), table.take(inputs["ids"], axis))
    # The last is a valid id once it is cut to 32 bits.
    for wrong in count, -count - 1, 2**32:
        with pytest.raises(ag.InputError, match=f"Gather.* is outside {-count} to {count - 1}"):
            program.simulate({"ids": np.full(shape, wrong)})


@pytest.mark.slow
@pytest.mark.parametrize("target", [name for name in NPUS if name != "xdna2"])
@pytest.mark.parametrize("ids", ["given", "constant"])
def test_rows_of_a_computed_table(target, ids):
    """The product's transpose is the table, so it is not in memory as a lookup needs it."""
    a, w, rows = integers(np.int8, 96, 16), integers(np.int8, 16, 200), np.int32([199, 0, 31])

    def picked(a, given):
        return ag.gather(ag.matmul(a, w).T, given if ids == "given" else rows)

    program = ag.compile(picked, a, rows, target=target)
    assert_same(run(program, a, rows), (a.astype(np.int64) @ w).T[rows])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["trn2", "ascend-a5"])
@pytest.mark.parametrize(
    ("pitch", "offset", "step"), [(32, 64, 1), (64, 0, 1), (32, 1, 1), (31, 0, 1), (32, 0, 2)]
)
def test_places_that_may_not_be_whole_rows(target, pitch, offset, step):
    table, ids = normal(32 * 400), np.int32([[0], [150], [3]])

    def places(ids):
        return ids * pitch + np.arange(offset, offset + 32 * step, step, np.int32)

    program = ag.compile(lambda ids: ag.gather(table, places(ids)), ids, target=target)
    assert_same(run(program, ids), table[places(ids)])
    with pytest.raises(ag.InputError, match="an index into the table is outside"):
        program.simulate(np.int32([[0], [500], [3]]))


@pytest.mark.slow
@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize("size", [2040, 4090, 24_000])
def test_two_tables_of_bytes_near_the_limits_of_the_vector_memory(target, size):
    first, second = (integers(np.int8, size, seed=seed) for seed in (0, 1))
    places = np.int32([[0, size - 1, 17, 900]] * 3)
    program = ag.compile(
        lambda x: ag.gather(first, x) ^ ag.gather(second, x), places, target=target
    )
    assert_same(run(program, places), (first ^ second)[places])
