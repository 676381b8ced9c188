"""Finds what in user-data would have no effect, or would keep Kiln out."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from ...module_utils.errors import KilnError
from ...module_utils.serialise import merge
from ..inventory.specs import NodeSpec
from .cloud_init import MERGE_KEYS, merged
from .cloud_users import Config, expiring_users, own_entry, users_of
from .doubt import Doubt, Weight, refuses_logins
from .login import HOST_KEY, SUDO_RULE
from .loose import as_list, as_map
from .parts import CONFIG, HANDLER, KNOWN_TYPES, TEMPLATE, Part, read_parts

# The top-level keys that cloud-init reads in user-data, from version 22.4 to 26.
_KEYS = frozenset(
    """allow_public_ssh_keys ansible apk_repos apt apt_ftp_proxy apt_http_proxy apt_https_proxy apt_mirror
    apt_pipelining apt_preserve_sources_list apt_proxy apt_reboot_if_required apt_sources apt_update apt_upgrade
    authkey_hash autoinstall bootcmd byobu_by_default ca-certs ca_certs chef chpasswd cloud_config_modules
    cloud_final_modules cloud_init_modules create_hostname_file debconf_selections device_aliases disable_ec2_metadata
    disable_root disable_root_opts disk_setup drivers fan final_message fqdn fs_setup groups growpart grub-dpkg
    grub_dpkg hostname keyboard landscape launch-index locale locale_configfile lxd manage_etc_hosts manage_resolv_conf
    mcollective merge_how merge_type migrate mount_default_fields mounts no_ssh_fingerprints ntp output
    package_reboot_if_required package_update package_upgrade packages password phone_home power_state
    prefer_fqdn_over_hostname preserve_hostname puppet random_seed reporting resize_rootfs resolv_conf rh_subscription
    rpi rsyslog runcmd salt_minion snap spacewalk ssh ssh_authorized_keys ssh_deletekeys ssh_fp_console_blacklist
    ssh_genkeytypes ssh_import_id ssh_key_console_blacklist ssh_keys ssh_publish_hostkeys ssh_pwauth ssh_quiet_keygen
    swap system_info timezone ubuntu_advantage ubuntu_pro unverified_modules updates user users vendor_data version
    wireguard write_files yum_repo_dir yum_repos zypper""".split()  # noqa: SIM905
)
# By the list that a vendor has them in. final_message writes the file for which Kiln waits.
_NEEDED_MODULES = {"cloud_init_modules": ("users_groups", "ssh"), "cloud_final_modules": ("final_message",)}


def user_data_doubts(node: NodeSpec) -> Iterator[Doubt]:
    """Raises KilnError for what cannot be used at all."""
    parts = read_parts(node.user_data)
    for part in parts:
        yield from _of_part(part, parts)
    templated = merged(parts, TEMPLATE)
    config = merge(templated, merged(parts, CONFIG))
    yield from _of_identity(config, node)
    yield from _of_login(config, node)
    yield from _of_boot(config, node)
    if own_entry(templated, node.user).get("ssh_authorized_keys"):
        yield Doubt(f"a template cannot add to the keys of {node.user} in `users`; put them in vm_ssh_keys")


def _of_part(part: Part, parts: Sequence[Part]) -> Iterator[Doubt]:
    config, source = part.config, part.source
    if "network" in config and part.kind == CONFIG:
        raise KilnError(f"{source} has `network`, which cloud-init ignores in user-data; use vm_ip or vm_nics")
    if not all(isinstance(user, str | dict) for user in users_of(config)):
        raise KilnError(f"`users` in {source} is no list of users; write one `- name: ...` entry per user")
    groups = [members for group in as_list(config.get("groups")) for members in as_map(group).values()]
    if isinstance(config.get("groups"), list) and not all(isinstance(members, str | list) for members in groups):
        yield Doubt(
            f"a group in {source} has a colon but no members, so cloud-init makes no user; remove it", Weight.LOCKS_OUT
        )
    if part.kind not in KNOWN_TYPES and not any(other.kind == HANDLER for other in parts):
        yield Doubt(f"cloud-init ignores {source}, whose type is {part.kind}; start it with #cloud-config or #!")
    for key in sorted(map(str, config.keys() - _KEYS)):
        likely = get_close_matches(key, _KEYS, n=1, cutoff=0.75)
        yield Doubt(
            f"cloud-init ignores `{key}` in {source}; {f'did you mean {likely[0]}?' if likely else 'remove it'}"
        )
    for key, count in Counter(re.findall(r"(?m)^([\w-]+):", part.text) if part.kind == CONFIG else ()).items():
        if count > 1 and key in config:
            yield Doubt(f"{source} has `{key}` {count} times, and only the last counts; join them")
    how = str([config[key] for key in MERGE_KEYS if key in config] or "append")
    if part.kind == CONFIG and "append" not in how and sum(other.kind == CONFIG for other in parts) > 1:
        yield Doubt(f"merge_how in {source} is not used: maps merge, lists append, and the later value wins; remove it")


def _of_identity(config: Config, node: NodeSpec) -> Iterator[Doubt]:
    names = (node.hostname, node.hostname.partition(".")[0])
    for key in ("hostname", "fqdn") if "." in node.hostname else ("hostname",):
        if config.get(key, node.hostname) not in names:
            yield Doubt(f"its `{key}` gives way to the node's name; set vm_hostname instead")
    if config.get("preserve_hostname"):
        yield Doubt("with `preserve_hostname` the guest never takes its name from vm_hostname or the inventory")
    if any(str(key).startswith("ed25519") for key in as_map(config.get("ssh_keys"))):
        yield Doubt("its ed25519 key in `ssh_keys` gives way to the host key that Kiln pins; use another type")
    if set(map(str, as_list(config.get("ssh_genkeytypes")))) - {"ed25519"}:
        yield Doubt("cloud-init ignores `ssh_genkeytypes` beside Kiln's host key; give the others in `ssh_keys`")


def _of_login(config: Config, node: NodeSpec) -> Iterator[Doubt]:
    entry, advice = own_entry(config, node.user), "remove that, or give Kiln another login with vm_user"
    for key in ("system", "no_create_home", "ssh_redirect_user", "snapuser"):
        if entry.get(key):
            yield Doubt(f"with `{key}`, {node.user} gets no SSH keys; {advice}", Weight.LOCKS_OUT)
    if refuses_logins(entry.get("shell")):
        yield Doubt(f"the `shell` of {node.user} refuses logins; {advice}", Weight.LOCKS_OUT)
    if "sudo" in entry and SUDO_RULE.replace(" ", "") not in str(entry["sudo"]).replace(" ", ""):
        yield Doubt(f"the `sudo` of {node.user} gives way to Kiln's, which needs no password; {advice}")
    expiring, expire = expiring_users(config, node.user), as_map(config.get("chpasswd")).get("expire")
    if node.user in expiring and (expire or (expire is None and len(set(expiring)) > 1)):
        reason = f"SSH would refuse {node.user} until its password is changed"
        yield Doubt(f"no password in `chpasswd` expires, because {reason}; set `expire: false`, or another vm_user")
    has_password = node.user in expiring or entry.keys() & {"passwd", "hashed_passwd", "plain_text_passwd"}
    if has_password and node.password_hash:
        yield Doubt(f"its password for {node.user} gives way to vm_password_hash; keep one of them")
    elif entry.keys() & {"passwd", "hashed_passwd", "plain_text_passwd"} and "lock_passwd" not in entry:
        yield Doubt(f"cloud-init locks the password of {node.user}; add `lock_passwd: false`")


def _of_boot(config: Config, node: NodeSpec) -> Iterator[Doubt]:
    entries = [
        entry for stage in ("init", "config", "final") for entry in as_list(config.get(f"cloud_{stage}_modules"))
    ]
    names = (as_map(entry).get("name") or next(iter(as_list(entry)), "") for entry in entries)
    modules = {str(name).replace("-", "_").removeprefix("cc_") for name in names}
    for key, needed in _NEEDED_MODULES.items():
        if key in config and (missing := [module for module in needed if module not in modules]):
            yield Doubt(
                f"`{key}` replaces the image's list, and Kiln needs {' and '.join(missing)} in it", Weight.LOCKS_OUT
            )
    if node.boot_timeout and as_map(config.get("power_state")).get("mode") in ("poweroff", "halt"):
        yield Doubt("`power_state` stops the guest while Kiln waits for it; remove it, or set vm_boot_timeout: 0")
    keys = f"{'' if node.user == 'root' else '/home'}/{node.user}/.ssh/authorized_keys"
    for file in map(as_map, as_list(config.get("write_files"))):
        path = file.get("path")
        if path in (HOST_KEY, keys) and file.get("defer") and not file.get("append"):
            yield Doubt(
                f"`write_files` replaces Kiln's {path}; remove it, and put keys in vm_ssh_keys", Weight.LOCKS_OUT
            )
        elif path in (HOST_KEY, "/etc/hostname"):
            yield Doubt(f"`write_files` has {path}, which cloud-init writes for Kiln; remove it")
