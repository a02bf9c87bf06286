"""The language: array values and operations that emit IR, and the capture of kernels and graphs."""

from augend.lang import arithmetic, block_tiles, products, sums
from augend.lang.values import Operations

Operations.elementwise = arithmetic.elementwise
Operations.matmul = products.matmul
Operations.store = sums.store
Operations.unpacked = block_tiles.Unpacked
