"""The operators that ONNX Runtime's quantisers and optimiser write, spelled as standard ones.

Each is spelled as the nodes that were fused into it, so that the graph passes find the same plan.
The rank of an input is not known here. Where it matters, the nodes compute it, and are folded.
"""

from __future__ import annotations

from augend.errors import UnsupportedError
from augend.frontends.onnx.contrib import blocks, recurrent  # noqa: F401
from augend.frontends.onnx.contrib.attention import ATTENTION
from augend.frontends.onnx.contrib.fused import FUSED, WITHOUT_DOMAIN
from augend.frontends.onnx.contrib.quantized import QUANTIZED
from augend.frontends.onnx.spelling import Spelling

SPELLINGS = {"com.microsoft": ATTENTION | FUSED | QUANTIZED, "": WITHOUT_DOMAIN}


def spelling_of(domain: str, operator: str) -> Spelling | None:
    if domain == "com.microsoft.nchwc":
        raise UnsupportedError(
            "ONNX Runtime saved it with its weights laid out for one machine (the domain "
            "com.microsoft.nchwc); load the original, or save the session with a "
            "graph_optimization_level of ORT_ENABLE_EXTENDED"
        )
    return SPELLINGS.get(domain, {}).get(operator)
