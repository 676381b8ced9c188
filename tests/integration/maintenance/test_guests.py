"""Updates and network changes in guests with the real apt, netplan and systemd-networkd. The tests run in order."""

import json

import pytest
from sandbox.hypervisor import Hypervisor

from tests.lab.containers import Container
from tests.lab.guests import Guests
from tests.lab.images import idle_image
from tests.lab.project import Project
from tests.lab.watcher import Watcher

NAMES = ("debian", "ignited")
ROUTER = "192.168.157.1"
PUBLISH = """
mkdir -p /srv/apt /srv/build/DEBIAN && cd /srv/apt
printf '%s\\n' 'Package: demo' 'Version: {version}' 'Architecture: all' 'Maintainer: lab' 'Description: demo' \\
    >/srv/build/DEBIAN/control
printf '#!/bin/sh\\n{postinst}\\n' | install /dev/stdin /srv/build/DEBIAN/postinst
dpkg-deb --build /srv/build demo-{version}.deb
{{ cat /srv/build/DEBIAN/control; echo Filename: ./demo-{version}.deb; stat -c 'Size: %s' demo-{version}.deb;
  sha256sum demo-{version}.deb | sed 's/ .*//; s/^/SHA256: /'; }} >Packages
rm -f /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] copy:/srv/apt ./' >/etc/apt/sources.list
"""
# As update_engine_client.cc: `-update` ends once the engine needs a reboot, and /run forgets that at the reboot.
UPDATE_ENGINE = """#!/bin/sh
case $1 in
-update) if [ -e /srv/release ]; then mv /srv/release /run/staged; fi ;;
-status) echo CURRENT_OP=UPDATE_STATUS_$([ -e /run/staged ] && echo UPDATED_NEED_REBOOT || echo IDLE) ;;
esac
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    vms = {"debian": {"vm_ip": "192.168.157.11"}, "ignited": {"vm_ip": "192.168.157.12", "vm_first_boot": "ignition"}}
    hosts = {"libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}}, "vms": {"hosts": vms}}
    guests = Guests(lambda machine: Container(machine, read_only_usr=False))
    with Hypervisor() as hypervisor, guests, Watcher(hypervisor, guests):
        lab = Project(
            tmp_path_factory.mktemp("guests"), hypervisor, hosts, cluster_name="lab", cluster_distribution="none"
        )
        lab.vars |= {"vm_image": {"url": idle_image()}, "vm_memory": "128M", "vm_disk": "1G", "vm_network": "lab"}
        lab.vars["libvirt_networks"] = {"lab": {"cidr": "192.168.157.0/24"}}
        lab.guests = guests
        lab.run("site")
        yield lab


def boots(lab):
    return {name: lab.ssh(name, "cat /proc/sys/kernel/random/boot_id") for name in NAMES}


def pending(lab):
    lab.run("status", cluster_status_file=lab.folder / "status.json")
    return {row["node"]: row["pending"] for row in json.loads((lab.folder / "status.json").read_text())["nodes"]}


def test_update_installs_everywhere_and_reboots_only_where_needed(lab):
    debian, ignited = (lab.guests[name] for name in NAMES)
    debian.run(PUBLISH.format(version=1, postinst="") + "dpkg -i demo-1.deb")
    debian.run(PUBLISH.format(version=2, postinst=""))
    ignited.run("install /dev/stdin /usr/local/bin/update_engine_client && touch /srv/release", input=UPDATE_ENGINE)
    before = boots(lab)
    assert "1. update debian (demo)" in lab.run("update", "--check").text
    assert debian.run("dpkg-query -W demo; ls /var/lib/apt/lists | grep -c srv; true").split() == ["demo", "1", "0"]

    assert "reboot ignited (a new Flatcar)" in lab.run("update").text
    assert debian.run("dpkg-query -W demo").split() == ["demo", "2"]
    assert [name for name, boot in boots(lab).items() if boot != before[name]] == ["ignited"]

    debian.run("touch /boot/vmlinuz-9")
    assert pending(lab) == {"debian": ["reboot"], "ignited": []}


@pytest.mark.slow
def test_a_failed_update_says_why_and_the_next_one_finishes(lab):
    debian = lab.guests["debian"]
    debian.run(PUBLISH.format(version=3, postinst="test -e /srv/mended && touch /run/reboot-required"))
    assert "post-installation script" in lab.run("update", fails=True).text
    debian.run("touch /srv/mended")
    assert "reboot debian (a package asks for it)" in lab.run("update").text
    assert lab.run("update").changed == 0


@pytest.mark.slow
def test_a_change_within_a_guest_claims_the_cluster_and_no_change_does_not(lab):
    roles = [{"import_role": {"name": f"kiln.cluster.{role}", "tasks_from": "steps"}} for role in ("machines", "reach")]
    lab.tasks(roles)
    assert "claim" not in lab.namespace.virsh("secret-list")
    lab.guests["debian"].run("sed -i '/kiln/p' /home/*/.ssh/authorized_keys")
    assert "debian: SSH keys" in lab.tasks(roles).text
    assert "kiln1-claim_lab" in lab.namespace.virsh("secret-list")
    assert lab.run("site").changed == 0 and "claim" not in lab.namespace.virsh("secret-list")


@pytest.mark.slow
def test_dns_routes_and_the_mtu_reach_running_guests_and_survive_a_reboot(lab):
    def assert_configured():
        for name in NAMES:
            shown = lab.ssh(name, "resolvectl dns; resolvectl domain; ip route; ip link")
            for setting in ("192.168.157.53", "corp.test", "10.7.0.0/16 via 192.168.157.7", "mtu 1400"):
                assert setting in shown, name

    before = boots(lab)
    lab.vars |= {"vm_dns": ["192.168.157.53"], "vm_dns_search": ["corp.test"], "vm_mtu": 1400}
    lab.vars["vm_routes"] = [{"to": "10.7.0.0/16", "via": "192.168.157.7"}]
    assert f"debian: vm_dns: {ROUTER} -> 192.168.157.53 (live)" in lab.run("site", "--check").text
    assert "needs a rebuild" not in lab.run("site").text and boots(lab) == before
    assert_configured()
    lab.run("reboot")
    assert not set(boots(lab).values()) & set(before.values())
    assert_configured()
    assert lab.run("site").changed == 0


@pytest.mark.slow
def test_a_change_that_cuts_kiln_off_is_taken_back_and_goes_no_further(lab):
    result = lab.run("site", vm_routes=[{"to": f"{ROUTER}/32", "via": "192.168.157.99"}], fails=True)
    assert (
        "debian: its new network settings cut Kiln off" in result.text
        and "ignited: its network was left" in result.text
    )
    assert all(".99" not in lab.ssh(name, "ip route") for name in NAMES)
    assert (
        lab.guests["debian"].run("ls /etc/systemd/system /var/lib/kiln | grep -c 'kiln-network\\|before'; true") == "0"
    )
    assert lab.run("site").changed == 0


@pytest.mark.slow
def test_settings_that_a_slow_guest_has_kept_are_not_said_to_be_taken_back(lab):
    slow = '#!/bin/sh\n[ "$1" != disable ] || sleep 12\nexec /usr/bin/systemctl "$@"\n'
    lab.guests["debian"].run("install /dev/stdin /usr/local/bin/systemctl", input=slow)
    lab.run("site", "--limit", "debian", vm_routes=[{"to": "10.77.0.0/16", "via": ROUTER}])
    assert "10.77.0.0/16" in lab.ssh("debian", "ip route")
