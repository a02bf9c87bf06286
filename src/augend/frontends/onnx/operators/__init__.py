"""The ONNX operators. To add one, write its rule under `@Operator("Name")` in a file here.

A rule takes the node and an `Operand` for each input (None for one that is left out), and returns
its result, or a tuple of them, built with `augend.lang`. The node has been checked against ONNX's
schema, and results are cast to their declared types afterwards. A rule only translates: constant
folding and QDQ are passes in `augend.graph`.
"""

import importlib
import pkgutil

from augend.frontends.onnx.graph import OPERATORS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["OPERATORS"]
