"""Loads and caches models. A cache hit has the code and the packed weights, and skips importing."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache as remembered
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from augend.driver import shipped, sources
from augend.driver.compiled import Compiled, cache_key, signature, simplified
from augend.driver.options import Options
from augend.driver.program import CompiledProgram, ModelProgram, Shapes
from augend.driver.progress import show_progress
from augend.driver.targets import runs_here
from augend.errors import InputError
from augend.frontends import ReadBeside, import_model, reader_beside
from augend.frontends.names import quoted
from augend.host.threads import in_parallel, meanwhile
from augend.ir import Function
from augend.ir.dim import Dim
from augend.numerics.dtypes import Array
from augend.runtime import cache, memory, native, weights
from augend.runtime.dimensions import Values
from augend.runtime.weights import Block, Weights

if TYPE_CHECKING:
    from augend.frontends.regions import Regions

_Part = tuple[str, int, int | None]
"""A range of a model's external data: the file, an offset, and a length or None for the rest."""
Reads = dict[_Part, str]
"""The digest of each range that an import has read."""
_Kept = list[tuple["Regions", Reads]]
"""Holds the import of a model that has regions, so that one load imports it once for them all."""


class Model:
    """A model file and its options. Its programs for different input shapes share their weights."""

    most_bytes: int | None = None
    """Of a file, if not the usual limit."""

    def __init__(self, path_or_bytes: object, options: Options, outputs: object = None) -> None:
        self._outputs = _checked_names(outputs)
        self._source, self._options = sources.Source(path_or_bytes, self.most_bytes), options
        self._read_beside = reader_beside(path_or_bytes)
        self._reads: Reads = {}
        self._weights = Weights()
        self._path: str | None = None
        if isinstance(path_or_bytes, str | os.PathLike):
            self._path = str(Path(os.fsdecode(path_or_bytes)).absolute())

    def files(self) -> list[str]:
        """The model's file, and those of its external data."""
        return sources.model_files(self._path) if self._path else []

    def compile(self, shapes: Shapes | None) -> ModelProgram:
        """It takes the schedule that `augend compile` has kept, if there is one.

        A cache that cannot keep a new compile serves with the nearest that was shipped in it.
        """
        shapes, options = _copied(shapes), self._options
        if model := self._identity(shapes):
            options = shipped.planned(model, options)
            is_lacking = cache.is_read_only() and not cache.holds(self._key(model, options))
            if is_lacking and (found := shipped.nearest(model, self._options)):
                options, self._source.name = found
        if runs_here(options.target):
            return self._loaded(shapes, options)
        if isinstance(graph := self.graph(shapes), Function):
            return ModelProgram(self, shapes, options, lambda: graph)
        from augend.driver.split import SplitProgram, refusal

        if options.target.is_simulated:
            raise refusal(graph.reason, options.target.name)
        regions = [CompiledProgram(each, options) for each in graph.graphs]
        return SplitProgram(self, shapes, options, _outline(graph), regions)

    def _loaded(self, shapes: Shapes | None, options: Options) -> ModelProgram:
        kept: _Kept = []
        code = self.packed(shapes, options, None, None, kept)
        graph: Callable[[], Any] = partial(self.graph, shapes)
        if "script" not in (facts := code[0].facts):
            grow = partial(self.packed, shapes, options)
            return ModelProgram(self, shapes, options, graph, (code, grow))
        from augend.driver.split import SplitProgram

        regions, graph = [], remembered(graph)
        for number in range(facts["regions"]):
            grow = partial(self.packed, shapes, options, region=number)
            made = grow(None, kept=kept), grow
            regions.append(CompiledProgram(partial(_region, graph, number), options, made))
        return SplitProgram(self, shapes, options, facts, regions)

    def ship(self, shapes: Shapes | None, packs: bool) -> list[str]:
        """Caches all that a load will need, and returns the keys of that.

        Unless it `packs`, or if this machine cannot, the cache gets the raw weights.
        """
        options, model = self._options, self._identity(shapes)
        assert model is not None
        if options.target.is_simulated:
            keys = [cache_key(self.compile(shapes).source, options)]
        else:
            kept: _Kept = []
            count, keys = self._ship(shapes, packs, None, kept)
            keys += (key for n in range(count) for key in self._ship(shapes, packs, n, kept)[1])
        return [*keys, shipped.add(model, options, self._source.name)]

    def _ship(
        self, shapes: Shapes | None, packs: bool, region: int | None, kept: _Kept
    ) -> tuple[int, list[str]]:
        """Gives how many regions the model has, and the keys."""
        options, packs = self._options, packs and runs_here(self._options.target)
        key = self._key(str(self._identity(shapes, None, region)), options, packs)
        if packs:
            compiled, _ = self.packed(shapes, options, None, region, kept)
        else:
            compiled, constants, reads = self._unpacked(shapes, options, None, region, kept, key)
            raw = compiled.raw(constants)
            _store(key, compiled, in_parallel(Block.of, raw), raw, reads)
        return compiled.facts.get("regions", 0), _keys_in(key)

    def graph(self, shapes: Shapes | None) -> Function | Regions:
        with show_progress(self._source.name, "importing"), memory.collecting_rarely():
            return self._import(shapes, {})

    def packed(
        self,
        shapes: Shapes | None,
        options: Options,
        capacities: Values | None,
        region: int | None = None,
        kept: _Kept | None = None,
    ) -> tuple[Compiled, list[Array]]:
        """The code for a CPU that can run it, and the table of its constants.

        A model that has regions has no code of its own, but only a script.
        """
        model = self._identity(shapes, capacities, region)
        key = model and self._key(model, options)
        if key and (found := self._from_cache(key, self._weights)):
            return found[0].limited(options.thread_limit), found[1]
        # The runtime's own code is compiled once for each cache, on a core that is idle now.
        wanted = ["entry", *["pool"] * (options.threads > 1)] if key else []
        with (
            show_progress(self._source.name, "importing"),
            memory.collecting_rarely(),
            meanwhile(native.library, wanted),
        ):
            raw_key = model and self._key(model, options, is_packed=False)
            compiled, constants, reads = self._unpacked(
                shapes, options, capacities, region, [] if kept is None else kept, raw_key
            )
            memory.tidy_beside(constants.values())
            table, count = compiled.pack(constants), len(compiled.facts["constants"])
            raw, table = table[:count], table[count:]
            blocks, table = self._weights.adopt(raw, table)
            if key and not cache.is_read_only():
                _store(key, compiled, blocks, table, reads)
        return compiled.limited(options.thread_limit), table

    def _unpacked(
        self,
        shapes: Shapes | None,
        options: Options,
        capacities: Values | None,
        region: int | None,
        kept: _Kept,
        key: str | None,
    ) -> tuple[Compiled, dict[str, Array], Reads]:
        """Nothing else holds the raw weights, so each can be freed as soon as it is packed."""
        if key and (found := self._from_cache(key, Weights())):
            compiled, raw, reads = found
            return compiled, dict(zip(compiled.facts["constants"], raw, strict=True)), reads
        function, reads = kept[0] if kept else (self._import(shapes, reads := {}), reads)
        if not isinstance(function, Function):
            kept[:] = [(function, reads)]
            if region is None:
                return Compiled(_outline(function), b""), {}, reads
            function = function.graphs[region]
        return Compiled.of(function, options, capacities), dict(function.constants), reads

    def contents(self) -> dict[str, Any]:
        """The model and its external data as bytes, for a process that lacks the files."""
        source = self._source
        with source.unchanged():
            data = source.read(0, source.size)
        beside = {part: self._read_part(*part) for part in list(self._reads)}
        return {"data": data, "name": source.name, "beside": beside, **self._arguments()}

    def _arguments(self) -> dict[str, Any]:
        """Those of the constructor, after the file and the options."""
        return {"outputs": self._outputs or None}

    @classmethod
    def from_contents(
        cls, options: Options, data: bytes, name: str, beside: dict[_Part, bytes], **arguments: Any
    ) -> Model:
        model = cls(data, options, **arguments)
        model._source.name = name
        model._read_beside = partial(_pickled_part, beside)
        return model

    def _identity(
        self, shapes: Shapes | None, capacities: Values | None = None, region: int | None = None
    ) -> str | None:
        """The contents and the sizes, for a cache key. It is None if `shapes` is malformed."""
        is_plain = shapes is None or (
            type(shapes) is dict
            and all(type(name) is str and type(shape) is tuple for name, shape in shapes.items())
            and all(
                isinstance(n, int | np.integer | Dim) for shape in shapes.values() for n in shape
            )
        )
        if not is_plain:
            return None
        return repr(
            (self._source.digest, sorted((shapes or {}).items()), capacities, self._outputs, region)
        )

    def _key(self, model: str, options: Options, is_packed: bool = True) -> str:
        return cache.key(
            "model" if is_packed else "raw model", model, self._source.name, options.key
        )

    def _from_cache(self, key: str, held: Weights) -> tuple[Compiled, list[Array], Reads] | None:
        if (found := cache.load(key)) is None:
            return None
        facts, content = found
        reads: Reads = {tuple(part): digest for part, digest in facts["reads"]}
        if not all(self._current_digest(*part) == digest for part, digest in reads.items()):
            return None
        blocks, split = [Block(*block) for block in facts["blocks"]], facts["code_bytes"]
        if (table := held.restore(blocks, memoryview(content)[split:])) is None:
            return None
        self._reads |= reads
        return Compiled(facts["program"], content[:split]), table, reads

    def _current_digest(self, file: str, offset: int, length: int | None) -> str | None:
        if known := self._reads.get((file, offset, length)):
            return known
        with suppress(InputError):  # The importer will say which tensor is missing.
            return sources.digest(self._read_beside(file, offset, length))
        return None

    def _read_part(self, file: str, offset: int, length: int | None) -> bytes:
        """Reads external data, and raises if it has changed since the model first read it."""
        content = self._read_beside(file, offset, length)
        digest = sources.digest(content)
        if self._reads.setdefault((file, offset, length), digest) != digest:
            raise sources.changed(file)
        return content

    def _import(self, shapes: Shapes | None, reads: Reads) -> Function | Regions:
        """Imports the model as a graph, and records in `reads` the external data that it used."""
        from augend.frontends.external_data import OWN_FILE, with_external_tensors

        source = self._source

        def read(file: str, offset: int, length: int | None) -> bytes:
            if light and file == OWN_FILE and length is not None and offset + length <= source.size:
                return source.read(offset, length)
            content = self._read_part(file, offset, length)
            reads[file, offset, length] = self._reads[file, offset, length]
            return content

        with source.unchanged():
            # A large model's weights are made external, so that the parser does not copy them.
            is_large = source.size > sources.LARGE_BYTES
            light = is_large and with_external_tensors(source.read, source.size, source.name)
            graph = self._translated(light or source.read(0, source.size), shapes, read)
        if isinstance(graph, Function):
            return simplified(graph)
        return graph._replace(graphs=list(map(simplified, graph.graphs)))

    def _translated(
        self, data: bytes, shapes: Shapes | None, read: ReadBeside
    ) -> Function | Regions:
        promotes = self._options.precision.mixed_precision_accumulation
        must_fix, name = self._options.target.is_simulated, self._source.name
        return import_model(data, name, shapes, read, promotes, must_fix, self._outputs)


def _outline(model: Regions) -> dict[str, Any]:
    """What the cache keeps of a model beside its regions."""
    no_code = {"constants": [], "threads": 1, "capacities": {}}
    own = {"script": model.script, "regions": len(model.graphs), "reason": model.reason}
    return signature(model.outline) | no_code | own


def _region(model: Callable[[], Regions], number: int) -> Function:
    return model().graphs[number]


def _store(
    key: str, compiled: Compiled, blocks: Sequence[Block], table: Sequence[Array], reads: Reads
) -> None:
    if (small := weights.store(blocks, table)) is not None:
        facts = {
            "program": compiled.facts,
            "code_bytes": len(compiled.code),
            "blocks": blocks,
            "reads": list(reads.items()),
        }
        cache.store(key, facts, compiled.code + small)


def _keys_in(key: str) -> list[str]:
    """An entry's key, and those of the weights that it needs."""
    blocks = [Block(*block) for block in found[0]["blocks"]] if (found := cache.load(key)) else []
    return [key, *(block.digest for block in blocks if block.has_own_file)]


def _pickled_part(parts: dict[_Part, bytes], file: str, offset: int, length: int | None) -> bytes:
    if (file, offset, length) not in parts:
        raise InputError(f"the pickle lacks a part of {quoted(file)}; load the model from its file")
    return parts[file, offset, length]


def _checked_names(outputs: object) -> tuple[str, ...]:
    """Empty for the model's own outputs."""
    names = tuple(outputs) if isinstance(outputs, list | tuple) else ()
    if outputs is not None and not (names and all(isinstance(name, str) for name in names)):
        raise InputError(f'outputs lists names of tensors, as in outputs=["y"], not {outputs!r}')
    return tuple(map(str, names))


def _copied(shapes: Shapes | None) -> Shapes | None:
    """Copies `shapes`, which a later import may use. The importer will refuse malformed ones."""
    if not isinstance(shapes, Mapping):
        return shapes
    return {
        name: tuple(shape) if isinstance(shape, list | tuple) else shape
        for name, shape in shapes.items()
    }
