"""What is valid but not imported, and what is over a limit."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frontends.stablehlo import modules
from frontends.stablehlo.modules import module, normal
from jax import lax

import augend as ag
from augend.errors import InputError, UnsupportedError

pytestmark = pytest.mark.usefixtures("in_process")


def refusal(data, kind=UnsupportedError):
    with pytest.raises(kind) as caught:
        ag.load(data)
    return str(caught.value)


def test_one_error_lists_everything_with_its_place():
    def function(x, n):
        with jax.named_scope("wave"):
            wave = jnp.tan(x)
        return (
            lax.while_loop(lambda x: x[0] < 9, jnp.cbrt, wave),
            x.argmax(),
            x.prod(),
            x.astype("c8"),
            x[:0],
            lax.rem(x, x),
            lax.reduce_precision(x, 6, 6),
            lax.reduce(x, 0.0, lambda a, b: a + a, (0,)),
            n + 1,
        )

    message = refusal(modules.named_text(function, normal(3), np.uint32(1)))
    rows = dict(row.strip().split(": ", 1) for row in message.split("\n")[1:-1])
    assert rows.keys() >= {
        "tan",
        "cbrt",
        "reduce with several operands, as argmax has",
        "convert with type complex<f32>",
        "remainder with floats",
        "reduce_precision with 6 exponent and 6 mantissa bits of f32",
        "add with type ui32",
    }
    assert "an empty tensor" in message
    assert rows["input with type ui32"] == "'n'"
    assert rows["reduce with a body other than a sum, maximum, minimum, any or all"].count(",") == 1
    assert "test_refusals.py:" in rows["tan"]
    assert rows["tan"].endswith("'jit(function)/wave/tan'")


T = "tensor<2xf32>"


@pytest.mark.parametrize(
    ("line", "row"),
    [
        (f"call @main(%x) : ({T}) -> {T}", "func.call with recursion"),
        (f"call @elsewhere(%x) : ({T}) -> {T}", "func.call with a function that has no body"),
        (f"stablehlo.custom_call @callback(%x) : ({T}) -> {T}", "custom_call @callback"),
        (f'"other.thing\\1B"(%x) : ({T}) -> {T}', "other.thing\\x1b"),
        (
            f"stablehlo.constant dense_resource<__elided__> : {T}",
            "constant with elided, sparse or external elements",
        ),
        (
            f"stablehlo.compare LT, %x, %x, TOTALORDER : ({T}, {T}) -> tensor<2xi1>",
            "compare with a total order",
        ),
        (
            f"stablehlo.dot %x, %x : ({T}, {T}) -> tensor<i32>",
            "dot with float operands and an integer result",
        ),
    ],
)
def test_unsupported_forms(line, row):
    declaration = f"func.func private @elsewhere({T}) -> {T}"
    data = module(f"(%x: {T}) -> {T}", f"%0 = {line}", f"return %x : {T}", others=declaration)
    assert f"\n  {row}: line 2\n" in refusal(data)


def test_an_algorithm_is_never_replaced():
    x = normal(2, 2)
    data = modules.text(lambda x: lax.dot(x, x, precision="BF16_BF16_F32"), x, platform="tpu")
    message = refusal(data.replace(b"type = bf16", b"type = f8E4M3FNUZ"))
    assert "dot_general with the algorithm <f8E4M3FNUZ, f8E4M3FNUZ, f32, 1, 1, 1, False>" in message
    message = refusal(data.replace(b"operations = 1", b"operations = 4"), InputError)
    assert "dot algorithm not known to be supported" in message


def chain(depth, calls):
    functions = [f"func.func private @f{depth}() {{ return }}"]
    for level in range(depth):
        body = f"call @f{level + 1}() : () -> ()\n" * calls
        functions.append(f"func.func private @f{level}() {{\n{body} return }}")
    lines = "call @f0() : () -> ()", f"return %x : {T}"
    return module(f"(%x: {T}) -> {T}", *lines, others="\n".join(functions))


def iota(shape):
    result = f"tensor<{shape}xi32>"
    return module(
        f"() -> {result}", f"%0 = stablehlo.iota dim = 0 : {result}", f"return %0 : {result}"
    )


@pytest.mark.parametrize(
    ("problem", "data"),
    [
        ("over the limit of 200,000 operations", chain(60, 2)),
        ("deeper than the limit of 100", chain(1500, 1)),
        ("iota at line 2: a tensor has 4,294,967,296 elements", iota("65536x65536")),
        ("axis of 2,000,000,000 is over the limit", iota("2000000000")),
        ("returns nothing", module("()", "return")),
        ("one public function, but has none", b"module @stablehlo {}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(problem, data):
    assert problem in refusal(data, InputError)
