"""The keys of config.yaml in k3s 1.36. A later k3s has more, so an unknown one is no more than a warning."""

_KEYS = """
    advertise-address advertise-port agent-token agent-token-file airgap-extra-registry alsologtostderr
    apiserver-bind-address apiserver-port bind-address cluster-cidr cluster-dns cluster-domain cluster-init
    cluster-reset cluster-reset-restore-path config container-runtime-endpoint data-dir datastore-cafile
    datastore-certfile datastore-endpoint datastore-keyfile debug default-local-storage-path default-runtime disable
    disable-agent disable-apiserver disable-apiserver-lb disable-cloud-controller disable-controller-manager
    disable-default-registry-endpoint disable-etcd disable-helm-controller disable-kube-proxy disable-network-policy
    disable-scheduler docker egress-selector-mode embedded-registry enable-pprof etcd-arg etcd-disable-snapshots
    etcd-expose-metrics etcd-s3 etcd-s3-access-key etcd-s3-bucket etcd-s3-bucket-lookup-type etcd-s3-config-secret
    etcd-s3-endpoint etcd-s3-endpoint-ca etcd-s3-folder etcd-s3-insecure etcd-s3-proxy etcd-s3-region etcd-s3-retention
    etcd-s3-secret-key etcd-s3-session-token etcd-s3-skip-ssl-verify etcd-s3-timeout etcd-snapshot-compress
    etcd-snapshot-dir etcd-snapshot-name etcd-snapshot-reconcile-interval etcd-snapshot-retention
    etcd-snapshot-schedule-cron flannel-backend flannel-cni-conf flannel-conf flannel-external-ip flannel-iface
    flannel-ipv6-masq helm-controller-arg helm-job-image https-listen-port image-credential-provider-bin-dir
    image-credential-provider-config image-service-endpoint kine-tls kube-apiserver-arg kube-cloud-controller-arg
    kube-cloud-controller-manager-arg kube-controller-arg kube-controller-manager-arg kube-proxy-arg kube-scheduler-arg
    kubelet-arg lb-server-port log node-external-dns node-external-ip node-internal-dns node-ip node-label node-name
    node-taint nonroot-devices pause-image prefer-bundled-bin private-registry protect-kernel-defaults resolv-conf
    rootless secrets-encryption secrets-encryption-provider selinux server service-cidr service-node-port-range
    servicelb-namespace snapshotter supervisor-metrics supervisor-port system-default-registry tls-san tls-san-security
    token token-file v vmodule vpn-auth vpn-auth-file with-node-id write-kubeconfig write-kubeconfig-group
    write-kubeconfig-mode write-kubeconfig-name
"""
KEYS = frozenset(_KEYS.split())

# Given more than once, these add up. Of any other key, the last counts.
LISTS = frozenset(
    {key for key in KEYS if key.endswith("-arg")}
    | {"airgap-extra-registry", "cluster-cidr", "cluster-dns", "disable", "service-cidr", "tls-san"}
    | {"node-external-dns", "node-external-ip", "node-internal-dns", "node-ip", "node-label", "node-taint"}
)
_SWITCHES = """
    alsologtostderr cluster-init cluster-reset debug docker embedded-registry enable-pprof etcd-disable-snapshots
    etcd-expose-metrics etcd-s3 etcd-s3-insecure etcd-s3-skip-ssl-verify etcd-snapshot-compress flannel-external-ip
    flannel-ipv6-masq kine-tls nonroot-devices prefer-bundled-bin protect-kernel-defaults rootless secrets-encryption
    selinux supervisor-metrics tls-san-security with-node-id
"""
# As arguments, these take no value.
SWITCHES = frozenset(_SWITCHES.split()) | {key for key in KEYS if key.startswith("disable-")}
ALIASES = {
    "c": "config",
    "d": "data-dir",
    "i": "node-ip",
    "l": "log",
    "o": "write-kubeconfig",
    "s": "server",
    "t": "token",
}
_NAMED_ALIKE = """
    agent-token agent-token-file cluster-init cluster-reset data-dir datastore-cafile datastore-certfile
    datastore-endpoint datastore-keyfile debug lb-server-port node-name resolv-conf selinux system-default-registry
    token token-file vpn-auth vpn-auth-file
"""
# The environment variables that stand for keys.
VARIABLES = {f"K3S_{key.upper().replace('-', '_')}": key for key in _NAMED_ALIKE.split()} | {
    "K3S_URL": "server",
    "K3S_CONFIG_FILE": "config",
    "K3S_KUBECONFIG_OUTPUT": "write-kubeconfig",
    "K3S_KUBECONFIG_MODE": "write-kubeconfig-mode",
    "K3S_KUBECONFIG_GROUP": "write-kubeconfig-group",
}
