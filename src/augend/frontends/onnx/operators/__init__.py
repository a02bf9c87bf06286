"""The ONNX operators. To add one, write its rule under `@Operator("Name")` in one of these files.

A rule takes the node and an `Operand` for each input (None for one that is left out), and returns
its result, or a tuple of them, built with `augend.lang`. The node has been checked against ONNX's
schema, and results are cast to their declared types afterwards. A rule only translates: constant
folding and QDQ are passes in `augend.graph`.
"""

from augend.frontends.onnx.graph import OPERATORS
from augend.frontends.onnx.operators import (  # noqa: F401
    data,
    elementwise,
    indexing,
    norms,
    products,
    quantization,
    reductions,
    windows,
)

__all__ = ["OPERATORS"]
