"""examples/libvirt-talos, from an empty hypervisor on. The tests share one cluster, and run in order."""

import pytest

from tests.integration.talos.lab import TalosLab

SERVERS = ["cp-1", "cp-2", "cp-3"]
NODES = {*SERVERS, "worker-1", "worker-2"}


@pytest.fixture(scope="module")
def lab(hypervisor, tmp_path_factory):
    with TalosLab("examples/libvirt-talos", tmp_path_factory.mktemp("talos"), hypervisor) as lab:
        yield lab.watch(hypervisor)


@pytest.fixture(scope="module")
def first_run(lab):
    result = lab.run("site", "-vvv", "--diff")
    lab.write_canary()
    return result


@pytest.fixture
def cluster(lab, first_run):
    yield lab
    assert lab.site.nodes("bootstrap") == ["cp-1"]


def delete_vm(lab, name):
    """Lose a node and its disk behind Kiln's back."""
    lab.namespace.virsh("destroy", name)
    lab.namespace.virsh("undefine", name, "--storage", "vda")
    lab.watcher.sync()


def test_a_bad_patch_is_refused_before_any_vm_is_made(lab):
    lab.project.write("patches/typo.yml", {"machine": {"registrys": {"password": "hunter2"}}})
    lab.set("worker-2", talos_patches__own=["patches/typo.yml", {"machine": {"sysctls": {"vm.swappiness": "1"}}}])
    result = lab.run("site", fails=True)
    lab.set("worker-2")
    assert "worker-2: talos_patches__own[0] (typo.yml): Talos refuses it" in result.text
    assert "registrys" in result.text
    assert "hunter2" not in result.output
    assert lab.namespace.virsh("list", "--all", "--name") == ""
    assert lab.factory.requests == 0


def test_check_mode_predicts_the_founding(lab):
    result = lab.run("site", "--check", "--diff")
    assert "etcd: bootstrapped" in result.text
    assert lab.namespace.virsh("list", "--all", "--name") == ""


def test_the_recipe_gives_a_working_kubeconfig_and_talosconfig(cluster, first_run):
    assert (
        cluster.kubectl("config", "view", "-ojsonpath={.clusters[0].cluster.server}") == "https://192.168.160.10:6443"
    )
    assert cluster.ready() == NODES
    assert cluster.members() == SERVERS
    assert "v1.12.6" in cluster.talosctl("version", "--nodes", "192.168.160.22").partition("Server")[2]
    nodes = cluster.nodes()
    assert nodes["worker-1"]["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.1"
    assert "node-role.kubernetes.io/worker" in nodes["worker-1"]["metadata"]["labels"]
    assert nodes["cp-1"]["spec"]["taints"][0]["effect"] == "NoSchedule"
    assert not [secret for secret in cluster.secrets() if secret in first_run.output]


def test_each_node_has_its_own_layers_and_one_schematic_for_image_and_installer(cluster):
    server, worker = cluster.config("cp-1")["machine"], cluster.config("worker-1")["machine"]
    assert server["sysctls"] == worker["sysctls"] == {"fs.inotify.max_user_instances": "1024"}
    assert (server["kubelet"].get("extraConfig"), worker["kubelet"]["extraConfig"]) == (None, {"maxPods": 200})
    installers = {tuple(machine["install"]["image"].rpartition("/")[2].split(":")) for machine in (server, worker)}
    assert sorted(cluster.factory.downloads) == sorted((*installer, "qcow2") for installer in installers)
    assert len(installers) == 2
    assert "org.qemu.guest_agent.0" in cluster.namespace.virsh("dumpxml", "cp-1")


def test_a_second_run_changes_nothing_and_needs_no_factory(cluster):
    before = cluster.site.events(), cluster.factory.requests
    assert cluster.run("site").changed == 0
    assert (cluster.site.events(), cluster.factory.requests) == before


@pytest.mark.slow
def test_a_patch_applies_live_or_waits_for_a_restart_and_a_version_for_upgrade(cluster):
    manifests = {"inlineManifests": [{"name": "mine", "contents": "# hunter2"}]}
    cluster.set("cp-2", talos_patches__own={"machine": {"sysctls": {"vm.swappiness": "7"}}, "cluster": manifests})
    cluster.set("cp-3", talos_patches__own={"cluster": {"etcd": {"extraArgs": {"log-level": "hunter2"}}}})
    cluster.set("worker-1", talos_patches__own={"machine": {"env": {"GRPC_GO_LOG_SEVERITY_LEVEL": "hunter2"}}})
    predicted = cluster.run("site", "--check", "--diff")
    assert cluster.site.events("apply", "stage") == []
    done = cluster.run("site", "--diff", "-vvv", talos_version="v1.12.7", talos_kubernetes_version="v1.34.2")
    for result in (predicted, done):
        assert "machine.sysctls.vm.swappiness: 7 # live" in result.text
        assert "needs a restart" in result.text
        assert "cp-2: manifests: old manifests settings -> the new settings (run the playbook upgrade)" in result.text
        assert "needs a rebuild" not in result.text
        assert not [secret for secret in ("hunter2", *cluster.secrets()) if secret in result.output]
    assert "talos_version: v1.12.6 -> v1.12.7" in done.text
    events = cluster.site.events("apply", "stage", "reboot", "upgrade", "manifests")
    assert events == [("cp-2", "apply"), ("cp-3", "stage"), ("worker-1", "stage")]
    assert cluster.config("cp-2")["machine"]["kubelet"]["image"].endswith(":v1.34.1")

    cluster.run("site", cluster_allow_restart=True)
    assert cluster.site.events("apply", "stage", "reboot")[3:] == [("cp-3", "reboot"), ("worker-1", "reboot")]
    assert not cluster.nodes()["worker-1"]["spec"].get("unschedulable")


def test_lost_secrets_stop_the_run_with_the_way_to_recover(cluster):
    file = cluster.project.state / "secrets.yml"
    aside = file.rename(cluster.project.folder / "aside")
    result = cluster.run("site", fails=True)
    assert not file.exists()
    aside.rename(file)
    assert "cluster_secrets" in result.text


def test_a_rebuilt_first_node_founds_nothing_and_joins_once_its_peers_answer(cluster):
    delete_vm(cluster, "cp-1")
    for peer in SERVERS[1:]:
        cluster.guests.stop(peer)
    result = cluster.run("site", "--limit", "cp-1", fails=True)
    assert "but these might: cp-2" in result.text
    assert cluster.site.nodes("bootstrap") == ["cp-1"]

    (cluster.guests["cp-1"].disk / "etcd-gave-up").touch()
    for peer in SERVERS[1:]:
        cluster.guests.start(cluster.guests.machines[peer])
    cluster.run("site")
    assert cluster.site.nodes("reboot").count("cp-1") == 1
    assert cluster.site.nodes("join").count("cp-1") == 1
    assert cluster.members() == SERVERS
    assert cluster.canary_lives()
