//! The fronts for containers and their images.

use std::sync::atomic::{AtomicUsize, Ordering};

use pvbook_sim::{Request, When};

use crate::fleet::lab::Lab;
use crate::reliability::overlapping_runs::hold;
use crate::support::eventually;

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
    let restart =
        "- proxmox: {vmid: 100, state: restarted, force: '{{ item }}'}\n  loop: [false, true]";
    lab.apply(restart).success();
    assert_eq!(
        (lab.guest(100).running, lab.guest(100).boots.len()),
        (true, boots + 2)
    );
    lab.apply("- proxmox: {vmid: 100, state: template, force: true}")
        .success();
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
    lab.refuses(&task("memory: 256"))
        .says("belongs to container 200 (old)");
    lab.refuses(&task("force: true, disk: 'ceph:2'"))
        .says("belongs to container 200 (old)");
    lab.apply(&task("memory: 256, update: true")).success();
    assert_eq!(
        (lab.guest(200).name(), lab.value(200, "memory").as_str()),
        (Some("new"), "256")
    );
    lab.apply(&task("force: true, disk: 'ceph:2'")).success();
    assert!(lab.value(200, "rootfs").starts_with("ceph:") && lab.value(200, "memory") != "256");
    assert_eq!(
        (lab.sent("POST", "/lxc"), lab.sim.state().strays().len()),
        (1, 0)
    );
}

#[test]
fn an_unknown_appliance_says_where_the_names_are() {
    lab("")
        .apply("- proxmox_template: {node: pve1, template: debian.tar.zst}")
        .exits(2)
        .says("pveam available");
}

const IMAGE: &str = "files: [{volid: 'local:vztmpl/a.tar.zst', content: a}]";

#[test]
fn force_destroys_a_container_only_if_all_that_belongs_to_it_can_be_made_again() {
    let lab = lab(&format!(
        "{{guests: [{{vmid: 200, type: lxc, name: box, pool: web}}], pools: {{web: {{}}}}, {IMAGE}}}"
    ));
    let task = |image: &str| {
        format!(
            "- proxmox: {{vmid: 200, node: pve1, hostname: box, ostemplate: {image}, disk: 'ceph:2', force: true}}"
        )
    };
    // A task that the check ahead of the play cannot see.
    let unseen =
        "- {set_fact: {image: 'local:vztmpl/b.tar.zst'}}\n".to_owned() + &task("'{{ image }}'");
    lab.refuses(&unseen).says("no archive");
    let task = task("'local:vztmpl/a.tar.zst'");
    lab.apply(&task).success();
    assert_eq!(
        (lab.guest(200).pool.as_deref(), lab.sent("POST", "/lxc")),
        (Some("web"), 1)
    );
    let firewall = "/nodes/pve1/lxc/200/firewall";
    lab.sim
        .api("PUT", &format!("{firewall}/options"), &[("enable", "1")])
        .unwrap();
    lab.sim
        .api(
            "POST",
            &format!("{firewall}/aliases"),
            &[("name", "db"), ("cidr", "192.0.2.5")],
        )
        .unwrap();
    lab.refuses(&task)
        .says("firewall options")
        .says("firewall aliases");
    lab.apply(
        "- firewall_rule: {scope: guest, vmid: 200, name: box, comment: closed, action: DROP}",
    )
    .success();
    lab.refuses(&task).says("firewall rules");
}

#[test]
fn a_container_that_has_all_that_a_task_names_keeps_what_else_it_has() {
    let nic = "name=eth0,bridge=vmbr0,firewall=1,hwaddr=02:00:00:00:00:02,ip=dhcp";
    let lab = lab(&format!(
        "guests: [{{vmid: 200, type: lxc, name: box, config: {{net0: '{nic}'}}}}]"
    ));
    let task = "- proxmox: {vmid: 200, node: pve1, hostname: box,";
    lab.play(&format!(
        "{task} netif: {{net0: 'name=eth0,bridge=vmbr0,ip=dhcp'}}}}"
    ))
    .settled();
    lab.apply(&format!("{task} ip_address: 192.0.2.9/24, cmode: shell}}"))
        .success();
    let (nic, console) = (lab.value(200, "net0"), lab.value(200, "cmode"));
    assert!(
        nic.contains("firewall=1") && nic.contains("ip=192.0.2.9/24") && console == "shell",
        "{nic}"
    );
    lab.settled();
}

#[test]
fn the_old_defaults_go_to_new_guests_only() {
    let lab = lab(IMAGE);
    let old = "node: pve1, proxmox_default_behavior: compatibility";
    lab.apply(&format!(
        "
        - proxmox: {{{old}, vmid: 200, hostname: box, ostemplate: 'local:vztmpl/a.tar.zst', storage: ceph, cores: 2}}
        - proxmox_kvm: {{{old}, vmid: 101, name: vm, memory: 1024}}
        - proxmox_kvm: {{{old}, vmid: 101, update: true, cores: 2}}
        - proxmox_kvm: {{node: pve1, proxmox_default_behavior: no_defaults, vmid: 102, name: bare}}
        "
    ))
    .success();
    assert!(lab.value(200, "rootfs").ends_with("size=3G"));
    assert_eq!(["cores", "swap"].map(|key| lab.value(200, key)), ["2", "0"]);
    assert_eq!(
        ["memory", "cores", "vga", "boot"].map(|key| lab.value(101, key)),
        ["1024", "2", "std", "cnd"]
    );
    assert_eq!(lab.value(102, "vga"), "");
    lab.settled();
}

pub(super) const MOUNTED: &str = "guests: [{vmid: 200, type: lxc, name: box, running: true, config: {rootfs: 'ceph:2', mp0: 'ceph:1,mp=/srv'}}]";

#[test]
fn mount_points_come_back_after_a_snapshot_without_them_even_one_that_failed() {
    let lab = lab(MOUNTED);
    let mount = lab.value(200, "mp0");
    let whole = || {
        let guest = lab.guest(200);
        assert_eq!(
            (
                guest.running,
                lab.value(200, "mp0"),
                lab.value(200, "unused0")
            ),
            (true, mount.clone(), "".into())
        );
    };
    lab.play("- proxmox_snap: {vmid: 200, snapname: bare, unbind: true}")
        .plan("")
        .success()
        .says("snapshot bare");
    lab.inject("500=planted,method=POST,path=/snapshot")
        .run()
        .exits(2);
    lab.sim.clear_faults();
    assert_eq!(lab.value(200, "mp0"), "");
    lab.apply("- proxmox_snap: {vmid: 200, snapname: bare, state: absent}")
        .success();
    whole();
    lab.apply("- proxmox_snap: {vmid: 200, snapname: bare, unbind: true}")
        .success();
    whole();
    let snapshot = lab
        .sim
        .api("GET", "/nodes/pve1/lxc/200/snapshot/bare/config", &[])
        .unwrap();
    assert!(
        snapshot.get("rootfs").is_some() && snapshot.get("mp0").is_none(),
        "{snapshot}"
    );
    assert!(!lab.value(200, "description").contains("unbound"));
    lab.settled();
}

#[test]
fn mount_points_go_back_if_the_snapshot_appears_between_two_reads() {
    let fresh = || {
        let lab = Lab::new(MOUNTED).hosts("control: {}");
        lab.play("- proxmox_snap: {vmid: 200, snapname: bare, unbind: true}");
        lab
    };
    let path = "/nodes/pve1/lxc/200/snapshot";
    let clean = fresh();
    let (_, requests) = clean.recording(|| clean.run().success());
    let makes_it = |request: &Request| request.is_write() && request.path == path;
    let before = requests.iter().take_while(|request| !makes_it(request));
    let lists = before.filter(|request| request.path == path).count();

    // The last list before the write is held, and the snapshot is made meanwhile.
    let lab = fresh();
    static LISTS_LEFT: AtomicUsize = AtomicUsize::new(0);
    LISTS_LEFT.store(lists, Ordering::Relaxed);
    let (arrival, release) = hold(&lab, When::Before, |request| {
        request.path.ends_with("/200/snapshot") && LISTS_LEFT.fetch_sub(1, Ordering::Relaxed) == 1
    });
    let run = lab.command("run", "").spawn();
    eventually("the last list", || arrival.try_recv().is_ok());
    lab.sim.api("POST", path, &[("snapname", "bare")]).unwrap();
    eventually("the snapshot", || {
        let guest = lab.guest(200);
        guest.snapshot_names() == ["bare"] && guest.config.get("lock").is_none()
    });
    drop(release);
    run.wait().success();
    assert!(lab.value(200, "mp0").contains("mp=/srv") && lab.guest(200).running);
}
