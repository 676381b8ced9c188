"""Validation of requests against Proxmox's own API schema."""

import functools
import ipaddress
import json
import os
import re
import warnings
from pathlib import Path

from . import properties
from .errors import ApiError, bad_parameters

LABEL = r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
STORAGE = r"[a-zA-Z][\w.-]*[a-zA-Z0-9]"
CPU_FLAGS = (
    "aes|amd-no-ssb|amd-ssbd|hv-evmcs|hv-tlbflush|ibpb|md-clear|nested-virt|pcid|pdpe1gb|spec-ctrl|ssbd|virt-ssbd"
)
# The schema only names these formats.
PATTERNS = {
    "cpu-flags": rf"[+-]({CPU_FLAGS})(;[+-]({CPU_FLAGS}))*",
    "disk-size": r"\d+(\.\d+)?[KMGT]?",
    "dns-name": rf"({LABEL}\.)*{LABEL}",
    "mac-addr": r"[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}",
    "pve-bridge-id": r"[-_.\w]+",
    "pve-configid": r"[a-zA-Z][\w-]+",
    "pve-iface": r"[a-zA-Z]\w{1,20}([:.]\d+)?",
    "pve-node": LABEL,
    "pve-poolid": r"[\w.-]+(/[\w.-]+){0,2}",
    "pve-storage-content": "images|rootdir|iso|vztmpl|backup|snippets|import",
    "pve-storage-id": STORAGE,
    "pve-tag": r"[a-zA-Z0-9_][\w+.-]*",
    "pve-volume-id": rf"{STORAGE}:.+",
    "pve-volume-id-or-absolute-path": rf"{STORAGE}:.+|/.+",
    "pve-volume-id-or-qm-path": rf"none|cdrom|{STORAGE}:.+|/.+",
    "urlencoded": r"[-%a-zA-Z0-9_.!~*'()]*",
}
ADDRESSES = {
    "CIDRv4": ipaddress.IPv4Interface,
    "CIDRv6": ipaddress.IPv6Interface,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "address": ipaddress.ip_address,
}
# How many of each numbered option exist.
SLOTS = {
    "ide": 4,
    "sata": 6,
    "scsi": 31,
    "virtio": 16,
    "net": 32,
    "ipconfig": 32,
    "hostpci": 16,
    "usb": 14,
    "serial": 4,
}


@functools.cache
def _endpoints(folder, major):
    return json.loads((Path(folder) / f"pve-api-{major}.json").read_text())["endpoints"]


class Contract:
    """One major version's schema. Without KILN_CONTRACTS it checks nothing, and says so."""

    def __init__(self, major):
        folder = os.environ.get("KILN_CONTRACTS")
        self.endpoints = _endpoints(folder, major) if folder else None
        if self.endpoints is None:
            warnings.warn("KILN_CONTRACTS is not set: requests are not checked against Proxmox's schema", stacklevel=2)

    def check(self, method, template, parameters):
        if self.endpoints is None:
            return
        endpoint = self.endpoints.get(template, {}).get(method)
        if endpoint is None:
            raise ApiError(f"Method '{method} {template}' is not in the schema", 400)
        if not endpoint["allowtoken"] or endpoint["permissions"] is None:
            raise ApiError(f"URI '{template}' not available with API token, need proper ticket.", 403)
        errors = _object_errors(endpoint["parameters"].get("properties", {}), parameters)
        if errors:
            raise bad_parameters(errors)


def _object_errors(schema, values):
    errors = {
        name: "property is missing and it is not optional"
        for name, rule in schema.items()
        if not rule.get("optional") and "alias" not in rule and name not in values
    }
    for name, value in values.items():
        rule = schema.get(name) or _numbered_rule(schema, name)
        if rule is None:
            errors[name] = "property is not defined in schema and the schema does not allow additional properties"
        elif rule.get("requires", name) not in values:
            errors[name] = f"missing property - '{rule['requires']}' requires this property"
        elif problem := _problem(rule, value):
            errors[name] = problem
    return errors


def _numbered_rule(schema, name):
    found = re.fullmatch(r"([a-z]+)(\d+)", name)
    return schema.get(f"{found[1]}[n]") if found and int(found[2]) < SLOTS.get(found[1], 256) else None


def _problem(rule, value):
    kind = rule.get("type", "string")
    shape = {"boolean": "[01]", "integer": r"[+-]?\d+", "number": r"[+-]?\d+(\.\d+)?"}.get(kind)
    if shape and not re.fullmatch(shape, value):
        return f"type check ('{kind}') failed - got '{value}'"
    if shape and not float(rule.get("minimum", "-inf")) <= float(value) <= float(rule.get("maximum", "inf")):
        return f"value must be between {rule.get('minimum')} and {rule.get('maximum')}"
    if rule.get("enum") and value not in rule["enum"]:
        return f"value '{value}' does not have a value in the enumeration '{', '.join(rule['enum'])}'"
    if not rule.get("minLength", 0) <= len(value) <= rule.get("maxLength", len(value)):
        return "value has the wrong length"
    if "pattern" in rule and not re.fullmatch(rule["pattern"].replace("(?^:", "(?:"), value):
        return "value does not match the regex pattern"
    form = rule.get("format")
    if isinstance(form, dict):
        return _property_string_problem(form, value)
    if form and "=" in rule.get("typetext", "") and form != "pve-startup-order":
        return _property_string_problem(_schema_from_typetext(rule["typetext"]), value)
    return _named_format_problem(form, value) if form else None


def _schema_from_typetext(typetext):
    """Recover the keys of a property string that the schema describes only as `[[a=]<x>] [,b=<1|0>]`."""
    schema = {key: {"optional": 1} for key in re.findall(r"([\w-]+)=", typetext)}
    for key in re.findall(r"([\w-]+)=<1\|0>", typetext):
        schema[key]["type"] = "boolean"
    for key in re.findall(r"([\w-]+)=<volume>", typetext):
        schema[key]["format"] = "pve-volume-id"
    for key in re.findall(r"\[([\w-]+)=\]", typetext):
        schema[key]["default_key"] = 1
    if "cputype" in schema:
        schema["flags"]["format"] = "cpu-flags"
    return schema


def _property_string_problem(schema, text):
    default_key = next((key for key, rule in schema.items() if rule.get("default_key")), "(value without key)")
    parsed = properties.parse(text, default_key)
    if len(parsed) != len([part for part in text.split(",") if part]):
        return "invalid format - duplicate key in comma-separated list property"
    values = {}
    for key, value in parsed.items():
        rule = schema.get(key, {})
        if "keyAlias" in rule:
            values[rule["keyAlias"]] = key
        values[rule.get("alias", key)] = value
    errors = _object_errors(schema, values)
    return "invalid format - " + "; ".join(f"{key}: {error}" for key, error in errors.items()) if errors else None


def _named_format_problem(form, value):
    if form.endswith("-list"):
        problems = (_named_format_problem(form.removesuffix("-list"), item) for item in properties.split_list(value))
        return next(filter(None, problems), None)
    if form in PATTERNS and not re.fullmatch(PATTERNS[form], value, re.ASCII):
        return f"invalid format - '{value}' is no {form}"
    if form in ADDRESSES:
        try:
            ADDRESSES[form](value)
        except ValueError:
            return f"invalid format - '{value}' is no {form}"
    return None
