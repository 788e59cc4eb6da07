prepare: |
  mkdir -p /run/dbus; dbus-daemon --system
  sed -i /forward/d /usr/lib/firewalld/zones/public.xml # which Ansible drops while the daemon is stopped
snapshot: |
  grep -r '<' /etc/firewalld/zones --include '*.xml' | sort
  ! firewall-cmd --state >/dev/null 2>&1 || firewall-cmd --list-all
steps:
  - {firewalld: {service: https, state: enabled}, expect: failed, says: is not running}
  - {firewalld: {service: https, state: enabled, permanent: true, immediate: true, offline: true}, shows: https}
  - {firewalld: {service: https, zone: "", state: disabled, permanent: true}, says: '"msg":"changed: '}
  - {firewalld: {zone: lab, state: present, permanent: true}}
  - {firewalld: {zone: lab, target: "%%REJECT%%", state: present, permanent: true}}
  - first: firewalld --nopid; for try in $(seq 50); do firewall-cmd --state && break; sleep 0.2; done
    firewalld: {port: 8000-8010/tcp, state: enabled, permanent: true, immediate: true}
  - {firewalld: {service: http, state: enabled}}
  - {firewalld: {service: nonsense, state: enabled}, expect: failed}
  - {firewalld: {rich_rule: 'rule family="ipv4" source address="192.0.2.0/24" accept', state: enabled, permanent: true}}
  - {firewalld: {zone: lab, source: 198.51.100.0/24, state: enabled, permanent: true}}
  - {firewalld: {zone: lab, interface: eth7, state: enabled, permanent: true}}
  - {firewalld: {masquerade: true, state: enabled, permanent: true}}
  - {firewalld: {port_forward: [{port: 80, proto: tcp, toport: 8080}], state: enabled, permanent: true}}
  - {firewalld: {port: 8000-8010/tcp, state: disabled, permanent: true, immediate: true}}
  - {firewalld: {zone: lab, state: absent, permanent: true}}
