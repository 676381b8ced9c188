# shellcheck shell=sh disable=SC2154
# Waits for first boot to end, then converges the login. Prints one word for each thing that differs.
# Set before it: first_boot, patience, user, keys, tag, hash and apply.

if [ "$first_boot" = cloud-init ]; then
  until [ -e /var/lib/cloud/instance/boot-finished ]; do
    if [ "$patience" -le 0 ]; then
      echo "cloud-init has not finished: $(tail -n 1 /var/log/cloud-init-output.log 2>/dev/null)" >&2
      exit 75
    fi
    patience=$((patience - 1))
    sleep 1
  done
  if [ -e /run/cloud-init/result.json ] && ! grep -qF '"errors": []' /run/cloud-init/result.json; then
    echo cloud-init-errors
  fi
fi

home=$(getent passwd "$user" | cut -d: -f6)
# Ignition keeps the keys in a file of its own, from which Flatcar rebuilds the usual one.
for file in "$home/.ssh/authorized_keys" "$home"/.ssh/authorized_keys.d/*; do
  grep -qF "$tag" "$file" 2>/dev/null || continue
  [ "$(grep -F "$tag" "$file" | sort)" != "$(printf '%s\n' "$keys" | sort)" ] || continue
  echo keys
  if [ "$apply" ]; then
    cp -p "$file" "$home/.ssh/.kiln"
    { grep -vF "$tag" "$file" || true; printf '%s\n' "$keys"; } >"$home/.ssh/.kiln"
    mv "$home/.ssh/.kiln" "$file"
  fi
done

# The marker says that the password is Kiln's: one that the user set by hand is left alone.
marker=/var/lib/kiln/password
current=$(grep "^$user:" /etc/shadow | cut -d: -f2)
if [ "$hash" ]; then
  [ "$current" = "$hash" ] || echo password
  if [ "$apply" ]; then
    [ -e "$marker" ] || { mkdir -p /var/lib/kiln && : >"$marker"; }
    [ "$current" = "$hash" ] || printf '%s:%s\n' "$user" "$hash" | chpasswd -e
  fi
elif [ -e "$marker" ]; then
  echo password
  if [ "$apply" ]; then
    printf '%s:*\n' "$user" | chpasswd -e
    rm "$marker"
  fi
fi
