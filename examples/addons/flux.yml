---
cluster_charts__flux:
  flux:
    chart: oci://ghcr.io/fluxcd-community/charts/flux2
    version: 2.17.1
    namespace: flux-system
    once: true

cluster_manifests__flux:
  flux-sync:
    namespace: flux-system
    once: true
    content:
      # For a private repository, add a Secret with `username` and `password` here, and name it in `secretRef`.
      - apiVersion: source.toolkit.fluxcd.io/v1
        kind: GitRepository
        metadata: {name: flux-system}
        spec: {url: "https://git.example.org/ops/clusters.git", ref: {branch: main}, interval: 1m}
      - apiVersion: kustomize.toolkit.fluxcd.io/v1
        kind: Kustomization
        metadata: {name: flux-system}
        spec:
          sourceRef: {kind: GitRepository, name: flux-system}
          path: ./clusters/${kiln.name}
          prune: true
          interval: 10m
