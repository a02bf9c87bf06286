"""The manifest and the README, which every export has."""

from __future__ import annotations

import json
from collections.abc import Mapping
from textwrap import fill
from typing import Any

from augend.export.source import Printed, Source, Tensor
from augend.ir.failures import claim
from augend.targets.record import Target
from augend.version import VERSION

MANIFEST = "manifest.json"
SCHEMA = 1


def evidence(target: Target) -> str:
    """Sentences that say how a target's exports have been checked."""
    toolchain = target.toolchain
    assert toolchain is not None
    caveat = " Nothing has run on NPU silicon." if target.is_simulated else ""
    return f"{toolchain.evidence.capitalize()}: {toolchain.detail.rstrip('.')}.{caveat}"


def _buffer(tensor: Tensor, source: Source) -> dict[str, Any]:
    target, formulas = source.program.target, list(map(source.formula, tensor.value.shape))
    alignment = max(memory.alignment for memory in target.memories if memory.is_global)
    return {
        "name": tensor.name,
        "label": tensor.label,
        "role": tensor.role,
        "dtype": tensor.value.dtype.name,
        "shape": tensor.shape,
        **({"sizes": formulas} if source.dimensions else {}),
        "bytes": tensor.nbytes,
        "alignment": alignment if target.is_simulated else tensor.value.dtype.itemsize,
        "file": tensor.file,
        "expected": tensor.expected,
    }


def manifest(source: Source, printed: Printed, options: Mapping[str, Any]) -> str:
    target = source.program.target
    content = {
        "schema": SCHEMA,
        "generator": f"augend {VERSION}",
        "name": source.name,
        "target": target.name,
        "toolchain": source.toolchain._asdict(),
        "options": {**options, "phases": source.phases},
        "buffers": [_buffer(tensor, source) for tensor in source.tensors],
        "launches": printed.launches,
        "checks": [{"status": n, "what": claim(op)} for n, op in enumerate(source.checks, 1)],
        **printed.facts,
        "files": sorted(printed.files),
    }
    return json.dumps(content, indent=2) + "\n"


def readme(source: Source, printed: Printed) -> str:
    target = source.program.target
    rows = [f"| `{x.name}` | {x.role} | {source.type_text(x)} |" for x in source.variables]
    maker = "Augend's simulator" if target.is_simulated else "Augend"
    parts = [
        f"# {source.name} for {target.name}",
        fill(f"Written by Augend for {source.toolchain.version}. {evidence(target)}", 100),
        "\n".join(["| buffer | role | type |", "|---|---|---|", *rows]),
        printed.usage.strip(),
        fill(
            f"`{MANIFEST}` lists the buffers, the launches, the options and the meaning of each "
            "status. `constants/` has the constants, and `vectors/` seeded inputs with the outputs "
            f"that {maker} gave for them. All are raw, little-endian and row-major.",
            100,
        ),
    ]
    return "\n\n".join(parts) + "\n"
