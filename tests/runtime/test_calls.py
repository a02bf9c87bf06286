import gc
import pickle
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from runtime.kernels import NOTHING, ONE_SETUP_STEP, build, copier, reverse_add, run, words

from augend.errors import AccumulatorOverflowError, CapacityError, InputError
from augend.ir.failures import Failure
from augend.runtime.binding import as_array

BF16 = ml_dtypes.bfloat16
A = np.arange(6, dtype=np.int32).reshape(2, 3)
B = A * 10
SUM = [[5, 14, 23], [32, 41, 50]]


class Foreign:
    """An array that offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def strided(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def misaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(2, 3)


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def backwards(array):
    return array[::-1].copy()[::-1]


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def test_entry_binds_contiguous_arrays_itself():
    program, c = reverse_add(), np.empty_like(A)
    assert program.entry((A, B), None).tolist() == SUM
    assert program.entry((read_only(A), pickle.loads(pickle.dumps(B))), c) is c
    assert program.entry((A, B), (c,)) is c
    assert c.tolist() == SUM
    assert program.stats() == (3, 9, 0, 0, 0, 0, 0, 0)


def test_direct_call_allocates_nothing():
    entry, arguments = reverse_add(scratch_bytes=4096).entry, ((A, B), np.empty_like(A))
    tracemalloc.start()
    try:
        entry(*arguments)
        assert tracemalloc.get_traced_memory()[1] == 0
    finally:
        tracemalloc.stop()


def test_entry_declines_nonsense_and_runs_nothing():
    program = reverse_add()
    for arguments in (), ((A, B),), ([A, B], None), (None, None), ((A, 1), None), ((A, B), 0):
        assert program.entry(*arguments) is None
    assert program.stats().calls == 0


@pytest.mark.parametrize("layout", [strided, misaligned, swapped, backwards, np.asfortranarray])
def test_other_layouts_are_copied_and_counted(layout):
    program, c = reverse_add(), layout(np.zeros_like(A))
    assert run(program, layout(A), B).tolist() == SUM
    assert program.stats()[:4] == (1, 2, 1, 24)
    assert run(program, A, B, out=c) is c
    assert c.tolist() == SUM
    assert program.stats()[:4] == (2, 4, 2, 48)


@pytest.mark.parametrize(("shift", "copies"), [(0, 1), (1, 1), (5, 1), (-5, 1), (6, 0), (-6, 0)])
def test_input_that_overlaps_an_output_is_copied(shift, copies):
    program, block = reverse_add(), np.zeros(18, np.int32)
    a, c = block[6:12].reshape(2, 3), block[6 + shift : 12 + shift].reshape(2, 3)
    a[...] = A
    assert run(program, a, B, out=c).tolist() == SUM
    assert program.stats().copied_bindings == copies


@pytest.mark.parametrize("layout", [np.copy, strided])
@pytest.mark.parametrize(
    "call",
    [
        lambda program, c: run(program, A, B, c),
        lambda program, c: run(program, A, B, out=c),
        lambda program, c: run(program, A, B, out=[c]),
        lambda program, c: run(program, {"c": c, "b": B, "a": A}),
        lambda program, c: run(program, {"b": B, "a": A}, out=c),
    ],
)
def test_out_slots_keep_unwritten_elements(call, layout):
    program, c = reverse_add(role="out", count=4), layout(np.full_like(A, -1))
    assert call(program, c) is c
    assert c.tolist() == [[5, 14, 23], [32, -1, -1]]
    assert program.stats().bytes_copied == (48 if layout is strided else 0)


@pytest.mark.parametrize("method", ["entry", "call"])
def test_outs_between_inputs_and_results_after(method):
    text = f"""
    define void @augend_run(ptr %frame) {{
      {words(y=4, x=5, r=6)}
      %value = load i8, ptr %x
      store i8 %value, ptr %y
      store i8 7, ptr %r
      ret void
    }}"""
    slots = [("y", "i1", (), "out"), ("x", "i1", (), "in"), ("r", "i1", (), "result")]
    call = getattr(build(text, slots), method)
    for positional, give_result in (True, False), (True, True), (False, True):
        y, x, r = (np.array(value, np.int8) for value in (0, 3, 0))
        out = ((y,) * (not positional) + (r,)) if give_result else None
        first, second = call((y, x) if positional else (x,), out)
        assert (first is y, second is r, first, second) == (True, give_result, 3, 7)


def test_no_slots_and_many_slots():
    assert build(NOTHING, []).entry((), None) == ()
    assert build(NOTHING, []).call((), None) == ()
    slots = [(f"s{i}", "i4", (2, 3), "in" if i < 2000 else "result") for i in range(2100)]
    assert len(build(NOTHING, slots).entry((A,) * 2000, None)) == 100


def test_empty_arrays_overlap_nothing():
    empty = np.zeros((4, 3), np.int32)[2:2]
    assert reverse_add((0, 3)).entry((empty, empty), empty) is empty
    assert run(reverse_add((0, 3)), empty.astype(np.int8), empty).shape == (0, 3)


def test_subclasses_come_back_as_given(tmp_path):
    c = np.memmap(tmp_path / "c", np.int32, "w+", shape=(2, 3))
    assert run(reverse_add(), A, B, out=c) is c
    assert c.tolist() == SUM


def test_dlpack_is_not_copied():
    program, c = reverse_add(), np.zeros_like(A)
    result = run(program, Foreign(A), Foreign(B), out=Foreign(c))
    assert np.shares_memory(result, c)
    assert c.tolist() == SUM
    assert program.stats().copied_bindings == 0


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_through_dlpack(name):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([1.5, -2.0]).to(getattr(torch, name))
    array = as_array(tensor, "x")
    assert (array.dtype.name, array.tolist()) == (name, [1.5, -2.0])
    assert array.ctypes.data == tensor.data_ptr()


@pytest.mark.parametrize(
    ("source", "target", "lossless"),
    [
        ("i1", "i4", True),
        ("u1", "i1", False),
        ("i1", "u2", False),
        ("?", "i1", True),
        ("u1", BF16, True),
        ("i2", "f2", False),
        (">i2", "f4", True),
        ("i4", "f4", False),
        ("i4", "f8", True),
        ("i8", "f8", False),
        ("u4", "i8", True),
        ("u8", "i8", False),
        ("f2", BF16, False),
        (BF16, "f4", True),
        (BF16, "i8", False),
        ("f4", "f8", True),
        ("f8", "f4", False),
        ("c8", "f8", False),
        ("i1", ml_dtypes.float8_e5m2, False),
        (ml_dtypes.float8_e5m2, "f2", True),
        (ml_dtypes.float8_e4m3, ml_dtypes.float8_e4m3fn, False),
    ],
)
def test_other_dtypes_only_without_loss(source, target, lossless):
    program, x = copier(target, (2,)), np.array([1, 0]).astype(source)
    if lossless:
        assert run(program, x).tolist() == [1, 0]
        assert program.stats().copied_bindings == 1
    else:
        with pytest.raises(InputError, match=r"'x' must be .* without loss"):
            run(program, x)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("i1", -128), ("i1", True), ("i4", np.int8(3)), ("f4", 3), ("f4", 0.1), (BF16, -np.inf)],
)
def test_scalars(dtype, value):
    result = run(copier(dtype), value)
    assert (type(result), result.shape, result) == (np.ndarray, (), np.array(value, dtype))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("i1", 128),
        ("u1", -1),
        ("i4", 1.0),
        ("i4", np.nan),
        ("i4", np.int64(1)),
        ("f4", np.float64(1)),
        ("f4", 2**24 + 1),
        ("f4", 1e40),
        ("f8", 10**400),
        (ml_dtypes.float8_e4m3fn, np.inf),
    ],
)
def test_scalars_that_do_not_fit(dtype, value):
    with pytest.raises(InputError, match="'x' must be"):
        run(copier(dtype), value)


@pytest.mark.parametrize(
    ("inputs", "out", "message"),
    [
        ((A,), None, r"takes 2 arrays \('a', 'b'\), but got 1"),
        ((A, B, A), None, "but got 3"),
        (({"a": A, "z": B},), None, "'z' is unknown and 'b' is missing"),
        ((A.T, B), None, r"'a' must have shape \(2, 3\), but has shape \(3, 2\)"),
        ((A, B[..., None]), None, "'b' must have shape"),
        ((A, 3), None, "'b' must have shape"),
        ((A, None), None, "'b' must be an array, not NoneType"),
        ((A, np.ma.array(B)), None, "masked"),
        ((A, B), (), r"out= takes 1 array \('c'\), but got 0"),
        ((A, B), (A.copy(), A.copy()), "but got 2"),
        ((A, B), [SUM], "must be a writable array, not list"),
        ((A, B), A.astype("i8"), r"must be int32, but is int64; pass np.empty\(\(2, 3\), 'int32'"),
        ((A, B), read_only(A), "read-only"),
        ((A, B), as_strided(A.copy(), strides=(0, 4)), "elements that overlap"),
        ((A, B), as_strided(np.zeros(20, "i4"), (2, 3), (32, 16)), "elements that overlap"),
    ],
)
@pytest.mark.parametrize("method", ["call", "submit"])
def test_wrong_arguments(method, inputs, out, message):
    program = reverse_add()
    assert program.entry(inputs, out) is None
    with pytest.raises(InputError, match=message):
        getattr(program, method)(inputs, out)
    assert program.stats().calls == 0


def test_out_slots_are_given_exactly_once():
    program = reverse_add(role="out")
    with pytest.raises(InputError, match="takes 3 arrays"):
        run(program, A, B)
    with pytest.raises(InputError, match="already given"):
        run(program, A, B, A.copy(), out=A.copy())


def test_outputs_may_interleave_but_not_overlap():
    program = build(NOTHING, [("p", "i4", (3,), "out"), ("q", "i4", (3,), "out")])
    block = np.arange(6, dtype=np.int32)
    run(program, block[::2], block[1::2])
    with pytest.raises(InputError, match="'p' and 'q' overlap"):
        run(program, block[:3], block[2:5])
    woven = as_strided(np.zeros(20, "i4"), (2, 3), (12, 8))
    assert run(reverse_add(), A, B, out=woven).tolist() == SUM


def test_as_array():
    assert as_array(A, "x") is A
    assert as_array([[1, 2]], "x").shape == (1, 2)
    assert as_array(BF16(2), "x").dtype == BF16
    for bad in [[1], [1, 2]], "12", ["a"], [None], 2**70, {}, np.zeros(1, "i4,i4"):
        with pytest.raises(InputError, match=r"^the bias "):
            as_array(bad, "the bias")


@pytest.mark.parametrize("release_gil", [False, True])
def test_overflow_is_raised_and_forgotten(release_gil):
    program, big = reverse_add(release_gil=release_gil), np.full_like(A, 2**31 - 1)
    for b in big, strided(big):
        with pytest.raises(AccumulatorOverflowError, match="the sum overflowed"):
            run(program, A, b)
    assert run(program, A, B).tolist() == SUM


def test_no_references_leak():
    program, c, big = reverse_add(), np.empty_like(A), np.full_like(A, 2**31 - 1)
    several = build(NOTHING, [("p", "i4", (2, 3), "out"), ("q", "i4", (2, 3), "result")])
    counts = []
    for _ in range(3):
        for _ in range(50):
            run(program, A, B), run(program, A, B, out=c), run(several, c)
            with pytest.raises(AccumulatorOverflowError):
                run(program, A, big, out=c)
        gc.collect()
        counts.append([sys.getrefcount(x) for x in (A, c, c.dtype)])
    assert counts[1] == counts[2]
    assert [weakref.ref(x) for x in run(several, c)][1]() is None


def test_setup_packs_constants_and_entry_owns_them():
    text = f"""{ONE_SETUP_STEP}
    define void @set_up(ptr %frame) {{
      {words(scratch=2, constants=3)}
      %packed.at = getelementptr ptr, ptr %constants, i64 2
      %packed = load ptr, ptr %packed.at
      %second.at = getelementptr ptr, ptr %constants, i64 1
      %second = load ptr, ptr %second.at
      call void @llvm.memcpy.p0.p0.i64(ptr %scratch, ptr %second, i64 24, i1 0)
      call void @llvm.memcpy.p0.p0.i64(ptr %packed, ptr %scratch, i64 24, i1 0)
      ret void
    }}
    define void @augend_run(ptr %frame) {{
      {words(constants=3, p=4, q=5)}
      %packed.at = getelementptr ptr, ptr %constants, i64 2
      %packed = load ptr, ptr %packed.at
      %first = load ptr, ptr %constants
      call void @llvm.memcpy.p0.p0.i64(ptr %p, ptr %first, i64 24, i1 0)
      call void @llvm.memcpy.p0.p0.i64(ptr %q, ptr %packed, i64 24, i1 0)
      ret void
    }}"""
    slots = [("p", "i4", (2, 3), "result"), ("q", "i4", (2, 3), "result")]
    constants = [A.copy(), B.copy(), np.empty_like(B)]
    alive = weakref.ref(constants[0])
    entry = build(text, slots, constants=constants, packed_bytes=24, scratch_bytes=24).entry
    del constants
    assert [x.tolist() for x in entry((), None)] == [A.tolist(), B.tolist()]
    assert alive() is not None
    del entry
    assert alive() is None


def test_overflow_during_setup():
    text = NOTHING + ONE_SETUP_STEP + "define void @set_up(ptr %f) { store i64 2, ptr %f ret void }"
    with pytest.raises(AccumulatorOverflowError, match="second"):
        build(text, [], failures=(Failure(True, "first"), Failure(True, "second")))


@pytest.mark.parametrize(("size", "alignment"), [(0, 64), (100, 64), (3 << 20, 2 << 20)])
def test_arenas_are_aligned_and_retained(size, alignment):
    text = f"""
    define void @augend_run(ptr %frame) {{
      {words(scratch=2, r=4)}
      call void @llvm.memcpy.p0.p0.i64(ptr %r, ptr %scratch.at, i64 8, i1 0)
      ret void
    }}"""
    program = build(text, [("r", "u8", (1,), "result")], scratch_bytes=size, packed_bytes=size)
    addresses = run(program)
    assert not (addresses % alignment).any()
    assert (run(program) == addresses).all()
    assert program.stats().retained_scratch_bytes == program.stats().packed_bytes == size


def test_large_results_are_aligned():
    x = np.arange(1 << 16, dtype=np.int32)
    results = [copier("i4", x.shape).entry((x,), None) for _ in range(3)]
    assert all(y.ctypes.data % 64 == 0 and (y == x).all() for y in results)


@pytest.mark.parametrize("size", [2**60, 2**70])
def test_failed_allocations(size):
    with pytest.raises(CapacityError, match="cannot allocate"):
        build(NOTHING, [], scratch_bytes=size)
    program = build(
        NOTHING, [("p", "i1", (), "result"), ("q", "i1", (2**40, size >> 40), "result")]
    )
    with pytest.raises(CapacityError, match="'q'"):
        run(program)


def test_concurrent_calls_have_their_own_scratch():
    program = copier("i4", (1 << 16,), via_scratch=True)

    def copy(value):
        x = np.full(1 << 16, value, np.int32)
        return all((run(program, x) == x).all() for _ in range(100))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(copy, range(4)))
    assert program.stats().calls == 400
