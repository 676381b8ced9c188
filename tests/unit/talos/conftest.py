import pytest
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.bundle import generate
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.talosctl import Talosctl

from tests.standins.kubernetes.process import program
from tests.standins.talos.factory import ImageFactory
from tests.unit.talos.specs import run_of


@pytest.fixture(scope="package")
def bundle():
    return generate(Talosctl(program("talosctl"), ""), "v1.12")


@pytest.fixture
def factory():
    with ImageFactory({}) as factory:
        yield factory


@pytest.fixture
def make_run(tmp_path, bundle, factory):
    local = {"talos_binary": program("talosctl"), "talos_factory_url": factory.url}
    return lambda *nodes, **given: run_of(tmp_path, bundle, *nodes, **local | given)
