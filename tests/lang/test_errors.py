"""Each misuse is refused with its cause, at the line that ends in `# here`."""

import inspect

import numpy as np
import pytest

import augend as ag

CASES = []


def refused(error, message):
    def register(function):
        function.__annotations__["y"] = ag.Out
        CASES.append(pytest.param(function, error, message, id=function.__name__))
        return function

    return register


def product(x):
    return ag.mma(ag.acc((8, 8), ag.i32), x, x)


@refused(ag.ProtocolError, "used again after it was drained at .*test_errors.py")
def drained_twice(x, y):
    total = product(x)
    y[...] = ag.drain(total)
    y[...] = ag.drain(total)  # here


@refused(ag.ProtocolError, "accumulator total is used again after it was added to")
def result_of_mma_ignored(x, y):
    total = ag.acc((8, 8), ag.i32)
    ag.mma(total, x, x)
    y[...] = ag.drain(total)  # here


@refused(ag.ProtocolError, "used again")
def one_accumulator_for_every_iteration(x, y):
    total = ag.acc((8, 8), ag.i32)
    for _ in range(100):
        y[...] = ag.drain(ag.mma(total, x, x))  # here


@refused(ag.KernelError, "lists do not change, so they have no append")
def appended(x, y):
    parts = []
    parts.append(x)  # here


@refused(ag.KernelError, "ag.parallel goes straight into a `for`")
def parallel_inside_enumerate(x, y):
    for n, i in enumerate(ag.parallel(range(8))):  # here
        y[i] = n


@refused(ag.ProtocolError, "never drained")
def never_drained(x, y):
    total = ag.acc((8, 8), ag.i32)
    total = ag.mma(total, x, x)  # here


@refused(ag.ProtocolError, "never drained on some path")
def drained_on_all_paths_but_one(x, y):
    for i in range(1000):
        total = ag.mma(ag.acc((8, 8), ag.i32), x, x)  # here
        if i != 777:
            y[...] = total


@refused(ag.ProtocolError, "used again")
def drained_twice_on_one_path(x, y):
    for i, j in ag.parallel(range(8), range(8)):
        total = ag.mma(ag.acc((1, 1), ag.i32), x[i : i + 1], x[:, j : j + 1])
        y[i, j] = total
        if i * j == 35:
            y[i, j] = total  # here


@refused(ag.ProtocolError, "not a tile")
def accumulator_in_arithmetic(x, y):
    y[...] = ag.maximum(product(x), 0)  # here


@refused(ag.KernelError, "more than the accumulator's")
def accumulator_too_small(x, y):
    y[...] = ag.mma(ag.acc((4, 8), ag.i32), x, x)  # here


@refused(ag.KernelError, "other products have")
def extents_differ(x, y):
    y[...] = ag.mma(product(x), x[:4], x)  # here


@refused(ag.KernelError, "as many columns")
def depths_differ(x, y):
    y[...] = ag.mma(ag.acc((8, 8), ag.i32), x[:, :3], x)  # here


@refused(ag.KernelError, "does not sum into f32")
def integers_into_a_float_accumulator(x, y):
    ag.mma(ag.acc((8, 8), ag.f32), x, x)  # here


@refused(ag.KernelError, "outside -128 to 127")
def zero_point_out_of_range(x, y):
    y[...] = ag.mma(ag.acc((8, 8), ag.i32), x, x, zero_points=(128, 0))  # here


@refused(ag.KernelError, "step i = 0 of ag.parallel writes elements that another step writes")
def overlapping_writes(x, y):
    for i in ag.parallel(range(7)):
        y[i : i + 2] = x[i : i + 2]  # here


@refused(ag.KernelError, "another step writes")
def every_step_writes_the_same(x, y):
    for i, _ in ag.parallel(range(8), range(2)):
        y[i] = x[i]  # here


@refused(ag.KernelError, "writes elements that another step reads")
def reads_a_neighbours_write(x, y):
    for i in ag.parallel(range(7)):
        y[i] = y[i + 1]  # here


@refused(ag.KernelError, "another step writes")
def atomic_meets_plain(x, y):
    for i in ag.parallel(range(8)):
        ag.store(y[0], x[i], atomic=True)
        if i == 7:
            y[0] = 1  # here


@refused(ag.KernelError, "iterations are independent")
def carried_through_parallel(x, y):
    total = ag.acc((8, 8), ag.i32)
    for p in ag.parallel(ag.tiles(8, 2)):
        total = ag.mma(total, x[:, p], x[p])  # here


@refused(ag.KernelError, "annotate the parameter as ag.Out")
def writes_an_input(x, y):
    x[0] = 1  # here


@refused(ag.KernelError, "index 8 is outside axis 0")
def index_out_of_bounds(x, y):
    for i in range(8):
        y[i] = x[i + 1]  # here


@refused(ag.KernelError, "cannot steer")
def branch_on_data(x, y):
    if x[0, 0] > 0:  # here
        y[0] = 1


@refused(ag.KernelError, "does not broadcast")
def stored_shape_differs(x, y):
    y[:4] = x[:5]  # here


@refused(ag.KernelError, "round it with ag.cast")
def float_stored_as_integer(x, y):
    y[...] = x * 0.5  # here


@refused(ag.KernelError, "row is not defined")
def defined_on_one_path(x, y):
    for i in range(8):
        if i > 0:
            row = x[i]
        y[i] = row  # here


@refused(ag.KernelError, "this kind of statement")
def unsupported_statement(x, y):
    try:  # here
        y[0] = 1
    finally:
        pass


@refused(ag.KernelError, "ZeroDivisionError")
def python_error(x, y):
    y[0] = 1 // (x.shape[0] - 8)  # here


@refused(ag.KernelError, "assertion fails: needs 9 rows")
def failed_assertion(x, y):
    assert x.shape[0] == 9, f"needs {9} rows"  # here


@refused(ag.KernelError, "more than 512 ways")
def every_iteration_differs(x, y):
    step = 1
    for _ in range(5000):  # here
        step = step * 3 % 7


@pytest.mark.parametrize(("function", "error", "message"), CASES)
def test_refusal(function, error, message):
    lines, first = inspect.getsourcelines(function)
    (place,) = [n for n, line in enumerate(lines) if line.rstrip().endswith("# here")]
    with pytest.raises(error, match=message) as refusal:
        ag.compile(ag.kernel(function), np.zeros((8, 8), np.int8), np.zeros((8, 8), np.int32))
    head, source, caret = str(refusal.value).splitlines()
    assert head.startswith(f"{__file__}:{first + place}: ")
    assert source.strip() == lines[place].strip()
    assert caret.strip() == "^"


def test_an_error_in_a_graph_names_the_line():
    def network(x):
        return x @ x  # here

    with pytest.raises(ag.InputError, match=r"(?s)test_errors.py:\d+: .*x @ x"):
        ag.compile(network, np.zeros((2, 3), np.int8))


def test_kernel_primitives_need_a_kernel():
    with pytest.raises(ag.KernelError, match=r"inside an @ag\.kernel"):
        ag.acc((1, 1), ag.i32)
    with pytest.raises(ag.InputError, match=r"belongs in an @ag\.kernel"):
        ag.compile(lambda x: ag.acc((1, 1), ag.i32), np.zeros(1, np.int8))


def test_a_kernel_without_source():
    scope = {}
    exec("def hidden(y): pass", scope)
    with pytest.raises(ag.KernelError, match="source of hidden cannot be found"):
        ag.kernel(scope["hidden"])(np.zeros(1, np.int8))
