"""A machine config, as a node reads it."""

import base64
import copy
import subprocess
import tempfile
from urllib.parse import urlsplit

import yaml

from tests.standins.kubernetes.pki import Authority
from tests.standins.kubernetes.process import program

# Any other change to the v1alpha1 document needs a reboot.
IMMEDIATE = """ca acceptedCAs time certSANs install network sysfs sysctls logging controlPlane kubelet kernel registries
    pods seccompProfiles nodeAnnotations nodeLabels nodeTaints"""
IMMEDIATE_FEATURES = "kubernetesTalosAPIAccess kubePrism hostDNS imageCache nodeAddressSortAlgorithm"


def pem(encoded):
    return base64.b64decode(encoded).decode().replace("ED25519 ", "")


def validation_error(text, mode):
    """What Talos's own validator says, if it objects."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        done = subprocess.run([program("talosctl"), "validate", "-m", mode, "-c", file.name], capture_output=True)
    return done.stderr.decode() if done.returncode else None


class Config:
    def __init__(self, text):
        self.text = text
        self._documents = [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]
        self.main = next(document for document in self._documents if "machine" in document)
        self.machine, self.cluster = self.main["machine"], self.main["cluster"]
        self.control_plane = self.machine["type"] == "controlplane"
        self.endpoint = urlsplit(self.cluster["controlPlane"]["endpoint"])

    def documents(self, kind):
        return [document for document in self._documents if document.get("kind") == kind]

    def get(self, path, default=None):
        value = self.main
        for key in path.split("."):
            value = (value or {}).get(key)
        return default if value is None else value

    def authority(self, section):
        return Authority(pem(self.get(f"{section}.ca.crt")), pem(self.get(f"{section}.ca.key", "")))

    def trusted(self, section):
        return "".join(pem(ca["crt"]) for ca in (self.get(f"{section}.ca"), *self.get(f"{section}.acceptedCAs", [])))

    def needs_reboot_from(self, old):
        return self._fixed_at_boot() != old._fixed_at_boot()

    def _fixed_at_boot(self):
        machine = copy.deepcopy(self.machine)
        for key in IMMEDIATE.split():
            machine.pop(key, None)
        for key in IMMEDIATE_FEATURES.split():
            machine.get("features", {}).pop(key, None)
        return machine
