prepare: |
  mkdir /srv/keys /srv/parts
  printf 'one' >/srv/parts/10-a; printf 'two\n' >/srv/parts/9-b; printf 'hidden\n' >/srv/parts/.c; mkdir /srv/parts/folder
  mkdir -p files/parts; cp /srv/parts/*-* files/parts
snapshot: |
  cd /srv/keys; stat -c '%n %a %U' *
  for key in *.pub; do ssh-keygen -l -f "$key" | cut -d' ' -f1,3-; done
  [ "$(ssh-keygen -y -P '' -f id | cut -d' ' -f2)" = "$(cut -d' ' -f2 id.pub)" ] && echo the halves match
  grep -H '' whole*
fields: [size, type, filename, comment, checksum, mode]
steps:
  - {openssh_keypair: {path: /srv/keys/id, type: ed25519}, shows: "id 600 root\nid.pub 644 root"}
  - {openssh_keypair: {path: /srv/keys/id, type: ed25519, comment: "ann's key"}, shows: "256 ann's key (ED25519)"}
  - {openssh_keypair: {path: /srv/keys/id, type: ed25519, owner: nobody, mode: "0400"}}
  - {openssh_keypair: {path: /srv/keys/id, type: ecdsa, regenerate: never}, expect: ok}
  - {openssh_keypair: {path: /srv/keys/id, type: ecdsa, regenerate: fail}, expect: failed}
  - {openssh_keypair: {path: /srv/keys/id, type: ecdsa, size: 384}, shows: "384 no comment (ECDSA)", notes: destroys}
  - {first: rm /srv/keys/id.pub, openssh_keypair: {path: /srv/keys/id, type: ecdsa, size: 384}, shows: the halves match}
  - {first: echo damaged >/srv/keys/id, openssh_keypair: {path: /srv/keys/id, type: ed25519}, expect: failed}
  - {openssh_keypair: {path: /srv/keys/id, type: ed25519, regenerate: full_idempotence}}
  - first: chown root /srv/keys/id; chmod 644 /srv/keys/id
    openssh_keypair: {path: /srv/keys/id, type: ed25519, regenerate: full_idempotence}
    expect: failed
  - first: chmod 600 /srv/keys/id
    openssh_keypair: {path: /srv/keys/id, type: ed25519, passphrase: open sesame}
    expect: failed
    says: has no passphrase
  - {openssh_keypair: {path: /srv/none/id}, expect: failed}
  - {openssh_keypair: {path: /srv/keys/id, state: absent}}
  - {assemble: {src: /srv/parts, dest: /srv/keys/whole}, shows: "whole:hidden\nwhole:one\nwhole:two"}
  - {assemble: {src: /srv/parts, dest: /srv/keys/whole, ignore_hidden: true, delimiter: '#\t-', mode: "0640"}}
  - {assemble: {src: /srv/parts, dest: /srv/keys/whole, regexp: '-b$', validate: "grep one %s"}, expect: failed}
  - {assemble: {src: parts, remote_src: false, dest: /srv/keys/whole2, delimiter: "--\n", mode: "0644"}}
  - {assemble: {src: /srv/none, dest: /srv/keys/whole}, expect: failed}
  - first: chmod 600 /srv/parts/9-b
    assemble: {src: /srv/parts, dest: /srv/keys/whole3}
    shows: whole3 600
    alone: Ansible makes a private part readable to all
  - openssh_keypair: {path: /srv/keys/locked, type: ed25519, passphrase: open sesame, comment: mine}
    alone: Ansible needs the cryptography package for it
  - openssh_keypair: {path: /srv/keys/locked, type: ed25519, passphrase: another phrase}
    expect: failed
    alone: likewise
