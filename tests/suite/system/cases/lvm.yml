# There may be no device mapper, so no volume is activated. The loop devices go with the root's last process.
prepare: |
  cd /srv; mknod /dev/loop-control c 10 237
  for name in a b c; do
    truncate -s 64M $name; device=$(losetup -f); mknod "$device" b 7 "${device#/dev/loop}"
    losetup "$device" $name; ln -s "$device" /dev/disk-$name
    sleep 600 <"$device" >/dev/null 2>&1 &
    sleep 0.1; losetup -d "$device"
  done
  mkfs.ext4 -q /dev/disk-c
  printf 'global { activation = 0 }\ndevices { obtain_device_list_from_udev = 0 }\n' >/etc/lvm/lvm.conf
snapshot: |
  vgs --noheadings -o vg_name,pv_count,vg_size,vg_extent_size,vg_autoactivation 2>/dev/null
  lvs --noheadings -o lv_name,lv_size 2>/dev/null
fields: [vg, lv, size]
steps:
  - {lvg: {vg: data}, expect: failed}
  - {lvg: {vg: data, pvs: /dev/disk-a, pesize: 2}, shows: 2.00m}
  - {lvg: {vg: data, pvs: [/dev/disk-a, /dev/disk-b]}}
  - {lvg: {vg: other, pvs: /dev/disk-b}, expect: failed, says: is in the volume group data}
  - {lvg: {vg: data, pvs: /dev/disk-a, remove_extra_pvs: false}, expect: ok}
  - {lvg: {vg: data, pvs: /dev/disk-a}}
  - first: truncate -s 128M /srv/a; losetup -c /dev/disk-a
    lvg: {vg: data, pvs: /dev/disk-a, pvresize: true}
  - {lvol: &db {vg: data, lv: db, size: 10, opts: -Zn -Wn, active: false}, shows: 10.00m}
  - {lvol: {<<: *db, size: 20M}}
  - {lvol: {<<: *db, size: +4m}, expect: once, shows: 24.00m}
  - {lvol: {<<: *db, size: 8m}, expect: failed, says: would shrink}
  - {lvol: {<<: *db, size: 8m, shrink: false}, expect: ok}
  - {lvol: {<<: *db, size: 0.02g, force: true}, expect: ok}
  - {lvol: {<<: *db, size: -10%VG, shrink: false, force: true}, expect: ok}
  - {lvol: {<<: *db, lv: /dev/data/db, size: "", thinpool: "", snapshot: ""}, expect: ok}
  - {lvol: {<<: *db, thinpool: none, state: absent, force: true}, expect: failed}
  - {lvol: {<<: *db, size: 50%VG}}
  - {lvg: {vg: data, pvs: [/dev/disk-a, /dev/disk-b]}}
  - {lvol: {<<: *db, size: 100%PVS, pvs: /dev/disk-a}, expect: no_effect}
  - {lvol: {<<: *db, lv: small}}
  - {lvol: {<<: *db, size: 100%VG}, expect: failed, says: MiB free}
  - {lvol: {<<: *db, lv: rest, size: 100%FREE, shrink: false}}
  - {lvol: {<<: *db, vg: none}, expect: failed}
  - {lvol: {vg: data, lv: rest, state: absent}, expect: failed}
  - {lvol: {vg: data, lv: rest, state: absent, force: true}, notes: destroys}
  - {lvg: {vg: data, state: inactive}}
  - {lvg: {vg: data, state: absent}, expect: failed}
  - {lvg: {vg: data, state: absent, force: true}}
  - {lvg: {vg: data, pvs: /dev/disk-c}, expect: failed, says: holds ext4, alone: Ansible wipes the device}
