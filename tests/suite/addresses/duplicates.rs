//! A static address that another guest has is refused, and what only looks like that is not.

use super::{host_numbers, vm, with_guests};
use crate::fleet::lab::Lab;

fn set(host_number: &str) -> String {
    format!("- vm_config: {{ipconfig0: 'ip=192.0.2.{host_number}/24'}}")
}

/// `web1` has .50, beside the `other` guest.
fn beside(other: String) -> Lab {
    Lab::new(&with_guests(&[vm(101, "web1", 50, "", ""), other]))
}

#[test]
fn the_address_of_another_guest_or_a_node_is_refused_before_any_write() {
    let container = "{vmid: 302, type: lxc, name: dns, node: pve3, running: true, \
        config: {rootfs: 'ceph:2', net0: 'name=eth0,bridge=vmbr0,ip=dhcp'}, \
        pending: {net0: 'name=eth0,bridge=vmbr0,ip=192.0.2.61/24'}}";
    let cluster = with_guests(&[vm(301, "spare", 60, "", "node: pve2"), container.to_owned()]);
    let lab = Lab::new(&cluster);
    for (address, problem) in [
        ("60/25", "VM 301 (spare) already has 192.0.2.60 on vmbr0"),
        ("61/24", "container 302 (dns) already has 192.0.2.61"),
        ("12/24", "node pve2 already has 192.0.2.12"),
    ] {
        let settings = format!("ipconfig0: ip=192.0.2.{address}");
        lab.refuses(&format!("- vm_clone: {{template: debian-12, {settings}}}"))
            .says(problem);
        lab.refuses(&format!(
            "- vm_clone: {{template: debian-12}}\n- vm_config: {{{settings}}}"
        ))
        .says(problem);
    }
}

#[test]
fn two_hosts_that_ask_for_one_address_stop_the_play() {
    let lab = Lab::new("").hosts("a: {}, b: {}");
    lab.refuses("- vm_clone: {template: debian-12, ipconfig0: ip=192.0.2.60/24}")
        .says("a asks for 192.0.2.60 on vmbr0 too");
}

#[test]
fn a_nic_is_not_moved_or_plugged_into_a_network_that_has_its_address() {
    let lab = beside(vm(301, "other", 50, ",tag=20", ""));
    let taken = "already has 192.0.2.50 on VLAN 20 of vmbr0";
    lab.refuses("- vm_nic: {nic: net0, tag: 20}").says(taken);
    lab.apply("- vm_nic: {nic: net0, tag: 20, link_down: true}")
        .success();
    lab.refuses("- vm_nic: {nic: net0, link_down: false}")
        .says(taken);
}

#[test]
fn a_template_an_unplugged_copy_and_another_vlan_are_not_in_the_way() {
    let lab = Lab::new(&with_guests(&[
        vm(101, "web1", 50, "", ""),
        vm(301, "copy", 60, ",link_down=1", ""),
        vm(302, "staging", 60, ",tag=20", ""),
    ]));
    let address = Some("ip=192.0.2.60/24");
    lab.sim.edit_config(9000, "ipconfig0", address).unwrap();
    lab.apply(&set("60")).success();
    assert_eq!(host_numbers(&lab, [101]), [60]);
}

#[test]
fn a_bridge_without_ports_is_a_network_of_its_own_on_each_node() {
    let nodes = "nodes: [{name: pve1, isolated_bridges: [vmbr0]}, {name: pve2, isolated_bridges: [vmbr0]}]\n";
    let guests = with_guests(&[
        vm(101, "web1", 50, "", "node: pve1"),
        vm(301, "far", 60, "", "node: pve2"),
        vm(302, "near", 61, "", "node: pve1"),
    ]);
    let lab = Lab::new(&format!("{nodes}{guests}"));
    lab.refuses(&set("61")).says("VM 302 (near) already has");
    lab.apply(&set("60")).success();
    assert_eq!(host_numbers(&lab, [101]), [60]);
}

#[test]
fn a_duplicate_that_the_task_does_not_make_is_left_alone_and_not_looked_for() {
    let lab = beside(vm(301, "twin", 50, "", ""));
    lab.apply("- vm_config: {cores: 3, net0: {firewall: true}, ipconfig0: 'ip=192.0.2.50/24,gw=192.0.2.1'}")
        .success();
    assert_eq!(lab.value(101, "cores"), "3");
    assert_eq!(lab.sent("GET", "/301/pending"), 0);
}

#[test]
fn clones_of_a_template_with_an_address_are_given_theirs_by_a_later_task() {
    let lab = Lab::new("").hosts("a: {pve_vmid: 101, n: 60}, b: {pve_vmid: 102, n: 61}");
    let address = Some("ip=192.0.2.60/24");
    lab.sim.edit_config(9000, "ipconfig0", address).unwrap();
    let tasks = |number| {
        let clone = "- vm_clone: {template: debian-12}\n- vm_nic: {nic: net0, tag: 20}";
        format!("{clone}\n{}", set(number))
    };
    lab.refuses(&tasks("60")).says("a asks for 192.0.2.60");
    lab.apply(&tasks("{{ n }}")).success();
    assert_eq!(host_numbers(&lab, 101..=102), [60, 61]);
    lab.settled();
}

#[test]
fn an_address_moves_once_an_earlier_task_or_batch_has_freed_it() {
    let lab = beside(vm(301, "old", 60, "", ""));
    let free = "- vm_config: {vmid: 301, name: old, ipconfig0: ip=192.0.2.61/24}";
    lab.apply(&format!("{free}\n{}", set("60"))).success();
    assert_eq!(host_numbers(&lab, [101, 301]), [60, 61]);

    let lab = lab.hosts("old: {pve_vmid: 301, n: 62}, web1: {pve_vmid: 101, n: 61}");
    lab.refuses(&set("{{ n }}"))
        .says("VM 301 (old) already has");
    let rolling = lab.project.read("site.yml");
    let rolling = rolling.replace("  tasks:", "  serial: 1\n  tasks:");
    lab.project.write("site.yml", &rolling);
    lab.run().success();
    assert_eq!(host_numbers(&lab, [101, 301]), [61, 62]);
}

#[test]
fn a_swap_takes_consent_for_one_run() {
    let lab = beside(vm(301, "other", 60, "", ""))
        .hosts("web1: {pve_vmid: 101, n: 60}, other: {pve_vmid: 301, n: 50}");
    lab.refuses(&set("{{ n }}")).says("pve_duplicate_addresses");
    lab.run_with("-e pve_duplicate_addresses=true").success();
    assert_eq!(host_numbers(&lab, [101, 301]), [60, 50]);
    lab.settled();
}
