//! `ct_create` and `ct` with another password or other keys than the container was made with.

use crate::fleet::lab::{KEY_A, KEY_B, Lab};

/// Stands for a container whose files are under `inside/`, where `chpasswd` notes what it is given.
const PCT: &str = r#"#!/bin/sh
inside=$(dirname "$0")/../inside
chpasswd() { cat >"$inside/chpasswd"; }
rooted() { sed "s|~root|$inside|g; s|/etc/shadow|$inside/shadow|"; }
rooted | eval "$(printf '%s' "$6" | rooted)"
"#;

fn create(password: &str, key: &str) -> String {
    format!(
        "- ct_create: {{ostemplate: 'local:vztmpl/debian.tar.zst', storage: local-lvm, password: \"{password}\", \
         ssh_public_keys: '{key}'}}\n"
    )
}

/// A cluster on which `pct exec` enters a container that was made with `KEY_A`, and that container's `authorized_keys`.
fn with_pct() -> (Lab, String) {
    let mut lab = Lab::new("files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]")
        .hosts("box: {pve_vmid: 201, pve_node: pve1}");
    let path = format!(
        "{}:{}",
        lab.project.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    let file = format!("# --- BEGIN PVE ---\n{KEY_A}\n# --- END PVE ---\nssh-rsa AAAA by hand\n");
    lab.project = (lab
        .project
        .with_script("bin/pct", PCT)
        .with_env("PATH", path))
    .with("inside/.ssh/authorized_keys", &file)
    .with("inside/shadow", "root:*:1::::::\n");
    (lab, file)
}

#[test]
fn ct_starts_a_container_and_then_sets_its_changed_login() {
    let (lab, file) = with_pct();
    let task = |key| create("first secret", key).replace("ct_create", "ct");
    lab.apply(&task(KEY_A)).success();
    lab.apply("- ct: {state: stopped}").success();
    lab.play(&task(KEY_B)).plan("").says("undetermined");
    lab.run().success().never_says("unfinished");
    assert_eq!(
        lab.project.read("inside/.ssh/authorized_keys"),
        file.replace(KEY_A, KEY_B)
    );
    lab.settled().never_says("unfinished");
}

#[test]
fn a_changed_login_is_reported_on_every_run_until_it_is_set_inside() {
    let (lab, file) = with_pct();
    lab.apply(&create("first secret", KEY_A)).success();
    lab.settled().never_says("unfinished");

    lab.play(&create("it's the $second", KEY_B));
    lab.plan("").says("`ssh_public_keys` and `password`");
    lab.settled().says("unfinished").says("not running");

    lab.sim.shell("pve1", "pct start 201").unwrap();
    lab.plan("")
        .success()
        .never_says("unfinished")
        .never_says("$second");
    assert_eq!(lab.project.read("inside/.ssh/authorized_keys"), file);
    assert_eq!(lab.run().success().never_says("$second").changed(), 1);
    assert_eq!(
        lab.project.read("inside/.ssh/authorized_keys"),
        file.replace(KEY_A, KEY_B)
    );
    assert_eq!(
        lab.project.read("inside/chpasswd"),
        "root:it's the $second\n"
    );
    lab.settled().never_says("unfinished");
}

#[test]
fn a_login_that_cannot_be_compared_is_not_drift() {
    let lab = Lab::new("files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]")
        .hosts("box: {pve_vmid: 201, pve_node: pve1}");
    lab.apply(&create("first secret", KEY_A)).success();
    lab.play(&create("second secret", KEY_A))
        .plan("--exit-code")
        .exits(3)
        .says("unfinished");

    let without_hashes = [("description", "[//]: # (pvbook v1 vmid=201 made)")];
    lab.sim
        .api("PUT", "/nodes/pve1/lxc/201/config", &without_hashes)
        .unwrap();
    lab.plan("--exit-code").success().says("may not have");
}
