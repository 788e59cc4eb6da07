//! No address is handed out twice when guests cannot be read, requests fail, or runs overlap.

use std::collections::BTreeSet;

use pvbook_sim::{Options, When};

use super::{RANGE, clone_in_range, host_numbers, vm, with_guests};
use crate::fleet::lab::Lab;
use crate::reliability::leases::{is_about_lease, leases};
use crate::reliability::overlapping_runs::hold;
use crate::reliability::sweep::{Rules, Scenario, sweeps};
use crate::support::eventually;

const SINGLE: &str = "- vm_clone: {template: debian-12, ipconfig0: ip=192.0.2.60/24}";
const PARTIAL_CHECK: &str = "-e pve_partial_address_check=true";

#[test]
fn with_a_node_down_no_new_address_is_given() {
    let lab = Lab::new(&with_guests(&[vm(301, "far", 100, "", "node: pve3")])).numbered(1);
    lab.apply(&clone_in_range()).success();
    lab.sim.node_down("pve3").unwrap();
    lab.settled();

    let lab = lab.hosts("new: {pve_vmid: 102, pve_node: pve1}");
    lab.refuses(&clone_in_range())
        .says("cannot tell which addresses")
        .says("node pve3 is offline");
    lab.without_writes(|| lab.run_with(PARTIAL_CHECK))
        .says("cannot tell which addresses");
    lab.refuses(SINGLE)
        .says("cannot tell whether 192.0.2.60 is free")
        .says("node pve3 is offline")
        .says("pve_partial_address_check");
    lab.run_with(PARTIAL_CHECK)
        .success()
        .says("another guest may have the same address");
    assert_eq!(host_numbers(&lab, 101..=102), [101, 60]);
}

#[test]
fn a_guest_whose_config_cannot_be_read_stops_a_new_address() {
    let lab = Lab::new(&with_guests(&[vm(301, "other", 100, "", "")]));
    let patience = "pve_retry_timeout: 1";
    lab.project.write("inventory/group_vars/all.yml", patience);
    lab.inject("596,path=/301/pending$,times=always");
    lab.refuses(&clone_in_range())
        .says("cannot tell which addresses");
    lab.refuses(SINGLE)
        .says("cannot tell whether 192.0.2.60 is free");
}

#[test]
fn a_login_that_cannot_see_every_guest_gets_no_new_address() {
    let everywhere = "{path: /, to: ops@pve, role: Administrator}";
    for (grants, unseen) in [
        (
            format!("{everywhere}, {{path: /vms/301, to: ops@pve, role: NoAccess}}"),
            "/vms/301",
        ),
        (
            format!(
                "{everywhere}, {{path: /vms, to: ops@pve, role: NoAccess}}, \
                 {{path: /vms/101, to: ops@pve, role: Administrator}}"
            ),
            "/vms",
        ),
    ] {
        let guests = with_guests(&[vm(101, "web1", 50, "", ""), vm(301, "hidden", 100, "", "")]);
        let lab = Lab::new(&format!(
            "{guests}users: {{ops@pve: {{tokens: {{ci: {{privsep: false}}}}}}}}\nlogin: ops@pve!ci\nacl: [{grants}]"
        ));
        lab.refuses(&format!("- vm_config: {{ipconfig0: {{ip: {RANGE}}}}}"))
            .says(&format!("lacks VM.Audit on {unseen}"));
        lab.refuses("- vm_config: {ipconfig0: ip=192.0.2.100/24}")
            .says(&format!("lacks VM.Audit on {unseen}"));
        lab.play("- vm_config: {ipconfig0: ip=192.0.2.12/24}");
        lab.without_writes(|| lab.run_with(PARTIAL_CHECK))
            .says("node pve2 already has 192.0.2.12");
        lab.play("- vm_config: {ipconfig0: ip=192.0.2.60/24}");
        lab.run_with(PARTIAL_CHECK).success();
        assert_eq!(host_numbers(&lab, [101]), [60]);
    }
}

/// Each run has a new VM and one that exists. Both have chosen the same two addresses when the first write lands.
fn race(first_fleet: &str, second_fleet: &str) {
    let lab = Lab::new(&with_guests(&[
        vm(111, "a1", 50, "", ""),
        vm(121, "b1", 51, "", ""),
    ]));
    lab.play(&clone_in_range());
    let (arrival, release) = hold(&lab, When::Before, |request| {
        request.is_write() && !is_about_lease(request)
    });
    let start = |name: &str, vmid: u32, variables: &str| {
        let hosts = format!(
            "{name}1: {{pve_vmid: {vmid}}}, {name}2: {{pve_vmid: {}}}",
            vmid + 1
        );
        let inventory = format!("fleet: {{hosts: {{{hosts}}}, vars: {{{variables}}}}}");
        lab.project.write(&format!("{name}.yml"), &inventory);
        let run = lab.project.pvbook(&format!("run site.yml -i {name}.yml"));
        run.json().spawn()
    };
    let mut first = start("a", 111, first_fleet);
    eventually("the first run's first write", || {
        arrival.try_recv().is_ok() || first.has_ended()
    });
    let second = start("b", 121, second_fleet);
    eventually("the second run's clone", || {
        lab.sim.state().guests.contains_key(&122)
    });
    drop(release);
    first.wait().success();
    second.wait().success();
    let numbers = BTreeSet::from_iter(host_numbers(&lab, [111, 112, 121, 122]));
    assert_eq!(numbers, BTreeSet::from_iter(100..=103));
    assert_eq!(leases(&lab), [""; 0]);
}

#[test]
fn overlapping_runs_without_a_fleet_hand_out_each_address_once() {
    race("", "");
}

#[test]
fn overlapping_runs_of_two_fleets_hand_out_each_address_once() {
    race("pve_fleet: red", "pve_fleet: blue");
}

#[test]
fn a_run_that_takes_no_more_addresses_lets_other_runs_have_the_ranges() {
    let lab = Lab::new(&with_guests(&[vm(101, "web1", 50, "", "")]));
    lab.play(&format!(
        "- vm_config: {{ipconfig0: {{ip: {RANGE}}}}}
- {{wait_for: {{path: '{{{{ playbook_dir }}}}/gate'}}, delegate_to: localhost}}"
    ));
    let mut run = lab.command("run", "-e pve_retry_timeout=9").spawn();
    eventually("the lease", || !leases(&lab).is_empty());
    eventually("the lease's return", || leases(&lab).is_empty());
    assert!(!run.has_ended());
    lab.project.write("gate", "");
    run.wait().success();
    assert_eq!(host_numbers(&lab, [101]), [100]);
}

#[test]
fn a_range_waits_for_the_address_of_a_container_that_is_being_unpacked() {
    let guests = with_guests(&[vm(101, "web1", 50, "", "")]);
    let cluster = format!(
        "{guests}files: [{{volid: 'local:vztmpl/debian.tar.zst', content: x}}]\ndurations: {{allocate: 50}}"
    );
    let lab = Lab::start(Options {
        time_scale: 0.1,
        ..Lab::options(&cluster)
    });
    lab.play(
        "- ct_create: {vmid: 160, name: box, ostemplate: 'local:vztmpl/debian.tar.zst', storage: ceph, \
           net0: {bridge: vmbr0, ip: 192.0.2.100/24}}",
    );
    let killed = lab.command("run", "").spawn();
    eventually("the create", || lab.sim.state().guests.contains_key(&160));
    killed.kill();
    lab.play(&format!("- vm_config: {{ipconfig0: {{ip: {RANGE}}}}}"));
    lab.plan("").success().says("is being made");
    lab.run().success();
    assert!(lab.value(160, "net0").contains("ip=192.0.2.100/24"));
    assert_eq!(host_numbers(&lab, [101]), [101]);
}

/// A clone has the address of its source until its settings are written, and a container gets its own as it is made.
const ROLLOUT: Scenario = Scenario {
    cluster: "
files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]
guests:
  - {vmid: 300, name: gold, config: {scsi0: 'ceph:1', ide2: 'ceph:cloudinit', net0: 'virtio,bridge=vmbr0', ipconfig0: ip=192.0.2.101/24}}",
    hosts: "a: {pve_vmid: 150, pve_node: pve1}",
    setup: None,
    tasks: "
    - vm_clone: {template: 300, ipconfig0: {ip: 192.0.2.100-192.0.2.199/24}}
    - ct_create:
        vmid: 160
        name: box
        ostemplate: local:vztmpl/debian.tar.zst
        storage: ceph
        net0: {bridge: vmbr0, ip: 192.0.2.100-192.0.2.199/24}
",
    variables: "",
};

sweeps! {
    range: ROLLOUT, Rules::USUAL, 101;
}
