---
k3s_config__cilium: {flannel-backend: none, disable-network-policy: true, disable-kube-proxy: true}

cluster_charts__cilium:
  cilium:
    repo: https://helm.cilium.io
    chart: cilium
    version: 1.18.4
    namespace: kube-system
    values:
      kubeProxyReplacement: true
      # With several servers, set cluster_vip. Otherwise this is the first of them.
      k8sServiceHost: ${kiln.api_host}
      k8sServicePort: ${kiln.api_port}
      ipam: {operator: {clusterPoolIPv4PodCIDRList: ["${kiln.pod_subnet}"]}}
      operator: {replicas: 1}
