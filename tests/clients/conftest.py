"""These tests need the `clients` extra, and take long to import, so other runs pass them over."""

import sys

import pytest


def pytest_ignore_collect(config):
    return config.getoption("markexpr") != "clients" or None


@pytest.fixture(autouse=True)
def _hide_kernels(monkeypatch):
    """`transformers` would take our folder of tests for its optional package of that name."""
    monkeypatch.setitem(sys.modules, "kernels", None)
