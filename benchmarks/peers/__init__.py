"""Other libraries, each in its fastest form. A module is imported only if its peer is raced."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from benchmarks.convolutions import LayerWork
    from benchmarks.work import Contender, NetworkWork, Work

PEERS = ("onnxruntime", "openvino", "torch", "numpy")


def contenders(names: Sequence[str], work: Work, threads: int) -> list[Contender]:
    modules = [import_module(f"{__name__}.with_{name}") for name in names]
    if work.case.kind not in ("bf16", "f16", "fp8"):
        return [contender for module in modules for contender in module.contenders(work, threads)]
    # Given f32 copies, made before the timing, every peer can compute the same sums.
    wide = [
        c._replace(name=f"{c.name}, f32 copies") for c in contenders(names, work.widened, threads)
    ]
    if work.case.kind == "fp8":
        return wide
    natives = (module.in_16_bits for module in modules if hasattr(module, "in_16_bits"))
    return [*wide, *(contender for native in natives for contender in native(work, threads))]


def able_to(
    task: str, names: Sequence[str], work: LayerWork | NetworkWork | Path, threads: int
) -> list[Any]:
    """`task` is "convolutions", "networks" or "servers", which not every peer has."""
    modules = [import_module(f"{__name__}.with_{name}") for name in names]
    able = (getattr(module, task) for module in modules if hasattr(module, task))
    return [contender for found in able for contender in found(work, threads)]
