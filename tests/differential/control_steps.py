"""Steps with control flow, and with sizes that depend on data."""

import numpy as np
from differential.onnx_graph import Tensor, need
from differential.onnx_steps import any_step, step
from frontends.onnx.graphs import node
from onnx import helper


def _subgraph(nodes, inputs, outputs):
    """`inputs` has the type of each, and its shape or None."""
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    return helper.make_graph(nodes, "body", ports, results)


def _cut_out(g):
    """Takes any step, and takes its nodes out of the graph again. Returns them and their result."""
    nodes, tensors = len(g.nodes), len(g.tensors)
    any_step(g)
    need(len(g.tensors) > tensors)
    inner, result = g.nodes[nodes:], g.tensors[-1]
    del g.nodes[nodes:], g.tensors[tensors:]
    return inner, result


def _count(g, low, high):
    """A small integer, from a constant, an input or a shape."""
    need(g.has_control)
    if g.chance(0.3):
        x = g.pick(where=lambda x: x.rank and low <= x.shape[0] <= high)
        return g.add("Gather", g.add("Shape", x, dtype=np.int64), g.constant(0))
    return g.choose(g.constant, g.input, g.input)(g.rng.integers(low, high + 1), np.int64)


def _adopt(g, made, *results):
    """Adds a node whose results, with their errors, are those of the tensors."""
    names = [f"t{next(g.serial)}" for _ in results]
    made.output[:] = names
    g.nodes.append(made)
    g.tensors += [Tensor(name, x.array, x.error) for name, x in zip(names, results, strict=True)]


@step(4)
def branch(g):
    """Any step, in the branch that is taken. The other gives a tensor of its type and rank."""
    flag = g.add("Less", _count(g, 0, 4), g.constant(2), dtype=np.bool_)
    inner, result = _cut_out(g)
    shape = result.shape if g.chance(0.7) else [g.size() for _ in result.shape]
    other = node("Identity", g.fresh(shape, result.dtype).name, f"t{next(g.serial)}")
    taken, spare = _subgraph(inner, {}, [result.name]), _subgraph([other], {}, other.output)
    first, second = (taken, spare) if flag.array else (spare, taken)
    _adopt(g, node("If", flag.name, then_branch=first, else_branch=second), result)


@step(3)
def repeated(g):
    """Any step in a loop, on a carried tensor, with its results stacked."""
    trips, x = _count(g, 1, 3), g.pick()
    inner, result = _cut_out(g)
    need(result.rank < 5 and result.array.size < 700)
    index, going, carried, goes, kept = (f"t{next(g.serial)}" for _ in range(5))
    for each in inner:
        each.input[:] = [carried if name == x.name else name for name in each.input]
    inner += [node("Identity", going, goes), node("Identity", carried, kept)]
    ports = {index: (np.int64, ()), going: (np.bool_, ()), carried: (x.dtype, None)}
    body = _subgraph(inner, ports, [goes, kept, result.name])
    stacked = Tensor("", np.stack([result.array] * int(trips.array)), result.error)
    _adopt(g, node("Loop", f"{trips.name} - {x.name}", body=body), x, stacked)


@step(2)
def until(g):
    """Adds a tensor to itself until a counter says to stop, or the trips are over."""
    x, trips, stop = g.pick("fi"), _count(g, 0, 5), _count(g, 0, 5)
    index, going, total, goes, more = (f"t{next(g.serial)}" for _ in range(5))
    inner = [node("Less", f"{index} {stop.name}", goes), node("Add", f"{total} {x.name}", more)]
    ports = {index: (np.int64, ()), going: (np.bool_, ()), total: (x.dtype, None)}
    terms = 1 + min(int(trips.array), int(stop.array) + 1)
    body, sums = _subgraph(inner, ports, [goes, more]), x.array.astype(np.float64) * terms
    start = g.constant(True, np.bool_)
    g.add("Loop", trips, start, x, body=body, results=[sums], dtype=x.dtype, gain=6, rounds=True)


@step(2)
def running_maximum(g):
    need(g.has_control)
    x = g.pick("fi", lambda x: x.rank and x.array.size)
    axis, is_backward = g.axis(x) % x.rank, g.choose(0, 1)
    rows = np.moveaxis(x.array, axis, 0)[:: -1 if is_backward else 1]
    start = g.add("Gather", x, g.constant(0), axis=axis)
    tops = np.maximum(np.maximum.accumulate(rows), start.array)
    state, row, top, copy = (f"t{next(g.serial)}" for _ in range(4))
    inner = [node("Max", f"{state} {row}", top), node("Identity", top, copy)]
    body = _subgraph(inner, dict.fromkeys((state, row), (x.dtype, None)), [top, copy])
    options = {"num_scan_inputs": 1, "scan_input_axes": [axis], "scan_output_axes": [axis]}
    options |= {"scan_input_directions": [is_backward], "body": body}
    g.add("Scan", start, x, count=2, results=[tops[-1], np.moveaxis(tops, 0, axis)], **options)


@step(5)
def sized_by_data(g):
    need(g.has_control)
    x = g.pick("fi", lambda x: x.rank and not x.error)
    axis = g.axis(x)
    size = g.input([g.rng.integers(x.shape[axis] + 1)], np.int64)
    match g.choose("NonZero", "Compress", "Unique", "Slice", "Range", "Expand"):
        case "NonZero":
            g.add("NonZero", x, dtype=np.int64)
        case "Compress":
            g.add("Compress", x, g.input(g.values(x.shape[axis], bool), bool), axis=axis)
        case "Unique":
            need(x.array.size)
            g.add("Unique", x, results=[np.unique(x.array)])
        case "Slice":
            g.add("Slice", x, g.constant([0]), size, g.constant([axis]))
        case "Range":
            stop = g.add("Squeeze", size, g.constant([0]))
            g.add("Range", g.constant(1), stop, g.constant(g.choose(1, 2)))
        case _:
            g.add("Expand", x, g.add("Concat", size, g.constant([1] * x.rank), axis=0))
