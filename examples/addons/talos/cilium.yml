---
talos_patches__cilium:
  - cluster: {network: {cni: {name: none}}, proxy: {disabled: true}}

cluster_charts__cilium:
  cilium:
    repo: https://helm.cilium.io
    chart: cilium
    version: 1.18.4
    namespace: kube-system
    values:
      kubeProxyReplacement: true
      # KubePrism, which every node runs.
      k8sServiceHost: localhost
      k8sServicePort: 7445
      ipam: {mode: kubernetes}
      operator: {replicas: 1}
      cgroup: {autoMount: {enabled: false}, hostRoot: /sys/fs/cgroup}
      # Talos lets no pod load kernel modules, so these leave out SYS_MODULE.
      securityContext:
        capabilities:
          ciliumAgent:
            [CHOWN, KILL, NET_ADMIN, NET_RAW, IPC_LOCK, SYS_ADMIN, SYS_RESOURCE, DAC_OVERRIDE, FOWNER, SETGID, SETUID]
          cleanCiliumState: [NET_ADMIN, SYS_ADMIN, SYS_RESOURCE]
