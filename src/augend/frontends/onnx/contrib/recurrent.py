"""DynamicQuantizeLSTM quantises its state at each step, so it has a rule, which needs a schema."""

from __future__ import annotations

from typing import Any

from augend.frontends.onnx.graph import Operator
from augend.frontends.onnx.operators.recurrent import quantized_lstm
from augend.frontends.onnx.package import native

_TYPES = {"real": ["tensor(float)"], "length": ["tensor(int32)"]}
_TYPES |= {"code": ["tensor(int8)", "tensor(uint8)"]}
_INPUTS = {"X": "real", "W": "code", "R": "code", "B": "real", "sequence_lens": "length"}
_INPUTS |= dict.fromkeys(("initial_h", "initial_c", "P"), "real")
_INPUTS |= {"W_scale": "real", "W_zero_point": "code", "R_scale": "real", "R_zero_point": "code"}


def _schema() -> Any:
    schema: Any = native.defs.OpSchema
    attributes = native.defs.get_schema("LSTM", 7, "").attributes.values()

    def parameter(name: str, group: str, is_optional: bool = True) -> Any:
        options = schema.FormalParameterOption
        option = options.Optional if is_optional else options.Single
        return schema.FormalParameter(name, group, param_option=option)

    return schema(
        "DynamicQuantizeLSTM",
        "com.microsoft",
        1,
        inputs=[parameter(name, group, name[0] not in "XWR") for name, group in _INPUTS.items()],
        outputs=[parameter(name, "real") for name in ("Y", "Y_h", "Y_c")],
        type_constraints=[(group, kinds, "") for group, kinds in _TYPES.items()],
        attributes=list(attributes),
    )


Operator("com.microsoft.DynamicQuantizeLSTM", schema=_schema())(quantized_lstm)
