"""Einsum, Det and the Fourier transforms, against NumPy."""

import numpy as np
import pytest
from frontends.onnx.graphs import integers, load, normal
from frontends.onnx.sized import assert_any_size, single

import augend as ag

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,jk,k->bi", [(2, 3, 4), (4, 5), (5,)]),
        pytest.param("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)], marks=slow),
        pytest.param("iij,k->kj", [(3, 3, 2), (4,)], marks=slow),
        pytest.param("bhqd,bhkd->bqkh", [(2, 3, 4, 5), (2, 3, 6, 5)], marks=slow),
    ],
)
def test_einsum(equation, shapes):
    inputs = {f"x{n}": normal(*shape) for n, shape in enumerate(shapes)}
    named = {key: [n if n == 1 else f"n{n}" for n in x.shape] for key, x in inputs.items()}
    proto = single("Einsum", inputs, shapes=named, equation=equation)
    empty = {key: normal(*(n * (n != 4) for n in x.shape)) for key, x in inputs.items()}
    assert_any_size(proto, inputs, empty, reference=lambda _, x: [np.einsum(equation, *x.values())])


def test_einsum_multiplies_the_vector_first():
    inputs = {"a": normal(40, 50), "b": normal(50, 60), "c": normal(60)}
    assert "40, 60" not in load(single("Einsum", inputs, equation="ij,jk,k")).ir("graph")


def test_einsum_of_integers_does_not_wrap():
    x = integers(np.int8, 3, 9)
    with pytest.raises(ag.AccumulatorOverflowError):
        load(single("Einsum", {"a": x, "b": x}, equation="ij,kj"))(x, x)


@pytest.mark.parametrize("equation", ["ij->k", "i", "ij,jk", "ij->ii", "i.j", "ii"])
def test_bad_equations_are_refused(equation):
    with pytest.raises(ag.InputError, match="Einsum"):
        load(single("Einsum", {"x": normal(2, 3)}, equation=equation))


@slow
def test_det():
    x = normal(5, 6, 6)
    x[0, :, 2], x[1] = 0, np.eye(6)[::-1]
    proto = single("Det", {"x": x}, shapes={"x": ("n", 6, 6)})
    assert_any_size(proto, {"x": x}, {"x": x[:0]}, reference=lambda _, x: [np.linalg.det(x["x"])])


@pytest.mark.parametrize(
    ("length", "parts", "inverse", "onesided"),
    [
        (400, 1, 0, 1),
        *(
            pytest.param(*case, marks=slow)
            for case in [(16384, 2, 1, 0), (262, 2, 0, 0), (255, 2, 1, 1), (1, 1, 0, 1)]
        ),
    ],
)
def test_dft(length, parts, inverse, onesided):
    x, attributes = (
        normal(3, length - length // 9, parts),
        {"inverse": inverse, "onesided": onesided},
    )
    shapes = {"x": ("n", "given", parts)}
    program = load(single("DFT", {"x": x}, {"n": np.int64(length)}, shapes=shapes, **attributes))
    signal = x.astype(float).view(complex if parts == 2 else float)[..., 0]
    exact = getattr(np.fft, "i" * inverse + "r" * onesided + "fft")(signal, length)
    exact = exact[..., None].view(float)
    assert np.linalg.norm(program(x) - exact) <= 5e-7 * np.linalg.norm(exact)


@slow
def test_stft():
    constants = {"step": np.int64(80), "window": np.hanning(256).astype("f") / 16}
    calls = [{"x": normal(2, n, 1)} for n in (1000, 256)]
    assert_any_size(single("STFT", calls[0], constants, shapes={"x": ("n", "t", 1)}), *calls)
