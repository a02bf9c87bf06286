import pytest

from augend.frontends.stablehlo import bindings, reader


@pytest.fixture
def in_process(monkeypatch):
    """Saves starting a child for each sound file."""

    def describe(data):
        return b"".join([b"\n", *bindings.describe(data)])

    monkeypatch.setattr(reader, "describe", describe)
