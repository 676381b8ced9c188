"""Kernel arguments and whole schematics, and the schematics that users name in passing."""

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.blueprint import Blueprint, schematic_of
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.distribution import DISTRIBUTION
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.machine_config import MachineConfig
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.node import Running
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.schematic import PLAIN, Schematic
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.rebuilds import built_from

from tests.unit.talos.specs import inventory, node

OWN = "ab" * 32
INSTALLER = {"machine": {"install": {"image": f"factory.talos.dev/installer/{OWN}:v1.12.6"}}}
ISO = {"iso": f"https://factory.talos.dev/image/{OWN}/v1.12.6/nocloud-amd64.iso"}


@pytest.mark.parametrize(
    ("given", "published"),
    [
        ({"talos_kernel_args": "noapic nolapic"}, "9cba8e32753f91a16c1837ab8abf356a"),
        (
            {
                "talos_schematic": {"customization": {"extraKernelArgs": ["noapic"]}},
                "talos_kernel_args": ["noapic", "nolapic"],
            },
            "9cba8e32753f91a1",
        ),
        (
            {"talos_schematic": "customization: {systemExtensions: {}, meta: [{value: foo, key: 0xa}]}"},
            "d308a2a5ee2277be",
        ),
        (
            {"talos_schematic": {"customization": {"secureboot": {"includeWellKnownCertificates": True}}}},
            "fa8e05f142a851d3",
        ),
        ({"talos_schematic": {"customization": {"diskImage": {"sectorSize": 4096}}}}, "92833e9ddd9bb9e1"),
        (
            {"talos_schematic": {"overlay": {"name": "rpi_generic", "image": "siderolabs/sbc-raspberrypi"}}},
            "ee21ef4a5ef808a9",
        ),
        ({"talos_schematic": OWN.upper()}, OWN),
        (
            {"talos_schematic": Schematic.of(["qemu-guest-agent"]).id, "talos_extensions": "qemu-guest-agent"},
            "ce4c9805",
        ),
    ],
)
def test_ids_are_those_in_the_factorys_own_tests(given, published):
    assert schematic_of(node(**given)).id.startswith(published)


def test_text_is_quoted_as_talosctls_yaml_library_quotes_it(make_run):
    words = [
        "console=ttyS0,115200",
        "-console",
        "1",
        "n",
        "1e3",
        "0x1f",
        "1:20",
        '{"a": 1}',
        "a #b",
        "a:",
        "é",
        "",
        "a\nb",
    ]
    spec = node(talos_patches={"machine": {"install": {"extraKernelArgs": words, "grubUseUKICmdline": False}}})
    ours = Schematic.of(whole={"customization": {"extraKernelArgs": words}}).text.splitlines()[1:]
    assert "".join(f"    {line}\n" for line in ours) in Blueprint(make_run(spec)).config(spec).text


def test_a_file_keeps_its_order_and_all_of_it_reaches_the_factory(make_run, factory, tmp_path):
    extensions = ["siderolabs/qemu-guest-agent", "siderolabs/btrfs"]
    (tmp_path / "s.yml").write_text(
        yaml.safe_dump({"customization": {"systemExtensions": {"officialExtensions": extensions}}})
    )
    given = {"talos_extensions": "btrfs,i915", "talos_kernel_args": 'console=ttyS0,115200 dyndbg="file a +p"'}
    run, problems = make_run(spec := node(talos_schematic=str(tmp_path / "s.yml"), **given)), Problems()
    DISTRIBUTION.prepare(run, problems)
    schematic = schematic_of(spec)
    assert yaml.safe_load(schematic.text)["customization"] == {
        "extraKernelArgs": ["console=ttyS0,115200", 'dyndbg="file a +p"'],
        "systemExtensions": {"officialExtensions": [*extensions, "siderolabs/i915"]},
    }
    assert (problems.errors, factory.built) == ([], [f"/image/{schematic.id}/v1.12.11/nocloud-amd64.qcow2"])
    assert schematic.id in Blueprint(run).config(spec).installer
    assert DISTRIBUTION.shape(run, run.machines["cp-1"], spec).guest_agent
    assert built_from(spec, run.secrets) == built_from(node(), run.secrets)


def test_a_patchs_installer_also_gives_the_image_and_the_goal_of_an_upgrade(make_run):
    run = make_run(spec := node(talos_patches=INSTALLER))
    assert OWN in DISTRIBUTION.shape(run, run.machines["cp-1"], spec).image.url
    assert Blueprint(run).schematic_id(spec, Running("v1.12.6", PLAIN.id, *[MachineConfig("")] * 2)) == OWN


def test_the_users_iso_installs_its_own_schematic(make_run):
    blueprint = Blueprint(make_run(node()))
    assert OWN in blueprint.config(node(vm_image=ISO)).installer
    assert OWN in blueprint.config(node(vm_image={"iso": "https://files.test/talos.iso"}), booted=OWN).installer


@pytest.mark.parametrize("given", [{"talos_schematic": OWN}, {"vm_image": {"iso": "https://files.test/talos.iso"}}])
@pytest.mark.parametrize("agent", [True, False])
def test_of_a_schematic_that_kiln_cannot_read_the_user_says_whether_it_has_the_agent(make_run, given, agent):
    run = make_run(spec := node(vm_guest_agent=agent, **given))
    assert DISTRIBUTION.shape(run, run.machines["cp-1"], spec).guest_agent is agent


def test_an_id_that_the_factory_lacks_is_named(make_run):
    problems = Problems()
    DISTRIBUTION.prepare(make_run(node(talos_schematic=OWN)), problems)
    assert problems.errors[0].startswith(f"cp-1: talos_schematic: the Image Factory has no schematic {OWN}")


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        ({"talos_schematic": OWN, "talos_kernel_args": "quiet"}, "errors", "talos_schematic: is an id"),
        ({"talos_patches": INSTALLER, "talos_extensions": "btrfs"}, "warnings", "talos_extensions: is lost at each"),
        ({"vm_image": ISO, "talos_kernel_args": "quiet"}, "warnings", "takes the place of vm_image's schematic"),
        ({"talos_extensions": "qemu-guest-agent", "vm_guest_agent": False}, "warnings", "vm_guest_agent: is ignored"),
    ],
)
def test_no_schematic_is_lost_in_silence(given, kind, message):
    problems = Problems()
    DISTRIBUTION.check(inventory(node(**given)), problems)
    (line,) = getattr(problems, kind)
    assert message in line


@pytest.mark.parametrize(
    ("given", "message"), [({"customisation": {}}, "did you mean customization"), (OWN[:40], "all 64 digits")]
)
def test_a_bad_schematic_is_refused(given, message):
    with pytest.raises(KilnError, match=message):
        node(talos_schematic=given)
