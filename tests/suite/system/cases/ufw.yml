prepare: ""
snapshot: |
  grep -hs '^### tuple' /etc/ufw/user.rules /var/lib/ufw/user.rules /etc/ufw/user6.rules
  grep -hE '^(DEFAULT_.*_POLICY|LOGLEVEL|ENABLED)' /etc/default/ufw /etc/ufw/ufw.conf
steps:
  - {ufw: {rule: allow, port: "22", proto: tcp, comment: "it's ssh"}, expect: failed, alone: ufw's own refusal}
  - {ufw: {rule: allow, port: "22", proto: tcp, comment: for ssh}, shows: allow tcp 22 ::/0}
  - {ufw: {rule: deny, src: 192.0.2.0/24, interface: eth0, direction: in, log: true}}
  - {ufw: {rule: allow, route: true, interface_in: eth0, interface_out: eth1, dest: "2001:db8::/32"}}
  - {ufw: {rule: allow, port: "22", proto: tcp, delete: true}}
  - {ufw: {rule: allow, port: "99999"}, expect: failed}
  - {ufw: {state: enabled}, shows: ENABLED=yes}
  - {ufw: {default: reject, direction: outgoing}, shows: OUTPUT_POLICY="REJECT"}
  - {ufw: {logging: "off"}}
  - {ufw: {rule: reject, src: 198.51.100.1, insert: 0, insert_relative_to: first-ipv4}}
  - {ufw: {state: disabled}}
  - ufw: {rule: deny, src: 198.51.100.2, insert: 0, insert_relative_to: first-ipv4}
    shows: "any 198.51.100.2 in\n### tuple ### reject"
    alone: Ansible appends the rule while the firewall is disabled
  - {ufw: {rule: reject, src: 198.51.100.1, insert: 1}, expect: ok, notes: stays behind one, alone: the warning is ours}
  - {ufw: {logging: "off", comment: x}, expect: ok, notes: "`comment` has no effect", alone: the warning is ours}
  - first: |
      mkdir -p /var/lib/ufw; mv /etc/ufw/user.rules /var/lib/ufw
      sed -i "s|'ufw/user.rules'|'/var/lib/ufw/user.rules'|" /usr/lib/python3/dist-packages/ufw/backend_iptables.py
    ufw: {rule: deny, src: 198.51.100.3, insert: 2}
    shows: "any 198.51.100.3 in\n### tuple ### reject"
    alone: it follows a step that Ansible did not take
