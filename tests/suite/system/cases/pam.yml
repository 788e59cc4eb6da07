busybox: true
prepare: |
  mkdir /srv/pam
  printf '# Limits\n* soft core 0\nann   hard  nofile  100\n' >/srv/pam/limits.conf
  printf '#%%PAM-1.0\nauth required pam_env.so\nauth  [success=1 default=ignore]\tpam_unix.so nullok retry=1\n@include common\n-session optional pam_systemd.so\n' >/srv/pam/login
snapshot: |
  grep -v '^# Updated by Ansible' /srv/pam/*
fields: [change_count, msg]
steps:
  - pam_limits: {dest: /srv/pam/limits.conf, domain: ann, limit_type: hard, limit_item: nofile, value: 4096}
    shows: "ann\thard\tnofile\t4096"
  - pam_limits: {dest: /srv/pam/limits.conf, domain: ann, limit_type: hard, limit_item: nofile, value: 5, use_max: true}
    expect: ok
  - pam_limits: {dest: /srv/pam/limits.conf, domain: ann, limit_type: hard, limit_item: nofile, value: unlimited, use_max: true}
  - pam_limits: {dest: /srv/pam/limits.conf, domain: ann, limit_type: hard, limit_item: nofile, value: 7, use_min: true}
  - pam_limits: {dest: /srv/pam/new.conf, domain: "@ops", limit_type: "-", limit_item: nice, value: -5, comment: quick}
    shows: "@ops\t-\tnice\t-5\t#quick"
  - pam_limits: {dest: /srv/none/new.conf, domain: "*", limit_type: soft, limit_item: core, value: 0}
    expect: failed
  - pamd: &unix {path: /srv/pam, name: login, type: auth, control: "[success=1 default=ignore]", module_path: pam_unix.so}
    expect: ok
  - pamd: {<<: *unix, new_control: "", new_module_path: ""}
    expect: ok
  - pamd: {<<: *unix, state: args_present, module_arguments: [retry=3, audit]}
    shows: pam_unix.so nullok retry=3 audit
  - pamd: {<<: *unix, state: args_absent, module_arguments: nullok}
  - pamd: {<<: *unix, state: before, new_type: auth, new_control: required, new_module_path: pam_faillock.so, module_arguments: preauth silent}
  - pamd: {<<: *unix, state: after, new_type: auth, new_control: "[default=die]", new_module_path: pam_faillock.so}
  - pamd: {<<: *unix, new_control: sufficient, module_arguments: []}
    shows: "sufficient pam_unix.so\n"
  - pamd: {path: /srv/pam, name: login, type: -session, control: optional, module_path: pam_systemd.so, state: absent}
  - pamd: {<<: *unix, name: nowhere}
    expect: failed
