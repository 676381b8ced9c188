"""Keeps claims as libvirt secrets without a value. It runs by itself, wherever the modules do, with Python 3.9.

Its argument is JSON: the URI, the names to add, and those to remove. It prints the names of all secrets.
"""

from __future__ import annotations

import json
import sys
import uuid
from xml.etree import ElementTree


def exchange(uri: str, add: list[str], remove: list[str]) -> list[str]:
    import libvirt

    connection = libvirt.open(uri)
    for name in add:
        secret = ElementTree.Element("secret", ephemeral="no", private="yes")
        ElementTree.SubElement(secret, "uuid").text = str(uuid.uuid5(uuid.NAMESPACE_URL, name))
        ElementTree.SubElement(ElementTree.SubElement(secret, "usage", type="volume"), "volume").text = name
        connection.secretDefineXML(ElementTree.tostring(secret, encoding="unicode"))
    for handle in connection.listAllSecrets():
        try:
            if handle.usageID() in remove:
                handle.undefine()
        except libvirt.libvirtError as error:
            if error.get_error_code() != libvirt.VIR_ERR_NO_SECRET:
                raise
    return [handle.usageID() or "" for handle in connection.listAllSecrets()]


if __name__ == "__main__":
    json.dump(exchange(*json.loads(sys.argv[1])), sys.stdout)
