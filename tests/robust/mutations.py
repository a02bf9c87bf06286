"""Sound models, IR and kernels with a few things changed. Each maker takes a `random.Random`."""

import copy
import re
from functools import cache

import numpy as np
from frontends.cases import CASES
from frontends.writer import ENUMS, OPERATORS, write
from lang.test_random_kernels import Writer

import augend as ag

SMALL = (0, 1, 2, 3, 4, 5, 7, 8, 17, -1, -2, -3)
HUGE = (255, 65536, 2**31 - 1, -(2**31))
HUGER = (2**31, 2**32 + 1, 2**62, 2**63 - 1, -(2**63))


def number(random, old, widest=HUGE + HUGER):
    near = (old + 1, old - 1, -old, 2 * old) if abs(old) < 2**30 else SMALL
    return random.choice(random.choice((SMALL, SMALL, near, near, widest)))


def changes(random):
    return range(random.choice((1, 1, 1, 2, 3)))


def change_list(random, items, make):
    """Replaces, drops, adds or swaps an item, in place."""
    at, how = random.randrange(len(items) or 1), random.random()
    if how < 0.1 or not len(items):
        items.insert(at, make(1))
    elif how < 0.2:
        del items[at]
    elif how < 0.3:
        items[at], items[-1] = items[-1], items[at]
    else:
        items[at] = make(items[at])


def damaged(random, data):
    data = bytearray(data)
    for _ in changes(random):
        at = random.randrange(len(data))
        word = number(random, data[at], HUGE).to_bytes(4, "little", signed=True)
        data[at : at + random.choice((0, 1, 1, 1, 4))] = word[: random.choice((0, 1, 1, 1, 4))]
    return bytes(data)


@cache
def _tosa_model(name):
    return CASES[name]().model


def tosa(random):
    model = copy.deepcopy(_tosa_model(random.choice(list(CASES))))
    if random.random() < 0.2:
        return damaged(random, write(model))
    names = [tensor["name"] for tensor in model.tensors]
    for _ in changes(random):
        tensor, node, how = random.choice(model.tensors), model.nodes[-1], random.random()
        keys = [key for key in node if key not in ("op", "inputs", "outputs")]
        if how < 0.3 and tensor["type"] != "SHAPE":
            change_list(random, tensor["shape"], lambda n: number(random, n, HUGE))
        elif how < 0.4:
            tensor["type"] = random.choice(list(ENUMS)[:8])
        elif how < 0.6 and tensor["data"]:
            tensor["data"][random.randrange(len(tensor["data"]))] = random.choice(SMALL) % 256
        elif how < 0.7:
            change_list(random, node["inputs"], lambda _: random.choice(names))
        elif not keys:
            node["op"] = random.choice(list(OPERATORS)) if len(node) > 3 else node["op"]
        elif isinstance(value := node[key := random.choice(keys)], list):
            largest = 256 if key.endswith("_val") else None
            change_list(random, value, lambda n: number(random, n, HUGE))
            node[key] = [n % largest for n in value] if largest else value
        else:
            node[key] = not value if isinstance(value, bool) else number(random, 1, HUGE)
    # A result whose shape is open follows the change, where a declared one would only refuse it.
    result = model.declared(model.outputs[0])
    if random.random() < 0.7 and result["type"] != "SHAPE":
        result["shape"] = [-1] * len(result["shape"])
    return write(model)


WITH_BODIES = ("CenterCropPad", "GroupedMatMul", "HannWindow", "Pack", "SoftmaxCrossEntropyLoss")


@cache
def _onnx_cases():
    from frontends.onnx.node_tests import CLAIMED, cases_of

    return [
        cases for operator in sorted({*CLAIMED, *WITH_BODIES}) if (cases := cases_of(operator)[0])
    ]


def onnx(random):
    """One of ONNX's node tests, some of whose inputs have become constants."""
    from onnx import TensorProto, helper, numpy_helper

    case = random.choice(random.choice(_onnx_cases()))
    model = copy.deepcopy(case.model)
    graph, (node,) = model.graph, model.graph.node
    for port, given in zip(graph.input, case.data_sets[0][0], strict=True):
        values = numpy_helper.to_array(given) if isinstance(given, TensorProto) else np.array(given)
        if random.random() < (0.95 if values.dtype == np.int64 else 0.4):
            graph.initializer.append(numpy_helper.from_array(values, port.name))
    for port in graph.output:
        port.ClearField("type")
    for _ in changes(random):
        how = random.random()
        if how < 0.3 and graph.initializer:
            tensor = random.choice(graph.initializer)
            tensor.CopyFrom(numpy_helper.from_array(changed_array(random, tensor), tensor.name))
        elif how < 0.6 and graph.input:
            shape = random.choice(graph.input).type.tensor_type.shape
            sizes = [dim.dim_value for dim in shape.dim]
            change_list(random, sizes, lambda n: number(random, n))
            shape.CopyFrom(helper.make_tensor_type_proto(1, sizes).tensor_type.shape)
        elif how < 0.85:
            _change_attribute(random, node, model.opset_import[0].version)
        elif how < 0.9:
            names = ["", *node.input, *node.output]
            side = random.choice((node.input, node.output))
            change_list(random, side, lambda _, names=names: random.choice(names))
        elif how < 0.95:
            model.opset_import[0].version = random.randrange(9, 28)
        else:
            kind = random.randrange(1, 25)
            for port in graph.input:
                port.type.tensor_type.elem_type = kind
    data = model.SerializeToString()
    return damaged(random, data) if random.random() < 0.1 else data


def changed_array(random, tensor):
    from onnx import numpy_helper

    values = numpy_helper.to_array(tensor).copy()
    if random.random() < 0.4 or not values.size:
        sizes = list(values.shape)
        change_list(random, sizes, lambda _: random.randrange(5))
        return np.resize(values, sizes)
    odd = (np.nan, np.inf, -np.inf, 0.0, -1.0, 1e-40, 1e38, 0.5)
    new = number(random, 1) if values.dtype.kind in "iub" else random.choice(odd)
    with np.errstate(all="ignore"):
        values.flat[random.randrange(values.size)] = np.array(new).astype(values.dtype)
    return values


def _change_attribute(random, node, opset):
    from onnx import AttributeProto, defs

    kinds = defs.get_schema(node.op_type).attributes
    if not kinds:
        return
    name = random.choice(sorted(kinds))
    attribute = next((a for a in node.attribute if a.name == name), None)
    attribute = attribute or node.attribute.add(name=name, type=int(kinds[name].type))
    if attribute.type == AttributeProto.INTS:
        change_list(random, attribute.ints, lambda n: number(random, n))
    attribute.i = number(random, attribute.i)
    attribute.f = random.choice((np.nan, np.inf, 0.0, -1.0, 1e38, 0.3))
    attribute.s = random.choice((attribute.s, b"VALID", b"SAME_LOWER", b"edge", b"wrap", b"\xff"))


def changed_text(random, text, words=()):
    """Numbers and names become others, and lines are dropped, doubled or swapped."""
    for _ in changes(random):
        how, lines = random.random(), text.split("\n")
        if how < 0.15:
            change_list(random, lines, lambda _, lines=lines: random.choice(lines))
            text = "\n".join(lines)
            continue
        is_number = how < 0.6
        pattern = r"(?<![%\d.a-wy-zA-Z_])\d+" if is_number else r"[%A-Za-z_]\w*|\"\w*\"|'\w*'"
        found = list(re.finditer(pattern, text))
        old = random.choice(found)
        if is_number:
            new = str(number(random, int(old[0])))
        else:
            alike = [other[0] for other in found if other[0][0] == old[0][0]]
            new = random.choice(random.choice((alike, alike, words or alike)))
        if is_number and random.random() < 0.4:  # All alike, so that shapes still agree.
            text = re.sub(pattern, lambda n, o=old[0], w=new: w if n[0] == o else n[0], text)
        else:
            text = text[: old.start()] + new + text[old.end() :]
    return text


@cache
def _stablehlo_texts():
    import jax
    from frontends.stablehlo.modules import normal, text
    from jax import lax
    from jax import numpy as jnp

    image, window = normal(2, 3, 6, 7), ((1, 1, 2, 3), (1, 1, 2, 1), "SAME")
    functions = (
        lambda x: lax.conv_general_dilated(x, x[..., :2, :3], (2, 1), [(1, 0), (2, -1)], (1, 2)),
        lambda x: lax.reduce_window(x, -jnp.inf, lax.max, *window),
        lambda x: lax.reduce_window(x, 0.0, lax.add, *window, (1, 1, 2, 1), (1, 1, 1, 2)),
        lambda x: lax.pad(x[0, 1:, ::2, ::-1], 1.0, [(1, 2, 0), (-1, 0, 2), (0, -2, 1)]),
        lambda x: jnp.einsum("abcd,aecd->abe", x, x) + jnp.arange(3),
        lambda x: jax.nn.softmax(jnp.concatenate([x, x], 2).transpose(3, 0, 2, 1).reshape(7, -1)),
        lambda x: x.astype(jnp.int8).reshape(6, 42) @ jnp.ones((42, 5), jnp.int32) % 7,
        lambda x: lax.reduce_precision(x**3, 5, 10).astype(jnp.bfloat16).mean((0, 2)),
    )
    return [text(function, image).decode() for function in functions]


def stablehlo(random):
    words = ("i8", "i1", "ui8", "i64", "f64", "f16", "add", "maximum", "or", "power", "main")
    return changed_text(random, random.choice(_stablehlo_texts()), words).encode()


@cache
def _ir_texts():
    x, w = np.ones((5, 20), np.int8), np.ones((20, 7), np.int8)
    image, places = np.ones((1, 2, 5, 6), np.float32), np.zeros(3, np.int32)

    def layer(x, w):
        return ag.rescale(ag.matmul(x, w, zero_points=(1, 2)), 1 << 30, 35)

    def pooled(image):
        return ag.mean(ag.max_pool2d(ag.conv2d(image, image[..., :2, :2], padding=1), 2), 2)

    def picked(x, places):
        return ag.gather(ag.pad(x[0, ::-2], 1), places) + ag.sum(x.T)

    texts = []
    for source in ((layer, x, w), (pooled, image), (picked, x, places)):
        program = ag.compile(*source, target="cpu:generic")
        texts += [(program.ir(level), "cpu:generic") for level in ("graph", "tile", "engine")]
    for target in ("ascend-a2", "xdna2", "etsoc1"):
        texts.append((ag.compile(layer, x, w, target=target).ir("engine"), target))
    return texts


ODD = ("None", "True", "()", "(0,) * 3", "1.5", "'x'", "float('nan')", "op", "range", "f64", "-1")


def ir(random):
    """The text, and the target that it is for."""
    text, target = random.choice(_ir_texts())
    return changed_text(random, text, ODD), target


def kernel(random):
    head, body = Writer(random.randrange(1000)).source().split("):\n", 1)
    return f"{head}):\n{changed_text(random, body, (*ODD, 'x', 'y', 'x.T', '...', 'y[::-1]'))}"
