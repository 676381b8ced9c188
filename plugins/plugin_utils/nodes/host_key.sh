# shellcheck shell=sh disable=SC2154
# Gives sshd another host key. Set before it: file, private and public.

umask 077
printf %s "$private" >"$file.kiln"
sync "$file.kiln"
# sshd drops a key whose public half is another's.
rm -f "$file.pub"
mv "$file.kiln" "$file"
(umask 022 && printf '%s\n' "$public" >"$file.pub")
if command -v restorecon >/dev/null; then restorecon "$file" "$file.pub"; fi

# Open sessions outlive this. An sshd that a socket starts for each connection needs nothing.
if [ -d /run/systemd/system ]; then
  for unit in ssh.service sshd.service; do
    if systemctl is-active --quiet $unit; then systemctl restart $unit && break; fi
  done
elif [ -s /run/sshd.pid ]; then
  kill -HUP "$(cat /run/sshd.pid)"
fi
