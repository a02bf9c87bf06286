"""Shapes of products, drawn from a seed so that nothing can be tuned to them."""

from __future__ import annotations

import math
import random

Shape = tuple[int, int, int]

_SHAPES = 24
_LIMITS = (1, 4096), (64, 4096), (64, 4096)
_ROUND_ROWS = 1, 2, 4, 8, 16, 32, 49, 64, 128, 196, 256, 512, 784, 1024, 2048, 3136, 4096
_ROUND_WIDTHS = 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096


def shapes(seed: int) -> list[Shape]:
    """M, K and N. The round sizes of real layers take turns with sizes that are log-uniform."""
    draw, found = random.Random(seed), dict[Shape, None]()
    while len(found) < _SHAPES:
        if len(found) % 2:
            m, k, n = (round(math.exp(draw.uniform(*map(math.log, ends)))) for ends in _LIMITS)
        else:
            m, k, n = map(draw.choice, (_ROUND_ROWS, _ROUND_WIDTHS, _ROUND_WIDTHS))
        found[m, k, n] = None
    return list(found)
