"""Container nodes take their whole configuration from what the VM was given."""

import json
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from sandbox.commands import wait_for

from tests.lab.containers import Container
from tests.lab.guests import Guests, Machine, Nic

MAC = "52:54:00:12:34:56"
SEED = {
    "meta-data": b"instance-id: one\nlocal-hostname: seeded\n",
    "user-data": b"#cloud-config\nssh_genkeytypes: [ed25519]\nruncmd: [echo ran >> /srv/proof]\n",
    "network-config": json.dumps(
        {"version": 2, "ethernets": {"lan": {"match": {"macaddress": MAC}, "addresses": ["10.9.0.2/24"]}}}
    ).encode(),
}


def machine(namespace, bridge, files):
    return Machine("node", "first disk", files, (Nic(MAC, bridge),), namespace)


def wait_for_sshd(namespace, address):
    wait_for(lambda: namespace.attempt("ssh-keyscan", "-T1", "-ted25519", address).stdout, "sshd", seconds=20)


def test_cloud_init_runs_once_per_disk(namespace):
    namespace.add_bridge("br0", "10.9.0.1/24")
    first = machine(namespace, "br0", SEED)
    with Guests(partial(Container, python=False)) as guests:
        guests.start(first)
        node = guests["node"].wait_until_booted()
        wait_for_sshd(namespace, "10.9.0.2")
        assert node.run("cloud-init status; hostname; touch /srv/kept") == "status: done\nseeded"
        assert node.attempt("command -v python3").stdout == ""

        guests.start(first)
        assert guests["node"].wait_until_booted().run("ls /srv; cat /srv/proof").split() == ["kept", "proof", "ran"]

        guests.start(replace(first, disk="second disk"))
        assert guests["node"].wait_until_booted().run("ls /srv") == "proof"


def test_ignition_gives_a_bare_node(namespace, tmp_path):
    namespace.add_bridge("br1", "10.9.1.1/24")
    network = quote(f"[Match]\nMACAddress={MAC}\n[Network]\nAddress=10.9.1.2/24\n")
    unit = "[Service]\nExecStart=touch /srv/proof\n[Install]\nWantedBy=multi-user.target\n"
    config = {
        "ignition": {"version": "3.3.0"},
        "storage": {
            "files": [{"path": "/etc/systemd/network/lan.network", "contents": {"source": f"data:,{network}"}}]
        },
        "systemd": {"units": [{"name": "proof.service", "enabled": True, "contents": unit}]},
    }
    (tmp_path / "shared").write_text("bound")
    with Guests(partial(Container, binds={tmp_path: "/mnt"})) as guests:
        guests.start(machine(namespace, "br1", {"ignition": json.dumps(config).encode()}))
        node = guests["node"].wait_until_booted()
        wait_for_sshd(namespace, "10.9.1.2")
        assert node.run("ls /srv; cat /mnt/shared") == "proof\nbound"
        assert "Read-only" in node.attempt("touch /usr/local/bin/k3s").stderr
        assert node.attempt("command -v python3").stdout == ""
