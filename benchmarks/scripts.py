"""What the processes of the start-up and memory rows run."""

_PEAK = """
print("peak", int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024)
"""

IMPORTS = "import numpy, ml_dtypes, llvmlite.binding" + _PEAK

BYTECODE = """
import augend.driver.build, augend.driver.models, augend.frontends.onnx
"""

_SET_UP = """
import time
import numpy as np
import augend as ag
a, b = np.ones((512, 512), np.int8), np.ones((512, 512), np.int8)
c = np.empty((512, 512), np.int32)
"""
_CHECK = "\nassert c[0, 0] == c[-1, -1] == {}"

MATMUL = _SET_UP + "ag.matmul(a, b, zero_points=(-2, 3), out=c)" + _CHECK.format(512 * 3 * -2)

KERNEL = f"""{_SET_UP}
from benchmarks.dense_relu import dense_relu
dense_relu(a, b, np.full(512, 4000, np.int32), c, -2, 3)
{_CHECK.format(512 * 3 * -2 + 4000)}
"""

COMPILE = f"""{_SET_UP}
compile, matmul = ag.compile, ag.matmul
start = time.perf_counter()
compile(lambda x, w: matmul(x, w, zero_points=(-2, 3)), a, b)
print("seconds", time.perf_counter() - start)
"""


def _loading(imports: str, load: str, call: str) -> str:
    """The load is timed after the library's own import. The peak is after three runs."""
    return f"""
import os, sys, time
import numpy as np
{imports}
path, inputs, threads = sys.argv[1], dict(np.load(sys.argv[2])), len(os.sched_getaffinity(0))
start = time.perf_counter()
{load}
print("seconds", time.perf_counter() - start)
for _ in range(3):
    {call}
{_PEAK}"""


LOAD = _loading(
    "import augend as ag",
    "model = ag.load(path, shapes={name: x.shape for name, x in inputs.items()})",
    "model(inputs)",
)

LOAD_ANY_SIZE = _loading("import augend as ag", "model = ag.load(path)", "model(inputs)")

ONNX_RUNTIME = _loading(
    "import onnxruntime",
    "options = onnxruntime.SessionOptions()\n"
    "options.intra_op_num_threads = threads\n"
    "model = onnxruntime.InferenceSession(path, options)",
    "model.run(None, inputs)",
)

# It loads sooner from the path than from a model that has been read and given a batch size.
OPENVINO, OPENVINO_CACHED = (
    _loading(
        'sys.modules["openvino.tools"] = None\nimport openvino',
        'model = openvino.Core().compile_model(path, "CPU", dict(PERFORMANCE_HINT="LATENCY", '
        f'INFERENCE_PRECISION_HINT="f32", INFERENCE_NUM_THREADS=threads, {cache}))',
        "pass",
    )
    for cache in ("", 'CACHE_DIR=os.environ["AUGEND_CACHE_DIR"] + "-openvino"')
)

DECODER, LLAMA_CPP = (
    f"""
import sys
from pathlib import Path
path, context, threads, target = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
{load}
session.append(list(range(context - 2)))
session.append([1])
session.append([2])
{_PEAK}"""
    for load in (
        "import augend as ag\n"
        "model = ag.load_decoder(path, context=context, threads=threads, target=target)\n"
        "session = model.session()",
        "from benchmarks.peers.with_llama_cpp import Session\n"
        "session = Session(path, context, threads)",
    )
)

CALL = """
import tracemalloc
import numpy as np
import augend as ag
a, c = np.ones(({size}, {size}), np.int8), np.empty(({size}, {size}), np.int32)
program = ag.compile(lambda a, b: ag.matmul(a, b, zero_points=(-2, 3)), a, a)
program(a, a, out=c)
tracemalloc.start()
program(a, a, out=c)
print("allocated", tracemalloc.get_traced_memory()[1] + program.stats.bytes_copied)
"""

# A first compile takes the cost of imports, which would flatter the ratio. A number is part of
# the code, so with a `step` no two layers share theirs.
CHAIN = """
import time
import numpy as np
import augend as ag
def seconds(count):
    def chain(x):
        for layer in range(count):
            x = ag.maximum(x @ np.ones((64, 64), np.float32) + (1 + layer * {step}), 0)
        return x
    start = time.perf_counter()
    ag.compile(chain, np.ones((16, 64), np.float32))
    return time.perf_counter() - start
seconds(1)
print("seconds", seconds({count}))
"""
