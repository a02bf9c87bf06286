"""Damaged models with loops, sizes from data, indices, functions and ONNX Runtime's operators."""

import faulthandler
from contextlib import contextmanager, suppress
from unittest import mock

import numpy as np
from differential.random_graphs import random_graph
from frontends.onnx import test_contrib
from onnx import AttributeProto, helper, numpy_helper
from robust.guards import guarded
from robust.interrupts import interrupted_after
from robust.mutations import change_list, changed_array, changes, damaged, number

import augend as ag
from augend.runtime import memory, scripted

_WANTED = {"If", "Loop", "Scan", "NonZero", "Compress", "Unique", "TopK", "Range", "Resize"}
_WANTED |= {"ScatterND", "ScatterElements", "OneHot", "ReverseSequence", "GridSample", "LSTM"}
_MACHINE_BYTES = 64 << 20
_PATIENCE_SECONDS, _HANG_SECONDS = 0.3, 120


def _nodes(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g.node)


def _sound_model(random):
    if random.random() < 0.2:
        return test_contrib.model_of(*random.choice(test_contrib.CASES).values)
    while True:
        graph = random_graph(random.randrange(1 << 30), random.random() < 0.5)
        if any(node.op_type in _WANTED for node in graph.nodes):
            return graph.finish()[0], graph.inputs


def _move_into_function(model):
    graph, inputs = model.graph, [each.name for each in model.graph.input]
    inputs += [each.name for each in graph.initializer]
    ports = inputs, [each.name for each in graph.output]
    model.functions.append(helper.make_function("my", "F", *ports, graph.node, model.opset_import))
    graph.ClearField("node")
    graph.node.append(helper.make_node("F", *ports, domain="my"))


def _change_attribute(random, attribute):
    if attribute.type == AttributeProto.GRAPH:
        ports = random.choice((attribute.g.input, attribute.g.output))
        names = [port.name for port in (*attribute.g.input, *attribute.g.output)]
        if ports and random.random() < 0.5:
            random.choice(ports).name = random.choice(names)
        elif ports:
            del ports[random.randrange(len(ports))]
    elif attribute.type == AttributeProto.INTS:
        change_list(random, attribute.ints, lambda n: number(random, n))
    else:
        attribute.i = number(random, attribute.i)


def case(random):
    """A model and its inputs. Most often just their integers have changed."""
    model, inputs = _sound_model(random)
    if random.random() < 0.2:
        _move_into_function(model)
    nodes = [node for each in (model.graph, *model.functions) for node in _nodes(each.node)]
    names = ["", *(name for node in nodes for name in (*node.input, *node.output))]
    for _ in changes(random):
        node, how = random.choice(nodes), random.random()
        integers = [name for name, x in inputs.items() if x.dtype.kind == "i" and x.size]
        if how < 0.45 and integers:
            name = random.choice(integers)
            x = inputs[name] = inputs[name].copy()
            x.flat[random.randrange(x.size)] = np.array(number(random, 1)).astype(x.dtype)
        elif how < 0.7 and model.graph.initializer:
            tensor = random.choice(model.graph.initializer)
            tensor.CopyFrom(numpy_helper.from_array(changed_array(random, tensor), tensor.name))
        elif how < 0.85 and node.attribute:
            _change_attribute(random, random.choice(node.attribute))
        elif how < 0.95:
            side = random.choice((node.input, node.input, node.output))
            change_list(random, side, lambda _: random.choice(names))
        else:
            model.opset_import[0].version = random.randrange(6, 31)
    data = model.SerializeToString()
    return damaged(random, data) if random.random() < 0.1 else data, inputs


@contextmanager
def _interrupted():
    """Does what Ctrl-C does, after a while. A call that does not yield to it ends the process."""
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True, file=2)
    try:
        with suppress(KeyboardInterrupt), interrupted_after(_PATIENCE_SECONDS):
            yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def _between_guards(call, at_end):
    """The first call tells the shapes of the results."""

    def guarded_call(arrays, _=None):
        arrays = tuple(guarded(np.asarray(x), at_end) for x in arrays)
        results = call(arrays, None)
        results = results if isinstance(results, tuple) else (results,)
        return call(arrays, tuple(guarded(x, at_end) for x in results))

    return guarded_call


@contextmanager
def guarded_program(data, at_end):
    """Each region's arguments, results and working memory touch a page that is not mapped."""
    link = scripted.Linker

    def linker(regions, seed):
        return link([(lambda *_: None, _between_guards(call, at_end)) for _, call in regions], seed)

    def arena(size, _):
        return guarded(np.full(size, 0xA5, np.uint8), at_end, memory.CACHE_LINE)

    def call(inputs):
        with _interrupted():
            return _between_guards(lambda arrays, out: program(*arrays, out=out), at_end)(inputs)

    with (
        mock.patch.object(memory, "machine_bytes", return_value=_MACHINE_BYTES),
        mock.patch.object(memory, "arena", arena),
        mock.patch.object(scripted, "Linker", linker),
    ):
        program = ag.load(data, threads=1)
        yield program, call


def run(case, seed):
    data, inputs = case
    with guarded_program(data, seed % 2) as (_, call):
        call(inputs.values())
