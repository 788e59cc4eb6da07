# Debian has neither apk, OpenRC nor BusyBox's account tools. These stand-ins answer in their formats.
busybox: true
prepare: |
  mkdir -p /etc/apk /run/apk /etc/runlevels/default; echo 3.21.0 >/etc/alpine-release; : >/etc/apk/world
  program /usr/sbin/apk <<'END'
  case "$*" in
    'info -e '*) [ -e "/run/apk/$3" ];;
    'info -v') echo ca-certificates-20241121-r1;;
    *'add curl --simulate') printf '%s\n' '(1/2) Installing libcurl (8.11.1-r0)' '(2/2) Installing curl (8.11.1-r0)' 'OK: 12 MiB in 25 packages';;
    *'add --upgrade curl --simulate') [ -s /run/apk/curl ] || echo '(1/1) Upgrading curl (8.11.1-r0 -> 8.12.1-r0)';;
    *'add nothing --simulate') printf '%s\n' 'ERROR: unable to select packages:' '  nothing (no such package):' >&2; exit 1;;
    *'del --purge libcurl --simulate') printf '%s\n' 'World updated, but the following packages are not removed due to:' '  libcurl: curl';;
    *'del --purge curl --simulate') echo '(1/1) Purging curl (8.12.1-r0)';;
    *'add curl') touch /run/apk/curl /run/apk/libcurl; echo curl >/etc/apk/world;;
    *'add --upgrade curl') echo new >/run/apk/curl;;
    *'del --purge curl') rm /run/apk/curl; : >/etc/apk/world;;
    *) exit 9;;
  esac
  END
  echo 'case $1 in status) [ ! -e /run/crashed ] || exit 32; [ -e /run/web.pid ];; zap) rm /run/crashed;; start) touch /run/web.pid;; esac' | program /etc/init.d/web
  echo 'echo "rc-service $*" >>/run/calls; "/etc/init.d/$1" "$2"' | program /usr/sbin/rc-service
  echo 'case $1 in add) ln -s "/etc/init.d/$2" "/etc/runlevels/$3";; show) echo "   web | default";; esac' | program /usr/sbin/rc-update
  echo 'echo " web      [  started  ]"' | program /usr/sbin/rc-status
  program /usr/sbin/setup-timezone <<'END'
  echo "setup-timezone $*" >>/run/calls
  install -D "/usr/share/zoneinfo/$2" "/etc/zoneinfo/$2"; ln -sf "/etc/zoneinfo/$2" /etc/localtime
  END
  mv /usr/sbin/useradd /usr/sbin/real-useradd; rm /usr/sbin/usermod /usr/sbin/groupmod
  echo 'echo "adduser $*" >>/run/calls; for n; do :; done; real-useradd -m -s /bin/ash $n' | program /usr/sbin/adduser
  echo 'echo "addgroup $*" >>/run/calls; case $1 in -g) groupadd -g $2 $3;; *) gpasswd -a $1 $2;; esac' | program /usr/sbin/addgroup
snapshot: |
  grep -r '' /run/apk /etc/apk/world; ls /run/apk /etc/runlevels/default; cat /run/calls; grep -hE '^(ann|crew):' /etc/passwd /etc/group
steps:
  - {package: {name: curl}, says: '["libcurl","curl"]', alone: &why the tools are stand-ins}
  - {apk: {name: curl, state: latest}, alone: *why}
  - {apk: {name: nothing}, expect: failed, says: no such package, alone: *why}
  - {apk: {name: libcurl, state: absent}, expect: failed, says: not removed due to, alone: *why}
  - {apk: {name: curl=7.0-r0, state: absent}, expect: ok, alone: *why}
  - {apk: {name: [curl, nothing], state: absent}, says: '"msg":"changed: curl"', alone: *why}
  - {package_facts: {}, expect: ok, says: '"name":"ca-certificates","version":"20241121","release":"r1"', alone: *why}
  - {service: {name: web, state: started, enabled: true}, shows: rc-service web start, alone: *why}
  - {first: touch /run/crashed, service: {name: web, state: started}, shows: "web zap\nrc-service web start", alone: *why}
  - {service: {name: web, state: restarted, sleep: 1}, expect: once, shows: web restart, notes: "`sleep` has no effect", alone: *why}
  - {service_facts: {}, expect: ok, says: '"state":"started","status":"enabled","runlevels":["default"]', alone: *why}
  - {first: ln -sf /etc/zoneinfo/Japan /etc/localtime, timezone: {name: Japan}, shows: setup-timezone -z Japan, alone: *why}
  - {group: {name: crew, gid: 4100}, shows: addgroup -g 4100 crew, alone: *why}
  - {group: {name: crew, gid: 4101}, shows: "crew:x:4101:", alone: *why}
  - {user: {name: ann, shell: /bin/ash, groups: crew}, shows: "adduser -D -s /bin/ash ann\naddgroup ann crew", alone: *why}
  - {user: {name: ann, shell: /bin/sh, comment: 'A & \n'}, shows: ':A & \n:/home/ann:/bin/sh', alone: *why}
  - {user: {name: ann, uid: 4444}, expect: failed, says: install the `shadow` package, alone: *why}
