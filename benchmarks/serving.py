"""The rows in which one load serves a stream of requests of different sizes.

Every contender allocates its own results, since their shapes change from call to call.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

import augend as ag
from benchmarks import networks, peers
from benchmarks.cases import Stream
from benchmarks.timing import interleaved, let_workers_sleep
from benchmarks.work import Array, Contender, Request, Server

_ROUNDS = 20
_SENTENCES, _TOKENS, _PROMPT, _IMAGE_SIZES, _VISITS = 200, 64, 8, 20, 3
_FIXED_ONE_IN = 10
"""Each fixed-shape program takes a compile, so a sample of the requests stands for all."""


def _sentences(stream: Stream) -> list[Request]:
    shapes = np.random.default_rng(0).integers((1, 3), (8, 256), (_SENTENCES, 2), endpoint=True)
    if stream.is_against_fixed:
        shapes = np.tile(shapes[::_FIXED_ONE_IN], (_VISITS, 1))
    return [networks.seeded_inputs(stream.stem, seed, *shape) for seed, shape in enumerate(shapes)]


def _images() -> list[Request]:
    random = np.random.default_rng(0)
    sides = random.integers(96, 512, (_IMAGE_SIZES, 2), endpoint=True)
    return [{"image": random.standard_normal((1, 3, *s), np.float32)} for s in sides] * _VISITS


def _decoded(server: Server) -> Iterator[Array]:
    """Every contender is given the same tokens, whichever it would have chosen."""
    tokens = np.random.default_rng(0).integers(0, 50_000, (1, _PROMPT + _TOKENS - 1))
    past: Sequence[Array] = ()
    for part in np.split(tokens, range(_PROMPT, tokens.shape[1]), axis=1):
        logits, *past = server.answer(networks.decoder_inputs(part, past))
        yield logits


def _ours(name: str, program_for: Callable[[Request], ag.Program]) -> Server:
    def answer(request: Request) -> Sequence[Array]:
        results = program_for(request)(request)
        return results if isinstance(results, tuple) else [results]

    return Server(name, answer)


def _fixed(program: ag.Program, requests: Sequence[Request]) -> Server:
    by_shape = {request["input_ids"].shape: request for request in requests}
    programs = {
        shape: program.with_shapes(dict.fromkeys(x, shape)) for shape, x in by_shape.items()
    }
    return _ours("our fixed shapes", lambda request: programs[request["input_ids"].shape])


def _samples(answers: Iterator[Array], count: int, kept: list[Array]) -> float:
    """Times the next `count` answers, and keeps a little of the last for checking."""
    let_workers_sleep()
    start = time.perf_counter()
    *_, last = islice(answers, count)
    seconds = time.perf_counter() - start
    kept.append(last.ravel()[:: max(1, last.size // 4096)].copy())
    return seconds


def _is_near(expected: Sequence[Array], tolerance: float, kept: Sequence[Array]) -> bool:
    pairs = zip(kept, expected, strict=True)
    return all(np.linalg.norm(x - y) <= tolerance * np.linalg.norm(y) for x, y in pairs)


def timed(
    stream: Stream, peer_names: Sequence[str], **options: Any
) -> tuple[list[Contender], list[list[float]]]:
    """Each contender, Augend first, and its seconds for each part of the stream."""
    from benchmarks.peers.with_onnxruntime import reference_server

    path = networks.onnx_file(stream.stem)
    program, is_decoder = ag.load(path, **options), "gpt" in stream.stem
    requests = [] if is_decoder else _images() if "resnet" in stream.stem else _sentences(stream)

    def answers(server: Server, requests: Sequence[Request] = requests) -> Iterator[Array]:
        return _decoded(server) if is_decoder else (server.answer(x)[0] for x in requests)

    servers = [_ours("Augend", lambda _: program)]
    if stream.is_against_fixed:
        servers.append(_fixed(program, requests))
    else:
        servers += peers.able_to("servers", peer_names, path, options["threads"])
    count = 4 if is_decoder else len(requests) // _ROUNDS
    rounds = (len(requests) or _TOKENS) // count
    reference, expected = answers(reference_server(path), requests[count - 1 :: count]), []
    for _ in range(rounds):
        _samples(reference, count if is_decoder else 1, expected)
    for server in servers:  # A first call starts threads and touches the weights.
        next(answers(server))

    kept: list[list[Array]] = [[] for _ in servers]
    parts = [
        partial(_samples, answers(s), count, own) for s, own in zip(servers, kept, strict=True)
    ]
    is_right = partial(_is_near, expected, 0.2 if "int8" in stream.stem else 1e-4)
    contenders = [
        Contender(s.name, own.copy, is_right) for s, own in zip(servers, kept, strict=True)
    ]
    return contenders, interleaved(parts, rounds)
