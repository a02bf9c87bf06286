"""Launches the test vectors on the NPU, and compares the results with the simulator's bits."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from aie import iron, utils
from aie.utils.npukernel import NPUKernel

LAUNCHES = 2
"""The second shows that the first left the array as it found it."""


def main(folder: Path) -> int:
    manifest = json.loads((folder / "manifest.json").read_text())
    if manifest["images"] == 1:
        kernel = NPUKernel(folder / "final.xclbin", folder / "insts.bin")
    else:
        kernel = NPUKernel(
            elf_path=folder / "aie.elf", kernel_name=manifest["launches"][0]["entry"]
        )
    for _ in range(LAUNCHES):
        problems = _problems(folder, manifest, _launched(folder, manifest, kernel))
        if problems:
            print(*problems, sep="\n", file=sys.stderr)
            return 1
    print("The results have the simulator's bits.")
    return 0


def _launched(folder: Path, manifest: Any, kernel: Any) -> dict[str, Any]:
    hosts = {each["name"]: np.full(each["bytes"], 0xFF, np.uint8) for each in manifest["arguments"]}
    for buffer in (buffer for buffer in manifest["buffers"] if buffer["file"]):
        given = np.fromfile(folder / buffer["file"], np.uint8)
        argument, offset = manifest["places"][buffer["name"]]
        hosts[argument][offset : offset + given.size] = given
    tensors = [iron.tensor(x.view(np.int32), dtype=np.int32, device="npu") for x in hosts.values()]
    utils.DefaultNPURuntime.load_and_run(kernel, tensors)
    return {name: x.numpy().view(np.uint8) for name, x in zip(hosts, tensors, strict=True)}


def _problems(folder: Path, manifest: Any, hosts: dict[str, Any]) -> list[str]:
    if status := int(hosts["scratch"].view(np.uint32)[: manifest["status_words"]].max()):
        claims = {check["status"]: check["what"] for check in manifest["checks"]}
        return [f"status {status}: {claims.get(status, 'a core did not report')}"]
    problems = []
    for buffer in (buffer for buffer in manifest["buffers"] if buffer["expected"]):
        wanted = np.fromfile(folder / buffer["expected"], np.uint8)
        argument, offset = manifest["places"][buffer["name"]]
        found = hosts[argument][offset : offset + wanted.size]
        count = int(np.prod(buffer["shape"]))
        if wrong := np.flatnonzero(_differ(found, wanted, buffer["dtype"], count)).tolist():
            problem = f"{len(wrong)} of {count} elements differ, from element {wrong[0]} on"
            problems.append(f"{buffer['name']}: {problem}")
    return problems


def _differ(found: Any, wanted: Any, dtype: str, count: int) -> Any:
    """One NaN is as good as another."""
    bits = [x.view(f"u{wanted.size // count if count else 1}") for x in (found, wanted)]
    infinity = {"bf16": 0x7F80, "f32": 0x7F800000}.get(dtype)
    if infinity is None:
        return bits[0] != bits[1]
    is_nan = [x << 1 > infinity << 1 for x in bits]
    return (bits[0] != bits[1]) & ~(is_nan[0] & is_nan[1])


if __name__ == "__main__":
    sys.exit(main(Path(__file__).resolve().parent))
