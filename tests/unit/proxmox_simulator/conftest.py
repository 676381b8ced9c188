import pytest
import requests

from tests.standins.kubernetes.pki import trusting
from tests.standins.proxmox import Proxmox


class Client:
    """Plain HTTPS, so that these tests owe nothing to Kiln's client."""

    def __init__(self, pve, token=None):
        self.pve = pve
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = str(pve.ca_file)
        self.session.get_adapter(pve.url).init_poolmanager(1, 10, ssl_context=trusting(pve.ca_file.read_text()))
        self.session.headers["Authorization"] = f"PVEAPIToken={token or pve.token}"

    def raw(self, method, path, **options):
        path = path if path.startswith("/") else f"/nodes/pve1/{path}"
        return self.session.request(method, f"{self.pve.url}/api2/json{path}", **options)

    def send(self, method, path, **parameters):
        where = "data" if method in ("POST", "PUT") else "params"
        return self.raw(method, path, **{where: {key.replace("__", "-"): value for key, value in parameters.items()}})

    def __call__(self, method, path, **parameters):
        reply = self.send(method, path, **parameters)
        assert reply.ok, reply.text
        return reply.json()["data"]

    def error(self, method, path, **parameters):
        reply = self.send(method, path, **parameters)
        return f"{reply.status_code} {reply.reason} {reply.json().get('errors', '')}".strip()

    def outcome(self, upid):
        self.pve.settle()
        return self("GET", f"/nodes/{upid.split(':')[1]}/tasks/{upid}/status")["exitstatus"]

    def task(self, method, path, **parameters):
        return self.outcome(self(method, path, **parameters))

    def create(self, vmid=100, **options):
        assert self.task("POST", "qemu", vmid=vmid, **options) == "OK"
        return self.pve.vms[vmid]

    def upload(self, name, data, storage="local", node="pve1", **fields):
        path = f"/nodes/{node}/storage/{storage}/upload"
        return self.raw("POST", path, data={"content": "iso", **fields}, files={"filename": (name, data)})


@pytest.fixture(params=[8, 9])
def pve(request, tmp_path):
    with Proxmox(tmp_path, major=request.param, nodes=("pve1", "pve2")) as pve:
        yield pve


@pytest.fixture
def api(pve):
    return Client(pve)


@pytest.fixture
def client_with(pve):
    return lambda acl: Client(pve, pve.add_token("root@pam!limited", acl))
