"""A NumPy stand-in for the part of NKI 0.6 that exports use. It refuses what the reference forbids.

It shares no code with Augend, and shows that an export agrees with our reading of that reference.
"""

from nki import language as nl
from nki.launches import Launch, need
from nki.tensors import Tensor


class Kernel:
    def __init__(self, fn, cores=1):
        self.fn, self.cores = fn, cores

    def __getitem__(self, cores):
        return Kernel(self.fn, cores)

    def __call__(self, *arrays):
        launch = Launch(self.cores)
        given, *others = launch.run(self.fn, [*map(Tensor.argument, arrays)])
        need(all(given == other for other in others), "all cores return the same tensors")
        results = given if isinstance(given, tuple) else (given,)
        need(all(each.buffer == nl.shared_hbm for each in results), "results are in shared HBM")
        arrays = tuple(each.array for each in results)
        return arrays if isinstance(given, tuple) else arrays[0]


jit = Kernel


def simulate(kernel):
    return kernel
