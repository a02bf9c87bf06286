"""Records what users can store with a release, and the names that it gives them.

With that release installed, run this from the repository's root. Its path stays relative, since
pickles hold it:

    python -c "import runpy; runpy.run_path('tests/promises/store.py')['store']('RELEASE')"

The tests beside it hold every later version to the record, so a record is never written again.
"""

import gzip
import inspect
import json
import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx.parser

import augend as ag
from augend.cli.commands import augend as command_line

RELEASES = Path(__file__).parent / "releases"

RNG = np.random.default_rng(0)
X, W = RNG.integers(-128, 128, (5, 37), np.int8), RNG.integers(-128, 128, (37, 19), np.int8)
IMAGE = RNG.standard_normal((1, 6, 6, 4)).astype(np.float32)
FILTERS = RNG.standard_normal((8, 3, 3, 4)).astype(np.float32)

MODEL = """
    <ir_version: 10, opset_import: ["" : 21]>
    shares (float[batch, 2] x) => (float[batch, 3] y) <float[2, 3] w = {1, 2, 3, -4, 5, 6}> {
        scores = MatMul(x, w)
        y = Softmax(scores)
    }
"""


def layer(x):
    return ag.rescale(ag.matmul(x, W, zero_points=(-2, 3)), 2**30, 40, rounding="double")


def network(image):
    """Has every kind of op that a graph can hold."""
    seen = ag.batch_norm(ag.conv2d(image, FILTERS, padding=1, layout="NHWC"), axis=3)
    pooled = ag.avg_pool2d(seen, 2) + ag.max_pool2d(ag.pad(seen, (0, 0, 0, 0)), 2)
    rows = ag.cast(pooled.reshape(9, 8), ag.bf16)
    scores = ag.matmul(ag.pad(rows, 1), ag.pad(rows, 1).T, algorithm="BF16_BF16_F32")
    places = ag.cast(ag.minimum(abs(scores), 3.0), ag.i32)
    return {
        "mean": ag.mean(ag.where(scores > 0, ag.tanh(scores), ag.exp(scores)), axis=1),
        "looked up": ag.gather(np.int16([7, -8, 9, 10]), places) // (places + 1),
        "largest": ag.max(ag.windows(scores, (2, 2)), axis=(2, 3)),
    }


@ag.kernel
def dense(x: ag.Tensor, w: ag.Tensor, y: ag.Out, zx: int):
    for i, j in ag.parallel(ag.tiles(len(x), 4), ag.tiles(w.shape[1], 16)):
        acc = ag.acc((4, 16), ag.i32)
        for p in ag.tiles(len(w), 32):
            acc = ag.mma(acc, x[i, p], w[p, j], zero_points=(zx, 3))
        y[i, j] = ag.drain(acc)


@ag.kernel
def running_totals(x: ag.Tensor, y: ag.Out):
    total = ag.scratch(x.shape[1:], ag.i32)
    for i in range(len(x)):
        if i % 2 == 0:
            total[...] += x[i]
        ag.store(y[i], total[...], atomic=True)


def any_rows(x):
    return ag.concatenate([layer(x), layer(x[1:])])


def own_target(name):
    built_in = ag.compile(lambda x: x + x, X, target=name).target
    return replace(built_in, name=f"own {name}", description="a record that a user has changed")


def programs():
    """Each with its inputs."""
    y, x = np.zeros((5, 19), np.int32), np.float32([[1, 2], [3, -4]])
    model = onnx.parser.parse_model(MODEL).SerializeToString()
    narrow = ag.Precision("matmul", "f16")
    yield "model", ag.load(model, shapes={"x": x.shape}), [x]
    yield "function", ag.compile(layer, X), [X]
    # Not the host's own path, which may have an instruction that adds bf16 products in pairs.
    floats = ag.compile(network, IMAGE, precision=narrow, target="cpu:generic")
    yield "function of floats", floats, [IMAGE]
    yield "kernel", ag.compile(dense, X, ag.const(W), y, -2), [X, y]
    yield "kernel on an NPU", ag.compile(dense, X, ag.const(W), y, -2, target="ascend-a2"), [X, y]
    totals = np.ones(X.shape, np.int32)
    yield "kernel with atomics", ag.compile(running_totals, X, totals), [X, totals]
    rows = ag.Dim("rows", max=40)
    yield "model of any size", ag.load(model), [x]
    yield "model of bounded size", ag.load(model, shapes={"x": (rows, 2)}), [x]
    yield "function of any size", ag.compile(any_rows, ag.Spec((ag.Dim("n"), 37), ag.i8)), [X]
    for name in ("cpu:generic", "ascend-a2", "xdna2", "trn2", "etsoc1"):
        yield f"own {name}", ag.compile(layer, X, target=own_target(name)), [X]


def results(program, inputs):
    copies = [x.copy() for x in inputs]
    try:
        returned = program(*copies)
    except ag.UnsupportedError:
        returned = program.simulate(*copies).outputs
    return returned if isinstance(returned, tuple) else (returned,)


def refusal():
    terms = np.ones((1, 131_072), np.int8)
    try:
        ag.compile(ag.matmul, terms, terms.T, overflow="prove")
    except ag.AccumulatorOverflowError as error:
        return error


def pickles():
    on_npu = ag.compile(layer, X, target="ascend-a2")
    objects = {
        "target": own_target("ascend-a2"),
        "run": on_npu.simulate(X),
        "report": on_npu.report,
        "report of floats": ag.compile(network, IMAGE).report,
        "inputs": on_npu.inputs,
        "options": (ag.Precision("all"), ag.DotAlgorithm.F16_F16_F32, ag.AccPhase.FINAL, ag.bf16),
        "error": refusal(),
        "spec": ag.Spec((ag.Dim("rows", max=40), 37), ag.i8),
    }
    return {
        "programs": {
            name: (pickle.dumps(program), inputs, results(program, inputs))
            for name, program, inputs in programs()
        },
        "objects": {name: pickle.dumps(value) for name, value in objects.items()},
    }


def documents():
    """Reports and manifests, as JSON."""
    found = {}
    for target in ("cpu:generic", "etsoc1"):
        program = ag.compile(lambda x: ag.cast(layer(x), ag.u8), X // 64 + 2, target=target)
        found[f"report for {target}"] = program.report.to_dict()
    found["report of floats"] = ag.compile(ag.matmul, IMAGE[0, 0], FILTERS[0, 0].T).report.to_dict()
    for target in ("cpu:generic", "ascend-a2", "xdna2", "trn2", "etsoc1"):
        with tempfile.TemporaryDirectory() as folder:
            ag.compile(layer, X, target=target).export(folder)
            found[f"manifest for {target}"] = json.loads(Path(folder, "manifest.json").read_text())
    bounded = ag.compile(layer, ag.Spec((ag.Dim("rows", max=40), 37), ag.i8), target="cpu:generic")
    found["report with dimensions"] = bounded.report.to_dict()
    with tempfile.TemporaryDirectory() as folder:
        bounded.export(folder)
        found["manifest with dimensions"] = json.loads(Path(folder, "manifest.json").read_text())
    return json.loads(json.dumps(found))


def interface():
    """The parameters of each public call, and the flags of each command."""
    named = {name: getattr(ag, name) for name in ag.__all__}
    for kind in (ag.Program, ag.Run, ag.Device):
        members = (name for name in vars(kind) if not name.startswith("_"))
        named |= {f"{kind.__name__}.{name}": getattr(kind, name) for name in members}
    calls = {
        name: list(inspect.signature(value).parameters) if inspect.isfunction(value) else []
        for name, value in named.items()
    }
    commands = {
        name: [flag for param in command.params for flag in param.opts + param.secondary_opts]
        for name, command in command_line.commands.items()
    }
    return {"calls": calls, "commands": commands}


def record_fields(value):
    """The fields of each class in a target's record, in the order in which pickles hold them."""
    if isinstance(value, ag.Target):
        names, parts = list(value.__slots__), value.__getstate__()
    else:
        names, parts = getattr(value, "_fields", None), value if isinstance(value, tuple) else ()
    found = {type(value).__name__: list(names)} if names else {}
    for part in parts:
        found |= record_fields(part)
    return found


def record_layout():
    families = ("cpu:generic", "ascend-a2", "xdna2", "trn2", "etsoc1")
    return record_fields(tuple(map(own_target, families)))


def store(release):
    facts = {"interface": interface(), "records": record_layout(), "documents": documents()}
    content = pickle.dumps(pickles() | facts)
    with (RELEASES / f"{release}.pickle.gz").open("xb") as file:
        file.write(gzip.compress(content, mtime=0))
