# shellcheck shell=sh disable=SC2154
# Takes k3s, its pods and its data off a machine. It may be repeated. Set before it: data and vip.

for unit in /etc/systemd/system/k3s*.service; do
  [ -e "$unit" ] || continue
  systemctl disable --quiet --now "${unit##*/}"
done

# Stopping k3s leaves its pods running, and their shims in the unit's own group.
find /sys/fs/cgroup -name cgroup.procs \( -path '*/kubepods*' -o -path '*/k3s*.service/*' \) -exec cat {} + 2>/dev/null |
  sort -u | while read -r pid; do [ "$pid" = 0 ] || kill -KILL "$pid" 2>/dev/null || true; done

# The folders themselves may be disks that the user mounted, so they are emptied and not unmounted.
set -- /run/k3s /run/flannel /var/lib/kubelet /var/lib/cni /var/log/pods /var/log/containers /etc/rancher/k3s \
  /etc/rancher/node "$data/agent" "$data/server" "$data"/server.before-restore-* "$data/data" "$data/storage"
mounts() {
  for folder; do
    folder=$(readlink -m "$folder")
    cut -d' ' -f2 /proc/self/mounts | while read -r path; do
      case $path in "$folder"/*) printf '%b\n' "$(printf %s "$path" | sed 's/\\/\\0/g')" ;; esac
    done
  done
}
mounts "$@" | sort -r | while read -r path; do umount "$path" 2>/dev/null || umount --lazy "$path" || true; done
# A pod's volume may be a share with other people's data.
if [ -n "$(mounts "$@")" ]; then
  echo "nothing was deleted, as this cannot be unmounted: $(mounts "$@" | head -n 1); unmount it, and run again" >&2
  exit 1
fi

for namespace in /run/netns/cni-*; do
  [ ! -e "$namespace" ] || ip netns delete "${namespace##*/}"
done
for link in cni0 flannel.1 flannel-v6.1 flannel-wg flannel-wg-v6 kube-ipvs0 cilium_host cilium_net cilium_vxlan; do
  ip link delete "$link" 2>/dev/null || true
done
if [ -n "$vip" ]; then
  ip -o address show to "$vip" | while read -r _ link _ address _; do ip address delete "$address" dev "$link"; done
fi
# k3s brings its own iptables for a machine that has none.
PATH=$PATH:$data/data/current/bin/aux
for tables in iptables ip6tables; do
  if rules=$($tables-save 2>/dev/null) && printf %s "$rules" | grep -qiE 'KUBE-|CNI-|flannel|cilium'; then
    printf '%s\n' "$rules" | grep -viE 'KUBE-|CNI-|flannel|cilium' | $tables-restore
  fi
done

for folder; do
  [ ! -d "$folder" ] || find "$folder/" -mindepth 1 -xdev -delete
  rmdir "$folder" 2>/dev/null || true
done
rm -f "$data"/kiln-* /run/kiln-k3s.sha256
rmdir "$data" /var/lib/rancher /etc/rancher 2>/dev/null || true
for bin in /usr/local/bin /opt/bin; do
  [ -w $bin ] || continue
  for tool in kubectl crictl ctr; do
    case $(readlink $bin/$tool) in k3s | */k3s) rm $bin/$tool ;; esac
  done
  rm -f $bin/k3s $bin/k3s-killall.sh $bin/k3s*-uninstall.sh
done
rm -rf /etc/systemd/system/k3s*.service /etc/systemd/system/k3s*.service.env /etc/systemd/system/k3s*.service.d
systemctl daemon-reload
systemctl reset-failed 'k3s*' 2>/dev/null || true
