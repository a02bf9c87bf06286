"""Vector ops run on the packed unit, by the instructions that the estimate charged."""

import numpy as np
import pytest
from export.etsoc.cards import assert_runs_as_charged, needs_compilers
from export.etsoc.packed_cases import PACKED_CASES, integers

import augend as ag

pytestmark = [needs_compilers, pytest.mark.slow]


@pytest.mark.parametrize("case", PACKED_CASES)
def test_they_give_numpys_bits_or_else_the_simulators(case, tmp_path):
    with np.errstate(all="ignore"):
        function, inputs, expected = PACKED_CASES[case]()
    program = ag.compile(function, *inputs, target="etsoc1")
    simulated = program.simulate(*inputs).outputs
    for actual, wanted in zip(simulated, expected or simulated, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
    assert not assert_runs_as_charged(program, tmp_path, inputs, simulated)["scalar_loops"]


def test_a_scalar_loop_is_named_and_still_right(tmp_path):
    x = np.arange(60, dtype=np.int64).reshape(3, 20) ** 9
    program = ag.compile(lambda x: ag.sqrt(ag.cast(ag.max(x, 1), ag.f32)), x, target="etsoc1")
    charged = assert_runs_as_charged(program, tmp_path, [x], [np.sqrt(np.float32(x.max(1)))])
    assert ("fold max on i64", 60) in [(x["what"], x["elements"]) for x in charged["scalar_loops"]]


def test_rows_that_share_lines_are_updated_past_the_caches(tmp_path):
    @ag.kernel
    def halved(a: ag.Out, b: ag.Out, c: ag.Out):
        for row in ag.parallel(range(40)):
            a[row], b[row], c[row] = a[row] >> 1, b[row] >> 1, c[row] >> 1

    arrays = [integers((40, n), t) for n, t in ((5, np.uint8), (11, np.int16), (8, np.int32))]
    program = ag.compile(halved, *arrays, target="etsoc1")
    charged = assert_runs_as_charged(program, tmp_path, arrays, [x >> 1 for x in arrays])
    assert {"fgbg.ps", "fghg.ps", "flwg.ps", "fswg.ps"} <= charged["instructions"].keys()


PRIMITIVES = """
@op.engine('f')
def f(n: op.tensor('in', i32, (2, 9)), x: op.tensor('in', f32, (2, 9)),
      a: op.tensor('result', i32, (2, 9)), b: op.tensor('result', f32, (9,))):
    for minion in op.parallel(range(1), workers=1):
        first = op.primitive(op.load(n[0]), op.load(n[1]), kind='lshr', dtype=i32)
        op.store(a[0], first, lane='hart1', through=True)
        three = op.const(value=3, dtype=i32, shape=())
        second = op.primitive(op.load(n[0]), three, kind='lshr', dtype=i32)
        op.store(a[1], second, lane='hart1', through=True)
        least = op.primitive(op.load(x[0]), op.load(x[1]), kind='min_number', dtype=f32)
        op.store(b, least, lane='hart1', through=True)
"""


def test_instructions_that_only_written_ir_names(tmp_path):
    n, x = integers((2, 9), np.int32), np.float32([range(9), [np.nan, *range(8, 0, -1)]])
    n[1] %= 32
    shifted = n[0].view(np.uint32) >> np.uint32([n[1], [3] * 9])
    program = ag.compile(ag.parse(PRIMITIVES), n, x, target="etsoc1")
    charged = assert_runs_as_charged(program, tmp_path, [n, x], [shifted, np.fmin(*x)])
    assert {"fsrl.pi", "fsrli.pi", "fmin.ps"} <= charged["instructions"].keys()
