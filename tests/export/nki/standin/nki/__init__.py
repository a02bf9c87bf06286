"""A NumPy stand-in for the part of NKI 0.6 that exports use. It refuses what the reference forbids.

It shares no code with Augend, and shows that an export agrees with our reading of that reference.
"""

import numpy as np

from nki import language as nl
from nki.tensors import Launch, Tensor, need


def jit(fn):
    def launch(*arrays):
        with Launch() as current, np.errstate(all="ignore"):
            given = fn(*map(_argument, arrays))
        launch.latest = current
        results = given if isinstance(given, tuple) else (given,)
        need(all(each.buffer == nl.shared_hbm for each in results), "results are in shared HBM")
        need(all(each.storage.is_writable for each in results), "a kernel allocates its results")
        arrays = tuple(each.array for each in results)
        return arrays if isinstance(given, tuple) else arrays[0]

    return launch


def simulate(kernel):
    return kernel


def _argument(array):
    tensor = Tensor.allocated(array.shape, array.dtype.name, nl.shared_hbm)
    tensor.array[...] = array
    tensor.written[...] = True
    tensor.storage.is_writable = False
    return tensor
