"""Runs from different state folders keep each other off a cluster that has no API server."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.claim import Claim, Taken
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations import claims

from tests.integration.maintenance.hosts import LibvirtPair, ProxmoxNodes
from tests.integration.proxmox.conftest import documented_token
from tests.integration.proxmox_modules.conftest import IMAGE, QCOW2, short_pauses  # noqa: F401
from tests.lab.images import blank_image
from tests.lab.lan import USER, Lan
from tests.lab.project import Project
from tests.standins.proxmox import Proxmox

# As a run that is killed when the VMs are done.
UNFINISHED = [{"ansible.builtin.import_role": {"name": "kiln.cluster.machines", "tasks_from": "steps"}}]
REFUSAL = "is changing this cluster, and holds a claim on"


@pytest.fixture(params=["proxmox", "libvirt"])
def estate(request, tmp_path, idle_image):
    nodes = {"a": {"vm_state": "stopped"}}
    if request.param == "libvirt":
        with LibvirtPair(tmp_path, idle_image, nodes) as pair:
            yield pair
        return
    with Proxmox(tmp_path / "pve", nodes=("pve1", "pve2")) as pve:
        pve.workers.default_seconds = 0.001
        for node in pve.nodes:
            pve.add_file(IMAGE, QCOW2, node)
        yield ProxmoxNodes(tmp_path, pve, nodes)


def job(estate, name, secrets=True, **variables):
    """A run from a folder of its own, up to its plan."""
    folder = estate.folder / "jobs" / name
    folder.mkdir(parents=True, exist_ok=True)
    if secrets:
        shutil.copy(next(estate.folder.glob(".kiln/*/secrets.yml")), folder)
    run = estate.survey(cluster_state_dir=str(folder), **variables)
    claims.refuse_if_claimed(run)
    return run


def standing(estate):
    return sorted(Claim.parse(name).holder for survey in estate.survey().surveys.values() for name in survey.claims)


def plant(estate, claim):
    estate.backend.exchange_claims(next(iter(estate.survey().inventory.hypervisors.values())), [claim.name], [])


def test_of_runs_that_claim_at_once_never_two_go_on(estate, monkeypatch):
    def contend(run):
        everyone.wait()
        try:
            claims.claim(run)
        except Taken:
            return False
        return True

    monkeypatch.setattr(claims, "_LOCK", nullcontext())  # Real runs share no process.
    estate.site()
    winners = []
    for _ in range(3):
        runs, everyone = [job(estate, name) for name in "abc"], threading.Barrier(3)
        with ThreadPoolExecutor(3) as pool:
            winners.append([run for run, won in zip(runs, pool.map(contend, runs), strict=True) if won])
        assert len(winners[-1]) <= 1 and standing(estate) == [claims.holder_of(run) for run in winners[-1]] * 2
        for run in runs:
            claims.withdraw(run)
        assert standing(estate) == []
    assert any(winners)


def test_a_claim_is_renewed_until_it_is_taken_over(estate, monkeypatch):
    estate.site()
    first, late = job(estate, "first"), job(estate, "late")
    claims.claim(first)
    with pytest.raises(Taken, match=f"-e cluster_take_over={claims.holder_of(first)}"):
        claims.claim(late)

    plant(estate, Claim(first.cluster.name, first.secrets.id, first.part(claims.Claimed).own.until, "late/comer"))
    monkeypatch.setattr(claims, "DURATION", timedelta(minutes=20))
    claims.renew_claim(first)
    renewed = [Claim.parse(name) for survey in estate.survey().surveys.values() for name in survey.claims]
    ends = [each.until for each in renewed if each.holder != "late/comer"]
    assert len(ends) == 2 and min(ends) > datetime.now(UTC) + timedelta(minutes=19)

    first.cluster.settings["cluster_take_over"] = "late/comer"
    claims.refuse_if_claimed(estate.survey(run=first))
    claims.withdraw(first)
    claims.claim(first)
    claims.claim(heir := job(estate, "heir", cluster_take_over=claims.holder_of(first)))
    monkeypatch.setattr(claims, "DURATION", timedelta(minutes=25))
    with pytest.raises(Taken, match=claims.holder_of(heir)):
        claims.renew_claim(first)
    assert standing(estate) == [claims.holder_of(heir)] * 2


def test_only_this_clusters_live_claims_count_and_only_its_own_are_deleted(estate):
    run, now = estate.site(), datetime.now(UTC)
    name, later, earlier = run.cluster.name, now + timedelta(minutes=5), now - timedelta(minutes=1)
    plant(estate, Claim(name, run.secrets.id, earlier, "expired/1"))
    plant(estate, Claim("other", run.secrets.id, later, "other/1"))
    plant(estate, Claim(name, "0" * 12, later, "namesake/1"))
    plant(estate, Claim(name, "0" * 12, earlier, "namesake/2"))
    claims.claim(mine := job(estate, "mine"))
    claims.withdraw(mine)
    assert standing(estate) == ["namesake/1", "namesake/2", "other/1"]
    with pytest.raises(Taken, match="namesake/1"):
        job(estate, "first-run", secrets=False)


@pytest.fixture(params=["proxmox", pytest.param("libvirt over ssh", marks=pytest.mark.slow)])
def project(request, tmp_path, namespace):
    """`claims()` lists them as the hypervisor's administrator would."""
    variables = {"cluster_name": "lab", "cluster_distribution": "none", "vm_boot_timeout": 0, "vm_memory": "128M"}
    variables |= {"vm_image": {"url": blank_image(tmp_path / "os.qcow2")}, "vm_state": "stopped"}
    vms = {"vms": {"hosts": {"a": {}}}}
    if request.param == "proxmox":
        with Proxmox(tmp_path / "pve", namespace=namespace) as pve:
            hosts = {"proxmox_hosts": {"hosts": {"pve1": pve.host_vars(token=documented_token(pve))}}}
            project = Project(tmp_path, namespace, hosts | vms, **variables)
            project.claims = lambda: [volume for volume in pve.volumes() if "claim" in volume]
            yield project
        return
    with Lan() as lan:
        hypervisor = lan.add_hypervisor(2)
        hosts = {"libvirt_hosts": {"hosts": {"kvm": {"ansible_host": "192.168.10.2", "ansible_user": USER}}}}
        project = Project(tmp_path, lan.controller, hosts | vms, vm_bridge="br0", **variables)
        project.claims = lambda: hypervisor.virsh("secret-list").splitlines()
        yield project


def test_an_unfinished_run_keeps_others_from_changing_and_not_from_looking(project):
    project.tasks(UNFINISHED)
    (claim,) = project.claims()
    shutil.copytree(project.state, project.folder / "elsewhere")
    elsewhere = {"cluster_state_dir": project.folder / "elsewhere", "confirm": "lab", "vm_description": "theirs"}
    for playbook in ("site", "start", "destroy"):
        refusal = project.run(playbook, fails=True, **elsewhere).text
        assert REFUSAL in refusal
    assert "1 to change" in project.run("site", "--check", **elsewhere).text
    assert project.claims() == [claim]

    assert "VM:" not in project.run("site").text and not project.claims()

    project.tasks(UNFINISHED, vm_description="again")
    holder = refusal.partition("cluster_take_over=")[2].split()[0]
    assert "WARNING" not in project.run("destroy", cluster_take_over=holder, **elsewhere).output
    assert not project.claims()


@pytest.mark.slow
def test_a_failed_run_withdraws_and_one_that_cannot_claim_warns_or_is_refused(tmp_path, namespace):
    with Proxmox(tmp_path / "pve", nodes=("pve1", "pve2"), namespace=namespace) as pve:
        hosts = {"proxmox_hosts": {"hosts": {node: pve.host_vars(node) for node in pve.nodes}}}
        project = Project(tmp_path, namespace, hosts | {"vms": {"hosts": {"a": {}}}}, cluster_name="lab")
        project.vars |= {"cluster_distribution": "none", "vm_boot_timeout": 0, "proxmox_file_storage": "nfs"}
        project.vars["vm_image"] = {"url": blank_image(tmp_path / "os.qcow2")}
        pve.faults.fail_task("qmcreate", "no room")
        assert "no room" in project.run("site", fails=True).text
        deleted = [path for method, path, _ in pve.writes() if method == "DELETE" and "claim" in path]
        assert len(deleted) == 1 and not any("claim" in volume for volume in pve.volumes())

        pve.faults.refuse("POST .*/upload", "the storage is busy")
        assert "pve1: cannot keep this run's claim" in project.run("site").text and pve.vm("a").running

        pve.faults.refuse("POST .*/upload", "the storage is busy")
        refusal = project.run("destroy", fails=True, confirm="lab", cluster_require_claim=True).text
        assert "pve1: cluster_require_claim: it cannot keep" in refusal and "the storage is busy" in refusal
        assert pve.vm("a").running

        secrets = (project.state / "secrets.yml").read_text()
        pve.faults.refuse("POST .*/upload", "the storage is busy")
        refusal = project.run("rotate", fails=True, confirm="lab", cluster_rotate="all", cluster_require_claim=True)
        assert "it cannot keep" in refusal.text and (project.state / "secrets.yml").read_text() == secrets
        project.run("destroy", confirm="lab", cluster_require_claim=True)
