"""A running k3s cluster that Kiln had no part in: Terraform's VMs, with k3s laid out as its installers leave it."""

import shutil
import subprocess
import threading
from contextlib import ExitStack, contextmanager

import yaml
from sandbox.commands import run, wait_for
from sandbox.hypervisor import Hypervisor

from tests.integration.k3s.cluster import NETWORK, Cluster, container_nodes
from tests.integration.libvirt.terraform import Terraform
from tests.lab.images import idle_image
from tests.lab.project import PROGRAMS
from tests.lab.watcher import Watcher

UNITS = "/etc/systemd/system"
SERVER = "/var/lib/rancher/k3s/server"
SERVICES = "k3s k3s-agent k3s-node"
UNIT = """\
[Unit]
Description=Lightweight Kubernetes
Wants=network-online.target
After=network-online.target

[Install]
WantedBy=multi-user.target

[Service]
Type=notify
{environment}KillMode=process
Delegate=yes
LimitNOFILE=1048576
TimeoutStartSec=0
Restart=always
RestartSec=5s
ExecStartPre=-/sbin/modprobe overlay
ExecStart=/usr/local/bin/k3s {command}
"""


def install_script(*arguments, **environment):
    """The service and its files. Each argument is quoted on a line of its own, and so is each variable."""
    service = "k3s" if arguments[0] == "server" else "k3s-agent"
    files = ("/etc/default/%N", "/etc/sysconfig/%N", f"{UNITS}/{service}.service.env")
    command = f"\\\n    {arguments[0]} \\\n" + "".join(f"\t'{argument}' \\\n" for argument in arguments[1:])
    unit = UNIT.format(environment="".join(f"EnvironmentFile=-{file}\n" for file in files), command=command)
    variables = "".join(f"{name}='{value}'\n" for name, value in environment.items())
    return service, {f"{UNITS}/{service}.service": unit, files[-1]: variables}


def k3sup_install(address, *extra):
    return install_script("server", "--tls-san", address, *extra)


def k3sup_join(url, node_token, *extra, server=False):
    arguments = ("server", "--server", url) if server else ("agent",)
    return install_script(*arguments, *extra, K3S_URL=url, K3S_TOKEN=node_token)


def k3s_ansible_server(config):
    service, files = install_script("server")
    return service, files | {"/etc/rancher/k3s/config.yaml": yaml.safe_dump(config)}


def early_k3s_ansible_agent(url, node_token, extra=""):
    unit = UNIT.format(environment="", command=f"agent --server {url} --token {node_token} {extra}")
    return "k3s-node", {f"{UNITS}/k3s-node.service": unit}


@contextmanager
def made_elsewhere(folder, *names):
    """Running VMs, named server-N and agent-N, which have no k3s yet."""
    with ExitStack() as stack:
        hypervisor = stack.enter_context(Hypervisor())
        guests = stack.enter_context(container_nodes())
        stack.enter_context(Watcher(hypervisor, guests))
        yield Foreign(folder, hypervisor, guests, names)


class Foreign(Cluster):
    def __init__(self, folder, hypervisor, guests, names):
        hosts = {"libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}}}
        super().__init__(folder, hypervisor, guests, hosts, ())
        self.names, self.binary = names, self.vars["k3s_binary"]
        run("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / "key")
        user = {"name": "ops", "sudo": "ALL=(ALL) NOPASSWD:ALL", "shell": "/bin/sh"}
        user["ssh_authorized_keys"] = [(folder / "key.pub").read_text().strip()]
        terraform = Terraform(hypervisor, idle_image(), cidr=f"{NETWORK}.0/24")
        for name in names:
            nic = {"addresses": [f"{self.address(name)}/24"], "routes": [{"to": "0.0.0.0/0", "via": f"{NETWORK}.1"}]}
            network = {"version": 2, "ethernets": {"eth0": nic}}
            terraform.domain(name, user_data={"users": [user]}, network_config=network, memory=512)
        known = []
        for name in names:
            guests[name].wait_until_booted().run("cloud-init status --wait || true")
            shutil.copy(self.binary, guests[name].path("/usr/local/bin/k3s"))
            known.append(f"{self.address(name)} {guests[name].run('cat /etc/ssh/ssh_host_ed25519_key.pub')}\n")
        self.vars = {
            "cluster_name": "lab",
            "vm_image": {"url": idle_image()},
            "ansible_user": "ops",
            "ansible_ssh_private_key_file": folder / "key",
            "ansible_ssh_common_args": f"-oUserKnownHostsFile={self.write('known_hosts', ''.join(known))}",
        }

    def url(self, name):
        return f"https://{self.address(name)}:6443"

    def install(self, name, layout, more_files=None):
        service, files = layout
        for path, text in (files | (more_files or {})).items():
            self.guests[name].run(f"mkdir -p $(dirname {path}) && cat >{path}", input=text)
        self.guests[name].run(f"systemctl daemon-reload && systemctl enable --now {service}", timeout=240)

    def read(self, name, path):
        return self.guests[name].run(f"cat {path}")

    def discover(self):
        """From then on, this project's inventory is the discovered one, and `vars` go on top of it."""
        found = self.folder / "found"
        # libvirt learns of static addresses from ARP.
        self.namespace.run("ssh-keyscan", "-ted25519", *map(self.address, self.names))
        result = self.run("discover", cluster_discover="server-*,agent-*", cluster_discover_dir=found)
        self.inventory, self.hosts = found, None
        self.vars = {"cluster_ready_timeout": 180, "cluster_drain_timeout": 60, "k3s_binary": self.binary}
        return result

    def variables_of(self, name):
        command = (PROGRAMS / "ansible-inventory", "--inventory", self.inventory, "--host", name, "--yaml")
        return yaml.safe_load(self.namespace.run(*command, env=self.environment))

    def grow(self, server):
        self.write("found/more.yml", {"control_plane": {"hosts": {server: {"vm_ip": f"{self.address(server)}/24"}}}})

    def settings_at_start(self, name):
        """As the k3s that last started there understood them."""
        logged = self.guests[name].run("journalctl -o cat -u 'k3s*' | grep 'Running with' | tail -n 1")
        return yaml.safe_load(yaml.safe_load(logged.partition("msg=")[2]).removeprefix("Running with "))

    def vitals(self):
        """What neither a reboot nor a restart leaves as it is, and the node's credentials."""
        script = (
            f"cat /proc/sys/kernel/random/boot_id; systemctl show -p InvocationID -p ExecMainStartTimestamp {SERVICES};"
            f"cat /etc/rancher/node/password {SERVER}/token /var/lib/rancher/k3s/agent/client-kubelet.crt; true"
        )
        return {name: self.guests[name].run(script) for name in self.names}

    @contextmanager
    def answering_throughout(self, server):
        own = self.read(server, "/etc/rancher/k3s/k3s.yaml").replace("127.0.0.1", self.address(server))
        command = (PROGRAMS / "kubectl", "--kubeconfig", self.write("own.yaml", own), "get", "--raw=/readyz")
        wait_for(lambda: self.namespace.attempt(*command).returncode == 0, "the API")
        answers, done = [], threading.Event()

        def ask():
            while not done.wait(2):
                try:
                    answers.append(self.namespace.attempt(*command).stdout)
                except subprocess.TimeoutExpired:
                    answers.append("none")

        (thread := threading.Thread(target=ask)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        assert set(answers) == {"ok"}
