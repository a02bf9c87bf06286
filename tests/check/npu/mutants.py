"""Deletes or moves each op that orders queues or keeps caches, and compares the verdicts."""

from collections import Counter
from dataclasses import replace

import numpy as np
from check.npu.interleaving import Model, slowest_schedules
from check.npu.programs import inputs_for, simulate

from augend.backends.npu.passes.legalize_stores import legalize_written
from augend.check.npu import skeleton_of, verify_protocol
from augend.check.npu.program import decode
from augend.errors import ProtocolError
from augend.interp import interpret
from augend.ir.phases import AccPhase, StorePhase


def _places(op, rest, place, target):
    """Past the op before and the op after on the same queue, or on any of a worker's, and either
    end of the block."""
    queue = None if target.fabric.has_workers else op.attrs.get("lane")
    alike = [
        n
        for n, other in enumerate(rest)
        if any(queue in (None, o.attrs.get("lane", queue)) and not o.results for o in other.walk())
    ]
    before = max((n for n in alike if n < place), default=0)
    after = min((n + 1 for n in alike if n >= place), default=len(rest))
    return sorted({0, before, after, len(rest)} - {place})


def _other_phases(op, target):
    drain = op.operands[1].made_by("drain")
    if not any(memory.flag_bytes for memory in target.memories):
        phases = ()
    elif drain and drain.operands[0].made_by("mma"):
        phases = AccPhase
    else:
        queues = [r.lane for r in target.fabric.routes if target.memory(r.source).flag_bytes]
        phases = StorePhase if op.attrs["lane"] in queues else ()
    return [phase for phase in phases if (phase or None) is not (op.attrs.get("phase") or None)]


def mutants(block, target):
    """Pairs of a description and a block that differs in one way."""
    for place, op in enumerate(block.ops):
        rest = block.ops[:place] + block.ops[place + 1 :]

        def put(new, at=place, rest=rest):
            return block._replace(ops=(*rest[:at], new, *rest[at:]))

        what = f"{op.name} {dict(op.attrs)} at {op.location}"
        if op.name in ("signal", "wait", "fence", "barrier", "flush", "evict"):
            yield f"without {what}", block._replace(ops=rest)
            for at in _places(op, rest, place, target):
                yield f"{what} moved from {place} to {at}", put(op, at)
        elif op.name == "store":
            for phase in _other_phases(op, target):
                yield f"{what} as {phase}", put(replace(op, attrs={**op.attrs, "phase": phase}))
        for n, inner in enumerate(op.blocks):
            for what, changed in mutants(inner, target):
                yield what, put(replace(op, blocks=(*op.blocks[:n], changed, *op.blocks[n + 1 :])))


def refusal(function, target, memoize=True):
    try:
        verify_protocol(skeleton_of(decode(legalize_written(function, target), target), memoize))
    except ProtocolError as error:
        return str(error)
    return None


def compare_mutants(function, target, times=1, most=None, explore=None):
    """Counts the model's verdicts. With `times`, each mutant has that many random changes."""
    function = legalize_written(function, target)
    rng, inputs = np.random.default_rng(0), inputs_for(function)
    expected, verdicts = interpret(function, *inputs), Counter()
    assert refusal(function, target) is Model(function, target).fault(explore) is None
    every = list(mutants(function.body, target))
    for n in rng.permutation(len(every))[:most]:
        what, body = every[n]
        for _ in range(times - 1):
            more = list(mutants(body, target))
            also, body = more[rng.integers(len(more))]
            what += f", and {also}"
        mutant = replace(function, body=body)
        model, refused = Model(mutant, target), refusal(mutant, target)
        fault = model.fault(explore)
        assert bool(fault) == bool(refused), (what, fault, refused)
        assert explore or bool(fault) == bool(model.fault(slowest_schedules)), what
        verdicts[fault] += 1
        if not fault:
            for actual, right in zip(simulate(mutant, inputs, target), expected, strict=True):
                np.testing.assert_array_equal(actual, right, err_msg=what)
    return verdicts
