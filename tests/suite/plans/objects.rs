//! Pools, storages, HA, access and jobs, as later tasks of a plan see them.

use serde_json::json;

use super::situations::{WITH_DB, bench, check, last_result, play};

#[test]
fn a_pool_is_removed_only_once_its_new_members_have_left() {
    let playbook = play(&[
        "pve_pool: {name: data}",
        "pve_pool_member: {pool: data}",
        "pve_resource: {path: /pools, key: poolid, id: data, state: absent}",
        "pve_storage: {name: spare, type: dir, path: /srv/spare}",
        "pve_pool_member: {pool: data, storage: spare}",
        "vm_destroy:",
        "pve_pool: {name: data, state: absent}",
        "pve_storage: {name: spare, state: absent}",
        "pve_pool: {name: data, state: absent}",
    ]);
    let statuses = "changed changed failed changed changed changed failed changed changed";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn pve_resource_and_a_kind_s_own_module_see_each_other_s_writes() {
    let playbook = play(&[
        "pve_resource: {path: /storage, key: storage, id: spare, create_only: {type: dir, path: /srv/spare}}",
        "pve_storage: {name: spare, type: dir, content: [rootdir, images]}",
        "pve_storage: {name: spare, content: [iso, backup]}",
        "pve_resource: {path: /storage/spare, fields: {content: 'iso,backup'}}",
        "pve_resource: {path: /storage/spare, fields: {disable: true}}",
        "vm_backup: {storage: spare}",
        "pve_storage: {name: spare, enabled: true}",
    ]);
    let statuses = "changed ok changed ok changed failed changed";
    let trial = check(&bench(WITH_DB), &playbook, statuses);
    assert_eq!(last_result(&trial)["object"]["content"], "backup,iso");
}

#[test]
fn a_call_of_pve_api_leaves_only_what_it_may_touch_undetermined() {
    let playbook = play(&[
        "pve_api: {path: /version}",
        "pve_pool: {name: data}",
        "pve_api: {method: POST, path: /pools, params: {poolid: web}}",
        "pve_group: {name: ops}",
        "vm_config: {cores: 3}",
        "pve_pool: {name: web}",
    ]);
    let statuses = "ok changed undetermined changed changed undetermined";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn a_destroyed_guest_leaves_ha_its_rules_its_jobs_and_its_grants() {
    let playbook = play(&[
        "ha_resource:",
        "ha_rule: {name: near, resources: [db], nodes: [pve2, pve1]}",
        "backup_job: {name: nightly, schedule: '02:30', guests: [db], prune_backups: {keep-daily: 7}}",
        "pve_group: {name: ops}",
        "pve_acl: {path: /vms/120, roles: PVEVMUser, groups: ops}",
        "vm_destroy: {purge: true}",
        "ha_rule: {name: near, state: absent}",
        "backup_job: {name: nightly, state: absent}",
        "pve_acl: {path: /vms/120, roles: PVEVMUser, groups: ops, state: absent}",
    ]);
    let statuses = "changed changed changed changed changed changed ok ok ok";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn users_groups_and_tokens_follow_each_other() {
    let playbook = play(&[
        "pve_group: {name: ops}",
        "pve_user: {name: ada@pve, groups: [ops]}",
        "pve_acl: {path: /vms, roles: PVEVMUser, tokens: ada@pve!ci}",
        "pve_token: {user: ada@pve, name: ci}",
        "pve_token: {user: ada@pve, name: ci, privsep: false}",
        "pve_group: {name: ops, state: absent}",
        "pve_group: {name: ops, state: absent, force: true}",
        "pve_user: {name: ada@pve, groups: []}",
    ]);
    let statuses = "changed changed failed changed changed failed changed ok";
    let bench = bench(WITH_DB);
    let trial = check(&bench, &playbook, statuses);
    let tokens = json!([{"tokenid": "ci", "privsep": 0, "expire": 0}]);
    assert_eq!(last_result(&trial)["object"]["tokens"], tokens);

    let playbook = play(&[
        "pve_user: {name: ada@pve, state: absent}",
        "pve_token: {user: ada@pve, name: ci, state: absent}",
        "pve_token: {user: ada@pve, name: ci}",
    ]);
    check(&bench, &playbook, "changed ok failed");
}

#[test]
fn a_play_may_use_a_privilege_that_it_grants_to_its_own_login() {
    let cluster = format!(
        "{WITH_DB}
users: {{ops@pve: {{tokens: {{ci: {{privsep: false}}}}}}}}
roles: {{Granter: [Permissions.Modify, Sys.Audit, VM.Audit]}}
acl: [{{path: /, to: ops@pve, role: Granter}}]
login: ops@pve!ci"
    );
    let playbook = "
- hosts: db
  gather_facts: false
  tasks:
    - pve_acl: {path: /vms/120, roles: PVEVMAdmin, users: ops@pve}
    - vm_config: {cores: 3}
";
    let trial = check(&bench(&cluster), playbook, "changed undetermined");
    assert_eq!(trial.run.tasks().pop().unwrap().result["changed"], true);
}

#[test]
fn a_guest_cannot_join_a_second_node_affinity_rule() {
    let playbook = play(&[
        "ha_resource: {vmid: 120, name: db, state: stopped}",
        "ha_rule: {name: far, resources: [db], nodes: [pve1]}",
        "ha_rule: {name: off, resources: [db], nodes: [pve2], enabled: false}",
        "ha_rule: {name: near, resources: [db], nodes: [pve1, pve2]}",
    ]);
    check(&bench(WITH_DB), &playbook, "changed changed changed failed");
}

#[test]
fn no_reader_promises_a_node_s_usage_after_a_guest_has_started() {
    let playbook = play(&[
        "vm_power: {state: started}",
        "proxmox_node_info:",
        "pve_api: {path: /nodes}",
        "pve_api: {path: /nodes/pve1/status}",
        "pve_api: {path: /nodes/pve1/storage}",
    ]);
    let trial = check(&bench(WITH_DB), &playbook, "changed ok ok ok ok");
    assert_eq!(last_result(&trial)["data"][0]["used"], "(undetermined)");
}
