"""Schemas for the operators of ONNX Runtime that have rules, as the onnx package lacks them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from augend.frontends.onnx.package import native

_Schema: Any = native.defs.OpSchema


def schema(
    name: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    types: Mapping[str, Sequence[str]],
    attributes: Iterable[Any],
) -> Any:
    """Each input and output names its group of `types`. An optional one's name ends in "?"."""

    def parameters(groups: Mapping[str, str]) -> list[Any]:
        options = _Schema.FormalParameterOption
        return [
            _Schema.FormalParameter(
                own.removesuffix("?"),
                group,
                param_option=options.Optional if own.endswith("?") else options.Single,
            )
            for own, group in groups.items()
        ]

    return _Schema(
        name,
        "com.microsoft",
        1,
        inputs=parameters(inputs),
        outputs=parameters(outputs),
        type_constraints=[(key, [f"tensor({x})" for x in own], "") for key, own in types.items()],
        attributes=list(attributes),
    )


def integers(*names: str) -> list[Any]:
    """Attributes, of which an optional one's name ends in "?"."""
    return [
        _Schema.Attribute(own.removesuffix("?"), _Schema.AttrType.INT, required=own[-1] != "?")
        for own in names
    ]
