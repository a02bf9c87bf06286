"""Each form that a quantisation takes in machine code gives NumPy's integers."""

import numpy as np
import pytest
from support import PATHS, assert_same

import augend as ag

f32 = np.float32
EDGES = [np.nan, np.inf, -np.inf, -0.0, 3e38, -3e38, 2.0**22, -(2.0**24), -12582913.0, 2.0**31]
X = f32([*EDGES, *np.arange(-520, 520) / 2, *(2.0**15 + np.arange(-6, 7) / 2)])


def codes_of(x, zero, dtype):
    limits = np.iinfo(dtype)
    return np.clip(np.nan_to_num(np.rint(x) + zero), limits.min, limits.max).astype(dtype)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-7), np.int16(3)])
def test_stored_widened_and_dequantised(path, zero):
    def forms(x):
        stored, widened, real = (ag.quantize(x * n, 1.0, zero) for n in (1.0, -1.0, 0.5))
        return stored, ag.cast(widened, ag.i32), ag.dequantize(real, 0.25, zero.dtype.type(5))

    stored, widened, real = ag.compile(forms, X, target=path)(X)
    assert_same(stored, codes_of(X, zero, zero.dtype))
    assert_same(widened, codes_of(-X, zero, zero.dtype))
    assert real.tobytes() == ((codes_of(X / 2, zero, zero.dtype) - f32(5)) * f32(0.25)).tobytes()
