"""Hypervisors are worked on at once, and guests are awaited at once. Barriers prove it, so no clock is read."""

import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.lab.lan import USER, Lan
from tests.lab.project import Project

pytestmark = pytest.mark.slow


def test_four_hypervisors_fetch_their_images_at_once(tmp_path, idle_image):
    everyone = threading.Barrier(4, timeout=120)
    served = set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.client_address[0] not in served:
                everyone.wait()
                served.add(self.client_address[0])
            self.send_response(200)
            self.send_header("Content-Length", str(idle_image.stat().st_size))
            self.end_headers()
            self.wfile.write(idle_image.read_bytes())

    numbers = range(2, 6)
    hypervisors = {f"kvm-{n}": {"ansible_host": f"192.168.10.{n}", "ansible_user": USER} for n in numbers}
    vms = {f"vm-{n}": {"vm_hypervisor": f"kvm-{n}"} for n in numbers}
    with Lan() as lan:
        for number in numbers:
            lan.add_hypervisor(number)
        with lan.controller.entered():
            server = ThreadingHTTPServer(("192.168.10.1", 80), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            Project(
                tmp_path,
                lan.controller,
                {"libvirt_hosts": {"hosts": hypervisors}, "vms": {"hosts": vms}},
                cluster_name="four",
                cluster_distribution="none",
                vm_image={"url": "http://192.168.10.1/image.qcow2"},
                vm_bridge="br0",
                vm_state="stopped",
            ).run()
        finally:
            server.shutdown()
            server.server_close()
    assert served == {f"192.168.10.{number}" for number in numbers}


def test_more_guests_than_forks_are_awaited_at_once(tmp_path, fresh_hypervisor, idle_image):
    addresses = [f"10.9.0.{number}" for number in range(11, 23)]
    # The hypervisor answers for the guests, and never says a word.
    fresh_hypervisor.add_bridge("br0", "10.9.0.1/24", *addresses)
    with fresh_hypervisor.entered():
        listener = socket.create_server(("", 22))
    listener.settimeout(120)
    hosts = {
        "libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}},
        "vms": {"hosts": {f"vm-{index}": {"vm_ip": f"{address}/24"} for index, address in enumerate(addresses)}},
    }
    variables = {"vm_image": {"url": idle_image}, "vm_bridge": "br0", "vm_memory": "128M", "vm_cpus": 1}
    project = Project(tmp_path, fresh_hypervisor, hosts, cluster_name="many", cluster_distribution="none", **variables)

    run = project.start("site", "--forks=2")
    waiting = {}
    with listener, suppress(TimeoutError):
        # No guest has answered, and none has reached its deadline of ten minutes.
        while len(waiting) < len(addresses):
            connection = listener.accept()[0]
            waiting[connection.getsockname()[0]] = connection
    print(run.kill().output)
    assert sorted(waiting) == addresses
    assert len(fresh_hypervisor.virsh("list", "--name").split()) == len(addresses)
