"""An Ignition config in a domain's XML. Kiln writes it as sysinfo, and Terraform as arguments for QEMU."""

from __future__ import annotations

from .xml import Element, put, tag

# A guest boots unconfigured if it does not find its own key, so it is offered both.
IGNITION_KEYS = ("opt/com.coreos/config", "opt/org.flatcar-linux/config")


def firmware_files(root: Element) -> dict[str, str]:
    """The files that the guest can read through fw_cfg, by key."""
    entries = [entry.attrib for entry in root.iterfind("sysinfo/entry")]
    entries += map(_fw_cfg, root.iterfind("{*}commandline/{*}arg"))
    return {entry["name"]: entry["file"] for entry in entries if "name" in entry and "file" in entry}


def ignition_file(root: Element) -> str:
    return next((path for key, path in firmware_files(root).items() if key in IGNITION_KEYS), "")


def write_ignition(root: Element, path: str) -> None:
    others = [
        entry for entry in root.iterfind("sysinfo[@type='fwcfg']/entry") if entry.get("name") not in IGNITION_KEYS
    ]
    entries = [*others, *(tag("entry", name=key, file=path) for key in IGNITION_KEYS if path)]
    put(root, "sysinfo[@type='fwcfg']", tag("sysinfo", *entries, type="fwcfg") if entries else None)


def remove_ignition_arguments(root: Element) -> None:
    for line in root.iterfind("{*}commandline"):
        words = line.findall("{*}arg")
        for flag, value in zip(words, words[1:]):
            if flag.get("value") == "-fw_cfg" and _fw_cfg(value).get("name") in IGNITION_KEYS:
                line.remove(flag)
                line.remove(value)


def _fw_cfg(argument: Element) -> dict[str, str]:
    pairs = (part.rpartition("=") for part in argument.get("value", "").split(","))
    return {key or "name": value for key, _, value in pairs}
