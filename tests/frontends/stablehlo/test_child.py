"""The process that parses: damage, crashes and a missing jaxlib."""

import random
import sys

import jax
import numpy as np
import pytest
from frontends.stablehlo import modules
from frontends.stablehlo.modules import assert_close, normal

import augend as ag
from augend.errors import InputError, UnsupportedError
from augend.frontends import import_model
from augend.frontends.stablehlo import reader
from augend.ir.verifier import verify

X, W = normal(2, 3), normal(3, 50)


def layer(x):
    return jax.nn.relu(x @ W).sum(0)


def test_a_sound_file(tmp_path, capfd):
    (path := tmp_path / "layer").write_bytes(modules.artifact(layer, X))
    capfd.readouterr()  # JAX may log as it starts.
    assert_close([ag.load(path)(X)], np.maximum(X @ W, 0).sum(0), atol=1e-5)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", [modules.text, modules.bytecode, modules.artifact])
def test_a_cut_is_noticed_quietly(form, capfd):
    data = form(layer, X)
    capfd.readouterr()
    with pytest.raises(InputError, match=r"^model: the file is .*corrupt"):
        ag.load(data[:-9])
    assert capfd.readouterr() == ("", "")


def test_an_invalid_module_names_its_line(in_process):
    data = modules.text(layer, X).replace(b"[1] x [0]", b"[0] x [0]")
    with pytest.raises(InputError, match=r"not valid StableHLO \(line 4: contracting dimension"):
        ag.load(data)


def test_a_file_that_overflows_the_parser_stack(capfd):
    with pytest.raises(InputError, match="corrupt"):
        ag.load(b"module attributes {stablehlo.deep = " + b"[" * 1_000_000)
    assert capfd.readouterr() == ("", "")


def test_damage_gives_a_sound_graph_or_a_clean_error(capfd):
    rng, messages = random.Random(0), []
    files = [modules.bytecode(layer, X), modules.artifact(layer, X)]
    capfd.readouterr()
    for data in files * 2:
        damaged = bytearray(data)
        damaged[rng.randrange(30, 300)] = rng.randrange(256)
        try:
            verify(import_model(bytes(damaged), "model"))
        except (InputError, UnsupportedError) as error:
            messages += str(error).split("\n")
    assert messages
    assert all(map(str.isprintable, messages))
    assert capfd.readouterr() == ("", "")


def test_a_whole_export_is_told_from_its_module():
    with pytest.raises(InputError, match="give the `mlir_module_serialized`"):
        ag.load(jax.export.export(jax.jit(layer))(X).serialize())


def test_without_jaxlib(monkeypatch):
    data = modules.text(layer, X)
    monkeypatch.setattr(reader, "find_spec", lambda name: None)
    with pytest.raises(UnsupportedError, match=r"jaxlib, which is absent.*stablehlo extra"):
        ag.load(data)


def test_with_a_jaxlib_that_does_not_load(monkeypatch, tmp_path):
    data = modules.text(layer, X)
    (tmp_path / "jaxlib.py").write_text("raise ImportError('too old')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with pytest.raises(UnsupportedError, match=r"do not load \('ImportError: too old'\).*extra"):
        ag.load(data)
