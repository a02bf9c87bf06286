"""Whole models, in each form that JAX writes."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frontends.stablehlo import modules
from frontends.stablehlo.modules import FORMS, assert_close, assert_like_jax, normal
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import augend as ag
from augend.cli import main

pytestmark = pytest.mark.usefixtures("in_process")

W1, W2, SCALE, OFFSET = normal(24, 32) / 5, normal(32, 10) / 5, normal(32), normal(32, seed=1)


def mlp(x, xp=jnp):
    with jax.named_scope("hidden"):
        h = x @ W1
    h = (h - h.mean(0)) / xp.sqrt(h.var(0) + 1e-5) * SCALE + OFFSET
    logits = xp.maximum(h, 0) @ W2
    weights = xp.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("form", "target"),
    [*((form, "cpu") for form in FORMS), (FORMS[0], "trn2"), (FORMS[0], "ascend-a2")],
)
def test_an_mlp_with_batch_norm(form, target):
    x = normal(16, 24)
    results = modules.native(form(mlp, x), x, target=target)
    assert_close(results, jax.jit(mlp)(x), rtol=1e-5)
    assert_close(results, mlp(x.astype(np.float64), np).astype(np.float32), rtol=1e-5)


def test_layer_norm_gelu_and_attention():
    def block(x, w):
        h = jax.nn.gelu(jax.nn.standardize(x) @ w)
        weights = jax.nn.softmax(jnp.einsum("bqd,bkd->bqk", h, h), where=jnp.tri(6, dtype=bool))
        return jax.nn.log_softmax(jax.nn.relu(weights @ jax.nn.silu(h)))

    assert_like_jax(block, normal(2, 6, 8), normal(8, 8) / 3, atol=1e-5)


def test_a_gradient():
    gradient = jax.grad(lambda x: -jnp.log(mlp(x)[:, 3]).mean())
    assert_like_jax(gradient, normal(16, 24), run=modules.interpreted, atol=1e-6)


def layer(params, x):
    y = x @ params["w"]
    return {"scores": y, "same": (y, x)}


@pytest.mark.parametrize("form", FORMS)
def test_names(form):
    program = ag.load(form(layer, {"w": W1}, normal(2, 24)))
    is_named = form not in (modules.text, modules.generic_text)
    inputs = ["params['w']", "x"] if is_named else ["arg0", "arg1"]
    assert [given.name for given in program.inputs] == inputs
    outputs = ["result['same'][0]", "result['same'][1]", "result['scores']"]
    assert [given.name for given in program.outputs] == outputs


def test_names_are_made_distinct_and_printable():
    data = modules.module(
        '(%a: tensor<f32> loc("é\\1B"), %b: tensor<f32> loc("é\\1B"))'
        " -> (tensor<f32>, tensor<f32>)",
        "return %b, %a : tensor<f32>, tensor<f32>",
    )
    program = ag.load(data.replace(b"@main", b"@forward"))
    assert [given.name for given in program.inputs] == ["é\\x1b", "é\\x1b_1"]
    assert [given.name for given in program.outputs] == ["result", "result_1"]
    assert program(np.float32(1), np.float32(2)) == (2, 1)


def test_the_command_line_reports_products_by_their_scope(tmp_path, capsys):
    (path := tmp_path / "mlp.mlirbc").write_bytes(modules.artifact(mlp, normal(16, 24)))
    with pytest.raises(SystemExit, match="0"):
        main(["check", str(path), "--json"])
    printed = capsys.readouterr().out
    products = [a["name"] for a in json.loads(printed)["accumulators"] if a["op"] == "matmul"]
    assert products == ["hidden", "dot_general"]


@pytest.mark.parametrize("form", [modules.text, modules.artifact])
def test_annotations_and_composites(form):
    sharding = NamedSharding(Mesh(np.array(jax.devices("cpu")[:1]), ("d",)), PartitionSpec("d"))
    doubled = lax.composite(lambda x: x + x, name="test.doubled")

    def function(x):
        a, b = lax.optimization_barrier((x, doubled(x)))
        return lax.with_sharding_constraint(a * doubled(b), sharding)

    x = normal(4, 3)
    assert_close(modules.interpreted(form(function, x), x), 4 * x * x)


@pytest.mark.parametrize("function", [lambda x: x, lax.square])
def test_a_module_without_stablehlo_operations(function):
    assert_like_jax(function, normal(3), run=modules.interpreted)


def test_a_function_that_is_called_twice_stores_its_weights_once():
    data = modules.module(
        "(%x: tensor<2xf32>) -> tensor<2xf32>",
        "%0 = call @moved(%x) : (tensor<2xf32>) -> tensor<2xf32>",
        "%1 = call @moved(%0) : (tensor<2xf32>) -> tensor<2xf32>",
        "return %1 : tensor<2xf32>",
        others="""func.func private @moved(%x: tensor<2xf32>) -> tensor<2xf32> {
            %w = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
            %0 = stablehlo.add %x, %w : tensor<2xf32>
            return %0 : tensor<2xf32> }""",
    )
    assert len(modules.import_model(data, "model").constants) == 1
    assert_close(modules.interpreted(data, np.float32([1, 1])), np.float32([3, 5]))
