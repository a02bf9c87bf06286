"""Augend behind ONNX's standard `onnx.backend` interface."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from augend.driver.options import resolve
from augend.driver.sessions import Session
from augend.errors import InputError, UnsupportedError
from augend.frontends.names import listed, quoted
from augend.host.float_modes import DefaultModes, in_default_modes

with DefaultModes():  # This module computes constants.
    from augend.frontends.onnx.support import NEWEST_OPSET

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_Source = ModelProto | str | os.PathLike[str] | bytes


class _Prepared(BackendRep):
    @in_default_modes
    def __init__(self, source: _Source, options: dict[str, Any]) -> None:
        self._session = Session(source, resolve(**options))
        self._session.check()
        self._outputs = namedtupledict("Outputs", [port.name for port in self._session.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are in the model's order, or by name."""
        if not isinstance(inputs, Mapping):
            is_single = isinstance(inputs, np.ndarray) or not isinstance(inputs, Iterable)
            given = [inputs] if is_single else list(inputs)
            names = [port.name for port in self._session.inputs]
            if len(given) != len(names):
                shown = listed(list(map(quoted, names))) or "none"
                raise InputError(f"the model's inputs are {shown}; give one array for each")
            inputs = dict(zip(names, given, strict=True))
        return self._outputs(*self._session.run(inputs))


class _Backend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: _Source, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: _Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Takes a path or bytes too, and the options of `ag.load`. An NPU target is simulated."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device is {device!r}; use 'CPU', and choose with target=")
        return _Prepared(model, kwargs)

    @classmethod
    @in_default_modes
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = list(filter(None, node.input))
        if len(inputs) != len(names):
            raise InputError(f"the node has {len(names)} inputs; give one array for each")
        arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", min(NEWEST_OPSET, defs.onnx_opset_version()))
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid("", opset)],
        )
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible, supports_device = _Backend.is_compatible, _Backend.supports_device
prepare, run_model, run_node = _Backend.prepare, _Backend.run_model, _Backend.run_node
