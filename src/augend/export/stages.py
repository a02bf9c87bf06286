"""What an export says of a program that its host and its chip run in stages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from textwrap import fill
from typing import Any

from augend.export.source import Source, Tensor
from augend.graph.host_stages import Place, Staged
from augend.ir import Param, Value

FOLDERS: dict[Place, str] = {"before": "host_before", "chip": ".", "after": "host_after"}
Sources = Mapping[Place, Source]


def _ends(staged: Staged, sources: Sources) -> Iterator[tuple[Place, Param, Tensor]]:
    """Each stage's inputs and results, in order, with the buffers that they are in its export."""
    for stage in staged.stages:
        pairs = zip((*stage.inputs, *stage.results), sources[stage.place].variables, strict=True)
        yield from ((stage.place, param, tensor) for param, tensor in pairs)


def _tensors(staged: Staged, sources: Sources) -> list[dict[str, Any]]:
    """The program's own inputs and outputs, and the tensors that pass between its stages."""

    def entry(param: Param, role: str) -> dict[str, Any]:
        type = {"dtype": param.value.dtype.name, "shape": param.value.shape}
        return {"label": param.name, "role": role, **type, "written_by": None, "read_by": []}

    own = (param for param in staged.whole.params if not param.is_constant)
    tensors: dict[Value, dict[str, Any]] = {
        param.value: entry(param, "out" if param.is_written else "in") for param in own
    }
    for place, param, tensor in _ends(staged, sources):
        found = tensors.setdefault(param.value, entry(param, "between"))
        end = {"folder": FOLDERS[place], "buffer": tensor.name}
        if tensor.is_written:
            found["written_by"] = end
        else:
            found["read_by"].append(end)
    return list(tensors.values())


def stage_facts(staged: Staged, sources: Sources) -> dict[str, Any]:
    """For the manifest."""
    stages = [
        {
            "folder": FOLDERS[stage.place],
            "runs_on": "chip" if stage.place == "chip" else "host",
            "target": sources[stage.place].program.target.name,
            "steps": list(stage.reasons),
        }
        for stage in staged.stages
    ]
    return {"stages": stages, "tensors": _tensors(staged, sources)}


def stage_usage(staged: Staged, sources: Sources) -> str:
    """For the README. It names buffers only, since a model's own names may be any text."""
    chip, items = sources["chip"].program.target.name, []
    for number, stage in enumerate(staged.stages, 1):
        source = sources[stage.place]
        text = f"This folder's launch, on {chip}."
        if stage.place != "chip":
            text = (
                f"`{source.name}_run` in `{FOLDERS[stage.place]}/`, on the host "
                f"({source.program.target.name}), because {chip} cannot "
                f"{' or '.join(stage.reasons)}."
            )
        items.append(fill(f"{number}. {text}", 100, subsequent_indent="   "))

    def shown(end: Mapping[str, str]) -> str:
        place = "the chip" if end["folder"] == FOLDERS["chip"] else f"`{end['folder']}`"
        return f"`{end['buffer']}` of {place}"

    rows = ["| comes from | goes to |", "|---|---|"]
    for tensor in _tensors(staged, sources):
        takers = [*map(shown, tensor["read_by"]), *["your output"] * (tensor["role"] == "out")]
        maker = shown(tensor["written_by"]) if tensor["written_by"] else "your input"
        rows += [f"| {maker} | {', '.join(takers)} |"] * bool(takers)
    closing = (
        "Pass each array on as it is, and stop at the first status that is not 0. A host stage is "
        "a C object with a header, a README and a runner of its own. The test vectors of all the "
        "stages come from one run of the whole program."
    )
    opening = "**The chip runs only part of this program.** Run these stages in order:"
    return "\n\n".join([opening, "\n".join(items), "\n".join(rows), fill(closing, 100)])
