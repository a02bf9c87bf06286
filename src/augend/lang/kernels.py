"""The kernel language under its public names, for the library, which sits below `augend` itself."""

from augend.lang.arithmetic import bitcast, cast, exp, maximum, minimum, where
from augend.lang.arranging import full, gather, pad, windows
from augend.lang.loop_indices import parallel, tiles
from augend.lang.reductions import max, mean, min, sum
from augend.lang.rescaling import rescale
from augend.lang.source import KernelDefinition as kernel
from augend.lang.sums import acc, block_shape, drain, mma, scratch, store
from augend.lang.values import Out, Tensor

__all__ = [
    "Out", "Tensor", "acc", "bitcast", "block_shape", "cast", "drain", "exp", "full", "gather",
    "kernel", "max", "maximum", "mean", "min", "minimum", "mma", "pad", "parallel", "rescale",
    "scratch", "store", "sum", "tiles", "where", "windows",
]  # fmt: skip
