"""The floor: the libvirt calls that any tool has to make, with nothing checked or compared."""

import io
import json
import sys
from pathlib import Path

import libvirt
import pycdlib


def seed(name: str, address: str) -> bytes:
    files = {
        "meta-data": {"instance-id": name},
        "user-data": {"hostname": name},
        "network-config": {"version": 2, "ethernets": {"eth0": {"addresses": [f"{address}/20"]}}},
    }
    iso, image = pycdlib.PyCdlib(), io.BytesIO()
    iso.new(joliet=3, vol_ident="cidata")
    for index, (file, data) in enumerate(files.items()):
        content = json.dumps(data).encode()
        iso.add_fp(io.BytesIO(content), len(content), f"/F{index}.;1", joliet_path=f"/{file}")
    iso.write_fp(image)
    return image.getvalue()


def main(vms: dict[str, str]) -> None:
    overlay, domain = (Path(__file__).with_name(name).read_text() for name in ("overlay.xml", "domain.xml"))
    connection = libvirt.open("qemu:///system")
    pool = connection.storagePoolLookupByName("peers")
    for name, address in vms.items():
        pool.createXML(overlay.replace("@NAME@", name))
        content, stream = seed(name, address), connection.newStream()
        volume = pool.createXML(f"<volume><name>{name}.iso</name><capacity>0</capacity></volume>")
        volume.upload(stream, 0, len(content))
        stream.send(content)
        stream.finish()
        connection.defineXML(domain.replace("@NAME@", name))


main(json.loads(sys.argv[1]))
