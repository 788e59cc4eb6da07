//! A range gives each host the same address in a plan as in the run, whichever host is quickest.

use super::compare::tasks;
use super::situations::{check, play};
use super::trial::{Bench, Reach, Setting, Trial};

const RANGE: &str = "ipconfig0: {ip: 192.0.2.100-192.0.2.199/24}";

fn bench(cluster: &str, hosts: &str) -> Bench {
    Bench::new(&Setting {
        reach: Reach::Embedded,
        cluster: cluster.to_owned(),
        inventory: format!("db: {{hosts: {{{hosts}}}}}"),
    })
}

/// The last number of each address that a `vm_info` has shown, by the hosts' names.
fn host_numbers(trial: &Trial) -> Vec<u8> {
    let number = |task: &serde_json::Value| {
        let address = task["result"]["config"]["ipconfig0"].as_str()?;
        address
            .strip_suffix("/24")?
            .rsplit('.')
            .next()?
            .parse()
            .ok()
    };
    tasks(&trial.run).values().filter_map(number).collect()
}

#[test]
fn addresses_go_to_the_hosts_in_their_order_under_either_strategy() {
    // The first hosts' clones take longest, as they are copied and then migrated. There are more hosts than forks.
    let slow = "{pve_node: pve3, store: local-lvm}";
    let hosts = format!("a: {slow}, b: {slow}, c: {{}}, d: {{}}, e: {{}}, f: {{}}, g: {{}}");
    let clone = "vm_clone: {template: debian-12, storage: '{{ store | default(omit) }}'";
    let (at_once, later) = (
        format!("{clone}, {RANGE}}}"),
        [format!("{clone}}}"), format!("vm_config: {{{RANGE}}}")],
    );
    for strategy in ["linear", "graph"] {
        for steps in [vec![at_once.as_str()], vec![&later[0], &later[1]]] {
            let playbook = play(&[steps.as_slice(), &["vm_info:"]].concat())
                .replace("  tasks:", &format!("  strategy: {strategy}\n  tasks:"));
            let statuses = [vec!["changed"; 7 * steps.len()], vec!["ok"; 7]].concat();
            let trial = check(&bench("{}", &hosts), &playbook, &statuses.join(" "));
            assert_eq!(host_numbers(&trial), Vec::from_iter(100..107), "{playbook}");
        }
    }
}

#[test]
fn an_address_is_free_for_the_task_after_the_one_that_frees_it() {
    let cluster = "guests: [{vmid: 120, name: a, config: {net0: 'virtio,bridge=vmbr0', ipconfig0: ip=192.0.2.100/24}}]";
    let hosts = "a: {pve_vmid: 120, ip: 192.0.2.50/24}, b: {pve_vmid: 121}";
    let playbook = play(&[
        "{vm_clone: {template: debian-12}, when: inventory_hostname == 'b'}",
        "vm_config: {ipconfig0: {ip: \"{{ ip | default('192.0.2.100-192.0.2.199/24') }}\"}}",
        "vm_info:",
        "{vm_destroy: {}, when: inventory_hostname == 'b'}",
        &format!("{{vm_clone: {{template: debian-12, {RANGE}}}, when: inventory_hostname == 'b'}}"),
        "vm_info:",
    ]);
    let statuses = "skipped changed changed changed ok ok skipped changed skipped changed ok ok";
    let trial = check(&bench(cluster, hosts), &playbook, statuses);
    assert_eq!(host_numbers(&trial), [50, 101, 50, 100]);
}

#[test]
fn an_address_from_a_range_is_undetermined_after_a_raw_write_to_any_guest() {
    let cluster = "guests: [{vmid: 130, name: other}]";
    let playbook = play(&[
        "pve_api: {method: PUT, path: /nodes/pve1/qemu/130/config, params: {cores: 2}}",
        &format!("vm_clone: {{template: debian-12, {RANGE}}}"),
    ]);
    let bench = bench(cluster, "a: {pve_vmid: 120}");
    check(&bench, &playbook, "undetermined undetermined");
}
