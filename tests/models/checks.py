"""What every whole model must do on an NPU."""

import json

import numpy as np

import augend as ag

FAMILIES = ["ascend-a2", "xdna2", "trn2", "etsoc1"]


def loaded(path, inputs, target, **options):
    """XDNA2 has no f32 product."""
    precision = ag.Precision(auto_cast="matmul" if target == "xdna2" else "none")
    shapes = {name: x.shape for name, x in inputs.items()}
    return ag.load(path, shapes=shapes, target=target, precision=precision, **options)


def distance(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def assert_is_vector_code(program):
    loops = program.report.to_dict()["charged"]["scalar_loops"]
    assert [loop for loop in loops if loop["share"] >= 0.05] == []


def exported_run(program, folder):
    """Exports it, and gives the inputs and the output that the test vectors have."""
    program.export(folder)

    def vectors(place, key):
        for buffer in json.loads((place / "manifest.json").read_text())["buffers"]:
            if buffer["role"] != "const" and buffer[key]:
                values = np.fromfile(place / buffer[key], getattr(ag, buffer["dtype"]).numpy)
                yield buffer["label"], values.reshape(buffer["shape"])

    places = [path.parent for path in folder.glob("**/manifest.json")]
    given, expected = (
        dict(pair for place in places for pair in vectors(place, key))
        for key in ("file", "expected")
    )
    return {port.name: given[port.name] for port in program.inputs}, expected[
        program.outputs[0].name
    ]
