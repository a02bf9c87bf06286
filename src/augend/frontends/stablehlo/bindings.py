"""Describes a module with jaxlib's MLIR bindings: one line of JSON, then the constants' bytes.

MLIR may abort on a damaged file, so this is the script of a child process. It imports nothing
of Augend's, which keeps its start short.
"""

from __future__ import annotations

import json
import re
import resource
import struct
import sys
from collections.abc import Iterator
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _chlo, _jax_mlir_ext, _mlirHlo, _sdy, _stablehlo

_PORTABLE_ARTIFACT = re.compile(rb"ML\xefR.StableHLO_v", re.DOTALL)
_RETURNS = ("func.return", "stablehlo.return")
_LOCATION_NAME = re.compile(r'loc\("([^"]*)"[()]')
_LOCATION_LINE = re.compile(r'"([^"]*)":(\d+):\d+')
_DOT_DIMENSIONS = (
    "lhs_batching_dimensions",
    "rhs_batching_dimensions",
    "lhs_contracting_dimensions",
    "rhs_contracting_dimensions",
)
_CONVOLUTION_DIMENSIONS = (
    ("input_batch_dimension", "input_spatial_dimensions", "input_feature_dimension"),
    (
        "kernel_output_feature_dimension",
        "kernel_spatial_dimensions",
        "kernel_input_feature_dimension",
    ),
    ("output_batch_dimension", "output_spatial_dimensions", "output_feature_dimension"),
)
_GATHER_DIMENSIONS = (
    "offset_dims",
    "collapsed_slice_dims",
    "operand_batching_dims",
    "start_indices_batching_dims",
    "start_index_map",
    "index_vector_dim",
)
_SCATTER_DIMENSIONS = (
    "update_window_dims",
    "inserted_window_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
    "scattered_dims_to_operand_dims",
    "index_vector_dim",
)
_COMBINING = ("stablehlo.reduce", "stablehlo.reduce_window", "stablehlo.scatter")
_CONTROL = ("stablehlo.while", "stablehlo.case", "stablehlo.if")
_WINDOWED = ("stablehlo.convolution", "stablehlo.reduce_window")
_ALGORITHM_TYPES = ("lhs_precision_type", "rhs_precision_type", "accumulation_type")
_ALGORITHM_NUMBERS = (
    "lhs_component_count",
    "rhs_component_count",
    "num_primitive_operations",
    "allow_imprecise_accumulation",
)


def describe(data: bytes) -> list[bytes | bytearray]:
    complaints: list[str] = []

    def note(diagnostic: Any) -> bool:
        if diagnostic.severity == ir.DiagnosticSeverity.ERROR:
            complaints.append(_complaint(diagnostic))
        return True

    constants = bytearray()
    answer: dict[str, Any]
    with _context() as context, context.attach_diagnostic_handler(note):
        try:
            module = _parsed(context, data)
            answer = {"functions": dict(_functions(module, constants))}
        except (ir.MLIRError, ValueError, RuntimeError) as error:
            complaints += map(_complaint, getattr(error, "error_diagnostics", ()))
            answer = {"problem": complaints[0] if complaints else str(error)}
    return [json.dumps(answer).encode(), b"\n", constants]


def _complaint(diagnostic: Any) -> str:
    line = _located(diagnostic.location)[1]
    return f"{line}: {diagnostic.message}" if line else str(diagnostic.message)


def _context() -> Any:
    registry, context = ir.DialectRegistry(), ir.Context()
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    context.enable_multithreading(False)
    for dialect in (_stablehlo, _chlo, _sdy):
        dialect.register_dialect(context)
    _mlirHlo.register_mhlo_dialect(context)
    # So that other dialects' operations can be listed as unsupported.
    context.allow_unregistered_dialects = True
    return context


def _parsed(context: Any, data: bytes) -> Any:
    if not _PORTABLE_ARTIFACT.match(data):
        return ir.Module.parse(data)
    module = _stablehlo.deserialize_portable_artifact(context, data)
    module.operation.verify()
    return module


def _unescaped(text: str) -> str:
    raw = re.sub(
        rb"\\([0-9A-F]{2})|\\(\\)",
        lambda escape: escape[2] or bytes([int(escape[1], 16)]),
        text.encode(),
    )
    return raw.decode(errors="backslashreplace")


def _located(location: Any) -> tuple[str, str]:
    """The name in a location, and the innermost line of source. Either may be empty."""
    text = str(location)
    name, line = _LOCATION_NAME.match(text), _LOCATION_LINE.search(text)
    source = ""
    if line and line[2] != "0":
        source = f"line {line[2]}" if line[1] == "-" else f"{_unescaped(line[1])}:{line[2]}"
    return _unescaped(name[1]) if name else "", source


def _constant(attribute: Any, constants: bytearray) -> dict[str, Any]:
    """One number, or where the elements are and in what type. Empty for other encodings."""
    if not isinstance(attribute, ir.DenseElementsAttr):
        return {}
    element = ir.ShapedType(attribute.type).element_type
    if not isinstance(element, ir.FloatType | ir.IntegerType):
        return {}
    if attribute.is_splat:
        return {"splat": _plain(attribute.get_splat_value())}
    stored, raw = _elements(attribute, str(element))
    constants.extend(raw)
    return {"stored": stored, "span": [len(constants) - len(raw), len(constants)]}


def _elements(attribute: Any, element: str) -> tuple[str, bytes]:
    try:
        return element, memoryview(attribute).tobytes()
    except BufferError:
        # Python's buffers have no bf16 or fp8. MLIR prints many as bytes, and a few as numbers.
        printed = str(attribute).removeprefix("dense<").partition(">")[0]
    if printed.startswith('"0x'):
        return element, bytes.fromhex(printed[3:-1])
    words = re.findall(r"[^][, ]+", printed)
    numbers = [_plain(ir.Attribute.parse(f"{word} : {element}")) for word in words]
    return "f64", struct.pack(f"<{len(numbers)}d", *numbers)


def _plain(attribute: Any) -> Any:
    """An attribute as JSON holds it. None for a kind that no supported operation has."""
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes.decode(errors="backslashreplace")
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.FlatSymbolRefAttr):
        return attribute.value
    if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
        return list(attribute)
    if isinstance(attribute, ir.ArrayAttr):
        return [_plain(item) for item in attribute]
    if isinstance(attribute, ir.DictAttr):
        return _plain_entries(attribute)
    return _plain_stablehlo(attribute)


def _plain_entries(named: Any) -> dict[str, Any]:
    entries = (named[position] for position in range(len(named)))
    return {entry.name: _plain(entry.attr) for entry in entries}


def _plain_stablehlo(attribute: Any) -> Any:
    dialect: Any = _stablehlo
    for kind in dialect.PrecisionAttr, dialect.ComparisonDirectionAttr, dialect.ComparisonTypeAttr:
        if kind.isinstance(attribute):
            return kind(attribute).value
    if dialect.DotDimensionNumbers.isinstance(attribute):
        return [getattr(dialect.DotDimensionNumbers(attribute), name) for name in _DOT_DIMENSIONS]
    if dialect.ConvDimensionNumbers.isinstance(attribute):
        numbers = dialect.ConvDimensionNumbers(attribute)
        axes = ([getattr(numbers, name) for name in names] for names in _CONVOLUTION_DIMENSIONS)
        return [[first, *spatial, last] for first, spatial, last in axes]
    for kind, fields in (
        (dialect.GatherDimensionNumbers, _GATHER_DIMENSIONS),
        (dialect.ScatterDimensionNumbers, _SCATTER_DIMENSIONS),
    ):
        if kind.isinstance(attribute):
            return {name: getattr(kind(attribute), name) for name in fields}
    if dialect.ResultAccuracyAttr.isinstance(attribute):
        accuracy = dialect.ResultAccuracyAttr(attribute)
        return {name: getattr(accuracy, name) for name in ("mode", "atol", "rtol", "ulps")}
    if dialect.DotAlgorithm.isinstance(attribute):
        algorithm = dialect.DotAlgorithm(attribute)
        return {
            "types": [str(getattr(algorithm, name)) for name in _ALGORITHM_TYPES],
            "numbers": [getattr(algorithm, name) for name in _ALGORITHM_NUMBERS],
        }
    return None


def _type(given: Any) -> tuple[str, list[int | None] | None]:
    if isinstance(given, ir.RankedTensorType):
        return str(given.element_type), [None if n < 0 else n for n in given.shape]
    if isinstance(given, ir.UnrankedTensorType):
        return str(given.element_type), None
    return f"{given} outside a tensor", []


def _combiner(owner: Any) -> str | None:
    """The operation that a body applies to its two arguments, if it is no more than that."""
    block = owner.regions[0].blocks[0]
    operations = [view.operation for view in block.operations]
    if len(operations) == 1 and list(operations[0].operands) == list(block.arguments)[1:]:
        return "replace"
    if len(operations) != 2 or len(block.arguments) != 2:
        return None
    step, end = operations
    takes_both = len(step.operands) == 2 and set(step.operands) == set(block.arguments)
    return step.name if takes_both and list(end.operands) == list(step.results) else None


def _walk(block: Any) -> Iterator[Any]:
    for view in block.operations:
        operation = view.operation
        yield operation
        if operation.name not in (*_COMBINING, *_CONTROL, "stablehlo.composite"):
            for region in operation.regions:
                for inner in region.blocks:
                    yield from _walk(inner)


def _attributes(operation: Any, constants: bytearray) -> dict[str, Any]:
    given = operation.attributes
    if operation.name == "stablehlo.constant":
        return _constant(given["value"], constants)
    attributes = _plain_entries(given)
    if operation.name in _COMBINING:
        attributes["combiner"] = _combiner(operation)
    if operation.name in _WINDOWED and "padding" in attributes:
        attributes["padding"] = list(given["padding"])
    return attributes


def _functions(module: Any, constants: bytearray) -> Iterator[tuple[str, dict[str, Any]]]:
    for view in module.body.operations:
        function = view.operation
        if function.name == "func.func" and len(function.regions[0].blocks):
            attributes = _attributes(function, constants)
            body = _body(function.regions[0].blocks[0], constants)
            yield (
                attributes["sym_name"],
                {"attributes": attributes, "combiner": _combiner(function), **body},
            )


def _body(block: Any, constants: bytearray) -> dict[str, Any]:
    numbers: dict[Any, int] = {}

    def numbered(values: Any) -> list[int]:
        return [numbers.setdefault(value, len(numbers)) for value in values]

    def described(block: Any) -> dict[str, Any]:
        arguments, nodes, returned = numbered(block.arguments), [], []
        for operation in _walk(block):
            if operation.name in _RETURNS:
                returned = numbered(operation.operands)  # The block's own comes last.
                continue
            regions = operation.regions if operation.name in _CONTROL else ()
            nodes.append(
                {
                    "name": operation.name,
                    "location": _located(operation.location),
                    "operands": numbered(operation.operands),
                    "results": numbered(operation.results),
                    "attributes": _attributes(operation, constants),
                    "bodies": [described(region.blocks[0]) for region in regions],
                }
            )
        return {"arguments": arguments, "nodes": nodes, "returned": returned}

    return described(block) | {
        "types": [_type(value.type) for value in numbers],
        "argument_names": [_located(argument.location)[0] for argument in block.arguments],
    }


def _lower_limit(kind: int, most: int) -> None:
    now, ceiling = resource.getrlimit(kind)
    if now == resource.RLIM_INFINITY or most < now:
        resource.setrlimit(kind, (most, ceiling))


def main() -> None:
    request, output = json.loads(sys.stdin.buffer.readline()), sys.stdout.buffer
    # This empty line tells a jaxlib that does not load from a file that crashes it.
    output.write(b"\n")
    output.flush()
    _lower_limit(resource.RLIMIT_CORE, 0)
    _lower_limit(resource.RLIMIT_CPU, request["seconds"])
    _lower_limit(resource.RLIMIT_DATA, request["bytes"])
    output.writelines(describe(sys.stdin.buffer.read(request["size"])))


if __name__ == "__main__":
    main()
