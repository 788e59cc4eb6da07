# shellcheck shell=sh
# What the `prepare` of a file of cases can call, inside its throwaway root.

# Makes a program of its input.
program() { rm -f "$1"; { echo '#!/bin/sh'; cat; } >"$1"; chmod 755 "$1"; }

# Leaves dpkg with no packages and apt with no sources, which also makes both quick.
empty_apt() {
  rm -rf /etc/apt/sources.list /etc/apt/sources.list.d /etc/apt/apt.conf.d /etc/apt/preferences.d \
    /etc/apt/trusted.gpg* /etc/apt/keyrings /var/lib/apt /var/cache/apt /var/lib/dpkg/triggers /etc/dpkg/dpkg.cfg.d
  mkdir -p /etc/apt/sources.list.d /etc/apt/apt.conf.d /etc/apt/preferences.d /etc/apt/trusted.gpg.d \
    /etc/apt/keyrings /var/lib/apt/lists/partial /var/cache/apt/archives/partial /var/lib/dpkg/triggers /srv/repo
  : >/var/lib/dpkg/status
}

# deb NAME VERSION [CONTROL LINE]: a package with one configuration file, listed in /srv/repo.
deb() {
  tree=/run/build/$1-$2 file=$1_$2.deb
  mkdir -p "$tree/DEBIAN" "$tree/etc"
  printf 'Package: %s\nVersion: %s\nArchitecture: all\nSection: misc\nMaintainer: t <t@example.com>\nDescription: t\n%b' \
    "$1" "$2" "${3:+$3\n}" >"$tree/DEBIAN/control"
  echo "$2" >"$tree/etc/$1.conf"; echo "/etc/$1.conf" >"$tree/DEBIAN/conffiles"
  echo '/usr/sbin/policy-rc.d; echo "$DPKG_MAINTSCRIPT_PACKAGE $?" >/run/policy' | program "$tree/DEBIAN/postinst"
  dpkg-deb -Znone -b "$tree" "/srv/repo/$file"
  { cat "$tree/DEBIAN/control"
    printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$file" "$(stat -c %s "/srv/repo/$file")" \
      "$(sha256sum <"/srv/repo/$file" | cut -c -64)"
  } >>/srv/repo/Packages
}

# A running systemd cannot be had here. This answers for its units, from files in /run/active, and leaves
# the unit files to the real systemctl.
pretend_systemd() {
  mkdir -p /run/systemd/system /run/active
  cp /usr/bin/systemctl /usr/bin/real-systemctl
  program /usr/bin/systemctl <<'END'
for word; do case $word in -*) ;; *) unit=${verb:+${word%.service}}; verb=${verb:-$word};; esac; done
case $verb in
  show)
    for unit; do :; done; unit=$(basename "$(readlink -f "/lib/systemd/system/${unit%.service}.service")" .service)
    if [ -e "/lib/systemd/system/$unit.service" ]; then load=loaded; else load=not-found; fi
    [ ! -L "/etc/systemd/system/$unit.service" ] || load=masked
    [ $load != loaded ] || grep -q ExecStart "/lib/systemd/system/$unit.service" || echo LoadError=org.freedesktop.systemd1.BadUnitSetting
    if [ -e "/run/active/$unit" ]; then state=active; else state=inactive; fi
    printf 'Id=%s.service\nLoadState=%s\nActiveState=%s\n' "$unit" $load $state;;
  start|restart|reload)
    [ "$unit" != broken ] || { echo 'Job for broken.service failed.' >&2; exit 1; }
    touch "/run/active/$unit"; echo "$verb $unit" >>/run/calls;;
  stop) rm "/run/active/$unit"; echo "stop $unit" >>/run/calls;;
  status) echo "$unit[7]: cannot bind port 80";;
  daemon-reload) touch /run/active/reloaded;;
  list-units) printf '%s\n' 'web.service loaded active running Web' 'gone.service not-found inactive dead gone.service';;
  list-unit-files) [ -n "$unit" ] && [ "$unit" != service ] && exec real-systemctl --root / "$@"
    printf '%s\n' 'web.service enabled enabled' 'getty@.service enabled enabled' 'www.service alias -';;
  *) exec real-systemctl --root / "$@";;
esac
END
}
