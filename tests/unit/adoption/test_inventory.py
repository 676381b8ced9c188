"""What `discover` makes of a guest's answers, and how it writes them down."""

import json

import pytest
import yaml
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.vault import EncryptedString
from ansible.template import Templar
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.adoption.discover import Discovery
from ansible_collections.kiln.cluster.plugins.plugin_utils.adoption.given import copied
from ansible_collections.kiln.cluster.plugins.plugin_utils.adoption.guests import read_guest
from ansible_collections.kiln.cluster.plugins.plugin_utils.adoption.layout import inventory_files, write_folder
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.specs import Role


def link(name, mac, *addresses, **flags):
    listed = [
        {"family": "inet", "scope": "global", "local": address, "prefixlen": prefix, **flags}
        for address, prefix in addresses
    ]
    return {"ifname": name, "address": mac, "addr_info": listed}


def test_only_what_a_guest_has_statically_is_written():
    links = [link("eth0", "a", ("10.0.0.5", 24), ("10.0.0.100", 32)), link("eth1", "b", ("10.1.0.9", 24), dynamic=True)]
    routes = [
        {"dst": "default", "gateway": "10.0.0.1", "dev": "eth0"},
        {"dst": "10.8.0.0/16", "gateway": "10.0.0.2", "dev": "eth0", "protocol": "static"},
        {"dst": "10.42.1.0/24", "gateway": "10.0.0.6", "dev": "eth0"},  # Flannel's.
    ]
    told = {"user": "me", "hostname": "a", "key": "k", "dns": "127.0.0.53 10.0.0.3", "search": ".", "routes6": ""}
    guest = read_guest(told | {"links": json.dumps(links), "routes4": json.dumps(routes)})
    route = {"to": "10.8.0.0/16", "via": "10.0.0.2"}
    assert guest.nics == {"a": {"ip": "10.0.0.5/24", "gateway": "10.0.0.1", "routes": [route], "dns": ["10.0.0.3"]}}


def test_shared_values_go_to_the_groups_and_identities_stay_with_the_hosts():
    nodes = {
        "cp": {"vm_disk": "20G", "vm_memory": "4G", "vm_ip": "10.0.0.1/24", "k3s_config__node": {"a": 1}},
        "w1": {"vm_disk": "20G", "vm_memory": "8G", "vm_tpm": True},
        "w2": {"vm_disk": "20G", "vm_memory": "8G", "vm_tpm": True},
        "w3": {"vm_disk": "20G", "vm_memory": "16G"},
    }
    roles = {name: Role.CONTROL_PLANE if name == "cp" else Role.WORKER for name in nodes}
    written = inventory_files(Discovery({"cluster_name": "a"}, nodes, roles), {}, {}, {})
    assert {name: yaml.safe_load(text) for name, text in written.items()} == {
        "group_vars/all.yml": {"cluster_name": "a", "vm_disk": "20G"},
        "group_vars/control_plane.yml": {"vm_memory": "4G"},
        "group_vars/workers.yml": {"vm_memory": "8G"},
        "hosts.yml": {
            "control_plane": {"hosts": {"cp": {"vm_ip": "10.0.0.1/24", "k3s_config__node": {"a": 1}}}},
            "workers": {"hosts": {"w1": {"vm_tpm": True}, "w2": {"vm_tpm": True}, "w3": {"vm_memory": "16G"}}},
        },
    }


def test_ansible_reads_back_what_was_found_and_runs_only_the_users_own_templates(tmp_path):
    found = {"vm_description": "{{ 6 * 7 }}\nsecond line", "vm_tags": ["007", "no", "52:54:00:12:34:56"]}
    given, _ = copied({"cluster_name": "{{ 'a' ~ 'b' }}"}, tmp_path, of_host=False)
    write_folder(tmp_path / "new", inventory_files(Discovery({}, {"a": found}, {"a": Role.VM}), given, {}, {}))
    loaded = DataLoader().load_from_file(str(tmp_path / "new/group_vars/all.yml"), trusted_as_template=True)
    assert Templar().template(loaded) == {"cluster_name": "ab", **found}


def test_a_folder_that_was_filled_meanwhile_is_not_overwritten(tmp_path):
    (tmp_path / "hosts.yml").write_text("mine")
    with pytest.raises(KilnError, match="cluster_discover_dir"):
        write_folder(tmp_path, {"hosts.yml": "new"})
    assert (tmp_path / "hosts.yml").read_text() == "mine"


def test_secrets_are_named_and_not_copied(tmp_path):
    (tmp_path / "ca.pem").touch()
    secret = {
        "proxmox_api_token": "a@pve!b=1234",
        "ansible_ssh_pass": "hunter2",
        "k3s_registries": {"configs": {"r": {"auth": {"password": "hunter2"}}}},
        "libvirt_proxy": "http://me:hunter2@proxy.test",
        "vm_description": EncryptedString(ciphertext="$ANSIBLE_VAULT;1.1;AES256\n00"),
        "vm_user_data": {"runcmd": ["join hunter2"]},
    }
    plain = {"k3s_token": "{{ vault_token }}", "ansible_ssh_private_key_file": "~/key", "cluster_name": "lab"}
    other = {"my_own": "hunter2", "cluster_discover": ["*"], "ansible_host": "h", "proxmox_ca_file": "ca.pem"}
    taken, left = copied(secret | plain | other, tmp_path, of_host=False)
    assert taken == plain | {"proxmox_ca_file": str(tmp_path / "ca.pem")} and left == list(secret)
