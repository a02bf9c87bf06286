"""A program as plain data, from which another process compiles it or finds it in the cache.

People store pickles, and every later version must open them. A change to the state's keys takes a
new `FORMAT`, with the old ones still read. So does a change to the IR text that a capture prints,
or to the names or order of the fields of a target's record. `tests/promises` holds us to that.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from augend.driver.models import Model
from augend.driver.options import Options, resolve
from augend.driver.program import CompiledProgram, ModelProgram
from augend.driver.targets import all_targets
from augend.errors import InputError
from augend.ir import Block, Location
from augend.ir.dim import Dim
from augend.lang.parser import parse
from augend.numerics.precision import Precision
from augend.version import VERSION

FORMAT = 2
"""Format 1 is the same, but has no dimensions or symbols."""

State = dict[str, Any]


def to_state(program: CompiledProgram) -> State:
    state = {"format": FORMAT, "version": VERSION, **_options_state(program.options)}
    if isinstance(program, ModelProgram):
        shapes = program.shapes
        plain = shapes and {
            str(name): tuple(n if isinstance(n, Dim) else int(n) for n in shape)
            for name, shape in shapes.items()
        }
        return state | {"model": program.model.contents(), "shapes": plain}
    function = program.source
    return state | {
        "ir": str(function),
        "constants": dict(function.constants),
        "places": [tuple(op.location) for op in function.body.walk()],
    }


def from_state(state: State, kind: type[Model] = Model) -> CompiledProgram:
    if state["format"] > FORMAT:
        raise InputError(
            f"this program was pickled by Augend {state['version']}, in a format that Augend "
            f"{VERSION} does not read yet; upgrade Augend here"
        )
    options = _options(state)
    if "model" in state:
        return kind.from_contents(options, **state["model"]).compile(state["shapes"])
    function = parse(state["ir"], state["constants"])
    body = _with_locations(function.body, iter(state["places"]))
    return CompiledProgram(replace(function, body=body), options)


def _options_state(options: Options) -> State:
    """Options that this machine chose are left out, so that the next machine chooses again."""
    chosen = {name: getattr(options, name) for name in ("threads", "overflow", "verify")}
    chosen |= {"target": options.target.name, "precision": asdict(options.precision)}
    chosen |= {} if options.seed is None else {"seed": options.seed}
    state: State = {"options": {k: v for k, v in chosen.items() if k not in options.automatic}}
    if "target" not in options.automatic and options.target not in all_targets():
        # A pickle of its own, so that the format is checked before its classes are looked for.
        state["record"] = pickle.dumps(options.target)
    return state


def _options(state: State) -> Options:
    chosen = state["options"] | {"precision": Precision(**state["options"]["precision"])}
    if "record" in state:
        chosen["target"] = pickle.loads(state["record"])
    return resolve(**chosen)


def _with_locations(block: Block, locations: Iterator[tuple[Any, ...]]) -> Block:
    """Restores the source locations of parsed ops, which messages and the cache key depend on."""
    ops = []
    for op in block.ops:
        location = Location(*next(locations))
        inner = tuple(_with_locations(part, locations) for part in op.blocks)
        ops.append(replace(op, location=location, blocks=inner))
    return block._replace(ops=tuple(ops))
