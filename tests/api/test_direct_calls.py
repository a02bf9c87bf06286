"""A direct call reuses an earlier program only if that still means the same."""

import collections
import dataclasses
import importlib.util
import types
from typing import Annotated

import numpy as np
import pytest
from support import assert_same

import augend as ag
from augend import Out as Result
from augend.api import kernel as kernels


def value_of(kernel, *arguments, **keywords):
    y = np.zeros((), np.int32)
    kernel(y, *arguments, **keywords)
    return int(y)


@ag.kernel
def optional(y: ag.Out, x):
    y[...] = -1 if x is None else x


@ag.kernel
def field(y: ag.Out, settings):
    y[...] = settings.p


def test_axes_and_shapes_given_as_arrays_count_by_value():
    x = np.arange(24, dtype=np.int8).reshape(2, 3, 4)
    for axes in ([1, 0, 2], [2, 0, 1]):
        assert_same(ag.transpose(x, np.array(axes)), x.transpose(axes))
    for shape in ([4, 6], [6, 4], 24):
        assert_same(ag.reshape(x, np.array(shape)), x.reshape(shape))
    assert ag.cast(300, ag.i8, saturate=np.array(True)) == 127
    with pytest.raises(ag.AccumulatorOverflowError):
        ag.cast(300, ag.i8, saturate=np.array(False))


def test_a_float_given_as_an_array_counts_by_all_its_digits():
    x = np.ones((1, 2))
    for eps in (1.0, 1.000000004):
        assert_same(ag.rms_norm(x, eps=np.array(eps)), x / np.sqrt(1 + eps))


def test_a_tensor_given_as_a_shape_may_be_changed_in_place():
    class Tensor:  # Like PyTorch's, it hashes by identity.
        def tolist(self):
            return self.sizes

    x, shape = np.arange(6, dtype=np.int8), Tensor()
    for shape.sizes in ([2, 3], [3, 2]):
        assert_same(ag.reshape(x, shape), x.reshape(shape.sizes))


def test_a_constant_is_not_taken_for_none_or_for_another_constant():
    arguments = None, ag.const(5), ag.const(6), None
    assert [value_of(optional, x) for x in arguments] == [-1, 5, 6, -1]


def test_settings_objects():
    first, second = collections.namedtuple("A", "p q"), collections.namedtuple("B", "q p")
    assert (value_of(field, first(1, 2)), value_of(field, second(1, 2))) == (1, 2)
    unhashable = dataclasses.make_dataclass("C", ["p", "sizes"], frozen=True)
    assert value_of(field, unhashable(3, [])) == 3


def test_changes_that_only_a_helper_or_reflection_sees():
    box, module = [1], types.ModuleType("settings")
    module.value = 10

    def keyword(*, source=box):
        return source[0]

    def default(value=100):
        return value

    def replaced():
        return 1000

    def replacement():
        return 2000

    @ag.kernel
    def by_keyword(y: ag.Out):
        y[...] = keyword()

    @ag.kernel
    def by_getattr(y: ag.Out):
        y[...] = getattr(module, "value", 0)

    @ag.kernel
    def by_function(y: ag.Out):
        y[...] = default() + replaced() + default.extra

    default.extra = 5
    assert [value_of(k) for k in (by_keyword, by_getattr, by_function)] == [1, 10, 1105]
    box[0], module.value, default.extra = 2, 20, 6
    assert [value_of(k) for k in (by_keyword, by_getattr, by_function)] == [2, 20, 1106]
    default.__defaults__ = (200,)
    assert value_of(by_function) == 1206
    replaced.__code__ = replacement.__code__  # As a notebook's autoreload does.
    assert value_of(by_function) == 2206


def test_an_unchanged_kernel_is_captured_once(monkeypatch):
    def helper(value=1, *, more=2):
        return value + more

    @ag.kernel
    def steady(y: ag.Out):
        y[...] = helper()

    assert value_of(steady) == 3
    monkeypatch.setattr(kernels, "captured", None)
    assert value_of(steady) == 3


SOURCE = """import augend as ag

def helper():
    return len("é") + {0}

def make():
    @ag.kernel
    def inner(y: ag.Out):
        y[...] = {0}
    return inner

@ag.kernel
def outer(y: ag.Out):
    for _ in ag.parallel(range(1)):
        y[...] = helper()
"""


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\r\n"), ("utf-8-sig", "\n")])
def test_a_file_that_is_edited_after_it_ran(tmp_path, encoding, newline):
    path = tmp_path / "edited.py"
    path.write_text(SOURCE.format(1), encoding, newline=newline)
    old = imported(path)
    path.write_text(SOURCE.format(100), encoding, newline=newline)
    assert value_of(old.outer) == 2
    with pytest.raises(ag.KernelError, match="load the file again"):
        value_of(old.make())
    new = imported(path)
    assert (value_of(new.outer), value_of(new.make())) == (101, 100)


def test_ways_to_spell_an_output():
    def aliased(y: "Result"):
        y[...] = 1

    def annotated(y: Annotated[ag.Out, "scalar"]):
        y[...] = 1

    def either(y: ag.Out | None, z: "ag.Out | None" = None):
        y[...] = 1

    assert [value_of(ag.kernel(f)) for f in (aliased, annotated, either)] == [1, 1, 1]


def test_wrong_arguments():
    @ag.kernel
    def needs_keyword(y: ag.Out, *, n):
        y[...] = n

    with pytest.raises(ag.InputError, match="'n'"):
        value_of(needs_keyword)
    with pytest.raises(ag.InputError, match="must be a writable array, not list"):
        optional([0, 0], 1)


def test_a_generator_may_drive_a_loop():
    def evens(n):
        yield from range(0, n, 2)

    @ag.kernel
    def total(y: ag.Out):
        for n in evens(7):
            y[...] += n

    assert value_of(total) == 12


def test_a_kernel_is_pickled_by_name():
    assert optional.__reduce__() == "optional"


def test_a_lazily_negated_tensor_is_refused():
    class Negated:
        __dlpack__ = np.ones(2).__dlpack__

        def is_neg(self):
            return True

    with pytest.raises(ag.InputError, match="resolve_neg"):
        ag.maximum(Negated(), 0)
