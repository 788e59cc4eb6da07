prepare: |
  empty_apt; echo 'exit 0' | program /usr/sbin/policy-rc.d
  deb minor 2.0; mv /srv/repo /srv/next; mkdir /srv/repo; printf 'Suite: next\nNotAutomatic: yes\n' >/srv/next/Release
  deb lib 1.0; deb extra 1.0; deb app 1.0 'Depends: lib\nRecommends: extra'; deb app 2.0 'Depends: lib'
  deb tool-a 1.0 'Provides: anytool'; deb tool-b 1.0; deb local 1.0; deb late 1.0
  deb minor 1.0; deb minor 1.1; deb pair-a 1.0 'Depends: pair-b'; deb pair-b 1.0
  echo 'deb [trusted=yes] file:/srv/repo ./' >/etc/apt/sources.list
  cat >/srv/hold <<'END'
  import fcntl, os, time
  lock = open("/var/lib/dpkg/lock-frontend", "w")
  if os.fork() == 0:
      fcntl.lockf(lock, fcntl.LOCK_EX)
      open("/run/held", "w").close()
      while os.path.exists("/run/held"):
          time.sleep(0.1)
  else:
      while not os.path.exists("/run/held"):
          time.sleep(0.1)
  END
snapshot: |
  dpkg-query -W -f '${Package} ${Version} ${db:Status-Abbrev}\n'; grep -B2 'Installed: 1' /var/lib/apt/extended_states | grep Package | sort
  cat /usr/sbin/policy-rc.d /run/policy; ls /var/lib/apt/lists | grep -c Packages
fields: [before, after, ansible_facts/packages/app/0/version, ansible_facts/packages/app/0/category]
steps:
  - {apt: {update_cache: true}}
  - {apt: {update_cache: true, cache_valid_time: 3600}, expect: ok}
  - {apt: {name: app=1.0, install_recommends: false}, shows: "app 1.0 ii \nlib 1.0 ii"}
  - {apt: {name: [app, "tool-*"], policy_rc_d: 101}, shows: "exit 0\ntool-a 101"}
  - {apt: {name: anytool}, expect: ok}
  - {apt: {name: nothing}, expect: failed, says: No package matching 'nothing' is available}
  - {apt: {name: "a.p"}, expect: failed}
  - {dpkg_selections: {name: app, selection: hold}, shows: app 1.0 hi}
  - {apt: {upgrade: dist}, expect: ok, says: "0 upgraded, 0 newly installed"}
  - {dpkg_selections: {name: app, selection: install}}
  - {apt: {name: "app>=1.5"}, shows: app 2.0}
  - {apt: {name: app=1.0}, expect: failed}
  - {apt: {name: app=1.*, allow_downgrade: true, install_recommends: false}}
  - {apt: {name: [app, late], state: latest, only_upgrade: true}, shows: app 2.0}
  - {package_facts: {}, expect: ok, says: '"version":"2.0"'}
  - {package: {name: app, state: absent}, shows: app 2.0 rc}
  - {apt: {autoremove: true}, shows: lib 1.0 rc}
  - {apt: {name: [app, "tool-*", nothing], state: absent, purge: true}}
  - {apt: {deb: /srv/repo/local_1.0.deb}, shows: local 1.0 ii}
  - {apt: {deb: "/srv/repo/pair-a_1.0.deb,/srv/repo/pair-b_1.0.deb"}, shows: "pair-a 1.0 ii \npair-b 1.0 ii"}
  - {first: dpkg -i /srv/repo/minor_1.0.deb, apt: {name: minor, only_upgrade: true}, expect: ok}
  - {apt: {name: nothing, state: latest, only_upgrade: true}, expect: failed}
  - {apt: {name: minor=1.*}, shows: minor 1.1}
  - {first: rm /var/lib/apt/lists/*Packages*; touch -d 2020-01-01 /var/lib/apt/lists, apt: {update_cache: false, cache_valid_time: 60}}
  - {apt: {deb: "file:///srv/repo/app_1.0.deb"}, shows: lib 1.0 ii, alone: Ansible marks no dependency as automatic}
  - first: echo 'deb [trusted=yes] file:/srv/next ./' >/etc/apt/sources.list.d/next.list; apt-get update
    apt: {name: minor>=2, default_release: next}
    shows: minor 2.0
    alone: it saves time
  - {apt: {name: "*", state: latest}, shows: app 2.0 ii, alone: it saves time}
  - {apt: {name: "app>=3"}, expect: failed, says: no available installation candidate, alone: it saves time}
  - first: python3 /srv/hold >/dev/null 2>&1
    apt: {name: late, lock_timeout: 1}
    expect: failed
    says: waiting for the lock /var/lib/dpkg/lock-frontend
    alone: the message is ours
  - first: (sleep 3; rm /run/held) >/dev/null 2>&1 &
    apt: {name: late}
    shows: late 1.0 ii
    alone: it saves time
  - first: |
      cp /var/lib/dpkg/info/late.postinst /run/postinst; dpkg --unpack /srv/repo/late_1.0.deb
      echo 'kill -KILL $PPID' >>/var/lib/dpkg/info/late.postinst; dpkg --configure late
      cp /run/postinst /var/lib/dpkg/info/late.postinst
    apt: {name: tool-b}
    shows: "late 1.0 ii \nlib 1.0 ii \nlocal 1.0 ii \nminor 2.0 ii \npair-a 1.0 ii \npair-b 1.0 ii \ntool-b 1.0 ii"
    alone: Ansible fails once dpkg was killed
  - first: |
      sed -i '/^Package: late$/,/^$/s/^Status: .*/Status: install reinstreq half-installed/' /var/lib/dpkg/status
      rm /usr/sbin/policy-rc.d; printf '#!/bin/sh\n# Temporary, by pvbook\nexit 101\n' >/usr/sbin/policy-rc.d
      chmod 755 /usr/sbin/policy-rc.d
    apt: {name: late}
    shows: late 127
    alone: the policy that a power cut left is ours
  - first: "printf '\\nPackage: alien\\nStatus: install ok installed\\nArchitecture: m68k\\nVersion: 1\\n' >>/var/lib/dpkg/status"
    package_facts: {}
    expect: ok
    says: '"alien:m68k":[{"name":"alien:m68k"'
    alone: it saves time
