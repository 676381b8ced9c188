---
vm_extra_disks__longhorn:
  longhorn: {size: 100G, filesystem: xfs, mount: /var/mnt/longhorn}

talos_extensions__longhorn: [iscsi-tools, util-linux-tools]
talos_patches__longhorn:
  - machine:
      kubelet:
        extraMounts:
          - {destination: /var/mnt/longhorn, source: /var/mnt/longhorn, type: bind, options: [bind, rshared, rw]}

cluster_charts__longhorn:
  longhorn:
    repo: https://charts.longhorn.io
    chart: longhorn
    version: 1.10.1
    namespace: longhorn-system
    namespace_labels: {pod-security.kubernetes.io/enforce: privileged}
    values:
      defaultSettings: {defaultDataPath: /var/mnt/longhorn}
