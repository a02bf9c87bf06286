"""`ag.print` shows what a kernel computes, in program order, and changes nothing."""

import re

import numpy as np
import pytest
from support import NPUS, assert_same

import augend as ag

X = np.arange(20, dtype=np.int8).reshape(5, 4)


@ag.kernel
def squares(x: ag.Tensor, y: ag.Out, show=ag.print):
    show("{start}")
    for i in ag.parallel(ag.tiles(5, 2)):
        total = 0
        for k in range(3):
            total += ag.sum(x[i, k], out_dtype=ag.i32)
            if k != 1:
                show(i, k, total, total > 20)
        product = ag.drain(ag.mma(ag.acc((2, 5), ag.i32), x[i], x.T))
        show("product", product, "done")
        y[i] += product


def expected():
    yield "{start}"
    for i in (slice(0, 2), slice(2, 4), slice(4, 5)):
        for k in (0, 2):
            yield f"{i.start}:{i.stop} {k} {(total := X[i, : k + 1].sum())} {total > 20}"
        yield f"product\n{np.int32(X[i]) @ X.T} done"


def shown(capsys):
    first, *lines = re.split(r"test_printing.py:\d+: ", capsys.readouterr().out)
    assert not first
    return [line.removesuffix("\n") for line in lines]


def test_every_call_prints(capsys):
    y = np.zeros((5, 5), np.int32)
    program = ag.compile(squares, X, y)
    for call in (squares, squares, lambda x, y: program(x, out=y)):
        call(X, y)
        assert shown(capsys) == [*expected()]
    assert_same(y, 3 * np.int32(X) @ X.T)


@pytest.mark.slow
@pytest.mark.parametrize("target", NPUS)
def test_a_simulation_prints_and_keeps_its_plan(target, capsys):
    y = np.zeros((5, 5), np.int32)
    program = ag.compile(squares, X, y, target=target)
    (output,) = program.simulate(X, y).outputs
    assert shown(capsys) == [*expected()]
    assert_same(output, np.int32(X) @ X.T)
    silent = ag.compile(squares, X, y, lambda *_: None, target=target)
    assert program.ir("engine") == silent.ir("engine").replace("'<lambda>'", "'print'")


def test_refused():
    @ag.kernel
    def show(x: ag.Tensor):
        ag.print(x)

    with pytest.raises(ag.KernelError, match="needs fixed sizes"):
        ag.compile(show, ag.Spec((ag.Dim("n"),), ag.f32))
    with pytest.raises(ag.KernelError, match="print a part of the tile"):
        ag.compile(show, ag.Spec((1 << 23,), ag.f32))
    with pytest.raises(ag.InputError, match="a graph can return the array"):
        ag.compile(ag.print, X)
