"""Calls a program that is a script of regions, by the rules of any other call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from augend.errors import CapacityError, UnsupportedError
from augend.host.float_modes import in_default_modes
from augend.numerics.dtypes import Array
from augend.runtime import binding, memory
from augend.runtime.dimensions import Signature
from augend.runtime.dynamic import DynamicExecutable
from augend.runtime.entry import Counts
from augend.runtime.executable import Executable, Result, Stats
from augend.runtime.plan import Slot
from augend.runtime.script import Linker, Script, Sizes

if TYPE_CHECKING:
    from concurrent.futures import Future

_MOST_SHAPES = 256
_SHARE = 2
"""A region may take this part of the memory, since its sizes can come from a model's own values."""

_converted = in_default_modes(np.array)


def _check_room(size: int) -> None:
    if memory.is_too_much(size * _SHARE):
        raise CapacityError(
            f"a part of the model needs {size:,} bytes for the sizes that it has computed, over "
            f"the limit of 1/{_SHARE} of this machine's memory; check the values passed"
        )


def _kinds(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([(type(x), x.dtype, x.shape, x.flags.c_contiguous) for x in arrays])


class ScriptedExecutable:
    """Has the methods of an `Executable`. The `signature` has only the inputs."""

    def __init__(
        self,
        signature: Signature,
        slots: Sequence[Slot],
        script: Script,
        regions: Sequence[Executable | DynamicExecutable],
        seed: int | None,
    ) -> None:
        self._signature, self._slots, self._regions = signature, slots, regions
        self._run = Linker([(each.entry, each.call) for each in regions], seed).link(script)
        self._sizes: dict[tuple[Any, ...], Sizes] = {}
        """The dimensions, for each kind of arguments that can be used as they are."""
        self._counts, self._calls = Counts(), 0
        for region in regions:
            if isinstance(region, DynamicExecutable):
                region.check_room = _check_room

    def entry(self, inputs: tuple[Any, ...], out: object) -> Result | None:
        try:
            sizes = self._sizes[_kinds(inputs)]
        except (AttributeError, KeyError, TypeError):
            return None
        return self._results(sizes, inputs, ()) if out is None else None

    def __call__(self, *inputs: object, out: object = None) -> Result:
        result = self.entry(inputs, out)
        return self.call(inputs, out) if result is None else result

    def call(self, inputs: tuple[object, ...], out: object) -> Result:
        return self._copying(*self.checked(inputs, out))

    def submit(self, inputs: tuple[object, ...], out: object) -> Future[Result]:
        from augend.runtime.background import submit

        objects = binding.arrange(self._slots, inputs, out)
        self.checked(inputs, out)
        # The caller may change an array's shape meanwhile, so they are checked again.
        split = len(self._signature.slots)
        return submit(self.call, objects[:split], objects[split:] or None)

    def checked(
        self, inputs: Sequence[object], out: object
    ) -> tuple[Sizes, list[Array], Sequence[object]]:
        """The dimensions, the inputs as arrays, and what is given for the outputs."""
        objects, signature = binding.arrange(self._slots, inputs, out), self._signature
        values, slots = signature.solve(signature.shapes_of(objects))
        return dict(values), binding.check(slots, objects), objects[len(slots) :]

    def time_steps(self, *_: object) -> Array:
        raise UnsupportedError("the steps of a model that has regions are timed region by region")

    def stats(self) -> Stats:
        own, copied = [region.stats() for region in self._regions], self._counts.copied_bindings
        return Stats(
            calls=self._calls,
            direct_bindings=self._calls * len(self._slots) - copied,
            copied_bindings=copied,
            bytes_copied=self._counts.bytes_copied,
            workers=max((each.workers for each in own), default=0),
            retained_scratch_bytes=sum(each.retained_scratch_bytes for each in own),
            packed_bytes=sum(each.packed_bytes for each in own),
            compiles=sum(each.compiles for each in own),
        )

    def _copying(self, sizes: Sizes, arrays: list[Array], outputs: Sequence[object]) -> Result:
        """An input that cannot be used in place is copied once, and not by each region."""
        for place, (array, slot) in enumerate(zip(arrays, self._slots, strict=False)):
            if not (array.flags.c_contiguous and array.flags.aligned and array.dtype == slot.dtype):
                arrays[place] = self._counted(_converted(array, slot.dtype, order="C"))
        if len(self._sizes) >= _MOST_SHAPES:
            self._sizes = {}
        self._sizes[_kinds(arrays)] = sizes
        return self._results(sizes, arrays, outputs)

    def _counted(self, copy: Array) -> Array:
        size = copy.nbytes
        self._counts.copied_bindings += 1
        self._counts.bytes_copied += size
        return copy

    def _results(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[object]) -> Result:
        self._calls += 1
        results, seen = list(self._run(sizes.copy(), *inputs)), set(map(id, inputs))
        for place, result in enumerate(results):
            if id(result) in seen:  # It has only been passed on, and must be the caller's own.
                results[place] = result.copy()
            seen.add(id(result))
        if outputs:
            pairs = zip(self._slots[len(inputs) :], results, strict=True)
            views = binding.check([slot._replace(shape=x.shape) for slot, x in pairs], outputs)
            for place, (view, given) in enumerate(zip(views, outputs, strict=True)):
                np.copyto(view, self._counted(results[place]))
                results[place] = given if isinstance(given, np.ndarray) else view
        return results[0] if len(results) == 1 else tuple(results)
