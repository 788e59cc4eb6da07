//! The fronts for containers and their images.

use crate::fleet::lab::Lab;

pub(super) const ROLLOUT: &str = "
    - proxmox_template: {node: pve1, template: debian-12-standard_12.7-1_amd64.tar.zst}
    - proxmox:
        node: pve1
        hostname: proxy
        ostemplate: local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst
        storage: local-lvm
        disk: 4
        password: first-login
        cpus: 2
        netif: {net0: 'name=eth0,bridge=vmbr0,ip=dhcp'}
        mounts: {mp0: 'ceph:1,mp=/srv'}
    - proxmox: {hostname: proxy, state: started}
";

fn lab(cluster: &str) -> Lab {
    Lab::new(cluster).hosts("control: {pve_vmid: 777, ansible_connection: local}")
}

#[test]
fn a_container_is_planned_from_an_image_that_is_yet_to_come() {
    let lab = lab("");
    lab.play(ROLLOUT).plan("").success().says("1 to create");
    assert_eq!(lab.run().success().never_says("first-login").changed(), 3);
    assert!(lab.guest(100).running && lab.value(100, "rootfs").starts_with("local-lvm:"));
    assert_eq!(lab.value(100, "cpulimit"), "2");
    lab.settled();

    let boots = lab.guest(100).boots.len();
    let restart = "- proxmox: {vmid: 100, state: restarted, force: '{{ item }}'}\n  loop: [false, true]";
    lab.apply(restart).success();
    assert_eq!((lab.guest(100).running, lab.guest(100).boots.len()), (true, boots + 2));
    lab.apply("- proxmox: {vmid: 100, state: template, force: true}").success();
    assert!(lab.guest(100).is_template());
    lab.settled();
}

#[test]
fn another_container_at_the_id_is_renamed_or_replaced_only_on_request() {
    let lab = lab(
        "{guests: [{vmid: 200, type: lxc, name: old}], files: [{volid: 'local:vztmpl/a.tar.zst', content: a}]}",
    );
    let task = |more: &str| {
        format!(
            "- proxmox: {{vmid: 200, node: pve1, hostname: new, ostemplate: 'local:vztmpl/a.tar.zst', {more}}}"
        )
    };
    lab.refuses(&task("memory: 256")).says("belongs to container 200 (old)");
    lab.refuses(&task("force: true, disk: 'ceph:2'")).says("belongs to container 200 (old)");
    lab.apply(&task("memory: 256, update: true")).success();
    assert_eq!((lab.guest(200).name(), lab.value(200, "memory").as_str()), (Some("new"), "256"));
    lab.apply(&task("force: true, disk: 'ceph:2'")).success();
    assert!(lab.value(200, "rootfs").starts_with("ceph:") && lab.value(200, "memory") != "256");
    assert_eq!((lab.sent("POST", "/lxc"), lab.sim.state().strays().len()), (1, 0));
}

#[test]
fn an_unknown_appliance_says_where_the_names_are() {
    lab("")
        .apply("- proxmox_template: {node: pve1, template: debian.tar.zst}")
        .exits(2)
        .says("pveam available");
}
