"""What importers build on: the capture of a model, its tensors, and the checks on its nodes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from math import prod
from typing import Any, TypeVar

import numpy as np

from augend.errors import InputError, UnsupportedError
from augend.frontends.limits import MAX_LIST_LENGTH, MAX_NESTING, TOO_DEEP
from augend.frontends.names import quoted, shortened
from augend.frontends.regions import Cut, Regions, numbered, split
from augend.frontends.shapes import shown
from augend.frontends.size_arithmetic import MOST_SIZES, Ratio, SizeFolder
from augend.graph.folding import Folder
from augend.host.forks import cached_property
from augend.ir import Builder, Function, Index, Location, Shape, Type, Value
from augend.ir.requirements import Update, agree, at_most, later_size
from augend.ir.sizes import dimensions_of, is_dynamic, least, most
from augend.lang.arithmetic import cast, require, widened
from augend.lang.arranging import concatenate
from augend.lang.capture import finish_graph
from augend.lang.trace import Trace, current
from augend.lang.values import Symbolic, Tensor, Tile
from augend.numerics.dtypes import Array, DType, as_dtype, boolean, i64
from augend.runtime.dimensions import listed
from augend.runtime.script import Script
from augend.wording import printable

Node = TypeVar("Node", bound="CheckedNode")
T = TypeVar("T")

_MOST_GUESSES = 4
_NODES_PER_BODY = 50
"""Tracing a body by itself takes about as long as this many nodes."""
_CHECK_VALUES = "check the sizes and the values passed"


class Import(Trace):
    """The capture of a model or of a body. Its folder computes the values that decide shapes.

    What a graph cannot do is among its `cuts`, from which `regions.py` makes a script.
    """

    def __init__(
        self,
        name: str,
        stored_elements: int,
        must_fix: bool = False,
        guesses: dict[object, int] | None = None,
    ) -> None:
        super().__init__(Builder(name, "graph"))
        self.folder = Folder(self.builder, stored_elements)
        self.size_folder = SizeFolder(self.folder)
        self.must_fix, self.guesses = must_fix, {} if guesses is None else guesses
        self.cuts: list[Cut] = []
        self.cuts_for_sizes = 0
        """How many of them are there because a rule could not follow a size."""
        self.where = ""
        self.scope: Hashable = None
        """The inlined branches, iterations and calls around the current node."""
        self.site: Hashable = None
        """The current node in its scope, which is the same when the capture starts again."""
        self._turns = Counter[str]()
        self._stored, self._spent, self._depth = stored_elements, Counter[str](), 0

    def nested(self, guesses: dict[object, int], has_sizes: bool) -> Import:
        if self._depth == MAX_NESTING:
            raise UnsupportedError(f"{self.where}: {TOO_DEEP}")
        self.spend(_NODES_PER_BODY)
        inner = Import(self.builder.name, self._stored, self.must_fix, guesses)
        inner._spent, inner._depth, inner.has_sizes = self._spent, self._depth + 1, has_sizes
        return inner

    def spend(self, nodes: int) -> None:
        """A body is translated several times, so nested ones could take for ever."""
        self._spent["nodes"] += nodes + 1
        if self._spent["nodes"] > MAX_LIST_LENGTH:
            raise UnsupportedError(
                f"{self.where}: its branches and loops are over the limit of the work that an "
                "import may take; nest them less deeply"
            )

    @cached_property
    def has_sizes(self) -> bool:
        """Ask only once the inputs are declared."""
        return is_dynamic(*(n for param in self.builder.params for n in param.value.shape))

    def at(self, label: str, node: Hashable = None) -> None:
        """What follows, and its errors, belong to this part of the model."""
        self.pinned = self.builder.location = Location(node=label)
        self.where, self.site, self._turns = label, (self.scope, node), Counter()

    @contextmanager
    def inside(self, part: Hashable) -> Iterator[None]:
        """For a body that the current node inlines."""
        before = self.scope, self.site, self.where, self.pinned, self._turns
        self.scope = self.site, part
        try:
            yield
        finally:
            self.scope, self.site, self.where, self.pinned, self._turns = before

    def turn(self, what: str) -> Hashable:
        """Tells apart the times that the current node asks for the same thing."""
        self._turns[what] += 1
        return what, self._turns[what]

    def new_size(self, key: Hashable, high: int | None = None) -> tuple[str, int]:
        """The name of a dimension that a step must `bind`, and its size."""
        self.has_sizes = True
        stem = re.split(r"[^a-z]", self.where.lower())[0][:20] or "size"
        return later_size((self.site, key), stem, high)

    def cut(
        self, kind: str, reads: Sequence[Value | None], writes: Sequence[Value], **data: Any
    ) -> None:
        self.cuts.append(Cut(kind, self.where, reads, writes, data))

    def bind(
        self,
        value: Value | None,
        axis: int | None,
        name: str,
        size: int,
        what: str,
        advice: str = _CHECK_VALUES,
    ) -> None:
        """Gives dimension `name` one number, or an array's size, which must be equal to `size`.
        Without a `value`, it has its number already."""
        own, whole = [x for x in dimensions_of([size]) if str(x) == name], Index.of(size)
        low, high = (own[0].low, own[0].high) if own else (whole, whole)
        limits = {"low": str(low), "high": str(high), "size": str(whole), "name": name}
        symbol = name if own else ""
        self.cut("bind", [value], (), axis=axis, symbol=symbol, what=what, advice=advice, **limits)

    def number(self, text: str, dtype: DType) -> Value:
        """An array that the script itself works out from the dimensions."""
        buffer = Value(Type("buffer", dtype, ()))
        self.cut("number", (), [buffer], text=text, dtype=dtype.name)
        return buffer

    def read(self, x: Operand) -> Value:
        """What a step reads for a tensor. A few sizes need no region."""
        sizes = x.sizes if x.ndim < 2 and _may_hold_sizes(x) else None
        if sizes is None or not all(x.dtype.holds(least(n), most(n)) for n in sizes):
            value: Value = x.array.read()
            return value
        texts = [str(Index.of(n)) for n in sizes]
        return self.number(listed(texts) if x.ndim else texts[0], x.dtype)

    def script(self, inputs: Sequence[Value], outputs: Sequence[Value | None]) -> Script:
        return split(self, self.folder, inputs, self.cuts, outputs)

    def finish(self, outputs: Iterable[tuple[str, Operand]]) -> Function:
        """A graph may give one tensor more than once."""
        self.at("the graph's outputs")
        results = {self.builder.unique(name, "output"): x.array for name, x in outputs}
        return finish_graph(self, results)

    def finish_regions(self, outputs: Sequence[tuple[str, Operand]]) -> Regions:
        """For a model that has cuts."""
        builder, graphs = self.builder, list[Function]()
        reason = next(cut.where for cut in self.cuts)
        is_for_sizes = self.cuts_for_sizes >= len(self.cuts)
        self.at("the graph's outputs")
        inputs = [param for param in builder.params if param.role == "in"]
        script = self.script([p.value for p in inputs], [self.read(x) for _, x in outputs])
        outline = Builder(builder.name, "graph")
        outline.params = inputs
        for name, x in outputs:
            outline.param(name, "result", x.dtype, x.shape)
        return Regions(outline.finish(), graphs, numbered(script, graphs), reason, is_for_sizes)


def guessing(attempt: Callable[[dict[object, int]], T]) -> T:
    """Calls `attempt` until it suits the branches that it has guessed, and notes by their sites."""
    guesses, errors = dict[object, int](), list[InputError]()
    while True:
        try:
            return attempt(guesses)
        except InputError as error:
            errors.append(error)
        untried = [site for site, branch in guesses.items() if branch]
        if not untried or len(errors) > _MOST_GUESSES:
            raise errors[0]
        guesses[untried[-1]] = 0


def importing() -> Import:
    trace = current()
    assert isinstance(trace, Import)
    return trace


def folder() -> Folder:
    return importing().folder


def filled(value: float, dtype: DType, shape: Shape = ()) -> Tile:
    return Tile(current().builder.const(value, dtype, shape))


def elements_in(raw: memoryview, dtype: DType) -> Array:
    """The values in a file's bytes. Any byte but zero is true."""
    stored = np.uint8 if dtype is boolean else dtype.numpy
    return np.frombuffer(raw, stored).astype(dtype.numpy, copy=False)


def as_declared(result: Symbolic, dtype: DType) -> Symbolic:
    """A node's float is rounded here, once. An integer that does not fit is an error."""
    return result if result.dtype is dtype else cast(result, dtype)


class Operand:
    """A tensor of the graph being built, or a constant, which is declared when it is first used."""

    def __init__(self, content: Symbolic | Array, name: str = "constant") -> None:
        self.shape, self.dtype, self.name = content.shape, as_dtype(content.dtype), name
        self.ndim, self.size = len(self.shape), prod(self.shape)
        self._content = (
            content
            if self.size or is_dynamic(*self.shape)
            else np.zeros(self.shape, self.dtype.numpy)
        )

    @property
    def stored(self) -> Array | None:
        """The elements, if no op has made them."""
        return None if isinstance(self._content, Symbolic) else self._content

    @cached_property
    def values(self) -> Array | None:
        """The elements, or None if they are not known at load."""
        content = self._content
        return folder().values(content.read()) if isinstance(content, Symbolic) else content

    @property
    def is_constant(self) -> bool:
        content = self._content
        return not isinstance(content, Symbolic) or folder().is_constant(content.read())

    @cached_property
    def sizes(self) -> list[int] | None:
        """The integers in order, if they follow from constants and run-time sizes alone."""
        if self.values is not None:
            return [int(n) for n in self.values.flat]
        found = importing().size_folder.sizes(self.array.read())
        return None if found is None else list(found.flat)

    @property
    def ratio(self) -> Ratio | None:
        """Its one number, if that follows exactly from constants and run-time sizes."""
        found = importing().size_folder.sizes(self.array.read())
        ratio = None if found is None else Ratio.of(found.item())
        return ratio if ratio and ratio.is_exact else None

    @cached_property
    def array(self) -> Any:
        content = self._content
        if isinstance(content, Symbolic):
            return content
        if self.size in (0, 1):
            return filled(content.item() if self.size else 0, self.dtype, self.shape)
        return Tensor(current().builder.constant(printable(self.name), content))

    @property
    def wide(self) -> Any:
        """A float's array in at least f32."""
        return widened(self.array)

    @property
    def parameter(self) -> Any:
        """The form in which the language checks a constant now, and not as the program runs."""
        return self.array if self.values is None else self.values

    def sliced(self, key: Any) -> Operand:
        """A slice of a stored constant is a constant of its own, so the rest is not kept."""
        part = (self.array if _has_sizes(key) else self._content)[key]
        return Operand(part if isinstance(part, Symbolic) else np.asarray(part), self.name)

    def transposed(self, order: Sequence[int]) -> Operand:
        return Operand(self.array.transpose(tuple(order)))

    def reshaped(self, shape: Sequence[int]) -> Operand:
        return Operand(self.array.reshape(tuple(shape)))

    def tiled(self, counts: Sequence[int]) -> Operand:
        pairs = list(zip(counts, self.shape, strict=True))
        copies = self.array[(None, slice(None)) * self.ndim].broadcast(tuple(chain(*pairs)))
        return Operand(copies.reshape([count * size for count, size in pairs]))


class _Sizes(Operand):
    """Most such tensors only ever give a shape, so their ops are emitted on first use."""

    values, stored, is_constant = None, None, False

    def __init__(self, sizes: list[int], shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype, self.name = shape, dtype, "sizes"
        self.ndim, self.size, self.sizes = len(shape), len(sizes), sizes

    @cached_property
    def _content(self) -> Any:
        return concatenate([cast(n, self.dtype)[None] for n in self.sizes or ()]).reshape(
            self.shape
        )

    def _arranged(self, arrange: Callable[[Array], Any]) -> Operand:
        sizes = np.asarray(arrange(np.array(self.sizes, object).reshape(self.shape)), object)
        return of_sizes(list(sizes.flat), sizes.shape, self.dtype)

    def sliced(self, key: Any) -> Operand:
        return super().sliced(key) if _has_sizes(key) else self._arranged(lambda x: x[key])

    def reshaped(self, shape: Sequence[int]) -> Operand:
        is_plain = not is_dynamic(*shape) and prod(shape) == self.size
        return self._arranged(lambda x: x.reshape(shape)) if is_plain else super().reshaped(shape)


def _has_sizes(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    limits = (n for part in parts if isinstance(part, slice) for n in (part.start, part.stop))
    return is_dynamic(*parts, *limits)


def of_sizes(sizes: Sequence[int], shape: Shape, dtype: DType) -> Operand:
    """A tensor of integers, of which some may be known only at run time."""
    if not is_dynamic(*sizes):
        return Operand(np.array(sizes, dtype.numpy).reshape(shape))
    return _Sizes(list(sizes), tuple(shape), dtype)


def _may_hold_sizes(x: Operand) -> bool:
    return not x.dtype.is_float and not is_dynamic(x.size) and x.size <= MOST_SIZES


def sizes_in(x: Operand) -> list[int] | None:
    """Its elements, if they follow from sizes of which some are known only at run time."""
    return x.sizes if _may_hold_sizes(x) and importing().has_sizes and x.values is None else None


def settled(x: Operand) -> Operand:
    """What is picked from a shape may be a constant, which it must be to fold as it would then."""
    if (sizes := sizes_in(x)) is None:
        return x
    fits = all(is_dynamic(n) or x.dtype.holds(n, n) for n in sizes)
    return of_sizes(sizes, x.shape, x.dtype) if fits else x


def drafted(x: Operand, update: Update) -> Operand:
    """A stand-in with updated sizes, from which a draft of the graph can learn more about them."""
    if not is_dynamic(*x.shape) and x.is_constant:
        return x
    if (sizes := sizes_in(x)) is not None:
        return of_sizes(list(map(update, sizes)), x.shape, x.dtype)
    shape = tuple(map(update, x.shape))
    return Operand(Tensor(current().builder.param("draft", "in", x.dtype, shape)))


def elements(x: Operand) -> list[Any]:
    """A short list of integers: each a size if it can be followed, or else a computed i64."""
    if x.sizes is not None:
        return list(x.sizes)
    found, flat = importing().size_folder.some_sizes(x.array.read()), x.array.reshape(-1)
    sizes = [None] * x.size if found is None else found.flat
    return [cast(flat[place], i64) if n is None else n for place, n in enumerate(sizes)]


def _as_operand(number: Operand | Symbolic | int) -> Operand:
    if isinstance(number, Symbolic):
        return Operand(number)
    return number if isinstance(number, Operand) else of_sizes([number], (), i64)


def bound_size(count: Operand | Symbolic | int, high: int | None, what: str) -> int:
    """One integer as a size from 0 to `high`. If it comes from data, it is a new dimension, which
    is read and checked between two regions."""
    trace, x = importing(), _as_operand(count)
    key = trace.turn(what)
    if x.sizes is not None:
        (size,) = x.sizes
        if at_most(0, size) and (high is None or at_most(size, high)):
            return size
        if not is_dynamic(size, high):
            wanted = "at least 0" if high is None else f"from 0 to {high}"
            raise InputError(f"{trace.where}: {what} is {size}, not {wanted}; {_CHECK_VALUES}")
    name, size = trace.new_size(key, high)
    trace.bind(trace.read(x), None, name, size, what)
    return size


def check_size(
    count: Operand | Symbolic | int, size: int, what: str, advice: str = _CHECK_VALUES
) -> None:
    """One integer must be equal to a size. Unless that is known now, each call checks it."""
    trace, x = importing(), _as_operand(count)
    if x.sizes is not None and not is_dynamic(*x.sizes, size) and x.sizes != [size]:
        raise InputError(f"{trace.where}: {what} is {x.sizes[0]}, not {size}; {advice}")
    if x.sizes != [size]:
        trace.bind(trace.read(x), None, "", size, what, advice)


def random_key(seed: float | None) -> Symbolic:
    """Two words of 32 bits in i64, new each time that the node runs. They repeat from one load to
    the next if the node or the program has a seed."""
    buffer = Value(Type("buffer", i64, (2,)))
    importing().cut("key", (), [buffer], seed=seed)
    return Tile(require(Tensor(buffer).read(), 0, (1 << 32) - 1, "a word of a random key"))


class CheckedNode:
    """The checks and rules that the nodes of ONNX and TOSA share."""

    def error(self, problem: str) -> InputError:
        """An error that names the node, and says what to do."""
        raise NotImplementedError

    def need(self, condition: object, problem: str) -> None:
        if not condition:
            raise self.error(problem)

    def need_shape(self, x: Operand, shape: Shape, what: str) -> None:
        if x.ndim != len(shape) or not all(map(agree, x.shape, shape)):
            raise self.error(f"{what} has shape {shown(x.shape)}, not {shown(shape)}")

    def counted(self, name: str, values: Sequence[int], count: int, least: int | None) -> Shape:
        """Checks a list with a number or two for each axis."""
        self.need(len(values) == count, f"{name} has {len(values)} values, not {count}")
        if least is not None and not all(at_most(least, n) for n in values):
            raise self.error(f"{name} is {list(values)}, but each must be at least {least}")
        return tuple(values)

    def transposed(self, x: Operand, order: Sequence[int], name: str) -> Operand:
        if sorted(order) != list(range(x.ndim)):
            given = f"{name} {shortened(str(list(order)))}"
            raise self.error(f"{given} is not an order of the axes of shape {shown(x.shape)}")
        return x.transposed(order)

    def concatenated(self, parts: Sequence[Operand], axis: int) -> Operand:
        first = parts[0]
        for part in parts:
            self.need(part.ndim == first.ndim, "its inputs differ in rank")
            shape = (*first.shape[:axis], part.shape[axis], *first.shape[axis + 1 :])
            self.need_shape(part, shape, "an input")
        if first.ndim == 1 and any(isinstance(part, _Sizes) for part in parts):
            lists = [part.sizes if _may_hold_sizes(part) else None for part in parts]
            if None not in lists:
                sizes = [n for own in lists for n in own or ()]
                return of_sizes(sizes, (len(sizes),), first.dtype)
        kept = [part for part in parts if part.shape[axis]] or [first]
        return Operand(concatenate([part.array for part in kept], axis))


def topological_order(
    tensors: Mapping[Node, tuple[Sequence[str], Sequence[str]]],
    given: Sequence[str],
    outputs: Sequence[str],
) -> list[Node]:
    """Checks that each tensor is defined once. A file that is in order keeps it.

    `tensors` names what each node reads and defines.
    """
    producers: dict[str, Node | None] = {}
    for name in given:
        if name in producers:
            raise InputError(f"input {quoted(name)} is listed twice; export the model again")
        producers[name] = None
    for node, (_, defined) in tensors.items():
        for name in defined:
            node.need(name not in producers, f"tensor {quoted(name)} is defined twice")
            producers[name] = node
    for name in outputs:
        if name not in producers:
            raise InputError(f"nothing defines output {quoted(name)}; export the model again")

    def sources(node: Node) -> Iterator[Node]:
        for name in tensors[node][0]:
            if name not in producers:
                raise node.error(f"nothing defines its input {quoted(name)}")
            if producer := producers[name]:
                yield producer

    done: dict[Node, None] = {}
    for start in tensors:
        # An explicit stack, because a chain of nodes may be deeper than Python's.
        path = {start: sources(start)}
        while path:
            rest = next(reversed(path.values()))
            if source := next((other for other in rest if other not in done), None):
                source.need(source not in path, "it is on a cycle, so it depends on its own result")
                path[source] = sources(source)
            else:
                done[path.popitem()[0]] = None
    return list(done)
