"""What Kiln asks of the Image Factory before it makes or drains a node."""

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos import factory as factory_module
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.blueprint import Blueprint
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.distribution import DISTRIBUTION
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.factory import Factory
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.images import order_installers
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.schematic import PLAIN, Schematic
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems

from tests.unit.talos.specs import node


def test_schematic_ids_are_the_factorys_published_ones():
    assert PLAIN.id == "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"
    agent = Schematic.of(["qemu-guest-agent", "siderolabs/qemu-guest-agent"])
    assert agent.id == "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"


def test_a_schematic_is_registered_or_the_factory_named(factory):
    schematic = Schematic.of(["iscsi-tools", "btrfs"])
    Factory(factory.url).register(schematic)
    assert schematic.id in factory.schematics
    with pytest.raises(KilnError, match=r"404.*check talos_factory_url"):
        Factory(f"{factory.url}/elsewhere").register(schematic)


def test_a_url_that_cannot_be_split_is_refused():
    assert node(talos_factory_url="http://[::1]:8080/talos").settings["talos_factory_url"]
    with pytest.raises(KilnError, match="is not a URL"):
        node(talos_factory_url="http://[")


def test_a_misspelt_extension_is_named_before_anything_is_built(make_run, factory):
    run, problems = make_run(spec := node(talos_extensions=["iscsi-tool", "i915-ucode"])), Problems()
    DISTRIBUTION.prepare(run, problems)
    complaint = "has no extension siderolabs/iscsi-tool; did you mean siderolabs/iscsi-tools?"
    assert problems.errors == [f"cp-1: talos_extensions: Talos v1.12.11 {complaint}"]
    with pytest.raises(KilnError, match="has no extension siderolabs/iscsi-tool;"):
        order_installers(Blueprint(run), [spec], {})
    assert factory.built == []


def test_a_build_that_outlasts_a_request_is_waited_for(make_run, factory, monkeypatch):
    monkeypatch.setattr(factory_module, "BUILD_POLL", 0.1)
    factory.build_seconds = 0.5
    DISTRIBUTION.prepare(make_run(node(vm_image="talos-iso", talos_extensions="btrfs")), Problems())
    schematic = Schematic.of(["btrfs"]).id
    assert factory.built == [
        f"/image/{schematic}/v1.12.11/nocloud-amd64.iso",
        f"/v2/nocloud-installer/{schematic}/manifests/v1.12.11",
    ]


def test_a_mirrors_path_is_part_of_the_installers_name_and_its_password_is_not(make_run):
    blueprint = Blueprint(make_run(node(), talos_factory_url="https://me:secret@mirror.test:8443/talos/"))
    name = f"talos/nocloud-installer/{PLAIN.id}"
    assert blueprint.config(node()).installer == f"mirror.test:8443/{name}:v1.12.11"
    manifest = blueprint.factory.manifest_url(PLAIN.id, "v1.12.11", secure_boot=False)
    assert manifest == f"https://me:secret@mirror.test:8443/v2/{name}/manifests/v1.12.11"
