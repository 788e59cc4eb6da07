prepare: |
  pretend_systemd; rm -rf /etc/init.d; mkdir /etc/init.d
  for unit in web broken; do
    printf '[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n' >/lib/systemd/system/$unit.service
  done
  program /run/old <<'END'
  ### BEGIN INIT INFO
  # Provides: old
  # Default-Start: 2 3 4 5
  # Default-Stop: 0 1 6
  ### END INIT INFO
  case $1 in status) [ -e /run/old.pid ] || exit 3; exit;; stop) rm /run/old.pid;; *) touch /run/old.pid;; esac
  echo "old $*" >>/run/calls
  END
snapshot: |
  cat /run/calls; ls /run/active; find /etc/systemd/system \( -name web.service -o -name broken.service \) -printf '%p %l\n' | sort; ls /etc/rc2.d | grep old
fields: [name, state, enabled, status/ActiveState, ansible_facts/services/web.service, ansible_facts/services/gone.service]
steps:
  - {systemd_service: {name: web, state: started, enabled: true}, shows: multi-user.target.wants/web.service}
  - {systemd: {name: web, state: restarted, daemon_reload: true}, expect: once, shows: "restart web\nreloaded"}
  - {systemd: {daemon_reload: true}, expect: ok}
  - {systemd: {daemon_reload: false}, expect: ok}
  - {service: {daemon_reload: true, use: systemd}, expect: ok}
  - {service: {name: web, state: restarted, daemon_reload: true, use: systemd}, expect: once}
  - first: printf '[Service]\nExecStart=/bin/true\n[Install]\nAlso=broken.service\n' >/lib/systemd/system/also.service
    systemd: {name: also, enabled: true}
    shows: multi-user.target.wants/broken.service
  - {systemd: {name: also, enabled: false}}
  - {service: {name: web, state: reloaded, use: systemd}, expect: once, shows: reload web}
  - {service_facts: {}, expect: ok, says: running}
  - {service: {name: web, state: stopped, enabled: false, use: systemd}}
  - {systemd: {name: web, masked: true}, shows: web.service /dev/null}
  - {systemd: {name: web, masked: false, enabled: true}}
  - systemd: {name: nothing, state: started}
    expect: failed
    says: Could not find the requested service nothing
    notes: '"failed":true'
  - {first: "echo [Service] >/lib/systemd/system/empty.service", systemd: {name: empty, state: stopped}, expect: failed, says: BadUnitSetting}
  - {systemd: {name: broken, state: started}, expect: failed, says: cannot bind port 80}
  - {systemd: {name: broken, state: restarted}, expect: failed, says: '"stdout_lines":[', alone: it saves time}
  - {service: {name: web, state: started}, alone: Ansible picks the init system by the name of process 1}
  - first: printf '[Service]\nExecStart=/bin/true\n' >/lib/systemd/system/fixed.service
    systemd: {name: fixed, enabled: false}
    expect: ok
    notes: cannot be disabled
    alone: Ansible reports a change every time
  - first: ln -s web.service /lib/systemd/system/www.service; real-systemctl --root / disable web
    systemd: {name: www, enabled: true}
    shows: multi-user.target.wants/web.service
    alone: Ansible reports a change every time
  - {service_facts: {}, expect: ok, says: '"name":"www.service","state":"active"', alone: it follows a step that Ansible did not take}
  - first: mkdir -p /run/systemd/system; ln -s /dev/null /run/systemd/system/web.service
    systemd: {name: web, masked: true}
    shows: /etc/systemd/system/web.service /dev/null
    alone: it follows a step that Ansible did not take
  - first: rm -rf /run/systemd /sbin/init; cp /usr/bin/real-systemctl /usr/bin/systemctl; cp /run/old /etc/init.d
    service: {name: old, state: started, enabled: true, arguments: "'a b'"}
    shows: S01old
    alone: it follows a step that Ansible did not take
  - {service: {name: old, state: stopped, pattern: no such daemon}, expect: ok, alone: as above}
  - {service: {name: old, state: restarted, sleep: 0}, expect: once, shows: "old stop\nold start\n", alone: as above}
  - {service: {name: old, state: stopped, enabled: false}, shows: K01old, alone: as above}
  - {service: {name: old, enabled: false, runlevel: boot}, expect: ok, notes: "`runlevel` has no effect", alone: as above}
  - {service: {name: old, state: stopped, pattern: ""}, expect: ok, alone: as above}
  - {service: {name: old, state: restarted, sleep: 0}, first: ": >/run/calls", expect: once, shows: "old stop\nold start\n", alone: as above}
  - {first: ln -s ../init.d/old /etc/rcS.d/S01old, service: {name: old, enabled: true}, expect: ok, alone: as above}
  - first: printf '#!/bin/sh\necho old is not running\n' >/etc/init.d/old
    service: {name: old, state: stopped}
    expect: ok
    alone: as above
  - first: printf '#!/bin/sh\necho old 0:off 1:off 2:on 3:on 4:on 5:on 6:off\n' >/sbin/chkconfig; chmod 755 /sbin/chkconfig
    service_facts: {}
    expect: ok
    says: '"name":"old","state":"running","status":"enabled"'
    alone: as above
