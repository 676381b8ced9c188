---
vm_extra_disks__longhorn:
  longhorn: {size: 100G, filesystem: ext4, mount: /var/mnt/longhorn}

# For Debian and Ubuntu. The RHEL family has iscsi-initiator-utils, nfs-utils, cryptsetup and device-mapper.
vm_user_data__longhorn:
  packages: [open-iscsi, nfs-common, cryptsetup, dmsetup]
  write_files: [{path: /etc/modules-load.d/longhorn.conf, content: "iscsi_tcp\ndm_crypt\n"}]
  runcmd: [modprobe -a iscsi_tcp dm_crypt, systemctl enable --now iscsid]

cluster_charts__longhorn:
  longhorn:
    repo: https://charts.longhorn.io
    chart: longhorn
    version: 1.10.1
    namespace: longhorn-system
    namespace_labels: {pod-security.kubernetes.io/enforce: privileged}
    values:
      defaultSettings: {defaultDataPath: /var/mnt/longhorn}
      # k3s's local-path is the default class. Name `longhorn` in a claim, or add local-storage to k3s's `disable`.
      persistence: {defaultClass: false}
