"""These tests need the `clients` extra, and take long to import, so other runs pass them over."""


def pytest_ignore_collect(config):
    return config.getoption("markexpr") != "clients" or None
