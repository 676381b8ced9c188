"""Kiln's login among the users of a cloud-config."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from functools import reduce
from typing import Any

from ...module_utils.serialise import merge
from .login import SUDO_RULE, Login
from .loose import as_list, as_map

Config = Mapping[str, Any]

# Top-level keys that cloud-init applies to its default user alone.
_FOR_THE_DEFAULT_USER = ("password", "ssh_authorized_keys", "ssh_import_id", "byobu_by_default")
# What vendors call the default user.
_VENDORS_USERS = ("almalinux", "alpine", "arch", "centos", "cloud-user", "debian", "ec2-user", "fedora", "opensuse",
                  "rocky", "ubuntu")  # fmt: skip


def accounts(theirs: Config, templated: Config, login: Login, *, unseen: bool) -> dict[str, Any]:
    """The keys that make the login. `templated` is what later templates add, and `unseen` says that more may come."""
    whole = merge(templated, theirs)
    entry = _entry(own_entry(theirs, login.user), own_entry(templated, login.user), login)
    others = [user for user in users_of(theirs) if name_of(user) != login.user]
    if _default_user(whole) and "users" not in whole:
        others.append("default")
    # The first user without a uid takes 1000, which may be the one that another asks for.
    numbered = [user for user in others if "uid" in as_map(user)]
    keys: dict[str, Any] = {"users": [*numbered, entry, *(user for user in others if user not in numbered)]}
    is_default = _is_the_default_user(whole, login.user)
    if is_default and (unseen or _default_user(whole) or any(key in whole for key in _FOR_THE_DEFAULT_USER)):
        keys["user"] = deepcopy(entry)  # Without a copy, YAML would write an alias.
    # SSH refuses a user whose password has expired. An unseen part may have `password`.
    if login.user in expiring_users(whole, login.user) or (unseen and is_default and "chpasswd" not in whole):
        keys["chpasswd"] = {**as_map(theirs.get("chpasswd")), "expire": False}
    return keys


def users_of(config: Config) -> list[Any]:
    """`users` as a list of names and maps, from any of the forms that cloud-init takes."""
    written = config.get("users")
    if isinstance(written, dict):
        written = [{**user, "name": name} if isinstance(user, dict) else name for name, user in written.items() if user]
    users: list[Any] = []
    for user in (inner for outer in as_list(written) for inner in as_list(outer)):
        users += [name.strip() for name in user.split(",") if name.strip()] if isinstance(user, str) else [user]
    return users


def name_of(user: Any) -> Any:
    return user.get("name", "default") if isinstance(user, dict) else user


def own_entry(config: Config, name: str) -> dict[str, Any]:
    """All that the config says of the login. cloud-init would keep only the first value of each key."""
    entries = [as_map(user) for user in users_of(config) if name_of(user) == name]
    if _is_the_default_user(config, name):
        entries.insert(0, _default_user(config))
    spelt = [{str(key).replace("-", "_"): value for key, value in entry.items()} for entry in entries]
    for entry in spelt:
        keys = entry.get("ssh_authorized_keys")
        entry["ssh_authorized_keys"] = list(keys.values()) if isinstance(keys, dict) else as_list(keys)
    return reduce(merge, spelt, {})


def expiring_users(config: Config, login: str) -> list[str]:
    """Those whose passwords `password` and `chpasswd` set, and which cloud-init expires unless it is told not to."""
    chpasswd = as_map(config.get("chpasswd"))
    lines = [line for entry in as_list(chpasswd.get("list")) for line in str(entry).splitlines()]
    named = [str(name_of(user)) for user in as_list(chpasswd.get("users"))] + [line.split(":")[0] for line in lines]
    return named or ([login] if config.get("password") and _is_the_default_user(config, login) else [])


def _entry(theirs: Config, templated: Config, login: Login) -> dict[str, Any]:
    # A key that is set here would hide a template's.
    preferred: dict[str, Any] = {"name": login.user, "shell": "/bin/bash"}
    if login.user != "root" and not {"no_user_group", "create_groups"} & {*theirs, *templated}:
        # useradd fails if a group has the user's name, as `admin` and `operator` do, unless it is told to use that one.
        # cloud-init creates it only for a user with `groups`.
        preferred |= {"primary_group": login.user, "groups": [login.user]}
    entry = {key: value for key, value in preferred.items() if key == "name" or not templated.get(key)}
    entry |= {key: value for key, value in theirs.items() if value or key not in preferred}
    password = {"hashed_passwd": login.password_hash, "lock_passwd": False} if login.password_hash else {}
    keys = [*theirs.get("ssh_authorized_keys", ()), *login.keys]
    return entry | {"name": login.user, "sudo": SUDO_RULE, "ssh_authorized_keys": keys, **password}


def _default_user(config: Config) -> dict[str, Any]:
    """What the config changes of the vendor's default user."""
    user = config.get("user")
    system = as_map(as_map(config.get("system_info")).get("default_user"))
    return {**system, **({"name": user} if user and isinstance(user, str) else as_map(user))}


def _is_the_default_user(config: Config, login: str) -> bool:
    """The login takes that place, unless the config asks for the vendor's user or names another."""
    if name := _default_user(config).get("name"):
        return bool(name == login)
    return login in _VENDORS_USERS or "default" not in map(name_of, users_of(config))
