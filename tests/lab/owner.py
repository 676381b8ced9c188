"""Someone who had machines before Kiln: their SSH key and known hosts, and the user-data that lets them in."""

import json

from sandbox.commands import run, wait_for

USER = "pi"


class Owner:
    def __init__(self, folder):
        self.key, self.known_hosts = folder / "owner-key", folder / "owner-known-hosts"
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "owner", "-f", self.key)
        self.public_key = self.key.with_suffix(".pub").read_text().strip()
        self.known_hosts.touch()

    @property
    def variables(self):
        return {
            "ansible_user": USER,
            "ansible_ssh_private_key_file": str(self.key),
            "ansible_ssh_common_args": f"-o UserKnownHostsFile={self.known_hosts} -o UpdateHostKeys=no",
        }

    def user_data(self, sudo_password=None):
        user = {"name": USER, "shell": "/bin/sh", "ssh_authorized_keys": [self.public_key]}
        user["sudo"] = "ALL=(ALL) ALL" if sudo_password else "ALL=(ALL) NOPASSWD:ALL"
        user |= {"plain_text_passwd": sudo_password, "lock_passwd": False} if sudo_password else {}
        return f"#cloud-config\n{json.dumps({'users': [user]})}"

    def meet(self, guest, address):
        """Wait for a guest's first boot, and learn its host key."""
        done = "test -e /var/lib/cloud/instance/boot-finished && systemctl is-active ssh"
        wait_for(lambda: guest.attempt(done).returncode == 0, f"first boot at {address}", seconds=180)
        with self.known_hosts.open("a") as known_hosts:
            print(address, guest.run("cat /etc/ssh/ssh_host_ed25519_key.pub"), file=known_hosts)


def static_network(mac, address, gateway):
    route = {"to": "0.0.0.0/0", "via": gateway}
    nic = {"match": {"macaddress": mac}, "addresses": [address], "routes": [route]}
    return {"version": 2, "ethernets": {"lan": nic | {"nameservers": {"addresses": [gateway]}}}}
