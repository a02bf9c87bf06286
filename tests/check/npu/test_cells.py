"""Stages that a barrier keeps apart get separate cells and clocks, which must hide no fault."""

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


def test_a_signal_from_an_earlier_stage_does_not_order_the_shared_memory():
    there_and_back = Source(
        STAGES.params,
        """
        u = alloc(f32, (8, 8), 'UB', 0)
        v = alloc(f32, (8, 8), 'UB', 256)
        move(u <- x, IN)
        pass  # early
        op.barrier()
        move(y <- u, OUT)
        signal(OUT, IN, 0)  # late
        wait(OUT, IN, 0)
        move(v <- y, IN)
        """,
    )
    assert refusal(there_and_back.parse(), A2) is None
    too_soon = there_and_back.edit(early="signal(OUT, IN, 0)", late="")
    assert "race: vector.MTE2 of unit 0 reads y" in refusal(too_soon.parse(), A2)
