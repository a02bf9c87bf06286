"""`augend.onnxruntime`, against the module that it stands in for."""

import queue
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import augend as ag
import augend.onnxruntime as ort
from augend.driver.sessions import Session


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')


MODEL = parsed("""
    sums (float[n, 2] x, float[?, 2] y, float gain, uint32[2] k)
        => (float[n, 2] sum, float[n, 2] scaled, uint32[2] same)
    <float gain = {2}> { sum = Add(x, y)  scaled = Mul(sum, gain)  same = Identity(k) }
""")
MODEL.producer_name, MODEL.doc_string, MODEL.model_version = "maker", "adds", 7
onnx.helper.set_model_props(MODEL, {"character": "a\nb"})
X = np.arange(6, dtype=np.float32).reshape(3, 2)
FEED = {"x": X, "y": X, "k": np.uint32([1, 2**32 - 1])}


def both(model):
    data = model.SerializeToString()
    return ort.InferenceSession(data), onnxruntime.InferenceSession(data)


def assert_same(sessions, names, feed):
    for result, expected in zip(*(each.run(names, feed) for each in sessions), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.fixture(scope="module")
def sessions():
    return both(MODEL)


def test_it_describes_the_model(sessions):
    ours, theirs = sessions
    for call in "get_inputs", "get_outputs", "get_overridable_initializers":
        assert getattr(ours, call)() == [(x.name, x.type, x.shape) for x in getattr(theirs, call)()]
    for name, value in ours.get_modelmeta()._asdict().items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert ours.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize("names", [None, ["same", "sum"]])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"y": X[:1]},
        {"x": X[:0], "y": X[:0]},
        {"x": [[1, 2], [3, 4.5], [5, 6]], "y": np.asfortranarray(X), "k": [3, 4]},
        {"gain": np.array(5, np.float32)},
    ],
    ids=["usual", "broadcast", "empty", "lists", "overridden"],
)
def test_it_runs_what_onnx_runtime_runs(sessions, names, changes):
    assert_same(sessions, names, FEED | changes)


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (["gain"], FEED, "outputs are 'sum', 'scaled', 'same'"),
        (None, {"x": X, "z": X, "k": FEED["k"]}, "'z' is unknown, 'y' is missing"),
        (None, FEED | {"x": X.astype(float)}, "must be float, not float64"),
        (None, FEED | {"x": X.T}, "looks transposed"),
        (None, FEED | {"k": [-1, 0]}, "cannot hold"),
        (None, [X], "dict of arrays"),
    ],
)
def test_a_bad_call_is_refused(sessions, names, feed, message):
    with pytest.raises(ag.InputError, match=message):
        sessions[0].run(names, feed)


def test_values_that_decide_shapes_and_inputs_of_any_rank():
    model = parsed("m (float[] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }")
    sessions = both(model)
    for x, axis in (X, 0), (X, 1), (X[0], 0):
        assert_same(sessions, None, {"x": x, "axes": np.array([axis])})


def test_a_repeated_call_goes_straight_to_the_program(monkeypatch):
    model = parsed("m (float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }")
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    options.add_free_dimension_override_by_name("n", 3)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = ort.InferenceSession(model, options, [("CUDAExecutionProvider", {})])
    assert session.get_inputs()[0].shape == [3, 2]
    with pytest.raises(ag.InputError, match=r"must have shape \[3, 2\]"):
        session.run(None, {"x": X[:2]})
    (first,) = session.run(None, {"x": X})
    with pytest.raises(ag.InputError, match="'x' is missing"):
        session.run(None, {"z": X})
    monkeypatch.setattr(Session, "_run", None)
    np.testing.assert_array_equal(session.run(["y"], {"x": first}), [X])
    np.testing.assert_array_equal(ag.load(model)(X), first)


@pytest.mark.parametrize("module", [ort, onnxruntime])
@pytest.mark.parametrize(
    "change",
    [
        lambda options: options.add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda options: setattr(options, "optimized_model_filepath", "fast.onnx"),
        lambda options: setattr(options, "enable_profiling", True),
    ],
)
def test_an_option_that_is_not_implemented_is_an_error(module, change):
    def load(options):
        change(options)
        ort.InferenceSession(MODEL, options)

    with pytest.raises(ag.UnsupportedError, match="does not implement"):
        load(module.SessionOptions())


@pytest.mark.parametrize("module", [ort, onnxruntime])
@pytest.mark.parametrize(
    "change",
    [
        lambda options, gain: options.add_initializer("gain", gain),
        lambda options, gain: options.add_external_initializers(["gain"], [gain]),
        lambda options, _: options.add_external_initializers_from_files_in_memory(["w"], [X], [4]),
    ],
)
def test_an_initializer_in_the_options_is_never_ignored(module, change):
    def load(options, gain):
        change(options, gain)
        ort.InferenceSession(MODEL, options)

    with pytest.raises(ag.UnsupportedError, match="initializers in the options"):
        load(module.SessionOptions(), module.OrtValue.ortvalue_from_numpy(X[1, 1, ...]))


@pytest.mark.parametrize("module", [ort, onnxruntime])
def test_the_options_may_fix_a_dimension(module, monkeypatch):
    monkeypatch.setattr(onnxruntime, "InferenceSession", ort.InferenceSession)
    options = module.SessionOptions()
    options.add_free_dimension_override_by_name("n", 3)
    session = ort.InferenceSession(MODEL, options)
    assert [port.shape for port in session.get_inputs()] == [[3, 2], [None, 2], [2]]


def test_bindings_values_and_callbacks(sessions):
    for module, session in zip((ort, onnxruntime), sessions, strict=True):
        x, scaled = module.OrtValue.ortvalue_from_numpy(X * 0), np.empty_like(X)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", x)
        binding.bind_input("y", "cpu", 0, np.float32, X.shape, X.ctypes.data)
        binding.bind_cpu_input("k", FEED["k"])
        binding.bind_output("scaled", "cpu", 0, onnx.TensorProto.FLOAT, X.shape, scaled.ctypes.data)
        binding.bind_output("sum")
        x.update_inplace(X)
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(
            [scaled, *binding.copy_outputs_to_cpu()], [4 * X, 4 * X, 2 * X]
        )
        values = {name: module.OrtValue.ortvalue_from_numpy(x) for name, x in FEED.items()}
        np.testing.assert_array_equal(
            session.run_with_ort_values(["sum"], values)[0].numpy(), 2 * X
        )

    session, answers = sessions[0], queue.Queue()
    np.testing.assert_array_equal(session.run(["sum"], values), [2 * X])  # ONNX Runtime's own
    session.run_async(["sum"], FEED, lambda *given: answers.put(given), 7)
    np.testing.assert_equal(answers.get(timeout=60), ([2 * X], 7, ""))
    session.run_async(None, {}, lambda *given: answers.put(given), 7)
    assert "'x' is missing" in answers.get(timeout=60)[2]

    binding = session.io_binding()
    for name, array in FEED.items():
        binding.bind_cpu_input(name, array)
    binding.bind_ortvalue_output("sum", ort.OrtValue.ortvalue_from_shape_and_type([1, 3, 2], "f"))
    with pytest.raises(ag.InputError, match=r"output 'sum' is float32 of shape \(3, 2\)"):
        session.run_with_iobinding(binding)


def test_an_operator_that_is_lacking_is_an_error_at_once():
    with pytest.raises(ag.UnsupportedError, match="StringNormalizer"):
        ort.InferenceSession(parsed("m (string[n] x) => (string[?] y) { y = StringNormalizer(x) }"))


@pytest.mark.slow
def test_it_needs_no_onnxruntime_and_reads_data_beside_the_model(tmp_path):
    model = parsed("m (float[2] x, float[2] b) => (float[2] y) { z = Mul(x, w)  y = Add(z, b) }")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(X[1], name) for name in "wb")
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    code = """if True:
        import sys
        sys.modules["onnxruntime"] = None
        from augend.onnxruntime import InferenceSession
        session = InferenceSession("m.onnx")
        print(*session.run(None, {"x": [1, 2]}), *session.run(None, {"x": [1, 2], "b": [0, 0]}))
    """
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed == "[4. 9.] [2. 6.]\n"


def test_sequences_and_optionals_are_lists_and_none():
    model = parsed("""
        m (seq(float[]) items, optional(float[2]) extra) => (seq(float[]) more, bool has) {
            first = Constant<value_int = 0>()  head = SequenceAt(items, first)
            more = SequenceInsert(items, head)  has = OptionalHasElement(extra)
        }
    """)
    ours, theirs = both(model)
    for call in "get_inputs", "get_outputs":
        assert [x.type for x in getattr(ours, call)()] == [x.type for x in getattr(theirs, call)()]
    for feed in {"items": [X, X[:1]], "extra": X[0]}, {"items": [X[0]]}:
        np.testing.assert_equal(ours.run(None, feed), theirs.run(None, feed))


def test_an_input_may_decide_the_length_of_a_sequence():
    model = parsed("m (float[3, 2] x, int64 n) => (seq(float[]) y) { y = SplitToSequence(x, n) }")
    ours, theirs = both(model)
    for feed in ({"x": X, "n": np.array(n)} for n in (1, 2)):
        np.testing.assert_equal(ours.run(None, feed), theirs.run(None, feed))


def test_a_seed_makes_random_operators_repeatable(monkeypatch):
    monkeypatch.setattr(ort, "_defaults", {})
    model = parsed("m () => (float[4] y) { y = RandomUniform<shape = [4]>() }")

    def draws(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(model)
        return [session.run(None, {})[0].tolist() for _ in range(2)]

    first = draws(1)
    assert first == draws(1) != draws(2)
    assert first[0] != first[1]
