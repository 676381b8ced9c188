# shellcheck shell=sh disable=SC2154
# Grows the file systems of disks that have grown. Prints a word for each. Set before it: disks, grown and apply.

grow_disk() {
  set -- "$1" "$(lsblk -nrpo NAME,FSTYPE,MOUNTPOINT "${2:-/dev/$1}" | awk '$3 ~ /^\// { last = $0 } END { print last }')"
  # shellcheck disable=SC2086
  set -- "$1" $2
  [ $# = 4 ] || return 0
  if [ -e "/sys/class/block/${2#/dev/}/partition" ]; then
    if command -v growpart >/dev/null; then
      growpart "/dev/$1" "$(cat "/sys/class/block/${2#/dev/}/partition")" || [ $? = 1 ] || return
    else
      cgpt resize "$2" || return
    fi
  elif [ "$2" != "/dev/$1" ]; then
    return 1
  fi
  case $3 in
  ext[34]) resize2fs "$2" ;;
  xfs) xfs_growfs "$4" ;;
  btrfs) btrfs filesystem resize max "$4" ;;
  *) return 1 ;;
  esac
}

for disk in $disks; do
  partition=
  if [ "$disk" = root ]; then
    partition=$(findmnt -nvo SOURCE --target /var)
    [ -b "$partition" ] || continue
    device=$(lsblk -nrso NAME "$partition" | tail -n 1)
  else
    device=$(lsblk -ndro NAME,SERIAL 2>/dev/null | awk -v name="$disk" '$2 == name { print $1; exit }')
  fi
  [ -b "/dev/$device" ] || continue
  if [ "$apply" ] && [ -w "/sys/class/block/$device/device/rescan" ]; then
    echo 1 >"/sys/class/block/$device/device/rescan"
  fi
  # Room that was there at first sight is the user's, who may have left it on purpose.
  size=$(cat "/sys/class/block/$device/size") stamp=/var/lib/kiln/size-$disk
  known=$(cat "$stamp" 2>/dev/null) || case " $grown " in *" $disk "*) known=0 ;; *) known=$size ;; esac
  if [ "$known" != "$size" ]; then
    echo "grown:$disk"
    if [ "$apply" ] && ! grow_disk "$device" "$partition" >&2; then echo "ungrown:$disk"; fi
  fi
  if [ "$apply" ] && { [ ! -e "$stamp" ] || [ "$known" != "$size" ]; }; then
    mkdir -p /var/lib/kiln && echo "$size" >"$stamp"
  fi
done
