"""`torch.compile(backend="augend")` and `ag.load` of an exported program, against eager PyTorch."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import augend as ag
from augend.frontends import pytorch
from augend.torch_backend import graphs, weights

pytestmark = [
    pytest.mark.clients,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


@pytest.fixture(autouse=True)
def made(monkeypatch):
    """The exports so far, and the sessions that have packed weights."""
    torch.compiler.reset()
    torch.manual_seed(0)
    calls = []
    for name in ("to_onnx", "Session"):

        def counted(*args, name=name, real=getattr(graphs, name), **kwargs):  # noqa: B008
            calls.append(name)
            return real(*args, **kwargs)

        monkeypatch.setattr(graphs, name, counted)
    with torch.no_grad():
        yield calls


def compiled(module, **options):
    return torch.compile(module, backend="augend", **options)


def test_weights_are_packed_once_and_follow_every_kind_of_update(made, monkeypatch):
    layer, other, x = nn.Linear(8, 4), nn.Linear(8, 4), torch.randn(3, 8)
    fast = compiled(layer)
    for _ in range(2):
        assert_close(fast(x), layer(x))
    with monkeypatch.context() as patch:
        patch.setattr(weights, "digest", None)  # Weights that are clean are not even read.
        assert_close(fast(x), layer(x))
    assert made == ["to_onnx", "Session"]

    shared = np.ones((4, 8), np.float32)
    for update in (
        lambda: layer.load_state_dict(other.state_dict()),
        lambda: layer.weight.mul_(2),
        lambda: layer.weight.data[1, 2].add_(1),
        lambda: setattr(layer.weight, "data", torch.from_numpy(shared)),
        lambda: shared.fill(3),
        lambda: setattr(layer, "bias", nn.Parameter(torch.ones(4))),
    ):
        update()
        made.clear()
        for _ in range(2):
            assert_close(fast(x), layer(x))
        assert made == ["Session"]

    made.clear()
    for _ in range(5):
        layer.bias.add_(1)
        assert_close(fast(x), layer(x))
        assert_close(compiled(other)(x), other(x))
    assert made == ["Session"] * 3  # The bias has become an input, and `other` shares the export.

    weight = weakref.ref(other.weight)
    other = None
    gc.collect()
    assert weight() is None


def test_one_export_serves_every_size(made):
    block = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True).eval()
    fast = compiled(block, dynamic=True)
    with torch.inference_mode():
        for shape in (2, 5, 16), (3, 9, 16), (4, 33, 16):
            assert_close(fast(x := torch.randn(shape)), block(x))
    assert made == ["to_onnx", "Session"]


def test_fused_attention_keeps_its_masks():
    block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True, norm_first=True).eval()

    def attend(x, padding, causal):
        y = block(x, causal, padding)
        return block.self_attn(y, y, y, key_padding_mask=padding)

    padding, causal = torch.arange(5) >= torch.tensor([[5], [3]]), torch.ones(5, 5).triu(1).bool()
    arguments = torch.randn(2, 5, 8), padding, causal
    assert_close(compiled(attend)(*arguments), attend(*arguments))


def test_graph_breaks_integers_views_and_changes_in_place():
    def step(x, total, count):
        total += x.sum(0)
        y = (x.t() * 2)[:count]
        torch._dynamo.graph_break()
        return y, y.t() + count, x[1:, ::2], x.shape[0] * 2

    fast = compiled(step, dynamic=True)
    for rows, count in (5, 3), (7, 4):
        x, ours, theirs = torch.randn(6, rows).t(), torch.ones(6), torch.ones(6)
        results, expected = fast(x, ours, count), step(x, theirs, count)
        assert_close((results, ours), (expected, theirs), check_stride=True)
        assert results[2].data_ptr() == expected[2].data_ptr()


def test_buffers_are_updated_and_a_backward_pass_is_refused():
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
    fast = compiled(twin := copy.deepcopy(net))
    with torch.enable_grad():
        for _ in range(2):
            x = torch.randn(2, 3, 8, 8).to(memory_format=torch.channels_last)
            assert_close(y := fast(x), net(x), check_stride=True)
        assert_close(twin.state_dict(), net.state_dict())
        with pytest.raises(ag.UnsupportedError, match="has no gradients"):
            y.relu_().sum().backward()


def test_bf16():
    layer, x = nn.Linear(32, 8).bfloat16(), torch.randn(4, 32).bfloat16()
    assert_close(compiled(layer, options={"threads": 1, "freeze": True})(x), layer(x))


def test_what_cannot_be_exported_is_refused(monkeypatch):
    with pytest.raises(ag.UnsupportedError, match=r"cannot export.*bessel"):
        compiled(lambda x: torch.special.bessel_j0(x))(torch.ones(3))
    monkeypatch.setattr(pytorch, "find_spec", lambda _: None)
    with pytest.raises(ag.UnsupportedError, match=r"pip install 'augend\[torch\]'"):
        compiled(lambda x: x + 1)(torch.ones(3))


def test_an_exported_program_keeps_its_dimensions_and_their_bounds():
    net = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4)).eval()
    shapes = ({0: torch.export.Dim("batch", max=16)},)
    program = ag.load(torch.export.export(net, (torch.randn(2, 8),), dynamic_shapes=shapes))
    for batch in 1, 16:
        assert_close(torch.from_numpy(program(x := torch.randn(batch, 8))), net(x))
    with pytest.raises(ag.InputError, match="at most 16"):
        program(torch.randn(17, 8))
    with pytest.raises(ag.UnsupportedError, match=r"changes .*running_mean.* in place"):
        ag.load(torch.export.export(net.train(), (torch.randn(2, 8),)))


def test_an_exported_program_refuses_a_size_below_its_minimum():
    class Branch(nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[0] > 4 else -x

    shapes = ({0: torch.export.Dim("n", min=5)},)
    program = ag.load(torch.export.export(Branch(), (torch.ones(6),), dynamic_shapes=shapes))
    assert program(torch.ones(5)).tolist() == [2] * 5
    with pytest.raises(ag.InputError, match="at least 5"):
        program(torch.ones(4))


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_a_mapped_weight_is_read_again_only_if_it_may_have_changed(mode, tmp_path, monkeypatch):
    np.ones((3, 1 << 15), np.float32).tofile(path := tmp_path / "weights")
    array = np.memmap(path, np.float32, mode, shape=(3, 1 << 15))
    tensors = list(torch.from_numpy(array))
    before = list(map(weights.fingerprint, tensors))
    array[0, -1] = 2
    assert weights.fingerprint(tensors[0]) != before[0]
    with monkeypatch.context() as patch:
        if mode == "c":
            patch.setattr(weights, "digest", None)
        assert weights.fingerprint(tensors[2]) == before[2]
    tensors[1].data[7] = 2
    assert weights.fingerprint(tensors[1]) != before[1]
    with path.open("r+b") as file:
        file.seek(array.nbytes - 4)
        file.write(bytes(8))
    assert weights.fingerprint(tensors[2]) != before[2]
