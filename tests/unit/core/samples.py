"""Values for each variable, other than its default, for test_properties.py."""

from tests.unit.core.support import KEY

SAMPLES = {
    "cluster_name": ["other"],
    "cluster_distribution": ["none"],
    "cluster_groups": [{"workers": ["vms"]}],
    "cluster_vip": ["10.5.0.9"],
    "cluster_endpoint": ["https://api.test:443"],
    "cluster_api_names": [["k8s.test"]],
    "cluster_prune": [["gone"]],
    "proxmox_ha": [True],
    "vm_hypervisor": ["elsewhere"],
    "vm_state": ["stopped", "absent"],
    "vm_name": ["renamed"],
    "vm_hostname": ["host.example.test"],
    "vm_id": [4242],
    "vm_description": ["words"],
    "vm_tags": [["a"]],
    "vm_image": [
        "flatcar-stable",
        {"url": "https://files.test/a.qcow2", "checksum": "sha256:" + "a" * 64},
        {"template": "t"},
    ],
    "vm_first_boot": ["ignition", "none"],
    "vm_arch": ["aarch64"],
    "vm_cpus": [4],
    "vm_cpu_sockets": [2],
    "vm_cpu_type": ["Skylake-Server"],
    "vm_memory": ["3G"],
    "vm_disk": ["30G"],
    "vm_storage": ["ceph"],
    "vm_disk_options": [
        {"bus": "sata"},
        {"cache": "unsafe"},
        {"format": "raw"},
        {"discard": False},
        {"ssd": True},
        {"backup": False},
    ],
    "vm_extra_disks": [{"data": {"size": "5G", "bus": "scsi", "iothread": True, "wwn": "0x5000c50000000001"}}],
    "vm_firmware": ["uefi"],
    "vm_secure_boot": [True],
    "vm_tpm": [True],
    "vm_display": ["vnc"],
    "vm_autostart": [False],
    "vm_guest_agent": [False],
    "vm_devices": [{"gpu": {"pci": "0000:01:00.0", "rombar": False}}, {"key": {"usb": "046d:c52b"}}],
    "vm_network": ["default"],
    "vm_bridge": ["br7"],
    "vm_ip": ["10.5.0.12/24", "dhcp", "none"],
    "vm_gateway": ["10.5.0.2"],
    "vm_ip6": ["fd00::11/64", "auto"],
    "vm_gateway6": ["fd00::1"],
    "vm_dns": [["10.5.0.3"]],
    "vm_dns_search": [["a.test"]],
    "vm_mac": ["52:54:00:00:00:07"],
    "vm_vlan": [7],
    "vm_mtu": [1400],
    "vm_routes": [[{"to": "10.7.0.0/16", "via": "10.5.0.2", "metric": 5}]],
    "vm_extra_ips": [["10.5.0.99/24"]],
    "vm_nics": [{"san": {"bridge": "vmbr0", "ip": "10.6.0.11/24", "model": "e1000", "dns": ["10.6.0.1"]}}],
    "vm_user": ["me"],
    "vm_ssh_keys": [[KEY]],
    "vm_password_hash": ["$6$salt$hash"],
    "vm_user_data": [{"users": [{"name": "a"}], "write_files": [{"path": "/a", "content": "b"}]}, "#!/bin/sh\ntrue\n"],
    "vm_ignition": [{"ignition": {"version": "3.3.0"}, "storage": {"files": [{"path": "/a", "mode": 420}]}}],
    "node_labels": [{"a": "b"}],
    "node_taints": [[{"key": "a", "effect": "NoSchedule"}]],
    "libvirt_uri": ["qemu:///session"],
    "libvirt_pool": ["tank"],
    "libvirt_pool_path": ["/srv/vms"],
    "libvirt_networks": [
        {"lab": {"cidr": "10.5.0.0/16", "cidr6": "fd00::/64", "domain": "a.test", "gateway": "10.5.0.1"}}
    ],
    "libvirt_proxy": ["http://proxy.test:3128"],
    "libvirt_shutdown_timeout": [5],
    "proxmox_api_url": ["https://pve.test:8006"],
    "proxmox_api_token": ["c@pve!d=00000000-0000-0000-0000-000000000000"],
    "proxmox_ca_file": [__file__],
    "proxmox_fingerprint": ["ab" * 32],
    "proxmox_validate_certs": [False],
    "proxmox_storage": ["ceph"],
    "proxmox_file_storage": ["nfs"],
    "proxmox_storage_concurrency": [1],
    "proxmox_task_timeout": [5],
    "proxmox_bridges": [{"vmbr7": {"ports": ["eno2"], "cidr": "10.8.0.1/24"}}],
    "proxmox_region": ["north"],
    "proxmox_seed": ["snippets"],
    "proxmox_pool": ["tenants"],
    "proxmox_options": [{"numa": 1}],
    "k3s_config": [
        {"disable": ["traefik"], "cluster-cidr": "10.52.0.0/16", "https-listen-port": 443, "flannel-iface": "eth0"}
    ],
    "k3s_registries": [{"mirrors": {"docker.io": {"endpoint": ["https://mirror.test"]}}}],
    "k3s_environment": [{"HTTPS_PROXY": "http://proxy.test"}],
    "k3s_manifests": [{"app": {"apiVersion": "v1", "kind": "Namespace"}}],
    "k3s_kube_vip_interface": ["eth1"],
    "talos_version": ["1.12.5"],
    "talos_kubernetes_version": ["1.34.1"],
    "talos_extensions": [["btrfs"]],
    "talos_kernel_args": [["quiet"]],
    "talos_schematic": [{"customization": {"meta": [{"key": 10, "value": "a"}], "extraKernelArgs": ["a"]}}, "a" * 64],
    "talos_patches": [
        {"machine": {"network": {"nameservers": ["10.5.0.3"], "interfaces": [{"interface": "eth0", "dhcp": True}]}}},
        {"apiVersion": "v1alpha1", "kind": "LinkConfig", "name": "nic-primary", "routes": [{"gateway": "10.5.0.2"}]},
    ],
    "talos_factory_url": ["https://factory.test"],
}

# These act on what a preview of new VMs does not reach: the survey, the state folder, the nodes, another playbook.
_LATER = """
    cluster_allow_restart cluster_backup cluster_discard_volumes cluster_drain_timeout cluster_other_variables
    cluster_ready_timeout cluster_render_dir cluster_schedule_on_control_plane cluster_secrets cluster_state_dir
    cluster_discover cluster_discover_dir
    cluster_status_file cluster_upgrade_batch k3s_airgap k3s_binary k3s_channel_url k3s_images k3s_kube_vip_image
    k3s_release_url k3s_selinux_rpms k3s_selinux_url k3s_token k3s_version libvirt_manage_host libvirt_vlan_tagging
    k3s_datastore node_hooks proxmox_node talos_binary talos_release_url talos_secrets vm_boot_timeout
    talos_install_disk talos_talosconfig cluster_abandon cluster_evacuate cluster_refresh_images cluster_update_timeout
    libvirt_live_migration libvirt_migration_address libvirt_move_timeout
    cluster_manifests cluster_charts cluster_helm_binary cluster_helm_release_url cluster_kubeconfig_merge
    cluster_backup_dir cluster_backup_keep cluster_backup_recipients cluster_backup_identity cluster_fail_on_drift
    cluster_rotate cluster_take_over cluster_require_claim
"""
LATER = _LATER.split()
