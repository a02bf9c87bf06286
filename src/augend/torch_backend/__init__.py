"""`torch.compile(module, backend="augend")`, for inference."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd

from augend.driver.options import resolve
from augend.errors import UnsupportedError
from augend.numerics.arguments import as_flag
from augend.torch_backend.decompositions import DECOMPOSITIONS
from augend.torch_backend.graphs import compile_graph

__all__ = ["backend"]


def _refuse_gradients(*_: object) -> NoReturn:
    raise UnsupportedError(
        'the "augend" backend is for inference, and has no gradients; train the module '
        "uncompiled or with another backend"
    )


class _WithoutGradient(torch.autograd.Function):  # type: ignore[misc]
    """Ties a result to the inputs that need gradients, so that `backward` fails aloud."""

    @staticmethod
    def forward(_context: object, results: Sequence[Any], *_inputs: Any) -> Any:
        return results[0].detach()

    backward = staticmethod(_refuse_gradients)


def backend(
    module: Any,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` has those of `ag.load`, and `freeze`. A `mode` only tunes PyTorch's own backend."""
    chosen = dict(options or {})
    freeze, settings = as_flag(chosen.pop("freeze", False), "freeze"), resolve(**chosen)
    learned = [n for n, x in enumerate(examples) if getattr(x, "requires_grad", False)]
    tied = [
        getattr(getattr(node, "meta", {}).get("example_value"), "requires_grad", False)
        for node in module.graph.output_node().args[0]
    ]
    if any(tied):
        _detach(module, learned)
    # This turns changes in place into results, and copies those back after each call.
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=lambda graph, _: compile_graph(graph, settings, freeze),
        bw_compiler=lambda *_: _refuse_gradients,
        decompositions=DECOMPOSITIONS,
    )(module, examples)

    def call(*inputs: Any) -> list[Any]:
        sources = [inputs[place] for place in learned]
        return [
            _WithoutGradient.apply([result], *sources) if is_tied else result
            for result, is_tied in zip(compiled(*inputs), tied, strict=True)
        ]

    return call if any(tied) else compiled


def _detach(module: Any, places: Sequence[int]) -> None:
    """Otherwise the graph would return every activation that a backward pass needs."""
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    for node in (inputs[place] for place in places):
        users = list(node.users)
        with graph.inserting_after(inputs[-1]):
            detached = graph.call_method("detach", (node,))
        for user in users:
            user.replace_input_with(node, detached)
    module.recompile()
