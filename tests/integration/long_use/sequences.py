"""Random edits and operations on an estate, some of them cut short, and what must hold after them."""

import random

from ansible_collections.kiln.cluster.plugins.module_utils.changes import Kind
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.libvirt.connection import libvirt_errors

NAMES = "abc"
LENGTH = 8
OPERATIONS = (*["site"] * 3, "restarts", "replace", "move", "move", "evacuate", "reboot", "stop", "start", "rotate")


class Killed(BaseException):
    pass


class Sequence:
    """A subclass has `choices`, `data_disks()`, `foreign()`, `contents()` and `sabotaged(kind, write)`."""

    def __init__(self, estate, seed):
        self.estate, self.dice = estate, random.Random(seed)
        self.known = {}  # Each node's variables, also while it is out of the inventory.
        self.disks = {}  # What tells each data disk from a new one, by node and name.

    def play(self):
        estate, empty, foreign = self.estate, self.contents(), self.foreign()
        for name in NAMES[:2]:
            self.known[name] = estate.nodes[name] = {"vm_disk": 1, "vm_extra_disks": {"x": 1}}
        self.build()
        for _ in range(LENGTH):
            for _ in range(self.dice.randint(0, 3)):
                self.edit()
            self.operate(self.dice.choice(OPERATIONS))
            self.assert_no_disk_is_lost()

        print("converge")
        estate.nodes |= self.known
        estate.site()
        assert not estate.has_work()
        for operation in ("move", "start", "restarts"):
            self.perform(operation)
        estate.site()
        assert estate.is_settled()
        self.assert_no_disk_is_lost()
        wanted = {(name, disk) for name in self.present for disk in self.known[name]["vm_extra_disks"]}
        assert wanted <= self.disks.keys() and self.foreign() == foreign

        self.operate("destroy")
        estate.destroy()
        assert self.contents() == empty and self.foreign() == foreign

    def build(self):
        self.estate.site()

    @property
    def present(self):
        return [name for name, node in self.estate.nodes.items() if node.get("vm_state") != "absent"]

    def edit(self):
        dice, nodes, name = self.dice, self.estate.nodes, self.dice.choice(NAMES)
        node = nodes[name] = self.known.setdefault(name, {"vm_disk": 1, "vm_extra_disks": {}})
        kind, disk = (
            dice.choice(["set", "set", "set", "place", "place", "grow", "disk", "disk", "drop"]),
            dice.choice("xyz"),
        )
        if kind == "set":
            variable = dice.choice(sorted(self.choices))
            node[variable] = dice.choice(self.choices[variable])
        elif kind == "place":
            node["vm_hypervisor"] = dice.choice([None, *self.estate.hosts])
        elif kind == "grow":
            node["vm_disk"] += 1
        elif kind == "disk":
            node["vm_extra_disks"][disk] = node["vm_extra_disks"].get(disk, 0) + 1
        elif len(nodes) > 1:
            del nodes[name]
        print(kind, name, nodes.get(name))

    def operate(self, operation):
        if operation == "rotate":
            self.start_all()  # It refuses while a node would miss the new secrets.
        if self.dice.random() < 0.5:
            print(operation)
            self.perform(operation)
            return
        kind, write = self.dice.choice(["kill", "lost reply"]), self.dice.randint(0, 6)
        print(operation, kind, write)
        with self.sabotaged(kind, write) as has_struck:
            try:
                self.perform(operation)
            except (KilnError, Killed, *libvirt_errors()) as error:
                assert has_struck(), error
        print("  struck" if has_struck() else "  it had fewer writes")

    def start_all(self):
        self.estate.nodes |= self.known
        for name in self.present:
            self.known[name]["vm_state"] = "running"
        for operation in ("site", "start"):
            self.perform(operation)

    def perform(self, operation):
        estate, dice = self.estate, self.dice
        if operation in ("site", "restarts"):
            # From here on its disks may go, however far the run gets.
            self.disks = {
                key: value
                for key, value in self.disks.items()
                if estate.nodes.get(key[0], {}).get("vm_state") != "absent"
            }
            estate.site()
        if operation == "restarts":
            estate.roll("site", cluster_allow_restart=True)
        elif operation == "replace" and (name := dice.choice(NAMES)) in self.present:
            estate.replace(name)
        elif operation == "evacuate":
            estate.nodes |= self.known  # It refuses a VM that has left the inventory.
            try:
                estate.roll("move", cluster_evacuate=dice.choice(sorted(estate.hosts)))
            except KilnError as error:
                if len(self.present) == len(estate.nodes) or "run site.yml to remove it" not in str(error):
                    raise
        elif operation == "rotate" and self.present:
            rebuilds = estate.pending(Kind.REBUILD)
            estate.rotate()
            assert estate.pending(Kind.REBUILD) == rebuilds and not estate.has_work()
        elif operation == "destroy":
            estate.destroy()
        elif operation in ("move", "reboot", "stop", "start"):
            estate.roll(operation)

    def assert_no_disk_is_lost(self):
        now = self.data_disks()
        assert self.disks.items() <= now.items()
        self.disks = now
