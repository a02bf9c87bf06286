"""If, Loop, Scan and sequences."""

import io
import warnings

import numpy as np
import pytest
from frontends.onnx.flows import assert_agrees, floats, parsed, regions
from robust.interrupts import interrupted_after

import augend as ag
from augend.runtime import memory

ON_LENGTH = parsed("""
    m (float[n] x) => (float y) <int64 four = {4}> {
        n = Size(x)
        long = Greater(n, four)
        y = If(long) <then_branch = t () => (float a) { a = Gather(x, four) },
                      else_branch = e () => (float b) { b = ReduceSum<keepdims = 0>(x) }>
    }""")


def test_what_a_branch_requires_holds_only_where_it_runs():
    assert_agrees(ON_LENGTH, *([floats(n)] for n in (0, 1, 4, 5, 9)))


def test_a_condition_on_fixed_shapes_is_folded_even_for_an_npu():
    program = ag.load(ON_LENGTH, shapes={"x": (6,)}, target="ascend-a2")
    assert regions(program) is None
    assert program.simulate(floats(6)).outputs[0] == floats(6)[4]


@pytest.mark.slow
def test_a_branch_may_need_a_size_that_only_limits_a_dimension():
    data = parsed("""
        m (bool c, float[5, n] x) => (float[5, ?] y) <float[1, 2] w = {2, 3}> {
            a, b = Split<axis = 1, num_outputs = 2>(x)
            y = If(c) <then_branch = t () => (float[5, 2] p) { p = MatMul(b, w) },
                       else_branch = e () => (float[5, ?] q) { q = Identity(x) }>
        }""")
    assert_agrees(data, (True, floats(5, 2)), (True, floats(5, 3)), (False, floats(5, 8)))


ON_DATA = parsed("""
    m (bool c, float[n] x) => (float[?] y) <int64[2] at = {0, 4}> {
        y = If(c) <then_branch = t () => (float[?] a) { a = Gather(x, at) },
                   else_branch = e () => (float[?] b) { b = Identity(x) }>
    }""")


@pytest.mark.parametrize("shapes", [None, {"x": (3,)}])
def test_a_branch_that_the_shapes_do_not_suit_fails_only_if_taken(shapes):
    program = ag.load(ON_DATA, shapes=shapes)
    assert_agrees(ON_DATA, (False, floats(3)), *[(True, floats(5))] * (not shapes), program=program)
    with pytest.raises(ag.InputError, match="Gather 'a'"):
        program(True, floats(3))


@pytest.mark.parametrize(("order", "size"), [("1, 0", 1), ("2, 1, 0", 3)])
def test_of_branches_that_differ_in_rank_the_one_that_suits_is_required(order, size):
    data = parsed(f"""
        m (float[2, 5, n] x) => (float[] y) <int64[1] last = {{-1}}, int64[1] one = {{1}}> {{
            n = Shape<start = 2>(x)
            c = Equal(n, one)
            z = If(c) <then_branch = t () => (float[] a) {{ a = Squeeze(x, last) }},
                       else_branch = e () => (float[] b) {{ b = Identity(x) }}>
            y = Transpose<perm = [{order}]>(z)
        }}""")
    program, x = ag.load(data), floats(2, 5, size)
    np.testing.assert_array_equal(program(x), x.squeeze().T)
    with pytest.raises(ag.InputError, match=r"must have shape|different ranks"):
        program(floats(2, 5, 4 - size))


GROWING = parsed("""
    m (int64 count, bool go, float[n] x) => (float[?] grown, float total, int64[?] numbers)
    <float zero = {0}, float limit = {30}> {
        grown, total, numbers = Loop(count, go, x, zero) <body = b (
            int64 i, bool c, float[?] v, float s) => (bool more, float[?] w, float t, int64 j) {
            w = Concat<axis = 0>(v, x)
            sum = ReduceL1<keepdims = 0>(w)
            t = Add(s, sum)
            more = Less(t, limit)
            j = Mul(i, i)
        }>
    }""")


def test_a_loop_stops_by_count_or_condition_and_its_values_may_grow():
    counts = (3, True, floats(2)), (100, True, floats(1)), (1, True, floats(0))
    assert_agrees(GROWING, *counts, (0, True, floats(2)), (5, False, floats(2)))


@pytest.mark.slow
@pytest.mark.parametrize("first", ["float s0 = {0}", "float[1] s0 = {0}"])
def test_a_first_value_may_broadcast(first):
    program = ag.load(
        parsed(f"""
        m (int64 count, float[n] x) => (float[?] y) <{first}> {{
            y = Loop(count, , s0) <body = b (int64 i, bool c, float[] s) => (bool d, float[] t) {{
                d = Identity(c)
                t = Add(s, x)
            }}>
        }}""")
    )
    for count, n in (1, 4), (2, 1), (2, 5):
        np.testing.assert_array_equal(program(count, floats(n)), count * floats(n))
    if "[1]" in first:
        assert program(0, floats(4)).tolist() == [0]
    else:
        with pytest.raises(ag.InputError, match="at least once"):
            program(0, floats(4))


SCAN = parsed("""
    m (float[2] h0, float[2, n] x) => (float[2] h, float[2, n] y) <float[2, 2] w = {1, -2, 3, 1}> {
        h, y = Scan(h0, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            scan_input_directions = [1], scan_output_directions = [1],
            body = b (float[2] old, float[2] row) => (float[2] new, float[2] out) {
                p = MatMul(old, w)
                out = Add(p, row)
                new = Tanh(out)
            }>
    }""")


@pytest.mark.slow
def test_a_scan_has_the_same_bits_unrolled_and_for_any_length():
    program = assert_agrees(SCAN, *((floats(2), floats(2, n)) for n in (1, 3, 40)))
    assert program.outputs[1].shape == program.inputs[1].shape
    for n in 0, 3, 40:
        fixed, inputs = program.with_shapes({"x": (2, n)}), (floats(2), floats(2, n))
        assert (regions(fixed) is None) == (n < 40)
        for actual, expected in zip(program(*inputs), fixed(*inputs), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


SEQUENCES = parsed("""
    m (float[n, 2] x, int64 at) => (float[?, 2] y, float[?, 2] z, int64 length)
    <int64 two = {2}, int64 first = {0}> {
        parts = SplitToSequence(x, two)
        more = SequenceInsert(parts, x, at)
        other = SequenceInsert(parts, x)
        fewer = SequenceErase(more, first)
        y = ConcatFromSequence<axis = 0>(fewer)
        z = SequenceAt(other, at)
        length = SequenceLength(parts)
    }""")


def test_sequences_whose_positions_come_from_data():
    program = assert_agrees(SEQUENCES, *((floats(5, 2), at) for at in (0, 1, 3, -1, -3)))
    with pytest.raises(ag.InputError, match=r"SequenceInsert 'more'.*no position 4"):
        program(floats(5, 2), 4)


def test_known_positions_and_optionals_leave_one_graph():
    data = parsed("""
        m (float[3, 2] x) => (float[2] y, bool has, seq(float[2]) rest) <int64 one = {1}> {
            rows = SplitToSequence<keepdims = 0>(x)
            row = SequenceAt(rows, one)
            maybe = Optional(row)
            has = OptionalHasElement(maybe)
            y = OptionalGetElement(maybe)
            rest = SequenceErase(rows, one)
        }""")
    program, x = ag.load(data), floats(3, 2)
    assert [port.name for port in program.outputs] == ["y", "has", "rest[0]", "rest[1]"]
    assert regions(program) is None
    np.testing.assert_equal(program(x), (x[1], True, x[0], x[2]))


def endless(condition, step="t = Neg(s)"):
    return parsed(f"""
        m (bool go, float[n] x) => (float[?] y, float[?, ?] rows) <bool yes = {{1}}> {{
            y, rows = Loop(, {condition}, x) <body = b (int64 i, bool c, float[?] s)
                => (bool d, float[?] t, float[?] row) {{
                d = Identity(c) {step} row = Identity(x)
            }}>
        }}""")


def test_a_loop_that_cannot_end_is_refused():
    with pytest.raises(ag.InputError, match=r"Loop 'y'.*never ends"):
        ag.load(endless("yes"))


def test_an_endless_loop_yields_to_an_interrupt_and_cannot_fill_memory(monkeypatch):
    program = ag.load(endless("go"))
    with pytest.raises(KeyboardInterrupt), interrupted_after(0.05):
        program(True, floats(1))
    monkeypatch.setattr(memory, "machine_bytes", lambda: 1 << 27)
    with pytest.raises(ag.CapacityError, match=r"Loop 'y'.*loops end"):
        program(True, floats(1000))


@pytest.mark.slow
def test_a_value_that_doubles_for_ever_cannot_fill_memory(monkeypatch):
    monkeypatch.setattr(memory, "machine_bytes", lambda: 1 << 27)
    with pytest.raises(ag.CapacityError, match="sizes that it has computed"):
        ag.load(endless("go", "t = Concat<axis = 0>(s, s)"))(True, floats(1 << 20))


def test_one_error_lists_what_the_bodies_lack():
    data = parsed("""
        m (bool c, float[2] x) => (float[2] y) {
            y = If(c) <then_branch = t () => (float[2] a) { a = own.First(x) },
                       else_branch = e () => (float[2] b) { b = own.Second(x) }>
        }""")
    with pytest.raises(ag.UnsupportedError, match=r"(?s)First: 'a'.*Second: 'b'"):
        ag.load(data)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("() => (float a) { a = Identity(nowhere) }", "nothing defines its input 'nowhere'"),
        ("() => (bool a) { a = Identity(c) }", "a body gives"),
        ("(float z) => (float a) { a = Identity(z) }", "a body has 1 inputs"),
        ("() => (float a, float b) { a = Neg(x) b = Neg(x) }", "outputs"),
        ("() => (float a) { a = Neg(y) }", "cycle"),
    ],
)
def test_malformed_bodies(body, problem):
    data = parsed(f"""
        m (bool c, float x) => (float y) {{
            y = If(c) <then_branch = t {body}, else_branch = e () => (float e) {{ e = Neg(x) }}>
        }}""")
    with pytest.raises(ag.InputError, match=problem):
        ag.load(data)


def test_nesting_has_a_limit():
    nodes = "y0 = Neg(x)"
    for n in range(1, 27):
        inner = f"t () => (float y{n - 1}) {{ {nodes} }}"
        nodes = f"y{n} = If(c) <then_branch = {inner}, else_branch = e () => (float x) {{}}>"
    with pytest.raises(ag.UnsupportedError, match="nest deeper than the limit of 24"):
        ag.load(parsed(f"m (bool c, float x) => (float y26) {{ {nodes} }}"))


@pytest.mark.slow
def test_the_loops_that_pytorch_scripts():
    torch = pytest.importorskip("torch")

    class Looping(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.Linear(4, 4)

        def forward(self, x):
            h, kept = torch.zeros(4), []
            for i in range(x.size(0)):
                h = torch.tanh(self.cell(h) + x[i])
                kept.append(x[: i + 1] * h if bool(h.sum() > 0) else x[i : i + 1])
            while bool(h.abs().max() > 0.1):
                h = h / 2
            return torch.cat(kept), h

    with warnings.catch_warnings(action="ignore"):
        scripted, file = torch.jit.script(Looping()), io.BytesIO()
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "dynamo": False}
        torch.onnx.export(scripted, (torch.zeros(3, 4),), file, **options)
    assert_agrees(file.getvalue(), *([floats(n, 4)] for n in (1, 2, 13)))
