"""Create VMs on the Proxmox simulator and rerun, with Kiln and community.proxmox: time, API requests and memory."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from sandbox.namespace import Namespace

from tests.lab.images import blank_image
from tests.standins.proxmox import Proxmox

from .contenders import HERE, Vms, _peers_environment, addresses
from .measure import Measurement, playbook, print_table

IMAGE = "local:import/base.qcow2"
MOST_FOR_COMMUNITY = 20  # It takes a task for each VM and step.

Contender = Callable[[Namespace, Proxmox, Vms, Path], Measurement]


def kiln(namespace: Namespace, pve: Proxmox, vms: Vms, folder: Path) -> Measurement:
    """All of site.yml. Each VM also gets a seed ISO."""
    variables = {"cluster_name": "benchmark", "cluster_distribution": "none", "vm_image": {"volume": IMAGE}}
    inventory = {
        "all": {"vars": {**variables, "vm_boot_timeout": 0}},
        "proxmox_hosts": {"hosts": {"pve1": pve.host_vars()}},
        "vms": {"hosts": {name: {"vm_ip": f"{address}/20"} for name, address in vms.items()}},
    }
    return playbook(namespace, "kiln.cluster.site", inventory, cwd=folder)


def community(namespace: Namespace, pve: Proxmox, vms: Vms, folder: Path) -> Measurement:
    """With fixed VMIDs and Proxmox's own cloud-init data, which take the fewest requests."""
    url = urlsplit(pve.url)
    user, _, token = pve.token.id.partition("!")
    api = {"api_host": url.hostname, "api_port": url.port, "api_user": user, "api_token_id": token}
    variables = {
        # On Python 3.13, its client refuses a CA like the node's.
        "api": {**api, "api_token_secret": pve.token.secret, "validate_certs": False},
        "image": IMAGE,
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
    }
    hosts = {name: {"address": address, "vmid": vmid} for vmid, (name, address) in enumerate(vms.items(), 100)}
    env = _peers_environment(folder)
    inventory = {"all": {"hosts": hosts, "vars": variables}}
    return playbook(namespace, HERE / "peers/community_proxmox.yml", inventory, "--forks=10", cwd=folder, env=env)


def count(name: str, contender: Contender, vms: Vms) -> Iterator[list[str]]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        Namespace() as namespace,
        Proxmox(Path(scratch, "pve"), namespace=namespace) as pve,
    ):
        pve.statistics_seconds = 0  # Or community.proxmox would have to wait for the names of new VMs.
        pve.add_file(IMAGE, blank_image(Path(scratch, "base.qcow2")).read_bytes())
        for run in ("first", "unchanged"):
            pve.requests.clear()
            measured = contender(namespace, pve, vms, Path(scratch))
            if [vm.disk("scsi0").size for vm in pve.vms.values() if vm.running] != [20 << 30] * len(vms):
                raise SystemExit(f"{name} did not leave {len(vms)} VMs running with their disks grown.")
            total, writes = len(pve.requests), len(pve.writes())
            requests = [str(total), f"{total / len(vms):.1f}", f"{writes / len(vms):.1f}"]
            cost = [f"{measured.seconds:.1f} s", *requests, f"{measured.megabytes:.0f} MB"]
            yield [name, str(len(vms)), run, *cost, str(measured.changes)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark proxmox", description=__doc__)
    parser.add_argument("--vms", type=int, nargs="+", default=[20], metavar="N", help="how many VMs (default: 20)")
    rows: list[list[str]] = []
    for vms in map(addresses, parser.parse_args().vms):
        rows += count("Kiln", kiln, vms)
        if len(vms) <= MOST_FOR_COMMUNITY:
            rows += count("community.proxmox", community, vms)
    heads = ["", "VMs", "run", "time", "requests", "per VM", "writes per VM", "peak memory", "changed tasks"]
    print_table([heads, *rows])


if __name__ == "__main__":
    main()
