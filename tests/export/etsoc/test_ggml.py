"""The entry that takes GGML's tensors."""

import json

import numpy as np
import onnx.parser
import pytest
from backends.npu.etsoc.chips import SMALL
from click.testing import CliRunner
from export.etsoc.cards import assert_agrees, command, launched, needs_compilers, set_vectors
from export.export_cases import manifest_of
from kernels.conv.plain_convolution import wide_conv2d

import augend as ag
from augend.cli.commands import augend

X, W = np.zeros((1, 2, 4, 4), np.float32), np.zeros((2, 2, 2, 2), np.float32)


@needs_compilers
@pytest.mark.parametrize(
    ("image", "filters", "settings"),
    [
        ((2, 3, 7, 9), (5, 3, 2, 3), {"stride": (2, 1), "padding": (1, 3), "dilation": (1, 2)}),
        pytest.param((1, 1, 5, 6), (1, 1, 1, 1), {}, marks=pytest.mark.slow),
        pytest.param((1, 3, 4, 5), (4, 3, 11, 11), {"padding": (6, 5)}, marks=pytest.mark.slow),
    ],
    ids=["uneven", "one channel", "with scratch"],
)
def test_it_convolves(image, filters, settings, tmp_path):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-9, 9, shape).astype(np.float32) for shape in (image, filters))
    ag.compile(lambda w, x: ag.conv2d(x, w, **settings), w, x, target=SMALL).export(tmp_path)
    set_vectors(tmp_path, [w, x], [wide_conv2d(x, w, **settings).astype(np.float32)])
    assert_agrees(tmp_path, ggml=True)


@needs_compilers
@pytest.mark.slow
def test_it_refuses_other_shapes_and_settings(tmp_path):
    settings = {"stride": (1, 2), "padding": (3, 4), "dilation": (5, 6)}
    ag.compile(lambda x, w: ag.conv2d(x, w, **settings), X, W, target=SMALL).export(tmp_path)
    assert manifest_of(tmp_path)["ggml"]["op_params"] == [2, 1, 4, 3, 6, 5]
    text = json.dumps(manifest_of(tmp_path))
    for old, new in (("6, 5]", "6, 1]"), ("[1, 2, 4, 4]", "[1, 2, 2, 8]")):
        assert old in text
        (tmp_path / "manifest.json").write_text(text.replace(old, new))
        assert "the kernel refused" in launched(tmp_path, ggml=True).stderr


def convolution(image, filters, **settings):
    x, w = (np.zeros(shape, np.float32) for shape in (image, filters))
    return ag.compile(lambda x, w: ag.conv2d(x, w, **settings), x, w, target=SMALL)


SHAPES = {
    "plain": ((1, 2, 4, 4), (2, 2, 2, 2), {}),
    "strided": ((1, 2, 4, 4), (2, 2, 2, 2), {"stride": (1, 2), "padding": (0, 1)}),
    "wide": ((1, 3, 4, 5), (4, 3, 11, 11), {"padding": (6, 5)}),
}


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    folder = tmp_path_factory.mktemp("together")
    programs = {name: convolution(x, w, **more) for name, (x, w, more) in SHAPES.items()}
    ag.export_all({"other": ag.compile(ag.transpose, X, target=SMALL), **programs}, folder)
    return folder


@needs_compilers
@pytest.mark.slow
def test_one_entry_runs_each_shape_of_an_export(together):
    rng = np.random.default_rng(0)
    for name, (image, filters, settings) in SHAPES.items():
        x, w = (rng.integers(-9, 9, shape).astype(np.float32) for shape in (image, filters))
        set_vectors(together / name, [x, w], [wide_conv2d(x, w, **settings).astype(np.float32)])
    done = launched(together, ggml=True)
    assert done.stdout.splitlines() == [f"{name}/out_output: the same bits" for name in SHAPES]
    assert (done.returncode, done.stderr) == (0, "")


HOST = """
#include <stdint.h>
#include <stdio.h>
enum { GGML_TYPE_F32, GGML_TYPE_F16, GGML_OP_CONV_2D = 7 };
struct ggml_tensor {
    int type, op, op_params[16];
    int64_t ne[4];
    size_t nb[4], view_offs;
    struct ggml_tensor *src[2];
};
#include "ggml_supports.h"
#define BUT(change) { struct ggml_tensor w = filter, x = image, y = result; \\
    y.src[0] = &w, y.src[1] = &x, change, printf("%d", ag_et_supports_op(&y)); }
int main(void) {
    struct ggml_tensor filter = {.ne = {2, 2, 2, 2}, .nb = {4, 8, 16, 32}};
    struct ggml_tensor image = {.ne = {4, 4, 2, 1}, .nb = {4, 16, 64, 128}};
    struct ggml_tensor result = {0, 7, {1, 1, 0, 0, 1, 1}, {3, 3, 2, 1}, {4, 12, 36, 72}};
    BUT(0) BUT(x.view_offs = 128) BUT((y.op_params[0] = 2, y.op_params[2] = 1))
    BUT(y.op_params[0] = 2) BUT(y.op = 8) BUT(w.type = GGML_TYPE_F16) BUT(x.view_offs = 16)
    BUT(x.nb[2] = 128) BUT(w.ne[3] = 1)
}
"""


@needs_compilers
def test_the_host_is_told_exactly_which_ops_are_supported(together, tmp_path):
    (tmp_path / "host.c").write_text(HOST)
    command("gcc", f"-I{together}", "-o", tmp_path / "host", tmp_path / "host.c")
    assert command(tmp_path / "host").stdout == "111000000"
    manifest = manifest_of(together)
    assert [each["folder"] for each in manifest["programs"]] == ["other", *SHAPES]
    assert [each["folder"] for each in manifest["ggml"]["shapes"]] == [*SHAPES]


def test_the_command_exports_variants_of_one_model(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        conv (float[1, 2, h, w] x, float[o, 2, 1, 1] f) => (float[1, o, h, w] y) { y = Conv(x, f) }
    """)
    (tmp_path / "conv.onnx").write_bytes(model.SerializeToString())
    words = ["export", str(tmp_path / "conv.onnx"), "--target", "etsoc1", "-o", str(tmp_path / "o")]
    variants = "--shape", "f=3x2x1x1", "--variant", "x=1x2x4x4", "--variant", "x=1x2x1x5 f=1x2x1x1"
    done = CliRunner().invoke(augend, [*words, *variants])
    assert done.exit_code == 0, done.output
    shapes = manifest_of(tmp_path / "o")["ggml"]["shapes"]
    assert [(x["folder"], x["result"]) for x in shapes] == [
        ("0", [4, 4, 3, 1]),
        ("1", [5, 1, 1, 1]),
    ]


def test_programs_that_cannot_stand_together_are_refused(tmp_path):
    plain = convolution((1, 1, 1, 1), (1, 1, 1, 1))
    for programs, problem in (
        ([plain, plain], "the same convolution"),
        ([plain, ag.compile(ag.transpose, X, target="etsoc1")], "one target"),
        ({"../up": plain}, "cannot name"),
        ([], "nothing to export"),
        (plain, "a list of programs"),
    ):
        with pytest.raises(ag.InputError, match=problem):
            ag.export_all(programs, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: ag.maximum(ag.conv2d(x, w), 0),
        lambda x, w: ag.conv2d(x, w, np.ones(2, np.float32)),
        lambda x, w: ag.conv2d(x, w, padding=(0, 1, 0, 1)),
        lambda x, w: ag.conv2d(ag.transpose(x, (0, 1, 3, 2)), w),
        lambda x, w: ag.transpose(ag.conv2d(x, w), (0, 1, 3, 2)),
        lambda x, w: ag.conv2d(x[:, :, ::-1], w),
        lambda x, w: ag.conv2d(w, w, layout="NHWC"),
        lambda x, w: ag.conv2d(x, W + 1),
    ],
)
def test_any_other_program_has_none(function, tmp_path):
    ag.compile(function, X, W, target=SMALL).export(tmp_path)
    assert manifest_of(tmp_path)["ggml"] is None
    assert not (tmp_path / "ggml.c").exists()
