prepare: mkdir /srv/tls
snapshot: |
  cd /srv/tls; ls | sed 's/\.[0-9].*~/ backup/'
  [ ! -f dh.pem ] || { stat -c '%n %a %U' dh.pem; openssl dhparam -check -text -noout -in dh.pem 2>&1 | grep -o '[0-9]* bit'; }
fields: [size, filename]
steps:
  - {openssl_dhparam: {path: /srv/tls/dh.pem, size: 512}, shows: "dh.pem 644 root\n512 bit"}
  - {openssl_dhparam: {path: /srv/tls/dh.pem, size: "512", owner: nobody, mode: "0640"}, shows: dh.pem 640 nobody}
  - {openssl_dhparam: {path: /srv/tls/dh.pem, size: 520, backup: true}, shows: "dh.pem backup\ndh.pem 640 nobody\n520 bit"}
  - {first: echo damaged >/srv/tls/dh.pem, openssl_dhparam: {path: /srv/tls/dh.pem, size: 512}, shows: 512 bit}
  - {openssl_dhparam: {path: /srv/none/dh.pem, size: 512}, expect: failed}
  - {openssl_dhparam: {path: /srv/tls/dh.pem, state: absent}}
