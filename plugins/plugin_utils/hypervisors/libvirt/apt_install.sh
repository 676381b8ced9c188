#!/bin/sh
# Installs the packages that are its arguments, on a host that may be busy with its own updates or have a broken source.
# Ansible's apt module gives up at a broken source, and cannot wait for every lock.
export LC_ALL=C DEBIAN_FRONTEND=noninteractive
deadline=$(($(date +%s) + 600))

patiently() {
    until output=$(apt-get --quiet "$@" 2>&1 </dev/null); do
        case $output in
        *"Could not get lock"*) [ "$(date +%s)" -lt $deadline ] || return 1 ;;
        *) return 1 ;;
        esac
        echo "Waiting for another apt to finish."
        sleep 2
    done
}

patiently update || echo "Some package lists could not be fetched; going on with the rest."
complaints=$(printf '%s\n' "$output" | grep '^[EW]:')
patiently install --yes --no-install-recommends --no-remove --no-upgrade \
    -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold "$@" && exit
printf '%s\n' "$complaints" "$(printf '%s\n' "$output" | tail -n 20)" >&2
exit 1
