"""The table of endpoints, and what a handler is given."""

import re
from dataclasses import dataclass, replace
from urllib.parse import unquote

from .access import Token
from .errors import ApiError

VM = "/nodes/{node}/qemu/{vmid}"
_ROUTES = []


def route(method, template):
    def register(handler):
        # A volume id is the only part that may hold slashes.
        pattern = re.sub(
            r"{(\w+)}", lambda part: f"(?P<{part[1]}>{'.+' if part[1] == 'volume' else '[^/]+'})", template
        )
        _ROUTES.append((method, re.compile(pattern), template, handler))
        return handler

    return register


def find(method, path):
    for known_method, pattern, template, handler in _ROUTES:
        if method == known_method and (found := pattern.fullmatch(path)):
            return template, handler, {key: unquote(value) for key, value in found.groupdict().items()}
    raise ApiError(f"Method '{method} {path}' not implemented", 400)


@dataclass
class Call:
    """One request. `parameters` holds the query or the body; `where` the parts of the path."""

    cluster: object
    token: object
    method: str
    path: str
    where: dict
    parameters: dict
    upload: bytes | None = None
    #: What the reply carries beside `data`.
    extra: dict | None = None

    @property
    def node(self):
        name = self.where["node"]
        if name not in self.cluster.nodes:
            raise ApiError(f"hostname lookup '{name}' failed - failed to get address info for: {name}")
        if not self.cluster.nodes[name].online:
            raise ApiError("No route to host", 595)
        return self.cluster.nodes[name]

    def vm(self, *any_privilege):
        vmid = int(self.where["vmid"])
        vm = self.cluster.vms.get(vmid)
        self.token.need(f"/vms/{vmid}", *any_privilege, pool=vm and vm.pool)
        if vm is None or vm.node is not self.node:
            raise ApiError(f"Configuration file 'nodes/{self.node.name}/qemu-server/{vmid}.conf' does not exist")
        return vm

    def flag(self, name, default=False):
        return self.parameters[name] == "1" if name in self.parameters else default

    def as_ha_manager(self):
        return replace(self, token=Token("root@pam", "", {}))

    def fork(self, kind, subject, work, node=None):
        def with_faults(task):
            self.cluster.faults.fire("task", kind)
            work(task)

        return self.cluster.workers.fork(self, kind, subject, with_faults, node)
