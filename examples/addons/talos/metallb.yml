---
cluster_charts__metallb:
  metallb:
    repo: https://metallb.github.io/metallb
    chart: metallb
    version: 0.15.2
    namespace: metallb-system
    namespace_labels: {pod-security.kubernetes.io/enforce: privileged}
    # Talos labels its control plane as excluded from load balancers.
    values: {speaker: {ignoreExcludeLB: true}}

cluster_manifests__metallb:
  address-pool:
    - apiVersion: metallb.io/v1beta1
      kind: IPAddressPool
      metadata: {name: lan, namespace: metallb-system}
      # In the nodes' network, and outside its DHCP range.
      spec: {addresses: [192.168.160.50-192.168.160.99]}
    - apiVersion: metallb.io/v1beta1
      kind: L2Advertisement
      metadata: {name: lan, namespace: metallb-system}
      spec: {ipAddressPools: [lan]}
