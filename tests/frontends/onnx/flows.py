"""Models in ONNX's text form, and their comparison with ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime

import augend as ag


def parsed(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_agrees(data, *calls, program=None):
    """Each call has the inputs in order. Gives the program."""
    program, options = program or ag.load(data, threads=1), onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(data, options)
    for call in calls:
        inputs = {x.name: np.asarray(given) for x, given in zip(program.inputs, call, strict=True)}
        results = program(inputs)
        results = results if isinstance(results, tuple) else (results,)
        for actual, expected in zip(results, session.run(None, inputs), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, err_msg=str(call), strict=True)
    return program


def regions(program):
    """None for a model that is one graph."""
    return program.report.to_dict().get("regions")
