"""A cluster that Terraform and talosctl made, with the older network config. The tests share it, and run in order."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml

from tests.integration.libvirt.terraform import Terraform, element, mac_of
from tests.integration.talos.foreign import ForeignCluster
from tests.integration.talos.lab import PATIENCE, installer_iso
from tests.lab.guests import Guests
from tests.lab.images import idle_image
from tests.lab.project import Project
from tests.lab.watcher import Watcher
from tests.standins.talos.factory import ImageFactory, schematic_id
from tests.standins.talos.guests import TalosSite

pytestmark = pytest.mark.slow

NET, VIP = "192.168.160", "192.168.160.10"
ADDRESSES = {"k8s-cp1": f"{NET}.11", "k8s-cp2": f"{NET}.12", "k8s-w1": f"{NET}.21"}
PASSWORD, WIREGUARD_KEY = "hunter2-registry", "aGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGg="
MANIFEST = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {word: hunter2-manifest}\n"
SHARED = {
    "machine": {
        "install": {"disk": "/dev/vda"},
        "sysctls": {"vm.swappiness": "7"},
        "registries": {"config": {"registry.test": {"auth": {"username": "me", "password": PASSWORD}}}},
    }
}
SERVERS = {"cluster": {"inlineManifests": [{"name": "mine", "contents": MANIFEST}]}}


def network(name, **more):
    link = {"addresses": [f"{ADDRESSES[name]}/24"], "routes": [{"network": "0.0.0.0/0", "gateway": f"{NET}.1"}]}
    interfaces = [{"deviceSelector": {"hardwareAddr": mac_of(name)}, **link, **more}]
    return {"machine": {"network": {"hostname": name.removeprefix("k8s-"), "interfaces": interfaces}}}


def with_modern_cpu(domain):
    """Talos does not boot on QEMU's default."""
    domain.append(element("cpu", mode="maximum"))


@pytest.fixture(scope="module")
def lab(hypervisor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adoption")
    with ExitStack() as stack:
        site = stack.enter_context(TalosSite())
        site.clock_lag = 0
        guests = stack.enter_context(Guests(site.guest))
        images = {"qcow2": idle_image().read_bytes(), "iso": installer_iso()}
        factory = stack.enter_context(ImageFactory(images, hypervisor))
        stack.enter_context(Watcher(hypervisor, guests))
        terraform = Terraform(hypervisor, idle_image())
        for name, address in ADDRESSES.items():
            site.machines[name] = {"lease": f"{address}/24", "platform": "metal", "extensions": ["iscsi-tools"]}
            terraform.domain(name, version="0.9", by_path=True, memory=2048, disk=20 << 30, xslt=with_modern_cpu)
        old = ForeignCluster(folder / "old", hypervisor, "homelab", f"https://{VIP}:6443")
        schematic = {"customization": {"systemExtensions": {"officialExtensions": ["siderolabs/iscsi-tools"]}}}
        installer = f"{factory.url.partition('//')[2]}/metal-installer/{schematic_id(schematic)}:v1.12.6"
        for name in ("k8s-cp1", "k8s-cp2"):
            patches = SHARED, SERVERS, network(name, vip={"ip": VIP})
            old.install(name, ADDRESSES[name], "controlplane", *patches, installer=installer)
        tunnel = {"interface": "wg0", "addresses": ["10.44.0.2/24"], "wireguard": {"privateKey": WIREGUARD_KEY}}
        patches = SHARED, network("k8s-w1"), {"machine": {"network": {"interfaces": [tunnel]}}}
        old.install("k8s-w1", ADDRESSES["k8s-w1"], "worker", *patches, installer=installer)
        old.bootstrap("k8s-cp1")
        hosts = {"libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}}}
        variables = {"cluster_name": "lab", "cluster_distribution": "talos", "talos_factory_url": factory.url}
        finder = Project(folder / "finder", hypervisor, hosts, **variables, cluster_discover=["k8s-*"])
        project = Project(folder / "project", hypervisor, **PATIENCE)
        project.hosts = None
        finder.env["TALOSCONFIG"] = project.env["TALOSCONFIG"] = str(old.talosconfig)
        yield SimpleNamespace(site=site, guests=guests, old=old, finder=finder, project=project, virsh=hypervisor.virsh)


def read(lab, name):
    return yaml.safe_load((lab.project.inventory / name).read_text())


def config(lab, name):
    return next(yaml.safe_load_all(lab.guests[name].config))


def accepts(lab, server, token):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}}
    file = lab.project.write("review.json", json.dumps(review))
    answer = lab.project.kubectl("--server", f"https://{server}:6443", "create", "-f", file, "-ojson")
    return json.loads(answer)["status"].get("authenticated", False)


def test_discover_adopt_and_site_disturb_nothing(lab):
    secrets = [PASSWORD, WIREGUARD_KEY, "hunter2-manifest", *lab.old.secret_values()]
    before, events = lab.old.identity(), lab.site.events()
    with lab.old.answering():
        runs = [lab.finder.run("discover", "-vvv", "--diff", cluster_discover_dir=lab.project.inventory)]
        written = "".join(file.read_text() for file in lab.project.inventory.rglob("*.*"))
        print(written)
        runs.append(lab.project.run("adopt", "-vvv", "--diff", confirm="lab"))
        lab.project.env["TALOSCONFIG"] = "/nonexistent"
        runs.append(lab.project.run("site", "-vvv", "--diff"))
    assert (lab.old.identity(), lab.site.events()) == (before, events)
    assert "They match the inventory" in runs[1].text
    assert not [words for words in ("needs a re", "run the playbook upgrade") if words in runs[2].text]
    assert not [secret for secret in secrets if secret in written + "".join(run.output for run in runs)]
    everyone, hosts = read(lab, "group_vars/all.yml"), read(lab, "hosts.yml")
    assert (everyone["cluster_vip"], everyone["talos_extensions"]) == (VIP, ["siderolabs/iscsi-tools"])
    assert hosts["control_plane"]["hosts"]["k8s-cp2"]["vm_ip"] == f"{NET}.12/24"
    assert hosts["workers"]["hosts"]["k8s-w1"]["vm_hostname"] == "w1"


def test_a_replaced_server_and_a_new_worker_get_the_shared_secrets_and_take_the_old_tokens(lab):
    lab.project.kubectl("create", "serviceaccount", "robot")
    token = lab.project.kubectl("create", "token", "robot")
    lab.project.write("inventory/more.yml", {"workers": {"hosts": {"w2": {"vm_ip": f"{NET}.22/24"}}}})
    lab.project.run("site")
    lab.site.machines["k8s-cp2"] = {}
    lab.project.run("replace", "--limit", "k8s-cp2")
    assert lab.old.node_names() == {"cp1", "cp2", "w1", "w2"}
    assert accepts(lab, f"{NET}.12", token)
    server, worker = config(lab, "k8s-cp2"), config(lab, "w2")
    assert (server["cluster"]["clusterName"], server["cluster"]["inlineManifests"][0]["contents"]) == (
        "homelab",
        MANIFEST,
    )
    assert worker["machine"]["registries"] == SHARED["machine"]["registries"]
    assert not [text for text in (WIREGUARD_KEY, "deviceSelector") if text in repr([server, worker])]
    assert lab.site.events("apply", "stage", "reboot") == []


def test_an_upgrade_keeps_an_adopted_node_on_its_platform_and_it_can_be_removed(lab):
    schematic = lab.guests["k8s-w1"].image["schematic"]
    lab.project.vars["talos_version"] = "v1.12.7"
    lab.project.run("upgrade")
    image = lab.guests["k8s-w1"].image
    assert (image["version"], image["platform"], image["schematic"]) == ("v1.12.7", "metal", schematic)
    assert WIREGUARD_KEY in lab.guests["k8s-w1"].config
    lab.project.write("inventory/host_vars/k8s-w1.yml", {"vm_state": "absent"})
    lab.project.run("site")
    assert lab.old.node_names() == {"cp1", "cp2", "w2"}


def test_a_plain_snapshot_restores_it_and_destroy_ends_it(lab):
    lab.project.kubectl("create", "configmap", "canary")
    snapshot = lab.old.folder / "db.snapshot"
    lab.old.talosctl("etcd", "snapshot", snapshot, "--nodes", f"{NET}.11")
    lab.project.kubectl("delete", "configmap", "canary")
    lab.site.forget("apply")
    lab.project.run("restore", confirm="lab", cluster_backup=snapshot, talos_secrets=lab.old.secrets)
    assert lab.project.kubectl("get", "configmap", "canary", "-oname") == "configmap/canary"
    assert lab.site.nodes("apply") == []
    lab.project.run("destroy", confirm="lab")
    assert lab.virsh("list", "--all", "--name") == ""
