#!/bin/sh
# Boots a container node inside its namespace. Arguments: the guest tree, the node's folder, its cgroup, nspawn's options.
set -eu
tree=$1 folder=$2 cgroup=$3
shift 3

echo $$ >"$cgroup/cgroup.procs"
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir -p "$folder/work" /run/root
mount -t overlay overlay -o "lowerdir=$tree,upperdir=$folder/disk,workdir=$folder/work" /run/root

export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 SYSTEMD_NSPAWN_LOCK=0 SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
# 133 is how nspawn says that the node asked for a reboot.
status=133
while [ $status = 133 ]; do
    status=0
    systemd-nspawn --directory=/run/root \
        --register=no --keep-unit --network-namespace-path=/proc/1/ns/net --console=passive \
        --capability=CAP_NET_ADMIN --resolv-conf=off --timezone=off --link-journal=no "$@" /usr/sbin/guest-init || status=$?
done
