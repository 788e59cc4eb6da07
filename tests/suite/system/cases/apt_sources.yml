prepare: |
  empty_apt; deb app 1.0
  printf '# mine\n# deb [trusted=yes] file:/srv/off ./\n' >/etc/apt/sources.list
  cat >/srv/key.asc <<'END'
  -----BEGIN PGP PUBLIC KEY BLOCK-----

  mDMEay4+/RYJKwYBBAHaRw8BAQdAFcuVMcBADT3XDEs+1srCl5hucKC06Nh5LgYh
  Ie48Cx+0F1Rlc3QgPHRlc3RAZXhhbXBsZS5jb20+iJAEExYIADgWIQTJGlme2UHv
  nRyWqIj+6nsdLbOsUAUCay4+/QIbAwULCQgHAgYVCgkICwIEFgIDAQIeAQIXgAAK
  CRD+6nsdLbOsUDaEAQCDNf8Q4+tR6lZ/pCFjR28+Vr4IqDpvDHdNKig3YK+hRgEA
  0pjail9MZNKXELuoakJG7LaZjYPqwNzQzXlz3RojSgc=
  =b0A4
  -----END PGP PUBLIC KEY BLOCK-----
  END
  gpg --dearmor </srv/key.asc >/srv/key.gpg
snapshot: |
  cd /etc/apt; grep -r . sources.list sources.list.d | sort -s -t: -k1,1; stat -c '%n %a' sources.list sources.list.d/* keyrings/*
  grep -rl 'u:hunter22@' sources.list.d | sed 's/^/a password is in /'
  cat keyrings/*.asc 2>/dev/null; cksum sources.list.d/latin.list 2>/dev/null; ls /var/lib/apt/lists | grep Packages
  for ring in trusted.gpg trusted.gpg.d/* /srv/ring.*[cg]; do gpg --show-keys --with-colons $ring 2>/dev/null; done | grep ^fpr
fields: [repo, sources_added, sources_removed, dest, key_filename, id, fp, short_id, before]
steps:
  - {apt_repository: {repo: "deb [trusted=yes]  file:///srv/repo ./"}, shows: _srv_repo_._Packages}
  - {apt_repository: {repo: "deb https://u@deb.example.com/a stable main", update_cache: false}}
  - {apt_repository: {repo: "deb-src https://deb.example.com/a stable main", filename: deb_example_com_a, update_cache: false}}
  - {apt_repository: {repo: "deb https://u@deb.example.com/a stable main", state: absent, update_cache: false}}
  - {apt_repository: {repo: "deb-src https://deb.example.com/a stable main", state: absent, update_cache: false}}
  - {apt_repository: {repo: "deb file:/srv/none ./", update_cache_retries: 1}, expect: failed, alone: it saves time}
  - {apt_repository: {repo: "deb [trusted=yes] file:/srv/off ./", update_cache: false}, shows: "sources.list:deb [trusted"}
  - {apt_repository: {repo: "deb [trusted=yes] file:/srv/off ./", state: absent, mode: "0600", update_cache: false}, shows: sources.list 644}
  - {apt_repository: {repo: "deb mirror+file:///srv/list ./", update_cache: false}, shows: /mirror_srv_list.list}
  - {apt_repository: {repo: "deb mirror+file:///srv/list ./", state: absent, update_cache: false}}
  - deb822_repository:
      {name: My_Repo 2, uris: "https://deb.example.com", suites: [a, b], components: main, architectures: amd64,
       types: [deb, deb-src], enabled: false, by_hash: true, date_max_future: 5, inrelease_path: x, signed_by: "file:///srv/key.asc"}
    shows: keyrings/my-repo-2.asc 644
    alone: the root has no server for Ansible to fetch from
  - {deb822_repository: {name: My_Repo 2, state: absent}, alone: it undoes the step above}
  - deb822_repository:
      {name: My_Repo 2, uris: "https://deb.example.com", suites: [a, b], components: main, architectures: amd64,
       types: [deb, deb-src], enabled: false, by_hash: true, date_max_future: 5, inrelease_path: x, signed_by: /srv/key.gpg}
  - deb822_repository: {name: inline, uris: "file:/srv/repo", suites: ./, signed_by: "{{ lookup('file', '/srv/key.asc') }}"}
  - {deb822_repository: {name: inline, state: absent}}
  - {apt_key: {data: "{{ lookup('file', '/srv/key.asc') }}"}, shows: "FEEA7B1D2DB3AC50:"}
  - {apt_key: {id: "0xFEEA7B1D2DB3AC50", url: "file:///srv/nowhere"}, expect: ok}
  - {apt_key: {id: "", file: /srv/key.asc}, expect: ok}
  - {apt_key: {id: "FEEA7B1D2DB3AC50", state: absent}}
  - {apt_key: {file: /srv/key.gpg, keyring: /srv/ring.gpg}}
  - {apt_key: {url: "file:///srv/key.gpg", id: DEADBEEF}, expect: failed, alone: the refusal is ours}
  - {apt_key: {file: /srv/key.gpg, keyring: /srv/ring.asc}, alone: writing an armoured keyring is ours}
  - {deb822_repository: {name: first, uris: "file:/srv/repo", suites: ./, signed_by: "file:///srv/key.asc"}, alone: it prepares the next step}
  - first: echo '# deb [signed-by=/etc/apt/keyrings/first.asc] file:/srv/repo ./' >/etc/apt/sources.list.d/second.list
    deb822_repository: {name: first, state: absent}
    shows: keyrings/first.asc 644
    alone: Ansible removes a key that another source names
  - first: printf '# caf\351\n' >/etc/apt/sources.list.d/latin.list
    apt_repository: {repo: "deb file:/srv/none ./", filename: latin, update_cache_retries: 1}
    expect: failed
    alone: Ansible cannot read a file that is not UTF-8
  - {apt_repository: {repo: "deb file:/srv/m ./", filename: m, update_cache: false}, shows: m.list 644, alone: it prepares the next step}
  - apt_repository: {repo: "deb file:/srv/m ./", filename: m, mode: "0600", update_cache: false}
    shows: m.list 600
    alone: Ansible applies `mode` only along with a change
  - first: printf 'Types:deb\r\n' >/etc/apt/sources.list.d/crlf.sources
    deb822_repository: {name: crlf, uris: "file:/srv/repo", suites: ./}
    shows: "crlf.sources:URIs: file:/srv/repo\r\n"
    alone: Ansible rewrites the line ends
  - apt_repository: {repo: "deb https://u:hunter22@closed.example.com/a stable main", update_cache: false}
    shows: a password is in sources.list.d/closed_example_com_a.list
    alone: Ansible prints the password
