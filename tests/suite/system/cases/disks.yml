prepare: |
  cd /srv; truncate -s 64M disk small; truncate -s 320M large
snapshot: |
  cd /srv; parted -s -m disk unit KiB print | grep '^[0-9/]'
  for image in small large; do blkid -p -s TYPE -s LABEL $image; done
  blkid -p -s UUID small | grep 0123; tune2fs -l small 2>/dev/null | grep 'Block count'
fields: [disk, partitions, script]
steps:
  - {parted: {device: /srv/disk}, expect: ok}
  - {parted: {device: /srv/disk, label: gpt, number: 1, state: present, part_end: 20MiB}, shows: ":20480kiB:"}
  - {parted: {device: /srv/disk, label: gpt, number: 2, state: present, part_start: 20MiB, part_end: 30MiB, name: my data, flags: [lvm]}}
  - {parted: {device: /srv/disk, label: gpt, number: 2, state: present, flags: [raid], unit: MiB}}
  - {parted: {device: /srv/disk, label: gpt, number: 2, state: present, resize: true, part_end: 50MiB}}
  - {parted: {device: /srv/disk, number: 1, state: absent}, notes: destroys}
  - {parted: {device: /srv/none, number: 1, state: present}, expect: failed}
  - {filesystem: {dev: /srv/small, fstype: ext4, opts: -L data}, shows: 'LABEL="data"'}
  - {filesystem: {dev: /srv/small, fstype: xfs}, expect: failed, says: holds ext4}
  - {first: truncate -s 96M /srv/small, filesystem: {dev: /srv/small, fstype: ext4, resizefs: true}}
  - {filesystem: {dev: /srv/small, fstype: swap, force: true}, expect: once, shows: swap, notes: destroys}
  - {filesystem: {dev: /srv/small, state: absent}}
  - {filesystem: {dev: /srv/small, fstype: ext3, uuid: 01234567-89ab-4def-8123-456789abcdef}, shows: 01234567-89ab}
  - {filesystem: {device: /srv/large, type: xfs}, shows: xfs}
  - {filesystem: {dev: /srv/large, fstype: xfs, resizefs: true}, expect: ok}
  - {filesystem: {dev: /srv/none, state: absent}, expect: ok}
  - {filesystem: {dev: /srv/large, fstype: xfs, uuid: ""}, expect: ok}
  # The disk has shrunk, so parted cannot read its table.
  - first: cd /srv; truncate -s 64M cut; parted -s cut mklabel msdos mkpart primary 1MiB 60MiB; truncate -s 32M cut
    parted: {device: /srv/cut, label: gpt, number: 1, state: present}
    expect: failed
    says: outside the disk
  - first: ln -s "$(command -v busybox)" /usr/local/sbin/blkid
    filesystem: {dev: /srv/small, fstype: ext4}
    expect: failed
    says: util-linux
  - {first: rm /usr/local/sbin/blkid, filesystem: {dev: /srv/small, fstype: ext3}, expect: ok}
  - {parted: {device: /srv/disk, number: 1, state: present}, expect: failed, says: "label: gpt", alone: Ansible wipes the disk}
  - {parted: {device: /srv/small, label: gpt, number: 1, state: present}, expect: failed, says: holds ext3, alone: likewise}
  - {filesystem: {dev: /srv/disk, fstype: ext4}, expect: failed, says: gpt partition table, alone: likewise}
  - {parted: {device: /srv/disk, label: gpt, number: 4, state: present}, expect: failed, alone: Ansible adds another on each run}
  - parted: {device: /srv/disk, label: gpt, number: 2, state: present, resize: true}
    alone: Ansible reports a change on each run
