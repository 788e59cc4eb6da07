//! An object in use is not removed, and a plan lists all that goes with one.

use super::{converge, has, lab, lacks};

const NETWORK: &str = "
    - sdn_zone: {name: office, type: simple}
    - sdn_vnet: {name: front, zone: office}
    - sdn_subnet: {vnet: front, cidr: 192.0.2.0/24}
    - sdn_subnet: {vnet: front, cidr: 198.51.100.0/24}
    - sdn_apply:
    - vm_config: {net0: 'virtio,bridge=front', ide2: 'local-lvm:cloudinit', ipconfig0: 'ip=192.0.2.5/24'}
    ";

#[test]
fn a_set_that_a_rule_names_at_any_level_stays() {
    for (scope, owner) in [
        ("cluster", "the cluster"),
        ("group, group: web", "security group web"),
        ("node, node: pve2", "node pve2"),
        ("guest", "VM 101 (web1)"),
        ("guest, name: proxy", "container 200 (proxy)"),
    ] {
        let lab = lab("");
        let rule =
            |rest: &str| format!("- firewall_rule: {{scope: {scope}, comment: block, {rest}}}\n");
        let objects =
            "- firewall_group: {name: web}\n- firewall_ipset: {name: bad, entries: [192.0.2.66]}\n";
        lab.apply(&format!("{objects}{}", rule("action: DROP, source: +bad")))
            .success();
        let removal = "- firewall_ipset: {name: bad, state: absent}";
        lab.refuses(&format!("- pve_pool: {{name: first}}\n{removal}"))
            .says("is in use")
            .says(owner);
        lab.play(&(rule("state: absent") + removal))
            .plan("")
            .success()
            .says("IP set bad: 192.0.2.66");
        lab.run().success();
        lacks(&lab, &["firewall/ipset"]);
    }
}

#[test]
fn a_guests_own_set_hides_the_clusters_of_that_name() {
    let lab = lab("");
    let tasks = "
        - firewall_ipset: {name: bad}
        - firewall_ipset: {scope: guest, name: bad}
        - firewall_rule: {scope: guest, comment: block, action: DROP, source: +bad}
        ";
    lab.apply(tasks).success();
    converge(&lab, "- firewall_ipset: {name: bad, state: absent}");
    lab.refuses("- firewall_ipset: {scope: guest, name: bad, state: absent}")
        .says("is in use");
    converge(
        &lab,
        "- firewall_ipset: {scope: guest, name: bad, state: absent, force: true}",
    );
}

#[test]
fn an_alias_or_a_group_that_a_rule_names_stays() {
    let lab = lab("");
    let alias = "- pve_resource: {path: /cluster/firewall/aliases, key: name, id: gw";
    lab.apply(&format!(
        "{alias}, fields: {{cidr: 192.0.2.1}}}}\n- firewall_group: {{name: web}}\n\
         - firewall_rule: {{scope: guest, comment: routed, action: DROP, dest: dc/gw}}\n\
         - firewall_rule: {{scope: cluster, comment: inserted, type: group, action: web}}"
    ))
    .success();
    lab.refuses(&format!("{alias}, state: absent}}"))
        .says("routed");
    lab.refuses("- firewall_group: {name: web, state: absent}")
        .says("inserted");
}

#[test]
fn a_network_stays_until_its_last_guest_has_left() {
    let lab = lab("");
    lab.apply(NETWORK).success();
    let subnet =
        |cidr: &str| format!("- sdn_subnet: {{vnet: front, cidr: {cidr}, state: absent}}\n");
    let vnet = "- sdn_vnet: {name: front, state: absent}\n";
    lab.refuses("- sdn_zone: {name: office, state: absent}")
        .says("vnet front");
    lab.refuses(vnet).says("subnet 192.0.2.0/24");
    lab.refuses(&subnet("192.0.2.0/24"))
        .says("net0 of VM 101 (web1)");
    converge(&lab, &subnet("198.51.100.0/24"));
    converge(&lab, &subnet("192.0.2.0/24, force: true"));
    lab.refuses(vnet).says("net0 of VM 101 (web1)");
    converge(
        &lab,
        &format!("- vm_config: {{net0: {{bridge: vmbr0}}}}\n{vnet}"),
    );
    lacks(&lab, &["sdn/vnets"]);
}

#[test]
fn what_cannot_be_seen_is_not_taken_for_unused() {
    let lab = lab("");
    lab.apply("- sdn_zone: {name: office, type: simple}\n- sdn_vnet: {name: front, zone: office}")
        .success();
    lab.sim.move_guest(200, "pve3").unwrap();
    lab.sim.node_down("pve3").unwrap();
    lab.refuses("- sdn_vnet: {name: front, state: absent}")
        .says("cannot tell")
        .says("pve3 is offline");
}

#[test]
fn a_storage_or_a_pool_that_a_job_or_a_drive_uses_stays() {
    let lab = lab("files: [{volid: 'cephfs:iso/disc.iso', content: x}]");
    let tasks = "
        - pve_pool: {name: web}
        - pve_storage: {name: nas, type: nfs, server: 192.0.2.50, export: /srv, content: backup}
        - backup_job: {name: nightly, schedule: daily, pool: web, storage: nas}
        - vm_config: {ide2: 'cephfs:iso/disc.iso,media=cdrom'}
        ";
    lab.apply(tasks).success();
    for removal in [
        "pve_pool: {name: web, state: absent}",
        "pve_storage: {name: nas, state: absent}",
        "pve_resource: {path: /storage, key: storage, id: nas, state: absent}",
    ] {
        lab.refuses(&format!("- {removal}"))
            .says("backup job nightly");
    }
    lab.refuses("- pve_storage: {name: cephfs, state: absent}")
        .says("ide2 of VM 101");
    let file = "- storage_file: {storage: cephfs, filename: disc.iso, state: absent";
    lab.refuses(&format!("{file}}}")).says("ide2 of VM 101");
    converge(&lab, &format!("{file}, force: true}}"));
    lab.refuses("- pve_resource: {path: /nodes/pve1/qemu, key: vmid, id: 101, state: absent}")
        .says("vm_destroy");
}

#[test]
fn a_granted_role_and_a_group_with_members_stay_and_a_plan_lists_lost_grants() {
    let lab = lab("");
    let tasks = "
        - pve_group: {name: ops}
        - pve_role: {name: Operator, privileges: [VM.Audit]}
        - pve_user: {name: ada@pve, groups: ops}
        - pve_token: {user: ada@pve, name: ci}
        - pve_pool: {name: web}
        - pve_storage: {name: nas, type: nfs, server: 192.0.2.50, export: /srv}
        - pve_pool_member: {pool: web, storage: nas}
        - pve_acl: {path: /storage/nas, roles: Operator, groups: ops, tokens: ada@pve!ci}
        ";
    lab.apply(tasks).success();
    lab.refuses("- pve_group: {name: ops, state: absent}")
        .says("user ada@pve");
    lab.refuses("- pve_role: {name: Operator, state: absent}")
        .says("Operator on /storage/nas for ops");
    let of_token = "Operator on /storage/nas for ada@pve!ci";
    for (removal, lost) in [
        (
            "pve_user: {name: ada@pve, state: absent}",
            ["token ada@pve!ci", of_token],
        ),
        (
            "pve_token: {user: ada@pve, name: ci, state: absent}",
            ["token ada@pve!ci", of_token],
        ),
        (
            "pve_role: {name: Operator, state: absent, force: true}",
            ["for ops", of_token],
        ),
        (
            "pve_storage: {name: nas, state: absent}",
            ["pool web: storage nas", of_token],
        ),
    ] {
        lab.play(&format!("- {removal}"))
            .plan("")
            .success()
            .says(lost[0])
            .says(lost[1]);
    }
}

#[test]
fn a_plan_lists_the_ha_rules_and_the_selection_that_a_write_takes_along() {
    let lab = lab("pools: {web: {}}");
    let tasks = "
        - ha_resource:
        - ha_rule: {name: home, resources: [101], nodes: pve1}
        - backup_job: {name: nightly, schedule: daily, all: true, exclude: [102]}
        ";
    lab.apply(tasks).success();
    lab.play("- ha_resource: {state: absent}")
        .plan("")
        .success()
        .says("HA rule home");
    lab.play("- backup_job: {name: nightly, pool: web}")
        .plan("")
        .success()
        .says("nightly: exclude");
    lab.refuses("- backup_job: {name: nightly, all: false}")
        .says("would select no guest");
}

#[test]
fn a_plan_knows_that_an_ha_rule_goes_with_its_last_guest() {
    let lab = lab("");
    lab.apply("- ha_resource:\n- ha_rule: {name: home, resources: [101], nodes: pve1}")
        .success();
    assert_eq!(
        super::as_planned(
            &lab,
            "- vm_destroy: {vmid: 101}\n- ha_rule: {name: home, state: absent}"
        ),
        [true, false]
    );
}

#[test]
fn an_ha_group_with_a_resource_stays() {
    let lab = lab("pve_version: 8.4");
    lab.apply("- ha_group: {name: front, nodes: pve1}\n- ha_resource: {group: front}")
        .success();
    lab.refuses("- ha_group: {name: front, state: absent}")
        .says("HA resource vm:101");
    has(&lab, &[("ha/groups/front", "nodes=pve1 type=group")]);
}

#[test]
fn what_pve_would_put_back_or_drop_is_refused() {
    let lab = lab("");
    lab.refuses("- pve_storage: {name: local, state: absent}")
        .says("always has the storage `local`");
    lab.refuses("- pve_storage: {name: local, nodes: pve1}")
        .says("on every node");
    lab.refuses("- pve_storage: {name: local-lvm, content: [images, iso]}")
        .says("cannot have the content `iso`");
}
