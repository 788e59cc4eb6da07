prepare: |
  rm -rf /var/cache/debconf/* /usr/lib/locale/locale-archive
  printf '# de_AT.UTF-8 UTF-8\n# eo UTF-8\n' >/etc/locale.gen
snapshot: |
  debconf-get-selections | grep -v '^#' | tr a-z A-Z # or pvbook would mask the password
  cat /etc/locale.gen; locale -a
fields: [previous, name]
steps:
  - debconf: {name: app, question: app/host, vtype: string, value: "it's $HOME"}
    shows: "APP/HOST\tSTRING\tIT'S $HOME"
  - {debconf: {pkg: app, setting: app/host, vtype: string, answer: other, unseen: true}}
  - {debconf: {name: app, question: app/on, vtype: boolean, value: true}, shows: "BOOLEAN\tTRUE"}
  - {debconf: {name: app, question: app/on, vtype: boolean, value: "True"}, expect: ok}
  - {debconf: {name: app, question: app/parts, vtype: multiselect, value: [b, a]}, shows: "B, A"}
  - {debconf: {name: app, question: app/key, vtype: password, value: open-sesame}, shows: OPEN-SESAME}
  - {debconf: {name: app}, expect: ok, says: '"app/host":"other"'}
  - {locale_gen: {name: de_AT.UTF-8}, shows: de_AT.utf8}
  - {locale_gen: {name: [de_AT.utf8, C.UTF-8]}, expect: ok}
  - {locale_gen: {name: xx_XX.UTF-8}, expect: failed, says: does not know the locale}
  - {locale_gen: {name: de_AT.UTF-8, state: absent}, shows: "# de_AT.UTF-8 UTF-8"}
