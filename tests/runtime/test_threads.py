import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from runtime.kernels import build, in_child, reverse_add, run, words

from augend.errors import AccumulatorOverflowError
from augend.runtime import background

SIZE = 1000

# Each task counts its visit and notes its worker, and fails the call if that worker is in use.
# It then waits until `gate[0]` tasks have arrived, which they count in `gate[1]`.
VISITS = f"""
declare i32 @sched_yield()
define internal void @task(ptr %frame, i64 %index, i64 %worker) {{
start:
  {words(visits=5, workers=6, in_use=7, gate=8)}
  %flag = getelementptr i64, ptr %in_use, i64 %worker
  %clash = atomicrmw xchg ptr %flag, i64 1 seq_cst
  atomicrmw or ptr %frame, i64 %clash seq_cst
  %visit = getelementptr i64, ptr %visits, i64 %index
  atomicrmw add ptr %visit, i64 1 monotonic
  %note = getelementptr i64, ptr %workers, i64 %index
  store i64 %worker, ptr %note
  %arrivals = getelementptr i64, ptr %gate, i64 1
  atomicrmw add ptr %arrivals, i64 1 seq_cst
  br label %wait
wait:
  %needed = load atomic i64, ptr %gate seq_cst, align 8
  %arrived = load atomic i64, ptr %arrivals seq_cst, align 8
  %open = icmp sge i64 %arrived, %needed
  br i1 %open, label %done, label %give_way
give_way:
  call i32 @sched_yield()
  br label %wait
done:
  store atomic i64 0, ptr %flag seq_cst, align 8
  ret void
}}
define void @augend_run(ptr %frame) {{
  {words(parallel_for=1, sizes=4)}
  %count = load i64, ptr %sizes
  %threads.at = getelementptr i64, ptr %sizes, i64 1
  %threads = load i64, ptr %threads.at
  call void %parallel_for(ptr @task, ptr %frame, i64 %count, i64 %threads)
  ret void
}}"""


@pytest.fixture
def program():
    slots = [(name, "i8", (SIZE,), "out") for name in ("visits", "workers", "in_use")]
    slots = [("sizes", "i8", (2,), "in"), *slots, ("gate", "i8", (2,), "out")]
    return build(VISITS, slots, threads=SIZE)


def arguments(count, threads, together=0):
    return np.array([count, threads]), *np.zeros((3, SIZE), np.int64), np.array([together, 0])


def visit(program, count, threads, together=0):
    """Runs one loop, checks it, and returns the worker of each index."""
    visits, workers, _, _ = run(program, *arguments(count, threads, together))
    assert (visits == (np.arange(SIZE) < count)).all()
    assert workers.max() < threads
    return workers[:count].tolist()


def wait_until(condition):
    for _ in range(60_000):
        if condition():
            return
        time.sleep(0.001)
    raise AssertionError("it never happened")


def other_threads():
    """The /proc status of each thread but this one."""
    paths = [p for p in Path("/proc/self/task").iterdir() if int(p.name) != os.getpid()]
    files = [(path / "status").read_text().splitlines() for path in paths]
    return [dict(line.split(":\t", 1) for line in lines if ":\t" in line) for lines in files]


@pytest.fixture
def held_call(program):
    """A submitted call that holds the pool until the test is over."""
    *rest, gate = arguments(2, 2, together=3)
    future = program.submit((*rest, gate), None)
    wait_until(lambda: gate[1] == 2)
    yield future
    gate[0] = 0
    future.result()


def test_every_index_runs_once_as_loops_change(program):
    random = np.random.default_rng(0)
    for _ in range(3000):
        count = random.choice([0, 1, 2, 3, 7, 64, SIZE])
        visit(program, count, random.integers(1, 7))


def test_each_worker_starts_on_its_own_share(program):
    assert visit(program, 12, 4, together=4)[::3] == [0, 1, 2, 3]


def test_pool_starts_lazily_and_is_bounded(program):
    def check():
        visit(program, SIZE, 1), visit(program, 1, 8)
        assert program.stats().workers == 0
        assert len(set(visit(program, SIZE, SIZE, together=256))) == 256
        assert program.stats().workers == 255

    in_child(check)


def test_idle_workers_sleep_with_signals_blocked_and_wake_again(program):
    def check():
        before = {status["Pid"] for status in other_threads()}
        for _ in range(3):
            visit(program, 8, 8, together=8)
            wait_until(lambda: all(status["State"][0] == "S" for status in other_threads()))
        masks = [int(s["SigBlk"], 16) for s in other_threads() if s["Pid"] not in before]
        assert [mask >> (signal.SIGINT - 1) & 1 for mask in masks] == [1] * 7
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])

    in_child(check)


def test_one_core_is_enough(program):
    def check():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        for _ in range(20):
            visit(program, 64, 4, together=4)

    in_child(check)


def test_busy_pool_leaves_the_caller_to_itself(program, held_call):
    assert set(visit(program, SIZE, 4)) == {0}
    assert not held_call.done()


def test_fork_in_the_middle_of_a_call(program, held_call):
    def check():
        visit(program, SIZE, 3, together=3)
        program.submit(arguments(SIZE, 3, together=3), None).result()

    in_child(check)


def test_python_threads_share_the_pool(program):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda i: visit(program, i, 2 + i % 3), range(SIZE)))


def test_submit_gives_results_and_errors_on_few_threads():
    program, ones = reverse_add(), np.ones((2, 3), np.int32)
    futures = [
        program.submit((ones * i, ones.astype("i4" if i % 2 else "i1")), None) for i in range(200)
    ]
    assert [future.result()[0, 0] for future in futures] == list(range(1, 201))
    failed = program.submit((ones, ones * (2**31 - 1)), None)
    assert isinstance(failed.exception(), AccumulatorOverflowError)
    assert program.stats()[:3] == (201, 503, 100)
    names = [thread.name for thread in threading.enumerate()]
    assert 1 <= names.count("augend-submit") <= background.MAX_THREADS


def test_submitted_work_is_finished_at_exit(tmp_path):
    script = """if True:
        import sys
        import numpy as np
        from runtime.kernels import reverse_add
        program, ones = reverse_add((100_000,), threads=2), np.ones(100_000, np.int32)
        assert "concurrent.futures" not in sys.modules
        for row in np.memmap(sys.argv[1], np.int32, "w+", shape=(20, 100_000)):
            program.submit((ones, ones), row)
    """
    command = [sys.executable, "-c", script, tmp_path / "rows"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (np.fromfile(tmp_path / "rows", np.int32) == 2).all()
