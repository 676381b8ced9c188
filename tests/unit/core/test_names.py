"""Variables that nothing reads: names that Kiln does not know, and its own in the wrong place."""

import pytest

from tests.unit.core.support import resolved

SERVER = {"control_plane": {"cp": {"vm_ip": "192.168.150.11"}}}
K3S, TALOS = {"cluster_distribution": "k3s"}, {"cluster_distribution": "talos"}


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (TALOS | {"talos_config_patches": []}, "talos_config_patches: Kiln does not read it; use talos_patches"),
        (TALOS | {"talos_schematic_id": "a"}, "use talos_schematic"),
        (TALOS | {"talos_cni__x": "none"}, "talos_cni__x: Kiln does not read it; such settings go in talos_patches"),
        (K3S | {"k3s_disable": ["traefik"]}, "k3s_disable: Kiln does not read it; such settings go in k3s_config"),
        (K3S | {"kubernetes_version": "1.34.1"}, "use k3s_version"),
        ({"vm_template": 9000}, "vm_template: Kiln does not read it; use vm_image"),
        ({"vm_balloon": 0}, "vm_balloon: Kiln does not read it; see docs/variables.md"),
        (TALOS | {"k3s_manifests__a": {}}, "k3s_manifests: has no effect, as cluster_distribution is talos"),
        (K3S | {"talos_version": "1.12.6"}, "remove it, or set that to talos"),
        ({"node_labels": {"a": "b"}}, "node_labels: has no effect, as cluster_distribution is none"),
        ({"vm_id": 100}, "as no host is in proxmox_hosts"),
        ({"proxmox_options": {"numa": 1}}, "as no host is in proxmox_hosts"),
    ],
)
def test_it_is_a_warning_until_the_user_claims_the_name(variables, message):
    _, problems = resolved(SERVER, variables)
    (warning,) = problems.warnings
    assert (problems.errors, message in warning) == ([], True)
    name = list(variables)[-1].partition("__")[0]
    assert resolved(SERVER, variables | {"cluster_other_variables": name})[1].warnings == []


@pytest.mark.parametrize(
    ("variables", "readers"),
    [({"k3s_config": {"debug": True}}, "nodes in control_plane"), ({"libvirt_pool": "a"}, "hosts in libvirt_hosts")],
)
def test_one_host_that_reads_a_variable_is_enough(variables, readers):
    (warning,) = resolved(SERVER | {"vms": {"web": variables}}, K3S)[1].warnings
    assert warning.startswith("web: ") and f"only the {readers}" in warning
    assert resolved(SERVER | {"vms": {"web": {}}}, K3S | variables)[1].warnings == []


def test_other_roles_variables_draw_no_word():
    problems = resolved(SERVER, {"node_exporter_port": 1, "my_cpus": 2, "vm": 3, "ansible_vm_cpu": 4})[1]
    assert problems.errors + problems.warnings == []
