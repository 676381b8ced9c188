#!/bin/sh
# PID 1 of a namespace. Arguments: its folder, a command to idle in, then the paths that it keeps to itself.
set -eu
folder=$1 idle=$2
shift 2

read -r outside_pid _ </proc/self/stat
mount -t proc proc /proc

# A fresh sysfs lists this namespace's interfaces. The cgroup mounts below it are carried over.
mount -t sysfs sysfs "$folder/staging"
mount --rbind /sys/fs/cgroup "$folder/staging/fs/cgroup"
mount --move "$folder/staging" /sys

# A /dev without kvm: where that device exists but does not work, libvirt probes QEMU again and again.
mount -t tmpfs -o mode=755 dev "$folder/staging"
(cd /dev && cp --archive --parents null zero full random urandom tty net/tun fd stdin stdout stderr "$folder/staging")
mkdir "$folder/staging/pts" "$folder/staging/shm"
mount --move "$folder/staging" /dev
mount -t devpts -o ptmxmode=666,mode=620,gid=5 devpts /dev/pts
mount -t tmpfs shm /dev/shm
ln -s pts/ptmx /dev/ptmx

for path; do
    mount --bind "$folder$path" "$path"
done
ip link set lo up

echo "$outside_pid"
# With SIGCHLD ignored, the kernel reaps every orphan.
# shellcheck disable=SC2086
exec env --ignore-signal=CHLD $idle >/dev/null 2>&1
