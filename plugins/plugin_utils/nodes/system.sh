# shellcheck shell=sh disable=SC2154
# Tells whether the system needs a reboot. Set before it: action, which is look, preview, list or install.
# preview lists the updates and changes nothing; list also refreshes what the system knows of them.

if command -v update_engine_client >/dev/null; then manager=flatcar
elif [ -e /run/ostree-booted ]; then manager=
elif command -v apt-get >/dev/null; then manager=apt
elif command -v dnf >/dev/null; then manager=dnf
else manager=; fi
printf %s "$manager" | tell manager

# As a unit, so that a broken connection cannot stop it halfway. Services restart with the reboot, after the drain.
install_with() {
    while systemctl is-active --quiet kiln-update; do sleep 2; done
    systemd-run --quiet --wait --collect --unit=kiln-update --setenv=DEBIAN_FRONTEND=noninteractive \
        --setenv=NEEDRESTART_SUSPEND=1 sh -ec "$1" && return
    journalctl --output=cat --lines=15 --unit=kiln-update >&2
    exit 1
}

case $manager:$action in
apt:preview | apt:list)
    set --
    if [ "$action" = preview ]; then
        lists=$(mktemp -d)
        trap 'rm -r "$lists"' EXIT
        chmod 755 "$lists"
        set -- -o "Dir::State::Lists=$lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=
    fi
    apt-get "$@" -qq -o APT::Update::Error-Mode=any update >&2
    listing=$(apt-get "$@" --simulate --with-new-pkgs upgrade)
    printf '%s\n' "$listing" | awk '/^(Inst|Conf) / && !seen[$2]++ { print $2 }' | tell updates
    ;;
apt:install)
    install_with 'dpkg --force-confdef --force-confold --configure -a || true
        apt-get -y -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold \
            --with-new-pkgs upgrade'
    ;;
dnf:preview | dnf:list)
    listing=$(dnf --quiet --refresh check-update) || [ $? = 100 ]
    printf '%s\n' "$listing" | awk '/^[^ ]+\.[a-z0-9_]+( |$)/ { print $1 }' | tell updates
    ;;
dnf:install) install_with 'dnf -y upgrade' ;;
flatcar:list)
    # It can only tell by fetching the update, into the partition that is not in use.
    update_engine_client -status 2>/dev/null | grep -q NEED_REBOOT || update_engine_client -update >&2
    ;;
esac

# Both clocks of the comparison are today's, which may have been set since the boot.
age=$(($(cut -d. -f1 /proc/uptime) - $(cut -d' ' -f22 /proc/1/stat) / 100))
booted=$(($(date +%s) - age))
case $manager in
flatcar)
    if update_engine_client -status 2>/dev/null | grep -q NEED_REBOOT; then echo "a new Flatcar"; fi
    ;;
apt)
    if [ -e /run/reboot-required ]; then
        { sort -u /run/reboot-required.pkgs 2>/dev/null | grep . || echo "a package asks for it"; } | xargs
    else
        find /boot -maxdepth 1 -type f -name 'vmlinuz*' -newerct "@$booted" -printf '%f ' 2>/dev/null || true
    fi
    ;;
dnf)
    rpm -qa --qf '%{INSTALLTIME} %{NAME}\n' kernel kernel-core glibc systemd dbus dbus-broker linux-firmware microcode_ctl |
        awk -v booted="$booted" '$1 > booted && !seen[$2]++ { printf "%s ", $2 }'
    ;;
*) if [ -e /run/ostree/staged-deployment ]; then echo "a new deployment"; fi ;;
esac | tell reboot
