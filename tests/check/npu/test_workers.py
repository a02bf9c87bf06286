"""Programs for workers, with each flush, eviction, wait and barrier deleted or moved."""

import json
import os
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from check.npu.incoherent import Chip
from check.npu.mutants import mutants, refusal
from check.npu.programs import assert_right, with_fabric
from check.npu.shires import ET, SWAP, ShireSource, chunked, product

import augend as ag
from augend.backends.npu.estimate.clocks import QueueTimes
from augend.backends.npu.passes.legalize_stores import legalize_written
from augend.check.npu import skeleton_of
from augend.check.npu.program import decode
from augend.check.npu.workers import intervals
from augend.check.npu.workers.byte_ranges import ByteRanges, OwnedRanges
from augend.ir.verifier import verify

slow = pytest.mark.slow

SMALL = with_fabric(
    replace(
        ET,
        memories=tuple(
            m._replace(capacity=24 << 10) if m.holds == "vectors" else m for m in ET.memories
        ),
    ),
    cores=2,
    workers=3,
)


def is_well_formed(function):
    """An op may have been moved to before its buffer's `alloc`."""
    try:
        verify(function)
    except ag.KernelError:
        return False
    return True


def judge(function, target, what=""):
    """Whether the checker refuses it, and what goes wrong on an awkward chip."""
    function = legalize_written(function, target)
    refused, fault = refusal(function, target), Chip(function, target).fault()
    assert refused or not fault, (what, fault)
    assert bool(refused) == bool(refusal(function, target, memoize=False)), what
    return refused, fault


def compare_mutants(function, target, most=None):
    assert judge(function, target) == (None, None)
    every, faults = list(mutants(function.body, target)), Counter()
    for n in np.random.default_rng(0).permutation(len(every))[:most]:
        what, mutant = every[n][0], replace(function, body=every[n][1])
        if is_well_formed(mutant):
            refused, fault = judge(mutant, target, what)
            assert fault or not refused, (what, refused)
            faults[fault] += 1
    return faults


@pytest.mark.parametrize("source", [product(48), chunked(3), SWAP])
def test_mutants_of_hand_written_programs(source):
    assert {"dirty", "junk", "race"} <= compare_mutants(source.parse(), ET).keys()


def convolution(dtype, x, w, **options):
    x, w = np.ones(x, dtype), np.ones(w, dtype)
    return ag.compile(lambda x, w: ag.conv2d(x, w, **options), x, w, target=SMALL)


def two_layers():
    def layers(x, w):
        return ag.max_pool2d(ag.conv2d(ag.maximum(ag.conv2d(x, w), 0), w), 2)

    x, w = np.ones((1, 3, 4, 7), np.float32), np.ones((3, 3, 2, 1), np.float32)
    return ag.compile(layers, x, w, target=SMALL)


GENERATED = {
    "spills": lambda: convolution(np.float32, (1, 96, 2, 16), (16, 96, 1, 1)),
    "staged": lambda: convolution(np.float16, (1, 3, 3, 5), (3, 3, 2, 2), padding=1),
    "zero points": lambda: convolution(np.int8, (1, 5, 2, 18), (4, 5, 1, 2), zero_points=(1, 2)),
    "two layers": two_layers,
}


@slow
@pytest.mark.parametrize("name", GENERATED)
def test_mutants_of_generated_programs(name):
    """`AUGEND_MUTANTS=1000` tries all of them."""
    program, most = GENERATED[name](), int(os.environ.get("AUGEND_MUTANTS", 20))
    faults = compare_mutants(ag.parse(program.ir("engine"), program.constants), SMALL, most)
    assert len(faults.keys() - {None}) >= 2


def random_program(rng):
    """Loops that copy pieces of rows between the scratchpads and the DRAM, mostly with care."""
    lines = [
        "for i in minions(1):",
        "    move(g <- x, hart1, through=True)",
        "op.barrier()",
        f"for s in op.parallel(range({rng.integers(1, 4)}), cores=2):",
        "    u = alloc(i32, (256,), L2, 0)",
        "    for i in minions(1):",
        "        move(u <- x, hart1, through=True)",
        "    meet()",
        f"    for k in range({rng.integers(1, 5)}):",
    ]
    for _ in range(rng.integers(1, 3)):
        size, queue = rng.choice([5, 8, 16]), rng.choice(["hart0", "hart1"])
        places = []
        for name in rng.choice(["u", "g"], 2):
            steps = rng.choice([0, 8, 16, 16]), rng.choice([0, 48, 48]), rng.choice([0, 3, 16])
            start = "{} * i + {} * s + {} * (k // 2)".format(*steps) + f" + {rng.choice([0, 64])}"
            places.append(f"{name}[{start} : {start} + {size}]")
        source, target = places
        store = f"move({target} <- {source}, {queue}"
        body = [f"evict({target}, {queue})", store + ")", f"flush({target}, {queue})"]
        body = [
            f"evict({source}, {queue})",
            *(body if rng.random() < 0.6 else [store + ", through=True)"]),
        ]
        lines.append(f"        for i in minions({rng.integers(1, 4)}):")
        lines += [f"            {line}" for line in body if "move" in line or rng.random() < 0.93]
        lines += [f"        if k != {rng.integers(12)}:", "            meet()"]
    return ShireSource("x: in i32(256,), g: result i32(256,)", "\n".join(lines))


@pytest.mark.parametrize("count", [40, pytest.param(120, marks=slow)])
def test_random_programs(count):
    rng, verdicts = np.random.default_rng(count), Counter()
    for _ in range(count):
        source = random_program(rng)
        try:
            refused, fault = judge(source.parse(), ET, source.body)
        except ag.KernelError:
            continue
        verdicts[bool(refused), fault] += 1
        if not refused:
            assert_right(source.parse(), ET)
    assert {(False, None), (True, "race"), (True, "junk")} <= verdicts.keys()


def test_runs_are_sets_of_bytes():
    rng = np.random.default_rng(0)

    def as_set(starts, stops):
        return {n for start, stop in zip(starts, stops, strict=True) for n in range(start, stop)}

    for _ in range(300):
        starts, owners = rng.integers(-20, 60, (2, 4)), rng.integers(0, 2, (2, 4))
        stops = starts + rng.integers(1, 12, (2, 4))
        (a, b), (x, y) = map(ByteRanges.merged, starts, stops), map(as_set, starts, stops)
        lines = [set(range(n, n + 8)) for n in range(-24, 80, 8)]
        for runs, expected in (
            (a | b, x | y),
            (a & b, x & y),
            (a - b, x - y),
            (a.lines(8), set().union(*(line for line in lines if line & x))),
            (a.whole_lines(8), set().union(*(line for line in lines if line <= x))),
        ):
            assert as_set(runs.starts, runs.stops) == expected
            assert (runs.starts[1:] > runs.stops[:-1]).all()
        meet = (starts[0, :, None, None] < stops) & (starts < stops[0, :, None, None])
        clashes, claims = (
            meet & (owners[0, :, None, None] != owners),
            OwnedRanges(starts[0], stops[0], owners[0]),
        )
        side = int(not clashes[:, 0].any())
        pair = claims.conflict_with(starts[1], stops[1], owners[1]) if side else claims.conflict()
        assert clashes[pair[0], side, pair[1]] if pair else not clashes[:, side].any()


def test_repeats_are_compared_once_but_a_late_fault_is_found(monkeypatch):
    source, compared = chunked(chunks=30, shires=200, tiles=100), []
    check = intervals.Intervals._check_conflicts
    monkeypatch.setattr(
        intervals.Intervals, "_check_conflicts", lambda *a: compared.append(check(*a))
    )
    assert refusal(source.parse(), ET) is None
    assert len(compared) < 20
    for label, line, words in (
        ("packed", "if 30 * s + k != 5017:\n    meet()", "race"),
        (
            "evict",
            "if 100 * s + t + k != 20027:\n    evict(spilt[t, 0:2, 0:16], hart0)",
            "eviction",
        ),
    ):
        assert words in refusal(source.edit(**{label: line}).parse(), ET)


def times(source, memoize=True):
    return QueueTimes(skeleton_of(decode(source.parse(), ET), memoize))


def test_loads_take_turns_and_a_fence_waits():
    spans = [(w.queue.spec.name, s, e) for _, _, (w, s, e) in times(product(32)).spans()]
    spans = [span for span in spans if span[0] != "hart1"]
    first = spans[0][1]
    # A load is 16 lines at 4 bytes a cycle. Only the second left one hides behind a multiply.
    assert [(queue, round(start - first), round(end - first)) for queue, start, end in spans] == [
        ("load0", 0, 256),
        ("load1", 256, 512),
        ("multiply", 512, 1041),
        ("load0", 512, 768),
        ("load1", 1041, 1297),
        ("multiply", 1297, 1826),
        ("store", 1826, 2466),
    ]


def test_kinds_are_timed_as_every_iteration_would_be():
    source = chunked(chunks=5, shires=35, tiles=33)
    quick, full = times(source), times(source, memoize=False)
    assert quick.estimate() == pytest.approx(full.estimate())
    assert quick.spent() == full.spent()
    assert len({(core, worker) for core, worker, _ in quick.spans()}) == 1024
    assert max(span.end for *_, span in quick.spans()) == pytest.approx(quick.cycles, abs=1)


def test_the_trace_shows_one_hart_packing_while_the_other_multiplies(tmp_path):
    function = chunked().parse()
    inputs = [np.ones(param.value.shape, np.float32) for param in function.params[:2]]
    ag.compile(function, *inputs, target=ET).simulate(*inputs).save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {
        e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name" and e["pid"] == 1
    }
    packs, loads = (
        [e for e in events if e["ph"] == "X" and e["tid"] == tracks[f"minion 01 {queue}"]]
        for queue in ("hart1", "load0")
    )
    assert [e["name"] for e in packs] == ["copy", "flush"] * 4
    assert packs[2]["ts"] == loads[0]["ts"] > packs[1]["ts"]
