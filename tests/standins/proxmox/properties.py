"""Proxmox's property strings, and how it rewrites them."""

import os
import re

DRIVE = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate)\d+")
NIC_MODELS = ("virtio", "e1000", "e1000e", "rtl8139", "vmxnet3")
UNITS = {"T": 1 << 40, "G": 1 << 30, "M": 1 << 20, "K": 1 << 10}


def parse(text, default_key=None):
    pairs = (part.partition("=") for part in str(text).split(",") if part)
    return dict((key, value) if equals else (default_key, key) for key, equals, value in pairs)


def split_list(text):
    return [item for item in re.split(r"[,;\s]+", text or "") if item]


def parse_drive(text):
    drive = parse(text, "file")
    if "volume" in drive:
        drive["file"] = drive.pop("volume")
    return drive


def print_drive(drive):
    return ",".join([drive["file"], *(f"{key}={drive[key]}" for key in sorted(drive) if key != "file")])


def is_cloudinit(drive):
    return re.search(r"[:/](vm-\d+-)?cloudinit(\.\w+)?$", drive["file"]) is not None


def is_cdrom(drive):
    return drive.get("media") == "cdrom" or is_cloudinit(drive)


def parse_net(text):
    net = parse(text, "model")
    for model in NIC_MODELS:
        if model in net:
            net["model"], net["macaddr"] = model, net.pop(model)
    return net


def print_net(net):
    mac = net.get("macaddr") or "BC:24:11:" + os.urandom(3).hex(":").upper()
    rest = (f"{key}={net[key]}" for key in sorted(net) if key not in ("model", "macaddr"))
    return ",".join([f"{net['model']}={mac}", *rest])


def parse_size(text):
    number, unit = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGT]?)", text).groups()
    return int(float(number) * UNITS.get(unit, 1))


def print_size(size):
    return next((f"{size // factor}{unit}" for unit, factor in UNITS.items() if size % factor == 0), str(size))


def unique_tags(text):
    return ";".join(sorted({tag.lower() for tag in split_list(text)}))
