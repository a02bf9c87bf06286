"""A decoder's hyperparameters, from a GGUF file's metadata.

A key of the architecture that nothing here reads is refused, since it may change the arithmetic.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import isfinite, log, sqrt
from typing import Any, NamedTuple

from augend.errors import InputError, UnsupportedError
from augend.frontends import limits
from augend.frontends.gguf.rotary import Rotary, Yarn
from augend.frontends.names import quoted

ARCHITECTURES = ("llama", "qwen2", "qwen3")

_INERT = ("vocab_size", "rope.scaling.finetuned", "attention.layer_norm_epsilon")
"""The embedding's shape gives the vocabulary, and these architectures have no layer norm."""
_YARN_ONLY = ("original_context_length", "yarn_beta_fast", "yarn_beta_slow", "yarn_truncate")
_FEATURES: dict[str, tuple[str, tuple[object, ...]]] = {
    "expert_count": ("a mixture of experts", (0,)),
    "expert_used_count": ("a mixture of experts", (0,)),
    "attention.causal": ("attention that is not causal", (True,)),
    "attention.max_alibi_bias": ("ALiBi", (0,)),
    "attention.clamp_kqv": ("clamped queries, keys and values", (0,)),
    "attn_logit_softcapping": ("a soft cap on scores", (0,)),
    "final_logit_softcapping": ("a soft cap on logits", (0,)),
    "logit_scale": ("a scale on logits", (0, 1)),
    "embedding_scale": ("a scale on embeddings", (0, 1)),
    "residual_scale": ("a scale on residuals", (0, 1)),
    "use_parallel_residual": ("parallel residuals", (False,)),
    "pooling_type": ("pooled embeddings", (0,)),
    "hidden_activation": ("an activation other than SiLU", ("silu",)),
    "tensor_data_layout": ("another layout of its tensors", ("Meta AI original pth", "reference")),
    "rope.scaling.yarn_ext_factor": ("partial YaRN extrapolation", (-1, 1)),
    "rope.scaling.yarn_log_multiplier": ("a YaRN log multiplier", (0,)),
}
"""What each key asks for, and the values with which it asks for nothing."""


class Config(NamedTuple):
    architecture: str
    layers: int
    width: int
    hidden: int
    """The width inside the feed-forward network."""
    heads: int
    shared_heads: int
    """Those of keys and values."""
    key_depth: int
    value_depth: int
    eps: float
    scale: float
    """Of the attention's scores."""
    rotary: Rotary
    context: int


class _Keys:
    """The architecture's own keys, of which each is taken once."""

    def __init__(self, metadata: Mapping[str, Any], architecture: str) -> None:
        self._prefix = prefix = f"{architecture}."
        self.left = {k.removeprefix(prefix): metadata[k] for k in metadata if k.startswith(prefix)}

    def _take(self, key: str, default: object) -> Any:
        value = self.left.pop(key, default)
        if value is None:
            raise InputError(f"its metadata lacks {self._prefix}{key}; convert the model again")
        if isinstance(value, list) and value:
            if any(each != value[0] for each in value):
                raise self.refusal(key, "layers that differ")
            return value[0]
        return value

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self._take(key, default)
        if type(value) is not int or not least <= value <= limits.MAX_ELEMENTS:
            raise self.wrong(key, value, f"a whole number from {least} to {limits.MAX_ELEMENTS:,}")
        return value

    def number(self, key: str, default: float | None = None, above: float | None = None) -> float:
        value = self._take(key, default)
        is_real = type(value) in (int, float) and isfinite(value)
        if not is_real or value < 0 or (above is not None and value <= above):
            limit = "of at least 0" if above is None else f"above {above}"
            raise self.wrong(key, value, f"a finite number {limit}")
        return float(value)

    def wrong(self, key: str, value: object, wanted: str) -> InputError:
        return InputError(f"its {self._prefix}{key} is {quoted(str(value))}, but must be {wanted}")

    def refusal(self, key: str, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"its key {quoted(self._prefix + key)} asks for {what}, which Augend does not implement"
        )

    def refuse_features(self) -> None:
        for key, (what, neutral) in _FEATURES.items():
            if self.left.pop(key, neutral[0]) not in neutral:
                raise self.refusal(key, what)


def read_config(metadata: Mapping[str, Any], context: int | None = None) -> Config:
    """By default the context is the one that the model was trained for, up to a usual length."""
    architecture = _architecture(metadata)
    keys = _Keys(metadata, architecture)
    trained = keys.count("context_length", limits.USUAL_CONTEXT)
    context = context or min(trained, limits.USUAL_CONTEXT)
    if keys.count("attention.sliding_window", 0, least=0) in range(1, context):
        raise keys.refusal("attention.sliding_window", "a sliding window shorter than the context")
    keys.refuse_features()
    width, heads = keys.count("embedding_length"), keys.count("attention.head_count")
    shared = keys.count("attention.head_count_kv", heads)
    if heads % shared:
        raise keys.wrong("attention.head_count_kv", shared, f"a divisor of the {heads} heads")
    depth = keys.count("attention.key_length", width // heads)
    config = Config(
        architecture,
        keys.count("block_count"),
        width,
        keys.count("feed_forward_length"),
        heads,
        shared,
        depth,
        keys.count("attention.value_length", width // heads),
        keys.number("attention.layer_norm_rms_epsilon"),
        keys.number("attention.scale", 0) or 1 / sqrt(depth),
        _rotary(keys, depth, trained),
        context,
    )
    for key in sorted(keys.left.keys() - set(_INERT)):
        raise keys.refusal(key, "something that may change the arithmetic")
    return config


def _architecture(metadata: Mapping[str, Any]) -> str:
    if (kind := metadata.get("general.type", "model")) != "model":
        raise UnsupportedError(f"its general.type is {quoted(str(kind))}; give a whole model")
    if (name := metadata.get("general.architecture")) not in ARCHITECTURES:
        raise UnsupportedError(
            f"its architecture is {quoted(str(name))}, and Augend's decoders are "
            f"{', '.join(ARCHITECTURES)}"
        )
    for key in (key for key in metadata if key.startswith(("prism.", "adapter."))):
        raise UnsupportedError(f"its key {quoted(key)} transforms the weights; give a plain model")
    return str(name)


def _rotary(keys: _Keys, depth: int, trained: int) -> Rotary:
    rotated = keys.count("rope.dimension_count", depth, least=2)
    if rotated % 2 or rotated > depth:
        raise keys.wrong("rope.dimension_count", rotated, f"even, and at most {depth}")
    kind = keys.left.pop("rope.scaling.type", "linear")
    if kind not in ("none", "linear", "yarn"):
        raise keys.refusal("rope.scaling.type", f"the rotary scaling {quoted(str(kind))}")
    factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0)) or 1.0
    base = keys.number("rope.freq_base", 10_000, above=1 if kind == "yarn" else 0)
    magnitude, yarn = keys.number("rope.scaling.attn_factor", 1), None
    if kind == "yarn":
        usual = 1 + 0.1 * log(max(factor, 1))
        magnitude *= keys.number("rope.scaling.yarn_attn_factor", usual)
        yarn = Yarn(
            keys.count("rope.scaling.original_context_length", trained),
            keys.number("rope.scaling.yarn_beta_fast", 32, above=0),
            keys.number("rope.scaling.yarn_beta_slow", 1, above=0),
            bool(keys.left.get("rope.scaling.yarn_truncate", True)),
        )
    for key in _YARN_ONLY:
        keys.left.pop(f"rope.scaling.{key}", None)
    return Rotary(rotated, base, 1.0 if kind == "none" else factor, magnitude, yarn)
