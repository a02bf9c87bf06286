"""Tensors of PyTorch and JAX, which are used where they lie. `make test-torch` has PyTorch."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import augend as ag

pytestmark = pytest.mark.slow

TYPES = ["int8", "float16", "bfloat16", "float32", "float8_e4m3fn", "float8_e5m2"]
A, B = np.arange(-6, 6).reshape(3, 4), np.arange(8).reshape(4, 2) - 2


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["torch", "jax"])
def tensor(request):
    if request.param == "jax":
        from jax import numpy as jnp

        return lambda values, name: jnp.asarray(values).astype(name)
    torch = request.getfixturevalue("torch")
    return lambda values, name: torch.tensor(values).to(getattr(torch, name))


@ag.kernel
def doubled(x: ag.Tensor, y: ag.Out):
    y[...] = x + x


@pytest.mark.parametrize("name", TYPES)
def test_no_copy_is_made(tensor, name):
    a, b = tensor(A, name), tensor(B, name)
    program = ag.compile(lambda a, b: a @ b, a, b)
    assert program.inputs[0].dtype.numpy.name == name
    assert program(a, b).tolist() == ag.matmul(a, b).tolist() == (A @ B).tolist()
    assert program.stats.bytes_copied == 0
    address = a.data_ptr() if hasattr(a, "data_ptr") else a.unsafe_buffer_pointer()
    assert ag.const(a).array.ctypes.data == address


def test_constants_and_the_simulator_take_them(tensor):
    a, b = tensor(A, "bfloat16"), tensor(B, "bfloat16")
    program = ag.compile(lambda a: ag.matmul(a, b), a, target="trn2")
    assert program.simulate(a).outputs[0].tolist() == (A @ B).tolist()


def test_pytorch_outputs_views_and_gradients(torch):
    x = torch.tensor(A, dtype=torch.bfloat16)
    y = torch.zeros_like(x)
    doubled(x, y)
    assert y.tolist() == (2 * A).tolist()
    assert ag.matmul(x, x.T).tolist() == (A @ A.T).tolist()
    with pytest.raises(ag.InputError, match="needs no gradient"):
        ag.exp(torch.nn.Parameter(x))
    with pytest.raises(ag.InputError, match="dense CPU array"):
        ag.exp(x.to("meta"))


def test_a_jax_array_is_never_written():
    from jax import numpy as jnp

    y = jnp.zeros(A.shape, jnp.int32)
    with pytest.raises(ag.InputError, match="read-only"):
        doubled(A.astype(np.int8), y)
    assert not y.any()


def test_a_saved_pytorch_file_is_named(torch, tmp_path):
    for is_zip in (True, False):
        torch.save(
            torch.nn.Linear(2, 2), tmp_path / "m.onnx", _use_new_zipfile_serialization=is_zip
        )
        with pytest.raises(ag.InputError, match=r"PyTorch file.*torch\.onnx\.export"):
            ag.load(tmp_path / "m.onnx")


def test_the_dask_example():
    pytest.importorskip("dask")
    example = Path(__file__).parents[2] / "examples" / "dask_sweep.py"
    printed = subprocess.check_output([sys.executable, example], text=True)
    assert "32 batches agree" in printed
    assert printed.count("the CPU's bits") == 4
