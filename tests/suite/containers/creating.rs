//! `ct_create`, and the shipped example.

use std::collections::BTreeSet;

use pvbook_sim::{Layout, Options};

use super::{ARCHIVE, BOX, with_box};
use crate::fleet::lab::{GIB, KEY_A, KEY_B, Lab, with_web1};
use crate::support::repository;

const CREATE: &str = "- ct_create: {ostemplate: 'local:vztmpl/debian.tar.zst', storage: local-lvm}";

/// `CREATE` with more arguments.
fn create(more: &str) -> String {
    CREATE.replace('}', &format!(", {more}}}"))
}

#[test]
fn the_example_is_planned_rolls_out_and_settles() {
    for version in ["8.1", "9.2"] {
        let lab = Lab::start(Options {
            version: version.parse().ok(),
            layout: Layout::PerNode,
            ..Lab::options("")
        });
        for (to, from) in [
            ("site.yml", "playbooks/containers.yml"),
            ("inventory/fleet.yml", "inventory/containers.yml"),
        ] {
            lab.project
                .write_bytes(to, &std::fs::read(repository(from)).unwrap());
        }
        lab.plan("").says("5 to create").says("/var/cache/app");
        let ran = lab.run().success();
        let state = lab.sim.state();
        assert_eq!(lab.vmids(), [301, 302, 303, 311, 312]);
        let nodes: BTreeSet<_> = (301..=303).map(|vmid| &state.guests[&vmid].node).collect();
        assert_eq!(nodes.len(), 3);
        assert_eq!(
            [302, 312].map(|vmid| state.disk(vmid, "rootfs").unwrap().size),
            [8 * GIB, 4 * GIB]
        );
        assert_eq!(state.disk(302, "mp0").unwrap().size, 20 * GIB);
        assert_eq!(lab.value(312, "unprivileged"), "1");
        assert_eq!(
            ran.task("dns2", "Make the container").result["address"],
            "192.0.2.54"
        );
        let leased = ran.task("cache1", "Make the container").result["address"].to_string();
        assert!(leased.contains("203.0.113."), "{leased}");
        assert_eq!(
            lab.sent("PUT", "/config"),
            5,
            "each container's claim on its name is cleared once"
        );
        for write in lab
            .sim
            .writes()
            .iter()
            .filter(|write| write.path.ends_with("/config"))
        {
            let keys: Vec<_> = write.params.iter().map(|(key, _)| key.as_str()).collect();
            assert_eq!(
                keys,
                ["description", "digest"],
                "the settings go with the create"
            );
        }
        assert!(state.strays().is_empty() && state.locks().is_empty());
        lab.settled();
    }
}

#[test]
fn c8_comma_separated_tags_and_a_one_line_description_settle() {
    let lab = Lab::new(ARCHIVE).hosts(BOX);
    lab.apply(&create("tags: 'web,Prod,a', description: Front end"))
        .success();
    assert_eq!(lab.value(201, "tags"), "a;prod;web");
    assert!(
        lab.value(201, "description")
            .starts_with("Front end\n\n[//]: # (pvbook v1 vmid=201 made")
    );
    lab.settled();

    // Without a marker, the line end that PVE adds comes straight after the user's text.
    let lab = with_box("", "");
    lab.apply("- ct_config: {tags: 'web,Prod,a', description: Front end}")
        .success();
    assert_eq!(
        lab.sim
            .api("GET", "/nodes/pve1/lxc/201/config", &[])
            .unwrap()["description"],
        "Front end\n"
    );
    lab.settled();
}

#[test]
fn the_login_reaches_the_container_and_the_password_no_output() {
    let lab = Lab::new(ARCHIVE).hosts(BOX);
    lab.play(&create(&format!(
        "password: CANARYsecret, ssh_public_keys: ['{KEY_A}', '{KEY_B}'], rootfs: 2"
    )));
    lab.plan("-vvv").never_says("CANARY");
    lab.run_with("-vvv --diff").success().never_says("CANARY");
    assert_eq!(
        lab.guest(201).files["/root/.ssh/authorized_keys"],
        format!("{KEY_A}\n{KEY_B}\n").as_bytes()
    );
    assert_eq!(lab.value(201, "rootfs"), "local-lvm:vm-201-disk-0,size=2G");
    let sent = lab.sim.writes().remove(0).params;
    assert!(sent.iter().any(|(key, _)| key == "password"), "{sent:?}");
    lab.settled();
}

#[test]
fn what_is_wrong_is_named_before_any_write() {
    let lab = Lab::new(ARCHIVE).hosts(BOX);
    for (tasks, text) in [
        (
            CREATE.replace("debian.", "debain."),
            "did you mean `local:vztmpl/debian.tar.zst`",
        ),
        (CREATE.replace("local:vztmpl/", ""), "STORAGE:vztmpl/FILE"),
        (
            CREATE.replace("local-lvm", "local"),
            "content type `rootdir`",
        ),
        (
            CREATE.replace(", storage: local-lvm", ""),
            "needs a storage for its root volume",
        ),
        (create("password: abc"), "at least 5"),
        (
            create("ssh_public_keys: /root/id.pub"),
            "not an OpenSSH public key",
        ),
        (create("net0: 'bridge=vmbr9'"), "no bridge `vmbr9`"),
        (create("net0: 'virtio,bridge=vmbr0'"), "is a VM's"),
        (create("net0: 'bridge=vmbr0,ip=192.0.2.5'"), "prefix length"),
        (create("mp0: 'ceph:4'"), "needs the path"),
        (create("mp0: '/srv,mp=/srv'"), "only root@pam"),
        (create("features: 'keyctl=1'"), "other than `nesting`"),
        (
            create("features: 'nesting=1', unprivileged: false"),
            "of a privileged container",
        ),
        (create("sockets: 2"), "sockets"),
    ] {
        lab.refuses(&tasks).says(text);
    }
}

#[test]
fn a_stranger_is_never_taken_for_the_container() {
    let lab = Lab::new(&format!("{ARCHIVE}{}", with_web1("", "")));
    for tasks in [
        CREATE,
        "- ct_config: {cores: 2}",
        "- ct_power: {state: started}",
        "- ct_destroy:",
    ] {
        lab.refuses(tasks).says("not to a container");
    }
    let lab = with_box("", "");
    lab.refuses("- vm_destroy:").says("not to a VM");
    lab.refuses(&create("unprivileged: false"))
        .says("which PVE cannot change");
    let lab = lab.hosts("other: {pve_vmid: 201}");
    lab.refuses(CREATE).says("not to `other`");
    let lab = lab.hosts("box: {pve_node: pve1}");
    lab.refuses(CREATE).says("was not made by pvbook");
    lab.refuses("- ct_destroy:").says("was not made by pvbook");
}

#[test]
fn automatic_ids_and_nodes_go_where_the_archive_is_and_are_found_again() {
    let lab = Lab::start(Options {
        layout: Layout::PerNode,
        ..Lab::options(&ARCHIVE.replace("content: x", "content: x, node: pve3"))
    });
    let lab = lab.hosts("a: {pve_node: auto}, b: {pve_node: auto}");
    lab.apply(CREATE).success();
    assert_eq!(lab.vmids(), [100, 101]);
    assert_eq!(
        [100, 101].map(|vmid| lab.guest(vmid).node),
        ["pve3", "pve3"]
    );
    lab.settled();
    lab.apply("- ct_destroy:").success();
    assert!(lab.vmids().is_empty() && lab.sim.state().strays().is_empty());
}

#[test]
fn a_login_needs_only_what_the_check_asks_for() {
    let cluster = format!(
        "{ARCHIVE}users: {{ops@pve: {{tokens: {{ci: {{privsep: false}}}}}}}}\nlogin: ops@pve!ci\n\
         roles: {{ct: [VM.Allocate, VM.Audit, VM.Config.Disk, VM.Config.Network, VM.Config.Options, Datastore.AllocateSpace]}}\n\
         acl: [{{path: /, to: ops@pve, role: ct}}]"
    );
    let lab = Lab::new(&cluster).hosts(BOX);
    lab.refuses(&create("unprivileged: false"))
        .says("Sys.Modify");
    lab.refuses(&create("swap: 0")).says("VM.Config.Memory");
    lab.apply(&create("startup: {order: 2}, features: {nesting: true}"))
        .success();
    assert_eq!(lab.value(201, "features"), "nesting=1");
}
