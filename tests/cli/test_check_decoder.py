"""`augend check` of a GGUF decoder for an NPU."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from frontends.gguf_files import tiny_decoder

import augend as ag
from augend.driver.npu_decoders import plan_decoder
from augend.driver.options import resolve
from augend.report import Report
from augend.targets.trainium import TRAINIUM_TARGETS

COMMAND = "check tiny.gguf --context 64 --size prompt=4 --size past=9"


@pytest.mark.slow
def test_text_json_and_the_page_say_the_same(cli):
    tiny_decoder("tiny.gguf", "Q4_0", layers=3)
    text = " ".join(cli(f"{COMMAND} --target xdna2 --html page.html").stdout.split())
    decoder = json.loads(cli(f"{COMMAND} --target xdna2 --json").stdout)["decoder"]
    layer, prompt, head = decoder["programs"]
    assert layer["layers"] == prompt["layers"] == [0, 1, 2]
    assert decoder["cache_bytes"] == 3 * 64 * 2 * 2 * 16 * 4
    for phase, tokens, each in ("decoding", 1, layer), ("prompt", 4, prompt):
        seconds = 3 * each["estimate"]["seconds"] + head["estimate"]["seconds"]
        rate = decoder["rates"][phase]
        assert rate["tokens_per_second"] == pytest.approx(tokens / seconds)
        assert rate["tokens_per_second"] < rate["roofline_tokens_per_second"]
        weights = (3 * 64 * (2 * 64 + 2 * 32 + 3 * 128) + 64 * 96) * 18 / 32
        assert weights <= rate["weight_bytes"] < 1.15 * weights
    for shown in text, Path("page.html").read_text():
        assert f"{decoder['rates']['decoding']['tokens_per_second']:,.0f} tokens/s" in shown
        assert "assumes --auto-cast matmul" in shown
        assert "the embedding lookup" in shown


@pytest.mark.slow
def test_the_planned_layer_is_the_models_and_a_small_memory_is_too_small(tmp_path):
    tiny_decoder(path := str(tmp_path / "tiny.gguf"), "Q8_0", "qwen3", layers=1)
    trn2 = TRAINIUM_TARGETS[1]
    small = replace(
        trn2, memories=(trn2.memories[0]._replace(capacity=1 << 20), *trn2.memories[1:])
    )
    report, layer = plan_decoder(path, resolve(small), 4096, {"prompt": 3, "past": 9}, True)
    assert report["decoder"]["fits"] is False
    assert "no, it needs" in str(Report(report))

    rng = np.random.default_rng(0)
    arrays = [
        rng.normal(size=x.shape).astype(np.float32) for x in layer.slots if x.role != "result"
    ]
    on_cpu = [array.copy() for array in arrays]
    expected = ag.compile(layer.source, *on_cpu, threads=1)(*on_cpu)
    for actual, wanted in zip(layer.simulate(arrays), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 0, 1e-4 * abs(wanted).max())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--size tokens=3", "no size 'tokens'; give prompt or past"),
        ("--context 8 --size past=8", "a past of 0 to 7"),
        ("--auto-cast none", "--auto-cast matmul"),
    ],
)
def test_what_cannot_be_planned_is_named(cli, flags, message):
    tiny_decoder("tiny.gguf", "F16", layers=1)  # That type is no obstacle.
    result = cli(f"check tiny.gguf --target xdna2 {flags}", status=2)
    assert message in " ".join(result.stderr.split())
