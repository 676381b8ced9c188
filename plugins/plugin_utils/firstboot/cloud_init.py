"""A node's user-data: the user's own parts, with what Kiln needs."""

from __future__ import annotations

from collections.abc import Sequence
from email.message import EmailMessage
from functools import reduce
from hashlib import sha256
from typing import Any

from ...module_utils.serialise import dump_yaml, merge
from ..inventory.specs import NodeSpec
from .cloud_users import accounts, name_of
from .login import Login
from .parts import CONFIG, TEMPLATE, Part, read_parts

MERGE_KEYS = ("merge_how", "merge_type")

_APPEND = "dict(no_replace,recurse_list)+list(append)"
_PREPEND = "dict(no_replace,recurse_list)+list(prepend)"
_REPLACE = "dict(replace)+list()"


def user_data(node: NodeSpec, login: Login) -> str:
    parts = read_parts(node.user_data)
    theirs, templated = merged(parts, CONFIG), merged(parts, TEMPLATE)
    unseen = any(part.may_replace for part in parts)
    # cloud-init drops a whole part whose merge_how it cannot read, and this one has nothing to be merged with.
    theirs = {key: value for key, value in theirs.items() if key not in MERGE_KEYS}
    preferences = {key: value for key, value in _preferences(node, parts).items() if key not in templated}
    config = merge(preferences | theirs, _identity(node, login)) | accounts(theirs, templated, login, unseen=unseen)
    later = [(part, _APPEND) for part in parts if part.kind != CONFIG]
    if unseen:
        users = [user for user in config["users"] if name_of(user) == login.user]
        kept = {key: config[key] for key in _identity(node, login)}
        later += [(_own_part({"users": users}), _PREPEND), (_own_part(kept), _REPLACE)]
    return _multipart([(_own_part(config), _APPEND), *later]) if later else _own_part(config).text


def merged(parts: Sequence[Part], kind: str) -> dict[str, Any]:
    return reduce(merge, (part.config for part in parts if part.kind == kind), {})


def _preferences(node: NodeSpec, parts: Sequence[Part]) -> dict[str, Any]:
    """Defaults that the user's own user-data may override."""
    # sshd takes the first value that it reads, and cloud-init's file may come before the user's.
    decided = any(b"passwordauthentication" in part.content.lower() for part in parts)
    return {
        **({} if decided else {"ssh_pwauth": False}),
        "manage_etc_hosts": "localhost",
        "disable_root": node.user != "root",
        **({"prefer_fqdn_over_hostname": True} if "." in node.hostname else {}),
    }


def _identity(node: NodeSpec, login: Login) -> dict[str, Any]:
    short, dot, _ = node.hostname.partition(".")
    return {
        "hostname": short,
        **({"fqdn": node.hostname} if dot else {}),
        "ssh_keys": {"ed25519_private": login.host_key.private, "ed25519_public": login.host_key.public},
    }


def _own_part(config: dict[str, Any]) -> Part:
    return Part("Kiln", CONFIG, f"#cloud-config\n{dump_yaml(config)}".encode())


def _multipart(parts: Sequence[tuple[Part, str]]) -> str:
    """Each part comes with the way in which cloud-init is to merge it."""
    message = EmailMessage()
    message["MIME-Version"] = "1.0"
    # A fixed boundary, so that the same input gives the same seed.
    message.make_mixed(sha256(b"".join(part.content for part, _ in parts)).hexdigest()[:32])
    for part, how in parts:
        maintype, _, subtype = part.kind.partition("/")
        is_text = maintype == "text"
        message.add_attachment(
            part.content.lstrip() if is_text else part.content,
            maintype,
            subtype,
            # cloud-init garbles 8 bits, and mail would change line ends.
            cte="7bit" if is_text and part.content.isascii() and b"\r" not in part.content else "base64",
            filename=part.filename and " ".join(part.filename.splitlines()),
            params={"charset": "utf-8"} if is_text else {},
            headers=[f"Merge-Type: {how}"],
        )
    return message.as_string()
