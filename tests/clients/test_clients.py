"""Real programs, with nothing changed but the session, and the models that PyTorch exports."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import augend.onnxruntime
from benchmarks import shipped
from benchmarks.cases import EXPORTS

pytestmark = [
    pytest.mark.clients,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]
ROOT = Path(__file__).parents[2]


def test_rapidocr(monkeypatch):
    """Only the class is replaced, so the client passes ONNX Runtime's own options."""
    from rapidocr import RapidOCR
    from rapidocr.inference_engine.onnxruntime import main

    image, runs = shipped.page(736, 736), []
    image[240:] = 255
    image[80:130] = image[80:130][::-1, ::-1]  # The classifier has to turn this line over.

    class Counted(augend.onnxruntime.InferenceSession):
        def run(self, *arguments):
            runs.append(self)
            return super().run(*arguments)

    expected = RapidOCR()(image)
    monkeypatch.setattr(main, "InferenceSession", Counted)
    result = RapidOCR()(image)
    assert len(set(runs)) == 3
    assert result.txts == expected.txts
    assert "".join(result.txts).replace(" ", "") == "".join(shipped.LINES).replace(" ", "")
    assert_allclose(result.boxes, expected.boxes, atol=1)
    assert_allclose(result.scores, expected.scores, atol=1e-3)


def spoken():
    """Piper's voice with no noise, at 22,050 samples a second."""
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(shipped.onnx_file("piper"))
    quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return [x.audio_float_array for x in voice.synthesize(" ".join(shipped.LINES[:2]), quiet)]


def test_piper(monkeypatch):
    expected = spoken()
    monkeypatch.setattr("piper.voice.onnxruntime", augend.onnxruntime)
    assert len(expected) == 2
    for sentence, wanted in zip(spoken(), expected, strict=True):
        assert_allclose(sentence, wanted, atol=2e-3)


def test_silero_vad(monkeypatch):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    first, second = spoken()
    sound = np.concatenate([first, np.zeros(30_000), second])

    def listen():
        model, spans, chances = load_silero_vad(onnx=True), [], []
        for rate in 16_000, 8_000:
            times = np.arange(0, len(sound), 22_050 / rate)
            audio = torch.tensor(np.interp(times, np.arange(len(sound)), sound)).float()
            spans.append(get_speech_timestamps(audio, model, sampling_rate=rate))
            chances.append(model.audio_forward(torch.stack([audio, audio.flip(0)]), rate))
        return type(model.session), spans, torch.cat(chances, 1)

    _, expected_spans, expected = listen()
    monkeypatch.setitem(sys.modules, "onnxruntime", augend.onnxruntime)
    kind, spans, chances = listen()
    assert kind is augend.onnxruntime.InferenceSession
    assert spans == expected_spans
    assert len(spans[0]) >= 2
    assert_allclose(chances, expected, atol=1e-4)


def test_magika(monkeypatch):
    from magika import Magika

    paths = [ROOT / name for name in ("README.md", "Makefile", "pyproject.toml", __file__)]

    def identified():
        client = Magika()
        results = [*client.identify_paths(paths), client.identify_bytes(paths[0].read_bytes())]
        return [x.output.label for x in results], [x.score for x in results]

    expected_labels, expected = identified()
    monkeypatch.setattr("magika.magika.rt", augend.onnxruntime)
    labels, scores = identified()
    assert labels == expected_labels == ["markdown", "makefile", "toml", "python", "markdown"]
    assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_takes_any_size_from_one_compile(name):
    path = shipped.onnx_file(name)
    program, session = augend.load(path), onnxruntime.InferenceSession(path)
    for is_small in True, False:
        inputs = shipped.seeded_inputs(name, seed=1, is_small=is_small)
        results = program(inputs)
        results = results if isinstance(results, tuple) else [results]
        assert shipped.agree(results, session.run(None, inputs))
    assert program.stats.compiles == 0
