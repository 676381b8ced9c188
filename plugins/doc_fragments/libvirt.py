from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = """
options:
  uri:
    description:
      - The libvirt connection. The module uses only libvirt's API, so it may run on the controller against a URI such
        as V(qemu+ssh://root@host/system).
    type: str
    default: qemu:///system
requirements:
  - libvirt-python
"""

    OWNER = """
options:
  owner:
    description:
      - Marks what the module creates. It never changes or deletes what lacks this owner's mark.
      - Kiln's roles pass the cluster's id. Use letters and digits.
    type: str
    default: standalone
"""

    IN_USE = """
options:
  in_use:
    description: What O(state=absent) does about something that is still in use. It is never deleted.
    type: str
    choices: [fail, keep]
    default: fail
"""
