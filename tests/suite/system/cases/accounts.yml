busybox: true
prepare: |
  rm -rf /home; mkdir /home
snapshot: |
  grep -hE '^(ann|bob|svc|crew|ops|twin):' /etc/passwd /etc/group
  grep -E '^(ann|bob|svc):' /etc/shadow | cut -d: -f1,2,4- | tr '$' % # or pvbook would mask the hash
  find /home -mindepth 1 -printf '%p %m %u:%g\n' | sort
fields: [name, state, gid, system, uid, group, groups, comment, home, shell, append, create_home, move_home,
         force, remove, password, ssh_key_file, ansible_facts]
steps:
  - {group: {name: crew, gid: 4100}, shows: "crew:x:4100:"}
  - {group: {name: crew, gid: 4101}}
  - {group: {name: ops, system: true}}
  - {group: {name: twin, gid: 4101}, expect: failed}
  - user: {name: ann, uid: 4200, comment: "Ann 'A' $(x)", shell: /bin/bash, groups: [crew], password: $6$salt$one}
    shows: "ann:x:4200:4200:Ann 'A' $(x):/home/ann:/bin/bash"
  - {user: {name: ann, groups: ops, append: true, shell: /bin/sh}}
  - {user: {name: ann, append: true, local: false}, expect: ok, notes: "`append` has no effect"}
  - {group: {name: ops, local: false}, expect: ok}
  - {user: {name: ann, groups: [ops], group: crew}}
  - {user: {name: ann, groups: [nowhere]}, expect: failed, says: Group nowhere does not exist}
  - {user: {name: ann, password: $6$salt$two, update_password: on_create}, expect: ok}
  - {user: {name: ann, password: $6$salt$two, password_lock: true}, shows: "ann:!%6%salt%two:"}
  - {user: {name: ann, password_lock: false, expires: 1900000000, password_expire_max: 90}}
  - {user: {name: ann, expires: -1, home: /home/new ann, move_home: true}}
  - {user: {name: ann, generate_ssh_key: true, ssh_key_type: ed25519}, says: ssh-ed25519 AAAA}
  - {user: {name: svc, system: true, create_home: false, shell: /usr/sbin/nologin}}
  - {user: {name: svc}, shows: /home/svc/.profile}
  - {user: {name: svc, shell: ~/shell}, shows: ":/root/shell"}
  - {user: {name: svc, password: $6$salt$cut}, notes: does not look like a hash}
  - {first: "sed -i /^svc:/d /etc/shadow; sed -i 's/^svc:x:/svc:*:/' /etc/passwd", user: {name: svc, expires: -1}}
  - {getent: {database: passwd, key: ann}, expect: ok, says: /home/new ann}
  - {getent: {database: group, key: nowhere, fail_key: false}, expect: ok}
  - {getent: {database: group, key: nowhere}, expect: failed}
  - {group: {name: crew, state: absent}, expect: failed}
  - {user: {name: ann, state: absent, remove: true}, notes: "home directory, with all that it holds", says: mail spool}
  - {group: {name: crew, state: absent}}
  - user: {name: bob, generate_ssh_key: true, ssh_key_type: ed25519, ssh_key_passphrase: open sesame}
    alone: the next step looks at the key
  - raw: "! ssh-keygen -y -P '' -f ~bob/.ssh/id_ed25519 && ssh-keygen -y -P 'open sesame' -f ~bob/.ssh/id_ed25519 && exit 7"
    expect: failed
    says: '"rc":7'
    alone: it is no module
  - {user: {name: bob, password_lock: false}, expect: ok, alone: it follows a step that Ansible did not take}
  - {user: {name: bob, system: true}, expect: ok, notes: does not fit `system`, alone: &why Ansible does not compare it}
  - {user: {name: bob, uid_min: 50000}, expect: ok, notes: does not fit `uid_min`, alone: *why}
  - {group: {name: ops, gid_max: 10}, expect: ok, notes: does not fit `gid_max`, alone: *why}
  - user: {name: bob, generate_ssh_key: true, ssh_key_type: rsa, ssh_key_file: .ssh/id_ed25519}
    expect: ok
    notes: does not match `ssh_key_type`
    alone: *why
  - {first: passwd -d bob, user: {name: bob, password: "!"}, shows: "bob:!:", alone: Ansible leaves the empty password}
  - first: echo HOME_MODE 0755 >>/etc/login.defs
    user: {name: ann, umask: "0027"}
    shows: /home/ann 750
    alone: under Ansible HOME_MODE wins
  - {user: {name: ann, umask: "0077"}, expect: ok, notes: keeps the mode 0750, alone: *why}
  - user: {name: bob, generate_ssh_key: true, ssh_key_type: ed25519, ssh_key_file: ~ann/key}
    shows: /home/ann/key.pub
    alone: it follows a step that Ansible did not take
  - first: mkdir -p /root/.ssh; ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/for_bob
    user: {name: bob, generate_ssh_key: true, ssh_key_file: ~/.ssh/for_bob}
    expect: ok
    says: '"ssh_key_file":"/root/.ssh/for_bob"'
    alone: it follows a step that Ansible did not take
