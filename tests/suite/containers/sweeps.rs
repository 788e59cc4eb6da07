//! The fault sweep over a container's life.

use crate::lifecycle::sweeps::{once, sweeps};
use crate::reliability::sweep::Scenario;

const CLUSTER: &str = "
files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]
templates: [{vmid: 900, type: lxc, name: base, config: {rootfs: 'ceph:2', unprivileged: 1, net0: 'name=eth0,bridge=vmbr0'}}]";

const ROLLOUT: &str = r#"
    - ct_create: {ostemplate: "local:vztmpl/debian.tar.zst", storage: ceph, password: sweep-password, net0: bridge=vmbr0}
    - ct_resize: {size: "{{ size | default('10G') }}"}
    - ct_config:
        net0: {ip: dhcp, tag: "{{ vlan | default(10) }}"}
        mp0: ceph:5,mp=/data
        nameserver: "192.0.2.{{ vlan | default(10) }}"
    - ct_power: {state: started}
    - ct_power: {state: rebooted, only_if_needed: true}
    - ct_wait:
"#;

const MAKE: Scenario = Scenario {
    cluster: CLUSTER,
    hosts: "a: {pve_vmid: 150, pve_node: pve2}",
    setup: None,
    tasks: ROLLOUT,
    variables: "",
};
const RUNNING: Scenario = Scenario {
    cluster: "guests: [{vmid: 150, type: lxc, name: a, running: true, config: {rootfs: 'local-lvm:2'}}]",
    ..MAKE
};
const STOPPED: Scenario = Scenario {
    cluster: "guests: [{vmid: 150, type: lxc, name: a, config: {rootfs: 'local-lvm:2'}}]",
    ..MAKE
};

sweeps! {
    a_rollout: MAKE;
    a_clone_to_another_node: Scenario {
        hosts: "b: {pve_node: pve3}",
        tasks: "- ct_clone: {template: base, storage: local-lvm}",
        ..MAKE
    };
    a_change: Scenario { setup: Some(ROLLOUT), variables: "size: 20G, vlan: 20", ..MAKE };
    a_destroy: Scenario { tasks: "- ct_destroy: {stop: true}", ..RUNNING };
    snapshots: Scenario {
        setup: Some("- ct_snapshot: {snapshot: old}"),
        tasks: "- ct_snapshot: {snapshot: new}\n- ct_snapshot: {snapshot: old, state: absent}",
        ..RUNNING
    };
    a_rollback: Scenario {
        setup: Some("- ct_snapshot: {snapshot: good}\n- ct_config: {onboot: true}"),
        // A rerun may skip the rollback. The last task then removes the note that the killed one left in the marker.
        tasks: concat!(
            once!("vzrollback", "", "ct_snapshot: {snapshot: good, state: rollback}"),
            "\n- ct_snapshot: {snapshot: good}"
        ),
        ..RUNNING
    };
    a_migration: Scenario { tasks: "- ct_migrate: {target: pve2, restart: true}", ..RUNNING };
    a_conversion: Scenario { tasks: "- ct_to_template:", ..STOPPED };
    a_restore: Scenario {
        setup: Some("- ct_backup: {storage: local}"),
        tasks: "
            - {ct_backup: {storage: local, max_age: 3600}, register: saved}
            - ct_restore: {archive: '{{ saved.archive }}', vmid: 160, name: copy}",
        ..STOPPED
    };
    a_restore_over_a_container: Scenario {
        setup: Some("- ct_backup: {storage: local}\n- ct_config: {onboot: true}"),
        tasks: once!(
            "vzrestore",
            "- {pve_api: {path: /nodes/pve1/storage/local/content, params: {content: backup}}, register: saved}\n",
            "ct_restore: {archive: '{{ saved.data[0].volid }}', replace: true}"
        ),
        ..STOPPED
    };
    a_backup: Scenario { tasks: "- ct_backup: {storage: local, max_age: 3600}", ..RUNNING };
}
