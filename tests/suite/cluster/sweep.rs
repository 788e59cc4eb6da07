//! The fault sweep over the cluster's objects.

use crate::reliability::sweep::{Rules, Scenario};

const BASE: Scenario = Scenario {
    cluster: super::GUESTS,
    hosts: "web1: {pve_vmid: 101}",
    setup: None,
    tasks: "",
    variables: "",
};

/// Sweeps the making of some objects, the change that `new` makes to them, and their removal.
fn life(name: &str, cluster: &'static str, making: &'static str, removing: &'static str) {
    let made = Scenario {
        cluster,
        tasks: making,
        ..BASE
    };
    let changed = Scenario {
        setup: Some(making),
        variables: "new: 2",
        ..made
    };
    made.sweep(&format!("{name} made"), 1);
    changed.sweep(&format!("{name} changed"), 1);
    Scenario {
        tasks: removing,
        ..changed
    }
    .sweep(&format!("{name} removed"), 1);
}

#[test]
fn objects_survive_a_sample_of_faults() {
    let tasks = "
        - pve_pool: {name: web}
        - pve_pool_member: {pool: web}
        - pve_token: {user: root@pam, name: ci}
        - firewall_rule: {scope: cluster, comment: a, action: ACCEPT}
    ";
    Scenario { tasks, ..BASE }.sweep("objects", 101);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_pools() {
    life(
        "pools",
        "{guests: [{vmid: 101, name: web1}], pools: {other: {}}}",
        "
        - pve_pool: {name: web, comment: '{{ new | default(1) }}'}
        - pve_pool_member: {pool: \"{{ 'other' if new is defined else 'web' }}\", move: true}
        - pve_pool_member: {pool: web, storage: ceph}
        ",
        "
        - pve_pool_member: {pool: web, state: absent}
        - pve_pool_member: {pool: web, storage: ceph, state: absent}
        - pve_pool: {name: web, state: absent}
        ",
    );
}

/// Before 8.1 a guest leaves one pool and then joins the other.
#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_move_between_pools_on_7() {
    let cluster = "{pve_version: 7.4, guests: [{vmid: 101, name: web1, pool: old}], pools: {old: {}, web: {}}}";
    Scenario {
        cluster,
        tasks: "- pve_pool_member: {pool: web, move: true}",
        ..BASE
    }
    .sweep("pool move", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_ha_rules() {
    life(
        "HA rules",
        super::GUESTS,
        "
        - ha_resource: {state: \"{{ 'started' if new is defined else 'stopped' }}\"}
        - ha_rule: {name: home, resources: [101], nodes: pve1, comment: '{{ new | default(1) }}'}
        ",
        "
        - ha_rule: {name: home, state: absent}
        - ha_resource: {state: absent}
        ",
    );
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_ha_groups() {
    let making = "- ha_group: {name: front, nodes: 'pve{{ new | default(1) }}'}";
    life(
        "HA groups",
        "pve_version: 8.4",
        making,
        "- ha_group: {name: front, state: absent}",
    );
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_storages_and_jobs() {
    life(
        "storages and jobs",
        "",
        "
        - pve_storage: {name: nas, type: nfs, server: 192.0.2.50, export: /srv, content: backup, nodes: 'pve{{ new | default(1) }}'}
        - backup_job: {name: nightly, schedule: daily, all: true, storage: nas, comment: '{{ new | default(1) }}'}
        - pve_resource: {path: /access/groups, key: groupid, id: ops, fields: {comment: '{{ new | default(1) }}'}}
        ",
        "
        - backup_job: {name: nightly, state: absent}
        - pve_storage: {name: nas, state: absent}
        - pve_resource: {path: /access/groups, key: groupid, id: ops, state: absent}
        ",
    );
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_access() {
    life(
        "access",
        "",
        "
        - pve_group: {name: ops, comment: '{{ new | default(1) }}'}
        - pve_role: {name: Operator, privileges: \"VM.{{ 'Audit' if new is defined else 'Console' }}\"}
        - pve_user: {name: ada@pve, groups: ops, comment: '{{ new | default(1) }}'}
        - pve_acl: {path: /vms, roles: Operator, users: ada@pve, propagate: '{{ new is defined }}'}
        ",
        "
        - pve_acl: {path: /vms, roles: Operator, users: ada@pve, state: absent}
        - pve_user: {name: ada@pve, state: absent}
        - pve_role: {name: Operator, state: absent}
        - pve_group: {name: ops, state: absent}
        ",
    );
}

/// The secret that a task returns must be one that PVE takes.
#[test]
#[ignore = "the long form"]
fn full_sweep_of_tokens() {
    life(
        "tokens",
        "",
        "
        - pve_token: {user: root@pam, name: ci, comment: '{{ new | default(1) }}'}
          register: made
        - pve_api: {path: /version}
          vars: {pve_token: '{{ made.token }}'}
          when: made.secret is not none
        ",
        "- pve_token: {user: root@pam, name: ci, state: absent}",
    );
}

/// Every write goes by position, and `theirs` must come through where and as it is.
#[test]
#[ignore = "the long form"]
fn full_sweep_of_firewall_rules() {
    let setup = Some(
        "
        - firewall_rule: {scope: cluster, comment: ours, action: ACCEPT}
        - firewall_rule: {scope: cluster, comment: theirs, action: DROP}
        ",
    );
    for (name, tasks) in [
        (
            "made",
            "- firewall_rule: {scope: cluster, comment: new, action: REJECT, after: ours}",
        ),
        (
            "moved",
            "- firewall_rule: {scope: cluster, comment: ours, action: REJECT, after: theirs}",
        ),
        (
            "removed",
            "- firewall_rule: {scope: cluster, comment: ours, state: absent}",
        ),
        (
            "of a guest",
            "- firewall_rule: {scope: guest, comment: ours, action: ACCEPT}",
        ),
    ] {
        Scenario {
            setup,
            tasks,
            ..BASE
        }
        .sweep(&format!("a rule {name}"), 1);
    }
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_firewall_sets() {
    life(
        "firewall sets",
        super::GUESTS,
        "
        - firewall_group: {name: web, comment: '{{ new | default(1) }}'}
        - firewall_ipset:
            name: office
            entries: ['192.0.2.{{ new | default(1) }}', {cidr: 192.0.2.9, comment: '{{ new | default(1) }}'}]
        ",
        "
        - firewall_group: {name: web, state: absent}
        - firewall_ipset: {name: office, state: absent}
        ",
    );
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_sdn() {
    life(
        "SDN",
        "",
        "
        - sdn_zone: {name: lab, type: simple, mtu: '140{{ new | default(1) }}'}
        - sdn_vnet: {name: net1, zone: lab, alias: 'net {{ new | default(1) }}'}
        - sdn_subnet: {vnet: net1, cidr: 192.0.2.0/24, gateway: '192.0.2.{{ new | default(1) }}'}
        - sdn_apply:
        ",
        "
        - sdn_subnet: {vnet: net1, cidr: 192.0.2.0/24, state: absent}
        - sdn_vnet: {name: net1, state: absent}
        - sdn_zone: {name: lab, state: absent}
        - sdn_apply:
        ",
    );
}

/// For a play that does its work anew in each run.
const UNSETTLED: Rules = Rules {
    settles: false,
    ..Rules::USUAL
};

#[test]
fn settings_survive_a_sample_of_faults() {
    let tasks = "
        - pve_datacenter: {migration: {network: 198.51.100.0/24}}
        - pve_mapping: {name: media, type: dir, map: [{node: pve1, path: /srv}]}
        - pve_notification_matcher: {name: default-matcher, enabled: false}
        - pve_realm: {name: office, type: ad, server1: 192.0.2.40, domain: example.com}
        - replication_job: {name: proxy, vmid: 200, state: absent}
        - firewall_alias: {name: office, cidr: 198.51.100.0/24}
        - node_hosts: {node: pve2, address: 192.0.2.50, names: nas}
    ";
    let cluster = super::replication::CLUSTER;
    Scenario {
        cluster,
        tasks,
        ..BASE
    }
    .sweep("settings", 67);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_datacenter_options() {
    life(
        "datacenter options",
        "",
        "- pve_datacenter: {max_workers: '{{ new | default(1) }}', bwlimit: {clone: '{{ new | default(1) }}'}}",
        "- pve_datacenter: {max_workers: '', bwlimit: {}}",
    );
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_mappings() {
    life(
        "mappings",
        "",
        "- pve_mapping: {name: key, type: usb, map: [{node: 'pve{{ new | default(1) }}', id: '1050:0407'}]}",
        "- pve_mapping: {name: key, type: usb, state: absent}",
    );
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_notifications() {
    life(
        "notifications",
        "",
        "
        - pve_notification_target:
            name: chat
            type: webhook
            method: post
            url: https://192.0.2.71/hook
            secrets: \"{{ {'a': 'canary-1', 'b': 'canary-2'} if new is defined else {'a': 'canary-1'} }}\"
        - pve_notification_matcher: {name: all, target: chat, comment: '{{ new | default(1) }}'}
        ",
        "
        - pve_notification_matcher: {name: all, state: absent}
        - pve_notification_target: {name: chat, state: absent}
        ",
    );
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_replication() {
    life(
        "replication",
        super::replication::CLUSTER,
        "- replication_job: {target: pve2, rate: '{{ new | default(1) }}'}",
        "- replication_job: {state: absent}",
    );
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_realms() {
    let making = "
        - pve_realm: {name: office, type: ad, server1: 192.0.2.40, domain: example.com, password: canary-1,
                      default: '{{ new is defined }}'}
        - pve_realm_sync_job: {name: nightly, realm: office, schedule: '0{{ new | default(1) }}:00', scope: both}
    ";
    let removing = "
        - pve_realm_sync_job: {name: nightly, state: absent}
        - pve_realm: {name: office, state: absent}
    ";
    life("realms", "", making, removing);
    Scenario {
        cluster: "users: {ada@office: {}}",
        setup: Some(making),
        tasks: "- pve_realm_sync: {realm: office, scope: both, remove_vanished: entry}",
        ..BASE
    }
    .sweep_under("a realm's sync", 1, UNSETTLED);
}

/// The grant must stay, and the secret that the task returns must be one that PVE takes.
#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_regenerated_token() {
    Scenario {
        setup: Some(
            "
            - pve_token: {user: root@pam, name: ci}
            - pve_acl: {path: /vms, roles: PVEAuditor, tokens: root@pam!ci}
            ",
        ),
        tasks: "
        - pve_token: {user: root@pam, name: ci, regenerate: true}
          register: made
        - pve_api: {path: /version}
          vars: {pve_token: '{{ made.token }}'}
        ",
        ..BASE
    }
    .sweep_under("a regenerated token", 1, UNSETTLED);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_firewall_options() {
    life(
        "firewall options",
        super::GUESTS,
        "
        - firewall_alias: {name: office, cidr: '192.0.2.{{ new | default(1) }}'}
        - firewall_options: {scope: guest, enabled: '{{ new is defined }}'}
        - firewall_options: {scope: cluster, enabled: '{{ new is defined }}'}
          vars: {pve_admin_addresses: [192.0.2.200]}
        ",
        "- firewall_alias: {name: office, state: absent}",
    );
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_node_settings() {
    life(
        "node settings",
        "",
        "
        - node_dns: {node: pve2, search: example.com, servers: '192.0.2.{{ new | default(1) }}'}
        - node_timezone: {node: pve2, timezone: 'Etc/GMT+{{ new | default(1) }}'}
        - node_hosts: {node: pve2, address: 192.0.2.50, names: 'nas{{ new | default(1) }}'}
        ",
        "- node_hosts: {node: pve2, address: 192.0.2.50, state: absent}",
    );
}
