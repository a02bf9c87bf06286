"""Small hand-written programs in the runtime's ABI, and helpers to run them."""

import os
import signal
import traceback
import warnings
from functools import cache

import numpy as np

from augend.ir.failures import Failure
from augend.runtime import llvm
from augend.runtime.entry import Image, set_up
from augend.runtime.executable import Executable
from augend.runtime.plan import Plan, Slot

NOTHING = "define void @augend_run(ptr %frame) { ret void }"
ONE_SETUP_STEP = "@augend_setup_steps = constant [2 x ptr] [ptr @set_up, ptr null]\n"


def words(**places):
    """IR that loads the named pointers from their places in %frame."""
    return "\n".join(
        f"%{name}.at = getelementptr ptr, ptr %frame, i64 {place}\n"
        f"%{name} = load ptr, ptr %{name}.at"
        for name, place in places.items()
    )


@cache
def compiled(text):
    return llvm.compile_object(text, llvm.baseline_machine())


def build(text, slots, *, constants=(), **fields):
    slots = tuple(Slot(name, np.dtype(dtype), shape, role) for name, dtype, shape, role in slots)
    plan = Plan(slots, 0, 0, 1, True, (Failure(True, "the sum overflowed"),))._replace(**fields)
    chains = [[0]] * (ONE_SETUP_STEP in text)
    set_up(compiled(text), plan, constants, [[]] * (1 + len(chains)), chains)
    return Executable(Image(compiled(text), constants), plan)


def run(executable, *inputs, out=None):
    result = executable.entry(inputs, out)
    return result if result is not None else executable.call(inputs, out)


def reverse_add(shape=(2, 3), role="result", count=None, **fields):
    """c.flat[i] = a.flat[-1 - i] + b.flat[i] in int32 for i < count; wrong if c aliases a."""
    size = int(np.prod(shape))
    text = f"""
    define void @augend_run(ptr %frame) {{
    start:
      {words(a=4, b=5, c=6)}
      br label %loop
    loop:
      %i = phi i64 [0, %start], [%next, %store]
      %more = icmp slt i64 %i, {size if count is None else count}
      br i1 %more, label %add, label %done
    add:
      %mirror = sub i64 {size - 1}, %i
      %x.at = getelementptr i32, ptr %a, i64 %mirror
      %x = load i32, ptr %x.at
      %y.at = getelementptr i32, ptr %b, i64 %i
      %y = load i32, ptr %y.at
      %pair = call {{i32, i1}} @llvm.sadd.with.overflow.i32(i32 %x, i32 %y)
      %overflowed = extractvalue {{i32, i1}} %pair, 1
      br i1 %overflowed, label %fail, label %store
    store:
      %sum = extractvalue {{i32, i1}} %pair, 0
      %sum.at = getelementptr i32, ptr %c, i64 %i
      store i32 %sum, ptr %sum.at
      %next = add i64 %i, 1
      br label %loop
    fail:
      store i64 1, ptr %frame
      ret void
    done:
      ret void
    }}"""
    slots = [("a", "i4", shape, "in"), ("b", "i4", shape, "in"), ("c", "i4", shape, role)]
    return build(text, slots, **fields)


def copier(dtype, shape=(), via_scratch=False):
    """y = x."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    route = ["x", "scratch", "y"] if via_scratch else ["x", "y"]
    copies = "\n".join(
        f"call void @llvm.memcpy.p0.p0.i64(ptr %{route[i + 1]}, ptr %{source}, i64 {size}, i1 0)"
        for i, source in enumerate(route[:-1])
    )
    text = f"""
    define void @augend_run(ptr %frame) {{
      {words(scratch=2, x=4, y=5)}
      {copies}
      ret void
    }}"""
    slots = [("x", dtype, shape, "in"), ("y", dtype, shape, "result")]
    return build(text, slots, scratch_bytes=size * via_scratch)


def in_child(function):
    """Asserts that `function` returns in a forked child."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads is the point.
        pid = os.fork()
    if pid == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
