"""The rows of a language model against llama.cpp, and of 4-bit products against ONNX Runtime.

NumPy is imported only inside the functions, once the environment is prepared.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import markdown, scripts
from benchmarks.timing import interleaved, let_workers_sleep, median_ratio, seconds_per_call

_HEADER = ("case", "threads", "Augend", "compared with", "its figure", "ratio", "reach", "notes")
_CONTEXT, _TEXT_TOKENS, _PIECE, _SIDE, _BLOCK = 2048, 2000, 250, 4096, 32
_TOLERANCE = 0.2
"""Activations are rounded to 8 bits, here and there to another step than the peer's."""


class Outcome(NamedTuple):
    own: str
    peer: str
    theirs: str
    ratio: float
    note: str = ""
    is_right: bool = True


class Row(NamedTuple):
    """`measure` takes the rounds, and the options of a load."""

    name: str
    measure: Callable[..., Outcome]
    reach: float
    is_upper_limit: bool = False


@cache
def _decoder(kind: str, **options: Any) -> Any:
    import augend as ag
    from benchmarks.networks import gguf_file

    return ag.load_decoder(gguf_file(kind), context=_CONTEXT, **options)


@cache
def _text() -> list[int]:
    """The start of Python's language reference, which comes with every Python."""
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    from benchmarks.networks import DECODER, downloaded

    tokenizer = Tokenizer.from_file(str(downloaded(DECODER, "tokenizer.json")))
    text = " ".join((topics["objects"] + topics["execmodel"]).split())
    return tokenizer.encode(text).ids[:_TEXT_TOKENS]


def _speed(kind: str, before: int, calls: int, each: int, rounds: int, **options: Any) -> Outcome:
    """Times `calls` of `each` tokens, in a session that holds `before` tokens."""
    import numpy as np

    from benchmarks.networks import gguf_file
    from benchmarks.peers.with_llama_cpp import SETTINGS, Session

    parts = [_text()[before + n * each :][:each] for n in range(calls)]
    sessions = {"Augend": _decoder(kind, **options).session()}
    for name, settings in SETTINGS.items():
        sessions[name] = Session(gguf_file(kind), _CONTEXT, options["threads"], **settings)

    def logits(name: str) -> Any:
        sessions[name].rewind(before)
        return [sessions[name].append(part) for part in parts][-1]

    def seconds(name: str) -> float:
        let_workers_sleep()
        return timeit.timeit(partial(logits, name), number=1)

    for session in sessions.values():
        session.append(_text()[:before] or parts[0][:1])
    trials = interleaved([partial(seconds, name) for name in SETTINGS], 1 + rounds // 6)
    _, best = min(zip(map(min, trials), SETTINGS, strict=True))
    ours, expected = (x - x.mean() for x in (logits("Augend"), logits(best)))
    is_right = np.linalg.norm(ours - expected) <= _TOLERANCE * np.linalg.norm(expected)
    times = interleaved([partial(seconds, name) for name in ("Augend", best)], rounds)
    own, theirs = (f"{calls * each / statistics.median(t):.0f} tokens/s" for t in times)
    return Outcome(own, best, theirs, median_ratio(times[1], times[0]), is_right=bool(is_right))


def _perplexity(kind: str, _rounds: int, **options: Any) -> Outcome:
    import numpy as np

    from benchmarks.networks import gguf_file
    from benchmarks.peers.with_llama_cpp import Session

    def of(session: Any) -> float:
        tokens, surprises = _text(), []
        for start in range(0, len(tokens) - 1, _PIECE):
            following = tokens[start + 1 :][:_PIECE]
            logits = session.append(tokens[start:][: len(following)], all_logits=True)
            for row, token in zip(logits, following, strict=True):
                shifted = row.astype(np.float64) - row.max()
                surprises.append(np.log(np.exp(shifted).sum()) - shifted[token])
        return float(np.exp(np.mean(surprises)))

    own = of(_decoder(kind, **options).session())
    theirs = of(Session(gguf_file(kind), _CONTEXT, options["threads"]))
    return Outcome(f"{own:.3f}", "llama.cpp", f"{theirs:.3f}", own / theirs)


def _memory(kind: str, is_cached: bool, _rounds: int, *, threads: int, target: str) -> Outcome:
    """The peak of a fresh process that fills the context, over what it is allowed."""
    from gguf import GGUFReader

    from benchmarks.networks import gguf_file

    def peak(script: str) -> float:
        command = [sys.executable, "-c", script, *map(str, (path, _PIECE, threads, target))]
        environment = os.environ | {"AUGEND_CACHE_DIR": folder}
        printed = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[1])
        return float(printed.split()[-1])

    fields = GGUFReader(path := gguf_file(kind)).fields
    sizes = ("block_count", "attention.head_count_kv", "attention.key_length")
    layers, heads, depth = (fields[f"llama.{name}"].contents() for name in sizes)
    keys_and_values = 2 * layers * heads * depth * _PIECE * 4
    with tempfile.TemporaryDirectory() as folder:
        own = [peak(scripts.DECODER) for _ in range(1 + is_cached)][-1]
        allowed = (1.2 * path.stat().st_size + keys_and_values) / 2**20 + peak(scripts.IMPORTS)
        note = f"llama.cpp {peak(scripts.LLAMA_CPP):.0f} MiB"
    limit = "1.2 x file, cache, imports"
    return Outcome(f"{own:.0f} MiB", limit, f"{allowed:.0f} MiB", own / allowed, note)


def _four_bits(rows: int, level: int, rounds: int, **options: Any) -> Outcome:
    import numpy as np
    from onnx import numpy_helper, parser

    from benchmarks import ours, peers
    from benchmarks.work import NetworkWork, aligned

    random, blocks = np.random.default_rng(0), _SIDE // _BLOCK
    x = aligned(random.standard_normal((rows, _SIDE), np.float32))
    packed = random.integers(0, 256, (_SIDE, blocks, _BLOCK // 2), np.uint8)
    scales = random.uniform(0.01, 0.02, (_SIDE, blocks)).astype(np.float32)
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(_SIDE, blocks, _BLOCK)
    weights = ((codes - np.float32(8)) * scales[..., None]).reshape(_SIDE, _SIDE)
    model = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        product (float[{rows}, {_SIDE}] x) => (float[{rows}, {_SIDE}] y) {{
            y = com.microsoft.MatMulNBits <K={_SIDE}, N={_SIDE}, bits=4, block_size={_BLOCK},
                accuracy_level={level}> (x, w, s)
        }}""")
    model.graph.initializer.extend(map(numpy_helper.from_array, (packed, scales), "ws"))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "product.onnx")).write_bytes(model.SerializeToString())
        work = NetworkWork(path, {"x": x}, x @ weights.T, 0.02 if level == 4 else 1e-5)
        _, own = ours.network(work, **options)
        peer = peers.able_to("networks", ["onnxruntime"], work, options["threads"])[-1]
    times = interleaved([partial(seconds_per_call, each.call) for each in (own, peer)], rounds)
    mine, theirs = (markdown.duration(statistics.median(t)) for t in times)
    ratio = median_ratio(times[1], times[0])
    return Outcome(mine, peer.name, theirs, ratio, is_right=own.is_right(own.call()))


def _rows(kind: str) -> Iterator[Row]:
    name = f"decoder {kind}"
    yield Row(f"{name} prompt of 128 tokens", partial(_speed, kind, 0, 1, 128), 1.5)
    yield Row(f"{name} decoding after 128", partial(_speed, kind, 128, 32, 1), 1.2)
    yield Row(f"{name} decoding after 1024", partial(_speed, kind, 1024, 32, 1), 1.2)
    yield Row(f"{name} perplexity", partial(_perplexity, kind), 1.01, True)
    yield Row(f"{name} peak memory, cached", partial(_memory, kind, True), 1, True)
    yield Row(f"{name} peak memory, cold", partial(_memory, kind, False), 1, True)


ROWS = [*_rows("Q8_0"), *_rows("Q4_0")]
ROWS += (
    Row(f"MatMulNBits {rows}x{_SIDE}x{_SIDE} level {level}", partial(_four_bits, rows, level), 1.15)
    for level in (0, 4)
    for rows in (1, 128)
)


def report(rows: Sequence[Row], thread_counts: Sequence[int], rounds: int, target: str) -> bool:
    """Prints a table, and says whether all of Augend's results were right."""
    table, all_right = markdown.Table(_HEADER, (36, 0, 13, 26, 13, 9, 12, 0)), True
    for threads in thread_counts:
        for name, measure, reach, is_upper_limit in rows:
            *figures, ratio, note, is_right = measure(rounds, threads=threads, target=target)
            shown = markdown.ratio(
                ratio, reached=ratio <= reach if is_upper_limit else ratio >= reach
            )
            aim = f"{'at most ' * is_upper_limit}{reach:.2f}"
            note = note if is_right else "**Augend gives wrong results**"
            table.add([name, str(threads), *figures, shown, aim, note])
            all_right &= is_right
    return all_right
