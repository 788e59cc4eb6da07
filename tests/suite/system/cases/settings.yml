busybox: true
prepare: |
  hostname old; echo old >/etc/hostname; echo '127.0.0.1 localhost' >/etc/hosts
  ln -sf /usr/share/zoneinfo/Etc/UTC /etc/localtime; echo Etc/UTC >/etc/timezone
  printf '# mine\nnet.ipv4.tcp_syncookies=1\n' >/etc/sysctl.conf; sysctl -w net.ipv4.ip_forward=0
  for name in one two one.1; do touch /opt/$name; done
  rm -rf /etc/modules-load.d /etc/modprobe.d; mkdir -p /etc/modules-load.d /etc/modprobe.d "/lib/modules/$(uname -r)"
  echo kernel/fs/inside.ko >"/lib/modules/$(uname -r)/modules.builtin"
  program /usr/sbin/modprobe <<'END'
  case $* in *net-alias*) exit;; esac
  echo "modprobe $*" >>/run/calls
  if [ "$1" = -r ]; then : >/run/modules; else echo "$1 16384 0 - Live 0x0" >>/run/modules; fi
  END
  echo : | program /usr/sbin/hwclock
  echo : | program /usr/sbin/dpkg-reconfigure
snapshot: |
  [ ! -e /run/running ] || uname -n; cat /etc/hostname /etc/timezone; date -d @0 +%z
  cat /etc/sysctl.conf /etc/sysctl.d/app.conf; cd /proc/sys/net; grep . ipv4/ip_forward ipv4/ip_local_port_range core/somaxconn
  update-alternatives --query tool
  cat /run/calls /run/modules; grep -r . /etc/modules-load.d /etc/modprobe.d | sort
fields: [ansible_facts/ansible_hostname, ansible_facts/ansible_nodename, params]
steps:
  # Without systemd Ansible leaves the running name as it was, so only the last step looks at that.
  - {hostname: {name: new.example.com, use: alpine}, shows: "new.example.com\n"}
  - {timezone: {name: Asia/Tokyo}, shows: "Asia/Tokyo\n+0900"}
  - {timezone: {name: Asia/Atlantis}, expect: failed}
  - {sysctl: {name: net.ipv4.ip_forward, value: "1"}, shows: "ip_forward:1"}
  - {sysctl: {name: net.ipv4.ip_forward, value: "1", sysctl_set: true}, first: sysctl -w net.ipv4.ip_forward=0}
  - {sysctl: {name: net.ipv4.ip_local_port_range, value: 2000 3000, sysctl_file: /etc/sysctl.d/app.conf}}
  - {sysctl: {name: net.core.somaxconn, value: "77", reload: false}}
  - {sysctl: {name: net.core.somaxconn, state: absent}}
  - {sysctl: {name: net.ipv4.nothing, value: "1"}, expect: failed, alone: pvbook refuses before it writes}
  - {sysctl: {name: net.core.somaxconn, value: many}, expect: failed, alone: pvbook refuses before it writes}
  - alternatives:
      {name: tool, link: /usr/bin/tool, path: /opt/one, subcommands: [{name: tool.1, link: /opt/tool.1, path: /opt/one.1}]}
  - {alternatives: {name: tool, path: /opt/two, priority: 10, state: present}}
  - {alternatives: {name: tool, path: /opt/two}, shows: "Value: /opt/two"}
  - {alternatives: {name: tool, path: /opt/two, state: auto}, shows: "Value: /opt/one"}
  - {alternatives: {name: tool, path: /opt/none}, expect: failed}
  - {alternatives: {name: tool, path: /opt/one, state: absent}}
  # A kernel may have no /proc/modules to mount over, so /proc becomes links to the real one's entries.
  - first: |
      mkdir /run/proc; mount --rbind /proc /run/proc; mount -t tmpfs none /proc; ln -s /run/proc/* /proc
      : >/run/modules; ln -sf /run/modules /proc/modules
    modprobe: {name: dummy, params: numdummies=2, persistent: present}
    shows: modprobe dummy numdummies=2
  - first: |
      mount -t tmpfs none /sys; mkdir -p /sys/module/dummy/parameters; echo 1 >/sys/module/dummy/parameters/numdummies
    modprobe: {name: dummy, params: numdummies=2}
    expect: ok
    notes: dummy runs with numdummies=1
  - {modprobe: {name: inside}, expect: ok}
  - {modprobe: {name: net-alias}, expect: no_effect}
  - {modprobe: {name: dummy, state: absent, persistent: absent}, shows: "#dummy"}
  - {first: touch /run/running, hostname: {name: plain}, shows: "plain\nplain\n", alone: there is no running systemd for Ansible to use}
  - {alternatives: {name: tool, path: /opt/two, link: /opt/other, state: present}, expect: ok, notes: stays /usr/bin/tool, alone: the warning is ours}
  - {alternatives: {name: tool, path: /opt/one, priority: 20, state: auto}, alone: it prepares the next step}
  - {alternatives: {name: tool, path: /opt/one, priority: 5}, shows: "Value: /opt/one", alone: Ansible lets the other win}
