"""DynamicQuantizeLSTM quantises its state at each step, so it has a rule, which needs a schema."""

from __future__ import annotations

from augend.frontends.onnx.contrib.schemas import schema
from augend.frontends.onnx.graph import Operator
from augend.frontends.onnx.operators.recurrent import quantized_lstm
from augend.frontends.onnx.package import native

_INPUTS = {"X": "real", "W": "code", "R": "code", "B?": "real", "sequence_lens?": "length"}
_INPUTS |= dict.fromkeys(("initial_h?", "initial_c?", "P?"), "real")
_INPUTS |= {"W_scale": "real", "W_zero_point": "code", "R_scale": "real", "R_zero_point": "code"}
_SCHEMA = schema(
    "DynamicQuantizeLSTM",
    _INPUTS,
    dict.fromkeys(("Y?", "Y_h?", "Y_c?"), "real"),
    {"real": ["float"], "length": ["int32"], "code": ["int8", "uint8"]},
    native.defs.get_schema("LSTM", 7, "").attributes.values(),
)

Operator("com.microsoft.DynamicQuantizeLSTM", schema=_SCHEMA)(quantized_lstm)
