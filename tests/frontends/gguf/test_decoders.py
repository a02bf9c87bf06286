"""GGUF's architectures against float64, and the metadata that must not be ignored."""

import numpy as np
import pytest
from frontends.gguf_decoding import assert_close, reference_logits, rewrite
from frontends.gguf_files import tiny_decoder
from support import PATHS

import augend as ag

IDS = np.random.default_rng(1).integers(0, 96, 40)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tiny.gguf"


def logits_of(path, **options):
    chat = ag.load_decoder(path, context=len(IDS), **options).session()
    return np.vstack([chat.append(IDS[:-1], all_logits=True), chat.append(IDS[-1])])


def test_llama_with_biases_and_a_partial_rotation_by_its_own_factors(path):
    weights, rng = tiny_decoder(path, layers=1, kv_heads=4, tied=True), np.random.default_rng(2)
    for name in "attn_q", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
        weights[f"blk.0.{name}.bias"] = rng.normal(0, 0.3, len(weights[f"blk.0.{name}.weight"]))
    divisors = weights["rope_freqs.weight"] = np.float32([1, 1, 1.5, 4, 8])
    keys = {"rope.dimension_count": 10, "rope.freq_base": 50.0, "attention.scale": 0.5}
    keys |= {"rope.scaling.factor": 2.0, "attention.sliding_window": 40, "expert_count": 0}
    frequencies = 50 ** -(np.arange(5) / 5) / divisors / 2
    expected = reference_logits(weights, IDS, frequencies=frequencies, scale=0.5)
    assert_close(logits_of(rewrite(path, weights, keys)), expected)


def test_qwen2_with_yarn_and_seven_heads_to_a_group(path):
    weights = tiny_decoder(path, architecture="qwen2", layers=1, width=112, heads=7, kv_heads=1)
    keys = {"type": "yarn", "factor": 4.0, "original_context_length": 1000}
    rewrite(path, weights, {f"rope.scaling.{key}": value for key, value in keys.items()})
    # Pair 1 turns 50 times in 1,000 tokens, and pair 5 half a time.
    slowed = np.clip((np.arange(8) - 1) / (5 - 1), 0, 1)
    frequencies = 10_000 ** -(np.arange(8) / 8) * (1 - slowed + slowed / 4)
    expected = reference_logits(weights, IDS, "qwen2", 7, frequencies, 1 + 0.1 * np.log(4))
    assert_close(logits_of(path), expected)


def test_qwen3_with_heads_of_their_own_sizes(path):
    weights, rng = tiny_decoder(path, architecture="qwen3", layers=1), np.random.default_rng(3)
    shapes = {"q": (4 * 24, 64), "k": (2 * 24, 64), "v": (2 * 10, 64), "output": (64, 4 * 10)}
    weights |= {f"blk.0.attn_{n}.weight": rng.normal(0, 0.1, shape) for n, shape in shapes.items()}
    weights |= {f"blk.0.attn_{n}_norm.weight": rng.normal(1, 0.2, 24) for n in "qk"}
    rewrite(path, weights, {"attention.key_length": 24, "attention.value_length": 10})
    assert_close(logits_of(path), reference_logits(weights, IDS, "qwen3"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["F16", "BF16"])
@pytest.mark.parametrize("tied", [False, True])
def test_narrow_floats_stay_narrow_and_are_summed_in_f32(path, kind, tied):
    weights = tiny_decoder(path, kind, layers=1, tied=tied)
    assert_close(logits_of(path), reference_logits(weights, IDS))
    assert ag.load_decoder(path, context=len(IDS)).stats.packed_bytes < path.stat().st_size


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rope.scaling.type": "longrope"}, "the rotary scaling 'longrope'"),
        ({"attention.sliding_window": 16}, "a sliding window"),
        ({"expert_count": 8}, "a mixture of experts"),
        ({"final_logit_softcapping": 30.0}, "a soft cap on logits"),
        ({"attn_logit_softcapping": 50.0}, "a soft cap on scores"),
        ({"embedding_scale": 12.0}, "a scale on embeddings"),
        ({"attention.max_alibi_bias": 8.0}, "ALiBi"),
        ({"attention.causal": False}, "not causal"),
        ({"attention.head_count_kv": [2, 1]}, "layers that differ"),
        ({"rope.dimension_sections": [2, 3, 3]}, "'llama.rope.dimension_sections' asks for"),
        ({"not_yet_invented": 1}, "'llama.not_yet_invented' asks for"),
    ],
)
def test_what_changes_the_arithmetic_is_refused_by_name(path, keys, message):
    with pytest.raises(ag.UnsupportedError, match=f"tiny: .*{message}"):
        ag.load_decoder(rewrite(path, tiny_decoder(path, layers=1), keys))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"block_count": None}, "lacks llama.block_count"),
        ({"block_count": 2**31 - 1}, "lacks the tensor blk.1.attn_norm.weight"),
        ({"attention.head_count": 0}, "head_count is '0', but must be a whole number"),
        ({"attention.head_count_kv": 3}, "a divisor of the 4 heads"),
        ({"feed_forward_length": 100}, r"ffn_gate.weight has shape \(128, 64\)"),
        ({"rope.dimension_count": 18}, "even, and at most 16"),
        ({"rope.freq_base": 0.0}, "above 0"),
        ({"attention.layer_norm_rms_epsilon": float("nan")}, "a finite number"),
        ({"embedding_length": "wide"}, "is 'wide'"),
    ],
)
def test_metadata_that_does_not_fit(path, keys, message):
    with pytest.raises(ag.InputError, match=message):
        ag.load_decoder(rewrite(path, tiny_decoder(path, layers=1), keys))


@pytest.mark.parametrize(
    ("others", "extra", "message"),
    [
        ({"general.architecture": "mamba"}, {}, "architecture is 'mamba'.*llama, qwen2, qwen3"),
        ({"general.type": "adapter"}, {}, "give a whole model"),
        ({"split.count": 2}, {}, "part of a split model"),
        ({}, {"blk.0.attn_sinks.weight": np.ones(4)}, "'blk.0.attn_sinks.weight' has no place"),
        ({}, {"blk.0.attn_q_norm.weight": np.ones(16)}, "no place in Augend's llama"),
    ],
)
def test_other_kinds_of_file(path, others, extra, message):
    with pytest.raises(ag.UnsupportedError, match=message):
        ag.load_decoder(rewrite(path, tiny_decoder(path, layers=1) | extra, others=others))


@pytest.mark.parametrize(
    "kind",
    ["Q4_0", *(pytest.param(k, marks=pytest.mark.slow) for k in ("Q8_0", "Q4_K", "Q5_K", "Q6_K"))],
)
def test_quantised_weights_with_rounded_activations(path, kind):
    expected = reference_logits(tiny_decoder(path, kind, layers=1, tied=True), IDS)
    model = ag.load_decoder(path, context=len(IDS))
    logits, chat = model.session().append(IDS, all_logits=True), model.session()
    assert_close(logits, expected, 0.05)
    assert np.stack([chat.append(token) for token in IDS]).tobytes() == logits.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Q4_K", "Q6_K"])
def test_quantised_weights_with_exact_activations(path, kind):
    weights = tiny_decoder(path, kind, "qwen3", layers=1)
    logits = logits_of(path, precision=ag.Precision(activations="f32"))
    assert_close(logits, reference_logits(weights, IDS, "qwen3"))


@pytest.mark.slow
def test_rounded_activations_have_the_same_bits_on_every_path(path):
    tiny_decoder(path, "Q4_0", "qwen2")
    results = (logits_of(path, target=x, threads=n) for n, x in enumerate(PATHS, start=1))
    assert len({logits.tobytes() for logits in results}) == 1
