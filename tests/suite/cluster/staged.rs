//! `sdn_apply` applies only what the run asked for.

use super::{converge, has, lab, lacks};

const OFFICE: &str = "- sdn_zone: {name: office, type: simple, ipam: pve}\n";
const PAYROLL: &str = "- sdn_vnet: {name: payroll, zone: office}\n";
const APPLY: &str = "- sdn_apply:\n";

#[test]
fn a_colleagues_staged_removal_stops_the_play_before_its_first_write() {
    let lab = lab("");
    lab.apply(&format!("{OFFICE}{PAYROLL}{APPLY}")).success();
    lab.sim
        .api("DELETE", "/cluster/sdn/vnets/payroll", &[])
        .unwrap();
    let own = format!("{OFFICE}- sdn_vnet: {{name: web, zone: office}}\n");
    lab.refuses(&format!("{own}{APPLY}"))
        .says("SDN vnet payroll (deleted)");
    lab.play(&format!("{own}- sdn_apply: {{all_pending: true}}"))
        .plan("")
        .success()
        .says("SDN vnet payroll");
    lab.run().success();
    lacks(&lab, &["running/sdn/vnets/payroll"]);
}

#[test]
fn a_colleagues_field_in_an_object_of_the_play_is_not_applied() {
    let lab = lab("");
    lab.apply(&format!("{OFFICE}{APPLY}")).success();
    lab.sim
        .api("PUT", "/cluster/sdn/zones/office", &[("mtu", "9000")])
        .unwrap();
    lab.refuses(&format!("{OFFICE}{APPLY}"))
        .says("changed: mtu");
    has(
        &lab,
        &[("running/sdn/zones/office", "ipam=pve type=simple")],
    );
}

#[test]
fn a_rerun_applies_what_a_killed_run_staged() {
    let lab = lab("");
    let subnet = "- sdn_subnet: {vnet: payroll, cidr: 192.0.2.0/24}\n";
    lab.apply(&format!("{OFFICE}{PAYROLL}{subnet}")).success();
    converge(&lab, &format!("{OFFICE}{PAYROLL}{subnet}{APPLY}"));
    let raw = "- pve_api: {method: PUT, path: /cluster/sdn/vnets/payroll, params: {alias: pay}}\n";
    lab.apply(&format!("{raw}{APPLY}")).success();
    has(
        &lab,
        &[(
            "running/sdn/vnets/payroll",
            "alias=pay type=vnet zone=office",
        )],
    );
}

#[test]
fn a_nodes_staged_network_is_not_applied_along_the_way() {
    let lab = lab("nodes: [{name: pve1}, {name: pve2, staged_bridges: [vmbr9]}]");
    lab.refuses(&format!("{OFFICE}{APPLY}"))
        .says("the network of node pve2");
    lab.play(&format!("{OFFICE}- sdn_apply: {{all_pending: true}}"))
        .plan("")
        .success()
        .says("network of node pve2");
    lab.run().success();
    lab.sim.wait_idle();
    converge(&lab, &format!("{PAYROLL}{APPLY}"));
}
