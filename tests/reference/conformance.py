"""The tests that Arm's generators write: a folder each, with a model, inputs and `desc.json`."""

import json

import numpy as np
from reference.tools import binary, succeed, tool

import augend as ag


class Generated:
    def __init__(self, description):
        self.path, self.folder = description, description.parent
        self.name, self.fields = self.folder.name, json.loads(description.read_text())
        self.is_invalid = self.fields["expected_failure"]

    def __repr__(self):
        return self.name

    def load(self, **options):
        return ag.load(self.folder / self.fields["tosa_file"], **options)

    def is_refused(self):
        try:
            self.load()
        except ag.InputError:
            return True
        return False

    def _run(self, program):
        files = dict(zip(self.fields["ifm_name"], self.fields["ifm_file"], strict=True))
        arrays = [np.load(self.folder / files[given.name]) for given in program.inputs]
        pairs = zip(arrays, program.inputs, strict=True)
        # NumPy's files have no name for bf16.
        return program(*(x.view(given.dtype) if x.dtype.kind == "V" else x for x, given in pairs))

    def passes(self, program):
        """Integers must equal the reference model's. Arm's verifier judges floats."""
        result = self._run(program)
        is_exact = result.dtype.kind in "ib"
        succeed(
            binary("tosa_reference_model"),
            "--test_desc",
            self.path,
            "--precise_mode",
            int(not is_exact),
        )
        theirs = self.folder / self.fields["ofm_file"][0]
        if is_exact:
            expected = np.load(theirs)
            return expected.dtype == result.dtype and np.array_equal(expected, result)
        np.save(ours := self.folder / "ours.npy", result)
        bounds = theirs.with_name(f"bounds_{theirs.name}")
        files = "--imp_result_file", ours, "--ref_result_file", theirs
        files += ("--bnd_result_file", bounds) * bounds.exists()
        return tool(binary("tosa_verify"), "--test_desc", self.path, *files).returncode == 0


def generated_in(folder):
    return [Generated(path) for path in sorted(folder.rglob("desc.json"))]
