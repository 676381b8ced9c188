"""Ansible's SSH settings for a node, as OpenSSH reads them."""

import pytest

from .support import mistake, node


@pytest.mark.parametrize(
    ("arguments", "jump"),
    [
        ("-J me@gate", ("ssh://me@gate",)),
        ("-o ProxyJump=one,me@two:2200", ("-J", "one", "ssh://me@two:2200")),
        ("""-o ProxyCommand="ssh -W %h:%p -q me@gate" """, ("-q", "me@gate")),
        ("""-o 'ProxyCommand=/usr/bin/ssh gate -W "[%h]:%p"'""", ("gate",)),
        ("-o ServerAliveInterval=5", ()),
    ],
)
def test_a_bastion_is_found_however_it_is_written(arguments, jump):
    assert node(ansible_ssh_common_args=arguments).connection.jump == jump


def test_a_config_file_is_asked_about_the_nodes_address(tmp_path):
    (tmp_path / "config").write_text("Host 192.168.150.5\n  ProxyJump gate\n  Port 2222\n")
    found = node(vm_ip="192.168.150.5", ansible_ssh_common_args=f"-F {tmp_path}/config").connection
    assert (found.jump, found.port) == (("-F", f"{tmp_path}/config", "ssh://gate"), 2222)


def test_other_options_are_kept_but_not_those_that_end_trust():
    lax = "-C -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o ProxyCommand='nc %h %p' -l root"
    found = node(ansible_ssh_common_args=lax).connection
    assert (found.options, found.proxy_command) == (("compression yes",), "nc %h %p")


def test_kilns_own_arguments_are_not_taken_for_the_users():
    handed_over = {"kiln_hypervisor": "local", "ansible_ssh_common_args": "-F /gone/ssh_config"}
    assert node(**handed_over, kiln_ssh_args="-J gate").connection.jump == ("ssh://gate",)


@pytest.mark.parametrize(
    ("variable", "value"),
    [("ansible_port", "ssh"), ("ansible_ssh_common_args", "-J 'gate"), ("ansible_ssh_common_args", "-o Nonsense=1")],
)
def test_a_mistake_names_the_host_and_the_variable(variable, value):
    assert mistake(**{variable: value}).startswith(f"web: {variable}: ")
