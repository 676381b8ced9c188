"""machine.MachineService, with Talos's own refusals. The numbers are the fields of its API definitions."""

import base64
import difflib
import io
import os
import tarfile
import time

import yaml

from tests.standins.kubernetes.client import ApiError
from tests.standins.kubernetes.etcd import Etcd
from tests.standins.talos.config import Config, validation_error
from tests.standins.talos.server import Refusal
from tests.standins.talos.wire import Message

REBOOT, AUTO, NO_REBOOT, STAGED, TRY = range(5)
DONE = {1: {}}
WIPED = {"EPHEMERAL", "STATE"}


class MachineApi:
    def __init__(self, node):
        self.node = node
        self._bootstrap_asked = False

    def handlers(self):
        calls = {
            "Version": self.version,
            "ApplyConfiguration": self.apply_configuration,
            "Bootstrap": self.bootstrap,
            "ServiceList": self.service_list,
            "ServiceRestart": self.service_restart,
            "List": self.list,
            "Read": self.read,
            "Logs": self.logs,
            "Kubeconfig": self.kubeconfig,
            "Reboot": self.reboot,
            "Shutdown": self.shutdown,
            "Upgrade": self.upgrade,
            "Reset": self.reset,
            "MetaWrite": self.meta_write,
            "MetaDelete": self.meta_delete,
            "EtcdMemberList": self.etcd_members,
            "EtcdRemoveMemberByID": self.etcd_remove_member,
            "EtcdLeaveCluster": self.etcd_leave,
            "EtcdSnapshot": self.etcd_snapshot,
            "EtcdRecover": self.etcd_recover,
        }
        return {f"/machine.MachineService/{name}": call for name, call in calls.items()}

    def version(self, request, context):
        node = self.node
        version = {1: node.running_image["version"], 5: "linux", 6: node.hardware["arch"]}
        platform = node.running_image["platform"] or node.hardware["platform"]
        yield {1: {2: version, 3: {1: platform, 2: node.validation_mode}}}

    def apply_configuration(self, request, context):
        node, text, mode, dry_run = self.node, request.text(1), request.number(4), request.number(5)
        if node.config is None and mode not in (REBOOT, AUTO):
            raise Refusal("UNIMPLEMENTED", "apply configuration in this mode is not supported in maintenance mode")
        if error := validation_error(text, node.validation_mode):
            raise Refusal("INVALID_ARGUMENT", error)
        if node.config is None:
            if not dry_run:
                node.record("install")
                node.reboot(lambda: node.install(text))
            yield DONE
            return
        # The real diff, too, shows whatever secrets lie near the change.
        diff = "\n".join(difflib.unified_diff(node.config.text.splitlines(), text.splitlines(), n=10, lineterm=""))
        needs_reboot = Config(text).needs_reboot_from(node.config)
        if mode in (NO_REBOOT, TRY) and needs_reboot:
            raise Refusal("INVALID_ARGUMENT", f"this config change can't be applied in immediate mode\ndiff:\n{diff}")
        if mode == AUTO:
            mode = REBOOT if needs_reboot else NO_REBOOT
        if dry_run:
            yield {1: {3: mode, 4: f"Dry run summary:\nConfig diff:\n\n{diff or 'No changes.'}"}}
            return
        node.end_trial()
        if mode == TRY:
            node.record("try")
            node.begin_trial(text, type(request)(request.data(6)).number(1))
            yield {1: {3: mode, 4: "Applied configuration without a reboot"}}
            return
        node.record("stage" if mode == STAGED else "apply")
        node.persist(text)
        if mode == NO_REBOOT:
            node.activate(text)
        elif mode == REBOOT:
            node.record("reboot")
            node.reboot()
        yield {1: {3: mode, 4: "Applied configuration"}}

    def bootstrap(self, request, context):
        services = self._control_plane("bootstrap")
        if not self._bootstrap_asked:
            self._bootstrap_asked = True
            raise Refusal("FAILED_PRECONDITION", "time is not in sync yet")
        if services.etcd.has_data:
            raise Refusal("ALREADY_EXISTS", "etcd data directory is not empty")
        self.node.record("recover" if request.number(1) else "bootstrap")
        services.bootstrap(self.node.disk / "recovery.db" if request.number(1) else None)
        yield DONE

    def service_list(self, request, context):
        now = {1: int(time.time())}
        listed = [
            {1: name, 2: state, 3: {1: {1: event, 2: state, 3: now}}, 4: {1: state != "Running", 2: healthy, 4: now}}
            for name, (state, healthy, event) in self.node.services.states().items()
        ]
        yield {1: {2: listed}}

    def service_restart(self, request, context):
        if request.text(1) != "kubelet":
            raise Refusal("UNKNOWN", f'service "{request.text(1)}" doesn\'t support restart operation via API')
        self.node.services.restart_kubelet()
        yield DONE

    def list(self, request, context):
        root = request.text(1).rstrip("/")
        if root != "/var/lib/etcd" or not self.node.services.var_is_mounted:
            raise Refusal("UNKNOWN", f"lstat {root}: no such file or directory")
        for name in [".", *(["member"] if self.node.services.etcd.has_data else [])]:
            yield {2: f"{root}/{name}", 6: True, 9: name}

    def read(self, request, context):
        if request.text(1) != "/proc/sys/kernel/random/boot_id":
            raise Refusal("UNKNOWN", f"stat {request.text(1)}: no such file or directory")
        yield {2: f"{self.node.boot_id}\n"}

    def logs(self, request, context):
        log = self.node.disk / f"{request.text(2)}.log"
        if not log.exists():
            raise Refusal("UNKNOWN", f'log "{request.text(2)}" was not registered')
        yield {2: b"".join(log.read_bytes().splitlines(keepends=True)[-request.number(5) :])}

    def kubeconfig(self, request, context):
        self._control_plane("kubeconfig")
        config = self.node.config
        name, authority = config.cluster["clusterName"], config.authority("cluster")
        admin, user = authority.issue("admin", ["system:masters"]), f"admin@{name}"
        cluster = {"server": config.endpoint.geturl(), "certificate-authority-data": _base64(authority.cert)}
        keys = {"client-certificate-data": _base64(admin.cert), "client-key-data": _base64(admin.key)}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": user, "user": keys}],
            "contexts": [{"name": user, "context": {"cluster": name, "user": user, "namespace": "default"}}],
            "current-context": user,
        }
        content, archive = yaml.safe_dump(document).encode(), io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            entry = tarfile.TarInfo("kubeconfig")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
        yield {2: archive.getvalue()}

    def reboot(self, request, context):
        self.node.record("reboot")
        self.node.reboot()
        yield DONE

    def shutdown(self, request, context):
        self.node.record("shutdown" if request.number(1) else "drain-and-shutdown")
        self.node.reboot(lambda: os._exit(0))
        yield DONE

    def upgrade(self, request, context):
        node, image = self.node, request.text(1)
        if "-installer" not in image or (node.disk / "registry-is-down").exists():
            raise Refusal("UNKNOWN", f'error validating installer image "{image}": failed to pull')
        if node.config.control_plane and not request.number(4):
            members = self._etcd(lambda etcd: etcd.members())
            if len(members) == 2:
                raise Refusal("UNKNOWN", "etcd member count(2) is insufficient to maintain quorum if upgrade commences")
            for member in members:
                self._etcd(lambda _, member=member: Etcd(member["clientURLs"][0]).values("/health"))
        node.record("upgrade")
        node.reboot(lambda: node.upgrade(image))
        yield {1: {2: "Upgrade request received"}}

    def reset(self, request, context):
        """Only the resets that keep a node bootable and its other disks whole, and do not leave etcd."""
        labels = {Message(partition).text(1) for partition in request.all(3)}
        if request.number(1) or not request.number(2) or request.all(4) or not {"EPHEMERAL"} <= labels <= WIPED:
            raise Refusal("UNIMPLEMENTED", "the stand-in only resets EPHEMERAL and STATE, ungracefully, with a reboot")
        self.node.record("reset")
        self.node.reboot(lambda: self.node.wipe(labels))
        yield DONE

    def meta_write(self, request, context):
        (self.node.disk / f"meta-{request.number(1):#04x}").write_bytes(request.data(2))
        yield DONE

    def meta_delete(self, request, context):
        if not (key := self.node.disk / f"meta-{request.number(1):#04x}").exists():
            raise Refusal("NOT_FOUND", "meta key not found")
        key.unlink()
        yield DONE

    def etcd_members(self, request, context):
        members = [
            {
                2: int(member["ID"]),
                3: member.get("name", ""),
                4: member["peerURLs"],
                5: member.get("clientURLs", []),
                6: member.get("isLearner", False),
            }
            for member in self._etcd(lambda etcd: etcd.members())
        ]
        yield {1: {3: members}}

    def etcd_remove_member(self, request, context):
        self._etcd(lambda etcd: etcd.remove(request.number(1)))
        self.node.record("remove-member")
        yield DONE

    def etcd_leave(self, request, context):
        services = self._control_plane("etcd leave")
        members = self._etcd(lambda etcd: etcd.members())
        me = next(member for member in members if member.get("name") == services.etcd.name)
        try:
            self._etcd(lambda etcd: etcd.remove(me["ID"]))
        except Refusal:
            # A member that removes itself may stop before it answers. Talos counts that as having left.
            peer = next((member for member in members if member is not me), me)
            remaining = self._etcd(lambda _: Etcd(peer["clientURLs"][0]).members())
            if any(member["ID"] == me["ID"] for member in remaining):
                raise
        self.node.record("leave")
        services.forget_etcd()
        yield DONE

    def etcd_snapshot(self, request, context):
        file = self.node.disk / "snapshot.db"
        self._etcd(lambda _: self.node.services.etcd.snapshot(file))
        self.node.record("snapshot")
        with file.open("rb") as snapshot:
            while chunk := snapshot.read(65536):
                yield {2: chunk}

    def etcd_recover(self, *chunks, context):
        if not self._control_plane("etcd recover").var_is_mounted:
            raise Refusal("FAILED_PRECONDITION", "etcd service is not ready for recovery yet")
        (self.node.disk / "recovery.db").write_bytes(b"".join(chunk.data(2) for chunk in chunks))
        yield DONE

    def _control_plane(self, what):
        if not self.node.config.control_plane:
            raise Refusal("UNIMPLEMENTED", f"{what} is only available on control plane nodes")
        return self.node.services

    def _etcd(self, call):
        """Like Talos, this asks only a member that has a leader."""
        etcd = Etcd(self._control_plane("etcd").etcd.url)
        try:
            etcd.values("/health")
            return call(etcd)
        except ApiError as error:
            raise Refusal("UNAVAILABLE", str(error)) from None


def _base64(text):
    return base64.b64encode(text.encode()).decode()
