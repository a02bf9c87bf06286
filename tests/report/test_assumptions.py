"""A record's assumptions are listed for the programs that rely on them, and for no others."""

import numpy as np
import pytest

import augend as ag

F32, I32, I8, U8 = (np.ones((16, 16), t) for t in (np.float32, np.int32, np.int8, np.uint8))


@pytest.mark.parametrize(
    ("target", "words", "function", "arguments", "relies"),
    [
        ("etsoc1", "SDK's header", ag.matmul, (U8, I8), True),
        ("etsoc1", "SDK's header", ag.matmul, (I8, U8), True),
        ("etsoc1", "SDK's header", ag.matmul, (U8, U8), False),
        ("ascend-a2", "NaN", lambda a, b: ag.maximum(a, b), (F32, F32), True),
        ("ascend-a5", "NaN", lambda a: ag.min(a, 1), (F32,), True),
        ("ascend-a2", "NaN", lambda a: ag.sum(a, 1), (F32,), False),
        ("ascend-a2", "NaN", lambda a, b: ag.maximum(a, b), (I32, I32), False),
        ("xdna2", "IEEE", lambda a, b: a + b, (F32, F32), True),
        ("xdna2", "IEEE", lambda a: ag.sum(a, 1), (F32,), True),
        ("xdna2", "IEEE", lambda a: ag.cast(a, ag.f32), (I32,), True),
        ("xdna2", "IEEE", lambda a: ag.cast(a, ag.f32), (I8,), False),
        ("xdna2", "IEEE", lambda a: -a, (F32,), False),
        ("trn2", "reciprocal", lambda a, b: a / b, (F32, F32), True),
        ("trn2", "reciprocal", lambda a, b: a * b, (F32, F32), False),
    ],
)
def test_an_assumption_is_listed_where_it_matters(target, words, function, arguments, relies):
    assumes = ag.compile(function, *arguments, target=target).report.to_dict()["assumes"]
    assert sum(words in sentence for sentence in assumes) == relies
