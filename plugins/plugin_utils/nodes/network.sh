# shellcheck shell=sh disable=SC2154
# Puts network settings on trial: unless `keep` is called in time, the old ones return. Set before it: trial.
# The unit is enabled meanwhile, so that a reboot does not end the trial.
set -eu
before=/var/lib/kiln/network-before.tar stamp=/var/lib/kiln/network.json applied=/run/kiln-network-applied
unit=/etc/systemd/system/kiln-network.service
keyfiles=/etc/NetworkManager/system-connections

manager() {
    if [ -e /etc/netplan/50-cloud-init.yaml ]; then echo netplan
    elif systemctl is-active --quiet NetworkManager; then echo NetworkManager
    elif systemctl is-active --quiet systemd-networkd; then echo networkd
    else
        echo "it has neither netplan, NetworkManager nor systemd-networkd; use replace to change its network" >&2
        exit 1
    fi
}

reload() {
    case $(manager) in
    netplan) netplan generate && if systemctl is-active --quiet NetworkManager; then netplan apply; else networkctl reload; fi ;;
    networkd) networkctl reload ;;
    NetworkManager)
        nmcli general reload && nmcli connection reload
        # A NIC that waits for the VM's restart has no device yet.
        nmcli -g NAME connection show | grep '^\(kiln-\|cloud-init\|System \)' | while read -r name; do
            nmcli --wait 10 connection up "$name" || true
        done
        ;;
    esac
}

# Those of first boot, whether Kiln or cloud-init wrote them.
remove_files() {
    rm -f /etc/systemd/network/10-kiln-* /etc/systemd/network/10-cloud-init-* "$keyfiles"/kiln-* "$keyfiles"/cloud-init-* \
        /etc/NetworkManager/conf.d/99-cloud-init.conf
    grep -ls 'Created by cloud-init' /etc/sysconfig/network-scripts/ifcfg-* | xargs rm -f
}

end_trial() {
    rm -f $before $applied
    systemctl disable --quiet kiln-network 2>/dev/null || true
    rm -f $unit
}

undo() {
    remove_files
    tar -xpf $before -C /
    reload || true
    rm -f $stamp.new
    end_trial
}

case $1 in
begin)
    # What a killed run began.
    systemctl stop kiln-network 2>/dev/null || true
    if [ -e $before ]; then undo >&2; fi
    manager
    cd /
    for folder in etc/netplan etc/systemd/network etc/NetworkManager etc/sysconfig/network-scripts; do
        if [ -d $folder ]; then echo $folder; fi
    done | (umask 077 && tar -cf $before.new -T -)
    mv $before.new $before
    printf '%s\n' '[Unit]' "Description=Kiln's network settings on trial" After=network.target '[Service]' \
        "ExecStart=/bin/sh $0 try" '[Install]' WantedBy=multi-user.target >$unit
    systemctl enable --quiet kiln-network
    sync
    remove_files
    ;;
start) sync && systemctl start --no-block kiln-network ;;
try)
    if reload; then sleep 1 && : >$applied && sleep "$trial"; fi
    rm -f $applied
    undo
    ;;
keep)
    [ -e $before ] || exit 1
    [ -e $applied ] || exit 75
    systemctl stop kiln-network
    [ -e $applied ] || { undo && exit 1; }
    mv $stamp.new $stamp
    end_trial
    ;;
is_over) [ ! -e $before ] ;;
esac
