"""Groups a CPU program's steps into layers, times each, and compares it with the core's peak."""

from __future__ import annotations

import timeit
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from time import perf_counter

import numpy as np

from augend.analysis.points import Batch, values_in, visits
from augend.backends.cpu.codegen.emitter import statements
from augend.backends.cpu.peak import peak_loop
from augend.backends.lowered import Lowered
from augend.driver.program import CompiledProgram
from augend.ir import Block, Index, Location, Op, Value
from augend.ir.expressions import tree
from augend.ir.ops import takes_epilogue, terms_of
from augend.ir.rewrite import stored_buffers
from augend.numerics.dtypes import Array
from augend.runtime.scripted import ScriptedExecutable
from augend.targets.record import Target

_FEWEST_RUNS, _MOST_RUNS, _SECONDS = 15, 1000, 0.5
_PEAK_SAMPLES = 30


@dataclass
class Layer:
    location: Location
    work: str = ""
    end: int = 0
    """How many steps have run when it is done."""
    multiplies: Counter[str] = field(default_factory=Counter)
    """The number of multiply-adds, by the instruction that does them."""
    seconds: float = 0
    share_of_peak: float | None = None

    @property
    def operations(self) -> int:
        return 2 * self.multiplies.total()


def time_layers(program: CompiledProgram, inputs: Sequence[Array]) -> list[Layer]:
    """A region that a call runs several times counts as that many runs like its first."""
    runs = list(program.visits(inputs))
    counts, first = Counter(region for region, _ in runs), dict(reversed(runs))
    layers = []
    for region, count in counts.items():
        for layer in _timed(region, first[region], _SECONDS / len(counts)):
            layer.seconds *= count
            layer.multiplies = Counter({name: n * count for name, n in layer.multiplies.items()})
            layers.append(layer)
    return layers


def _timed(program: CompiledProgram, inputs: Sequence[Array], budget: float) -> list[Layer]:
    """Each time is a median taken within whole runs, so the caches are as they are in a call."""
    executable, signature = program.executable, program.signature
    assert not isinstance(executable, ScriptedExecutable)
    sizes = signature.named(signature.solve(signature.shapes_of(inputs))[0])
    program.run(inputs)  # It may outgrow the capacities, and get other steps.
    layers = _layers_of(program.lower(), sizes)
    # The code may be from the cache, and it does not check the step numbers that it is given.
    assert (layers[-1].end if layers else 0) == program.facts["steps"]
    start = perf_counter()
    program.run(inputs)
    runs = min(max(_FEWEST_RUNS, int(budget / (perf_counter() - start))), _MOST_RUNS)
    times = executable.time_steps(inputs, [layer.end for layer in layers], runs)
    used = {name for layer in layers for name in layer.multiplies}
    peaks = {name: _peak(program.target, name) * program.options.thread_limit for name in used}
    for layer, seconds in zip(layers, np.median(times, axis=0).tolist(), strict=True):
        layer.seconds, counts = seconds, layer.multiplies
        if counts and all(peaks[name] for name in counts):
            layer.share_of_peak = sum(2 * n / peaks[name] for name, n in counts.items()) / seconds
    return layers


def _peak(target: Target, instruction: str) -> float:
    """One core's operations per second, or 0 if that is unknown."""
    if not instruction or (loop := peak_loop(target, instruction)) is None:
        return 0
    # The fastest sample counts, since a disturbed one would make our share look larger.
    return loop.operations / min(timeit.repeat(loop, number=1, repeat=_PEAK_SAMPLES))


def _layers_of(lowered: Lowered, sizes: Mapping[str, int]) -> list[Layer]:
    """A layer is a run of steps from one source location that sum into the same buffers."""
    products: dict[Location, set[str]] = defaultdict(set)
    for op in filter(takes_epilogue, lowered.source.body.ops):
        products[op.location].add(_product_text(op))
    once = {"": np.zeros(1, np.int64)}
    once |= {each: np.array([sizes[str(each.dim)]]) for each in lowered.engine.function.dimensions}
    layers, summed = list[Layer](), list[Value]()
    for end, step in enumerate(statements(lowered.engine.function.body.ops), start=1):
        inner = {op.result for op in step.walk() if op.name == "alloc"}
        written = sorted(stored_buffers(step) - inner, key=lambda buffer: str(buffer.type))
        if not layers or step.location != layers[-1].location or (summed and written != summed):
            layers.append(Layer(step.location))
            summed = []
        layer, multiplies = layers[-1], _multiplies(step, once)
        layer.end = end
        layer.multiplies += multiplies
        if multiplies and len(products[layer.location]) == 1:
            (layer.work,) = products[layer.location]
        elif multiplies or not layer.work:
            layer.work = "writes " + ", ".join(str(buffer.type) for buffer in written)
        summed = written if multiplies else summed
    return layers


def _product_text(op: Op) -> str:
    if op.name == "attention":
        return f"attention of {op.operands[0].type} to {op.operands[2].type}"
    if op.name == "block_matmul":
        return f"matmul {op.operands[0].type} by {op.attrs['bits']}-bit{list(op.attrs['shape'])}"
    a, b = (operand.type for operand in op.operands[1:3])
    strides = op.attrs.get("strides", ())
    stride = f" stride {'x'.join(map(str, strides))}" * any(step > 1 for step in strides)
    return f"{'conv' if op.name == 'conv' else 'matmul'} {a} by {b}{stride}"


def _multiplies(step: Op, once: Batch) -> Counter[str]:
    """A step's multiply-adds, through its loops, by the instruction that does them.

    They are not counted if a limit is read from an array.
    """
    stores = (op for op in step.walk() if op.name == "store")
    kinds = "mma", "block_matmul"
    products = {op: [part for part in tree(op.operands[1]) if part.name in kinds] for op in stores}
    counts = Counter[str]()
    if any("binds" in op.attrs for op in step.walk()):
        return counts
    for store, batch in visits(Block((), (step,), ()), once, lambda op: bool(products.get(op))):
        for mma in products[store]:
            terms = terms_of(mma) if mma.name == "mma" else mma.attrs["shape"][0]
            each = Index.of(prod(mma.result.shape) * terms)
            counts[mma.attrs.get("instruction", "")] += int(values_in(each, batch).sum())
    return +counts
