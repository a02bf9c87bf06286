"""`OrtValue` and `IOBinding`, over NumPy arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from augend.errors import InputError
from augend.frontends.names import quoted
from augend.numerics.dtypes import Array
from augend.onnxruntime.options import refuse


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        refuse(f"memory on the device {device_type!r}", 'use "cpu"')


def _numpy_type(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type, or ONNX's number for one."""
    from onnx.helper import tensor_dtype_to_np_dtype

    is_number = isinstance(element_type, int)
    return np.dtype(tensor_dtype_to_np_dtype(element_type) if is_number else element_type)


def _copy(source: Array, target: Array, what: str) -> None:
    if (source.dtype, source.shape) != (target.dtype, target.shape):
        raise InputError(
            f"{what} is {source.dtype} of shape {source.shape}, but its place is {target.dtype} of "
            f"shape {target.shape}; make the two agree"
        )
    np.copyto(target, source)


class OrtValue:
    """A tensor, which shares the memory of the array that it was made from."""

    def __init__(self, array: Array) -> None:
        if not isinstance(array, np.ndarray):
            refuse(f"an OrtValue that holds a {type(array).__name__}", "use run with arrays")
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _check_device(device_type)
        return OrtValue(numpy_obj)

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _check_device(device_type)
        return OrtValue(np.zeros(shape, _numpy_type(element_type)))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, np_arr: Array) -> None:
        _copy(np_arr, self._array, "the array")

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


def _at_address(name: str, element_type: Any, shape: Sequence[int] | None, address: int) -> Array:
    if element_type is None or shape is None or min(shape, default=0) < 0:
        raise InputError(f"the buffer of {quoted(name)} needs an element_type and a shape")
    dtype = _numpy_type(element_type)
    if (size := prod(shape) * dtype.itemsize) and not address:
        raise InputError(f"the buffer_ptr of {quoted(name)} is null; give an array's address")
    memory = memoryview((ctypes.c_char * size).from_address(address)) if size else None
    return np.ndarray(shape, dtype, memory)


class IOBinding:
    """Inputs are read in place. An output that has a buffer is copied into it."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Array | None] = {}
        self._results: list[Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self._inputs[name] = _at_address(name, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        self._outputs[name] = (
            None if buffer_ptr is None else _at_address(name, element_type, shape, buffer_ptr)
        )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not isinstance(ortvalue, OrtValue):  # ONNX Runtime's own may give a copy as an array.
            refuse("outputs into another package's OrtValue", "use augend.onnxruntime's")
        self._outputs[name] = ortvalue.numpy()

    def _run(self, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        if not self._outputs:
            raise InputError("no output is bound; call bind_output for each that you need")
        results = run(list(self._outputs), self._inputs)
        for place, (name, buffer) in enumerate(self._outputs.items()):
            if buffer is not None:
                _copy(results[place], buffer, f"output {quoted(name)}")
                results[place] = buffer
        self._results = results

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._results))

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """The CPU has no queue to wait for."""

    synchronize_outputs = synchronize_inputs
