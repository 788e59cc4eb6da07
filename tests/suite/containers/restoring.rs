//! `ct_backup` and `ct_restore`

use super::with_box;
use crate::fleet::lab::GIB;
use crate::lifecycle::backups::archives;

#[test]
fn a_backup_is_restored_as_a_copy_once() {
    let lab = with_box("mp0: 'ceph:2,mp=/data,backup=1'", "running: true");
    lab.play(
        "
        - {ct_backup: {storage: local, max_age: 3600}, register: saved}
        - ct_restore: {archive: '{{ saved.archive }}', vmid: 250, name: copy, unique: true}
        - ct_resize: {vmid: 250, name: copy, size: 10G}",
    );
    lab.plan("").success().says("8G -> 10G");
    lab.run().success();
    assert_eq!(
        ["hostname", "unprivileged"].map(|key| lab.value(250, key)),
        ["copy", "1"]
    );
    let data = lab.sim.state().disk(250, "mp0").unwrap().clone();
    assert!(
        data.volid.starts_with("local-lvm:") && data.size == 2 * GIB && !lab.guest(250).running
    );
    assert_ne!(lab.value(250, "net0"), lab.value(201, "net0"));
    lab.settled();
    lab.refuses(&format!(
        "- vm_restore: {{archive: '{}'}}",
        archives(&lab)[0]
    ))
    .says("ct_restore");
}

#[test]
fn a_volume_that_the_backup_lacks_is_destroyed_only_on_request() {
    let lab = with_box("mp0: 'ceph:2,mp=/data'", "");
    lab.apply("- ct_backup: {storage: local}\n- ct_config: {onboot: true}")
        .success();
    let restore =
        |more: &str| format!("- ct_restore: {{archive: '{}', {more}}}", archives(&lab)[0]);
    lab.refuses(&restore("replace: true"))
        .says("mp0")
        .says("destroy_unsaved");
    lab.refuses(&restore("destroy_unsaved: true"))
        .says("goes with `replace");
    lab.apply(&restore("replace: true, destroy_unsaved: true"))
        .success();
    assert!(lab.value(201, "onboot").is_empty() && lab.sim.state().strays().is_empty());
}

#[test]
fn a_host_path_in_the_backup_is_refused_for_a_token() {
    let lab = with_box("mp0: '/srv,mp=/srv'", "");
    lab.apply("- ct_backup: {storage: local}").success();
    lab.refuses(&format!(
        "- ct_restore: {{archive: '{}', vmid: 250, name: copy}}",
        archives(&lab)[0]
    ))
    .says("only root@pam");
}
