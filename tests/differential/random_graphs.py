"""Random ONNX graphs, drawn from the steps of all the modules here."""

from differential import control_steps, routine_steps  # noqa: F401
from differential.onnx_graph import Graph
from differential.onnx_steps import any_step, new_input


def random_graph(seed, is_dynamic=False):
    """Of 3 to 12 nodes."""
    g = Graph(seed, is_dynamic)
    wanted = g.rng.integers(3, 13)
    while len(g.nodes) < wanted:
        if not g.tensors or g.chance(0.02):
            g.attempt(new_input)
        g.attempt(any_step)
    return g
