busybox: true
prepare: |
  rm -rf /home; mkdir /home; useradd -m ann
  echo 'ssh-ed25519 AAAAfetched from afar' >/srv/keys
  printf '# caf\351\nssh-rsa AAAAold old\n' >/srv/shared; ln -s /srv/shared /srv/link
snapshot: |
  find /home/ann -path '*.ssh*' ! -name '*.old' -printf '%p %m %u:%g\n' | sort
  cat -v /home/ann/.ssh/authorized_keys /srv/shared; readlink /srv/link
  sed 's/^|1|[^ ]*/hashed/' /srv/known; ssh-keygen -F c.example.com -f /srv/known | grep -c found
fields: [keyfile, user, key, exclusive, name, path, hash_host, mode]
steps:
  - {authorized_key: {user: ann, key: "ssh-ed25519 AAAAone ann's $(laptop)"}, shows: "authorized_keys 600 ann:ann"}
  - {authorized_key: {user: ann, key: "# two\nssh-rsa AAAAtwo two\nssh-rsa AAAAthree three\n"}}
  - authorized_key: {user: ann, key: ssh-rsa AAAAtwo two, key_options: 'no-pty,command="echo a, b"', comment: new}
    shows: 'no-pty,command="echo a, b" ssh-rsa AAAAtwo new'
  - {authorized_key: {user: ann, key: 'command="echo a, b",no-pty ssh-rsa AAAAtwo new'}, expect: ok}
  - {authorized_key: {user: ann, key: ssh-rsa AAAAthree, state: absent}}
  - {authorized_key: {user: ann, key: "file:///srv/keys", exclusive: true}, shows: AAAAfetched}
  - first: printf '# note\n\n' >>~ann/.ssh/authorized_keys
    authorized_key: {user: ann, key: "file:///srv/keys", exclusive: true}
  - {authorized_key: {user: nemo, key: ssh-rsa AAAAtwo two}, expect: failed}
  - known_hosts: {path: /srv/known, name: a.example.com, key: a.example.com ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA}
  - known_hosts: {path: /srv/known, name: "[b.example.com]:2222", key: "[b.example.com]:2222 ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAB"}
  - known_hosts: {path: /srv/known, name: a.example.com, key: a.example.com ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAC}
  - known_hosts: {path: /srv/known, name: c.example.com, hash_host: true, key: c.example.com ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAD}
    shows: "AAAD\n1\n"
  - known_hosts: {path: /srv/known, name: c.example.com, state: absent}
  - known_hosts: {path: /srv/known, name: c.example.com, key: c.example.com ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAE}
  - known_hosts: {path: /srv/known, name: c.example.com, hash_host: true, key: c.example.com ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAE}
    shows: "AAAE\n1\n"
  - authorized_key: {user: ann, key: ssh-rsa AAAAnew new, path: /srv/link, manage_dir: false}
    expect: failed
    says: "follow: true"
    alone: the refusal is ours
  - authorized_key: {user: ann, key: ssh-rsa AAAAnew new, path: /srv/link, manage_dir: false, follow: true}
    shows: "# cafM-i\nssh-rsa AAAAold old\nssh-rsa AAAAnew new\n/srv/shared"
    alone: keeping bytes that are not UTF-8 is ours
