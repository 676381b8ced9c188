"""Fixtures for every test. docs/testing.md describes the lab behind them."""

from collections import Counter

import pytest
from sandbox.hypervisor import Hypervisor
from sandbox.namespace import Namespace

from tests.lab import images


def pytest_addoption(parser):
    parser.addoption("--real", action="store_true", help="allow tests/real, which use the internet and this machine")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--real"):
        real = config.rootpath / "tests/real"
        config.hook.pytest_deselected(items=[item for item in items if item.path.is_relative_to(real)])
        items[:] = [item for item in items if not item.path.is_relative_to(real)]
    # Long files go first, so that no worker is left alone with one at the end. The longest have their own timeout.
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.get_closest_marker("timeout") is None, -sizes[item.path], item.path))


@pytest.fixture(scope="module")
def namespace():
    """An empty network namespace, shared by the tests of a file."""
    with Namespace() as namespace:
        yield namespace


@pytest.fixture(scope="module")
def hypervisor():
    """A private libvirtd, shared by the tests of a file."""
    with Hypervisor() as hypervisor:
        yield hypervisor


@pytest.fixture
def fresh_hypervisor():
    """An empty private libvirtd for one test."""
    with Hypervisor() as hypervisor:
        yield hypervisor


@pytest.fixture(scope="session")
def idle_image():
    return images.idle_image()
