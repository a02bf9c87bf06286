"""Buffers that a barrier keeps apart get separate cells, which must hide no fault."""

from check.npu.mutants import refusal
from check.npu.programs import A2, Source

STAGES = Source(
    "x: op.tensor('in', f32, (8, 8)), y: op.tensor('result', f32, (8, 8))",
    """
    kept = alloc(f32, (8, 8), 'UB', 0)
    move(kept <- x, IN)
    op.barrier()
    other = alloc(f32, (8, 8), 'UB', 256)  # other
    move(other <- x, IN)
    op.barrier()
    move(y <- kept, OUT)  # read
    """,
)


def test_a_buffer_that_outlasts_a_stage_cannot_lend_its_bytes():
    assert refusal(STAGES.parse(), A2) is None
    overlapping = STAGES.edit(other="other = alloc(f32, (8, 8), 'UB', 128)")
    assert refusal(overlapping.parse(), A2) == refusal(overlapping.parse(), A2, memoize=False)
    assert refusal(overlapping.parse(), A2)
    assert refusal(overlapping.edit(read="move(y <- other, OUT)").parse(), A2) is None
