busybox: true
prepare: |
  printf '# mine\n/dev/a\tnone\tswap\tsw\t0\t0\n' >/etc/fstab; mkdir /srv/from
snapshot: |
  cat /etc/fstab; grep ' /srv/' /proc/mounts | cut -d ' ' -f 2-4 | sed 's/,[lu][op][wp]erdir.*//'; ls -d /srv/my*
fields: [name, src, fstype, opts, dump, passno, fstab, boot]
steps:
  - mount: {path: /srv/my data, src: none, fstype: tmpfs, opts: size=1m, state: mounted}
    shows: none /srv/my\040data tmpfs size=1m 0 0
  - {mount: {path: /srv/my data, src: none, fstype: tmpfs, opts: size=2m, state: mounted}, shows: size=2048k}
  - {mount: {path: /srv/my data, state: remounted}, expect: once}
  - {mount: {path: /srv/my data, state: unmounted}}
  - {mount: {path: /srv/my data, src: none, fstype: tmpfs, opts: size=2m, state: mounted}}
  - {mount: {path: /srv/my data, state: absent}, notes: the directory /srv/my data}
  - {mount: {path: /srv/my-bind, src: /srv/from, fstype: none, opts: bind, state: mounted}}
  - {mount: {path: /srv/my-bind, state: absent_from_fstab}}
  - {mount: {path: none, src: /dev/b, fstype: swap, opts: sw, state: present}, shows: "/dev/a\tnone"}
  - {mount: {path: /srv/my-nfs, src: "192.0.2.9:/x", fstype: nfs, boot: false, passno: 2, state: present}}
  - {mount: {path: /srv/my-brief, src: none, fstype: tmpfs, state: ephemeral}, expect: once, shows: /srv/my-brief tmpfs}
  - {mount: {path: /srv/my-bad, src: none, fstype: tmpfs, opts: nonsense, state: mounted}, expect: failed}
  - {mount: {path: /srv/my-brief, state: absent}, expect: ok}
  - {mount: {path: /srv/my-nfs, src: "192.0.2.8:/other", state: absent}}
  - {mount: {path: none, src: /dev/b, state: unmounted}, expect: ok}
  - {mount: {path: none, src: /dev/b, state: absent}, shows: "/dev/a\tnone"}
