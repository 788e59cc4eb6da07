prepare: |
  mkdir -p /etc/yum.repos.d /etc/selinux/strict/policy /etc/selinux/targeted/policy
  printf '# Kept by hand\n[old]\nName=Old\nbaseurl=http://a.example.com\n  http://b.example.com\n' >/etc/yum.repos.d/both.repo
  printf '# SELinux\nSELINUX=enforcing\nSELINUXTYPE=targeted\n' >/etc/selinux/config
  export GNUPGHOME=/run/gpg; mkdir -m 700 $GNUPGHOME
  gpg -q --batch --passphrase '' --quick-gen-key t@example.com rsa2048 sign
  gpg -a --export >/srv/key.asc; gpgconf --kill all
snapshot: |
  grep -H '' /etc/yum.repos.d/* /etc/selinux/config; stat -c '%n %a' /etc/yum.repos.d/*
  rpm -q gpg-pubkey --qf '%{summary}\n'
fields: [repo, state, reboot_required, policy]
steps:
  - yum_repository: &tools {name: tools, description: Our tools, baseurl: ["http://c.example.com/$basearch", "http://d.example.com"]}
  - yum_repository: {<<: *tools, gpgcheck: true, validate_certs: false, priority: 5, excludepkgs: [a, b*], mode: "0600"}
    shows: "exclude = a b*"
  - yum_repository: {<<: *tools, file: both}
    shows: "both.repo:\thttp://b.example.com"
  - {yum_repository: {name: old, file: both, state: absent}}
  - {yum_repository: {name: tools, state: absent}}
  - {yum_repository: {<<: *tools, reposdir: /srv/none}, expect: failed}
  - {rpm_key: {key: /srv/key.asc, fingerprint: "0000 1111"}, expect: failed, says: does not have the fingerprint}
  - {rpm_key: {key: /srv/key.asc}, shows: t@example.com}
  - {rpm_key: {key: "0xdeadbeef"}, expect: failed}
  - {rpm_key: {key: deadbeef, state: absent}, expect: ok}
  - {rpm_key: {key: /srv/key.asc, state: absent}}
  - {selinux: {state: permissive, policy: targeted}, shows: SELINUX=permissive, notes: only after a reboot}
  - {selinux: {state: enforcing, policy: missing}, expect: failed}
  - {selinux: {state: disabled, policy: strict}, shows: SELINUXTYPE=strict, says: '"msg"'}
  - {selinux: {state: disabled, policy: ""}, expect: ok}
