# shellcheck shell=sh disable=SC2154
# Gives blank disks a file system, and mounts them. Prints WHAT:DISK:DETAIL for each. Set before it: mounts and apply.

# Leaves out the lines of Kiln's that match, and adds one.
edit_fstab() {
  { grep -v -- "$1" /etc/fstab 2>/dev/null || true; [ -z "$2" ] || echo "$2"; } >/etc/fstab.kiln
  chmod 644 /etc/fstab.kiln && sync /etc/fstab.kiln && mv /etc/fstab.kiln /etc/fstab && systemctl daemon-reload
}

mount_disk() {
  device=/dev/$(lsblk -ndro NAME,SERIAL 2>/dev/null | awk -v name="$1" '$2 == name { print $1; exit }')
  [ -b "$device" ] || return 0
  is_mounted=$(findmnt -nro TARGET --source "$device" | grep -Fx "$(readlink -m "$3")" || true)
  if [ -z "$is_mounted" ] && [ "$(ls -A "$3" 2>/dev/null)" ]; then
    echo "covers:$1:$3" && return
  fi
  # Only status 2 with no complaint means that the disk was read, and has no signature of any kind.
  status=0
  probed=$(blkid -p "$device" 2>&1) || status=$?
  type=$(blkid -p -o value -s TYPE "$device" || true)
  if [ "$status:$probed" = 2: ] && head -c 1048576 "$device" >/dev/null; then
    type=${2:-ext4}
    command -v "mkfs.$type" >/dev/null || { echo "lacks:$1:$type" && return; }
    echo "formatted:$1:$type"
    [ -z "$apply" ] || "mkfs.$type" -q "$device" </dev/null >&2 || return
  else
    case ${2:-any}:$type in
    any:ext[234] | any:xfs | any:btrfs | "$type:$type") ;;
    *) echo "occupied:$1:${type:-partitions}" && return ;;
    esac
  fi
  # A missing disk must not keep the node from booting, but one that is there comes before the kubelet.
  options=nofail,x-systemd.before=local-fs.target,x-systemd.device-timeout=30s,x-kiln.disk=$1
  line="UUID=$(blkid -p -o value -s UUID "$device" || true) $3 $type $options 0 2"
  [ "$is_mounted" ] && grep -qFx "$line" /etc/fstab 2>/dev/null && return
  echo "mounted:$1:$3"
  [ "$apply" ] || return 0
  mkdir -p "$3" && edit_fstab "x-kiln.disk=$1 " "$line" && { [ "$is_mounted" ] || mount -t "$type" "$device" "$3"; }
}

for entry in $mounts; do
  rest=${entry#*:}
  mount_disk "${entry%%:*}" "${rest%%:*}" "${rest#*:}" || echo "unmountable:${entry%%:*}:${rest#*:}"
done

if [ "$apply" ] && grep -q x-kiln.disk= /etc/fstab 2>/dev/null; then
  sed -n 's/^UUID=\([^ ]*\) .*x-kiln.disk=.*/\1/p' /etc/fstab | while read -r uuid; do
    blkid -c /dev/null -t "UUID=$uuid" >/dev/null || edit_fstab "^UUID=$uuid .*x-kiln.disk=" ""
  done
fi
