"""The simulated cluster, and the handles by which a test arranges and inspects it."""

import contextlib
import shlex
import sys
import threading
import traceback
import uuid

from . import access, api, drives, pending, routing
from .contract import Contract
from .errors import ApiError
from .faults import Faults
from .guests import GuestLink, first_boot_files
from .model import FOLDERS, Node, Storage, Vm
from .server import Server, make_certificates
from .tasks import Workers

ADDRESS = "127.0.0.1"


class Proxmox:
    """A Proxmox VE cluster that answers on the loopback of `namespace`, or of the test itself.

    Every node has `local` (files), `local-lvm` (disks) and the bridge vmbr0, and shares `nfs` (files and disks)
    and `ceph` (disks). With `guests`, a `tests.lab.guests.Guests`, VMs boot stand-ins on the namespace's bridges.
    """

    def __init__(self, folder, *, major=9, nodes=("pve1",), namespace=None, guests=None):
        self.folder, self.major, self.namespace = folder, major, namespace
        self.contract = Contract(major)
        self.faults = Faults()
        self.crashes = []
        self.workers = Workers(self.crashes)
        self.guests = GuestLink(guests, namespace, self.workers)
        self.nodes = {name: Node(name, interfaces=_default_interfaces()) for name in nodes}
        self.contacted_node = nodes[0]
        self.vms, self.pools, self.tokens, self.samples = {}, set(), {}, {}
        #: Every request that was let in, as (method, path, parameters).
        self.requests = []
        self.statistics_seconds = 10
        #: How long it takes the other nodes to hear of a new VM.
        self.sync_seconds = 0
        self.nodes_can_download = True
        self.token = self.add_token("kiln@pve!ci", {"/": access.administrator(major)})
        self.add_storage("local", "dir", {"iso", "import", "snippets"})
        self.add_storage("local-lvm", "lvmthin", {"images"})
        self.add_storage("nfs", "nfs", {"images", "iso", "import", "snippets"}, shared=True)
        self.add_storage("ceph", "rbd", {"images"}, shared=True)
        self.fingerprint = make_certificates(folder, ADDRESS)
        self.ca_file = folder / "pve-root-ca.pem"

    def __enter__(self):
        with self.namespace.entered() if self.namespace else contextlib.nullcontext():
            self._server = Server((ADDRESS, 0), self.folder / "pve-ssl.pem", self._dispatch)
            threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"https://{ADDRESS}:{self._server.server_address[1]}"
        return self

    def __exit__(self, *_):
        self.resume()
        self.settle()
        self._server.shutdown()
        self._server.server_close()
        assert not self.crashes, "\n".join(self.crashes)

    def _dispatch(self, method, path, authorization, parameters, upload, recorded=True):
        token = self.tokens.get(authorization.removeprefix("PVEAPIToken="))
        if token is None:
            raise ApiError("Authentication failed!", 401)
        template, handler, where = routing.find(method, path)
        call = routing.Call(self, token, method, path, where, parameters, upload)
        with self.workers.mutex:
            if recorded:
                self.requests.append((method, path, dict(parameters)))
            self.contract.check(method, template, {**where, **parameters})
            self.faults.fire("before", f"{method} {path}", call)
            try:
                data = handler(call)
            except ApiError:
                raise
            except Exception:
                self.crashes.append(traceback.format_exc())
                raise ApiError("the simulator crashed") from None
            self.faults.fire("after", f"{method} {path}", call)
        return {"data": data, **(call.extra or {})}

    # Arranging

    def host_vars(self, node="pve1", token=None):
        """The inventory variables of a node. Modules sent to it see its own storage at the configured paths."""
        return {
            "proxmox_api_url": self.url,
            "proxmox_api_token": str(token or self.token),
            "proxmox_ca_file": str(self.ca_file),
            "proxmox_node": node,
            "ansible_connection": "local",
            "ansible_python_interpreter": str(self._python_of(self.nodes[node])),
        }

    def _python_of(self, node):
        own = [each for each in node.storages.values() if each.path != each.configured_path]
        mounts = "".join(f"mount --bind {shlex.join([str(s.path), str(s.configured_path)])} && " for s in own)
        inside = shlex.quote(f'{mounts}exec {shlex.quote(sys.executable)} "$@"')
        python = self.folder / f"{node.name}-python"
        python.write_text(f'#!/bin/sh\nexec unshare --mount sh -c {inside} python "$@"\n')
        python.chmod(0o755)
        return python

    def call(self, token, method, path, parameters):
        """Someone else's request, seen to its end. It is not among `requests`."""
        answer = self._dispatch(method, path, str(token), parameters, None, recorded=False)["data"]
        self.settle()
        task = self.workers.tasks.get(answer) if isinstance(answer, str) else None
        assert task is None or task.exitstatus == "OK", task.log
        return answer

    def add_token(self, name, acl):
        token = access.Token(name, str(uuid.uuid4()), acl)
        self.tokens[str(token)] = token
        return token

    def add_storage(self, name, kind, content, shared=False):
        def make(home):
            if kind not in ("dir", "nfs"):
                return Storage(name, kind, content, shared)
            path, configured_path = self.folder / home / name, self.folder / "mnt" / name
            for folder in (configured_path, *(path / each for each in FOLDERS.values())):
                folder.mkdir(parents=True, exist_ok=True)
            return Storage(name, kind, content, shared, path, configured_path)

        common = make("mnt") if shared else None
        for node in self.nodes.values():
            node.storages[name] = common or make(node.name)

    def add_bridge(self, name, **settings):
        for node in self.nodes.values():
            node.interfaces[name] = {"type": "bridge", "autostart": "1", **settings}

    def add_file(self, volid, content, node="pve1"):
        self.nodes[node].file(volid).write_bytes(content)

    def add_vm(self, vmid, name, node="pve1", running=False, **options):
        """Someone else's VM, with options as the API takes them, such as `scsi0="local-lvm:8"`."""
        with self.workers.mutex:
            vm = self.vms[vmid] = Vm(vmid, self.nodes[node], {"name": name}, running=running)
            self.set(vm, **options)
            return vm

    def add_template(self, vmid, name, node="pve1", storage="local-lvm", **options):
        defaults = {"scsi0": f"{storage}:3", "net0": "virtio,bridge=vmbr0", "boot": "order=scsi0;net0", "template": 1}
        return self.add_vm(vmid, name, node, **(defaults | options))

    def set(self, vm, **options):
        """Edit a VM as its administrator would, with immediate effect."""
        for key, value in options.items():
            vm.config[key] = api.config.rewritten(self, vm, key, str(value))

    def snapshot(self, vm, name):
        vm.snapshots[name] = {key: value for key, value in vm.config.items() if not key.startswith("unused")}

    def detach(self, vm, slot):
        """The web interface's Detach. It stays pending where the disk cannot be unplugged."""
        vm.pending_delete.add(slot)
        pending.apply(self, vm)

    def put_behind_proxy(self):
        self._server.keeps_reasons = False

    def stop(self, vm):
        """As by its guest. The HA manager still wants it started, and would see to that in its next round."""
        with self.workers.mutex:
            vm.ha_state = vm.hastate if vm.ha else ""
            api.power.halt(self, vm)

    def cut_power(self, node):
        self.nodes[node].online = False
        for vm in self.vms.values():
            if vm.node.name == node:
                self.stop(vm)

    def migrate(self, vm, node):
        """Move a VM, and its disks that are not shared."""
        target = self.nodes[node]
        for drive in drives.of(vm.config).values():
            if disk := vm.node.disk(drive["file"]):
                target.storage_of(disk.volid).disks[disk.volid] = vm.node.storage_of(disk.volid).disks.pop(disk.volid)
        vm.node = target

    def stall(self, *task_types):
        self.workers.stalled.update(task_types)

    def resume(self):
        with self.workers.mutex:
            self.workers.stalled.clear()
            self.workers.mutex.notify_all()

    def settle(self):
        with self.workers.mutex:
            assert self.workers.mutex.wait_for(lambda: not self.workers.active(), 60), self.workers.active()

    # Inspecting

    def vm(self, name):
        (found,) = (vm for vm in self.vms.values() if vm.name == name)
        return found

    def seed(self, name):
        """The first-boot files that the VM's guest sees, as text."""
        return {file: content.decode() for file, content in first_boot_files(self.vm(name))[0].items()}

    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]

    def volumes(self):
        """Every disk and file, as `node/volid`, or as the bare volid on shared storage."""
        return {
            volid if storage.shared else f"{node.name}/{volid}"
            for node in self.nodes.values()
            for storage in node.storages.values()
            for volid in (*storage.disks, *storage.files())
        }

    def strays(self):
        """The volumes that no VM has attached, apart from images to import."""
        attached = set()
        for vm in self.vms.values():
            snippets = [part.partition("=")[2] for part in vm.config.get("cicustom", "").split(",")]
            for volid in [*(drive["file"] for drive in vm.drives().values()), *snippets]:
                attached |= {volid, f"{vm.node.name}/{volid}"}
        return {volume for volume in self.volumes() - attached if ":import/" not in volume}


def _default_interfaces():
    ports = {name: {"type": "eth"} for name in ("eno1", "eno2")}
    return {**ports, "vmbr0": {"type": "bridge", "autostart": "1", "bridge_ports": "eno1"}}
