//! A cluster's VMs as an inventory, and a playbook that keeps them as they are.

use std::collections::{BTreeSet, HashMap};

use super::survey::{Cluster, Vm, is_numbered};
use super::{Files, scalar};

/// The settings that people manage. Left out are secrets, volumes, and what PVE makes up itself.
const KEYS: &[&str] = &[
    "agent",
    "balloon",
    "bios",
    "boot",
    "cicustom",
    "citype",
    "ciupgrade",
    "ciuser",
    "cores",
    "cpu",
    "cpulimit",
    "machine",
    "memory",
    "nameserver",
    "numa",
    "onboot",
    "ostype",
    "protection",
    "scsihw",
    "searchdomain",
    "sockets",
    "sshkeys",
    "startup",
    "tags",
];
/// Names that mean something else in an inventory.
const RESERVED: &[&str] = &["all", "ungrouped", "localhost", "127.0.0.1", "existing", "fleet"];

const INVENTORY: &str = "\
# The cluster's VMs as they were when this project was made. Change a value, and
# `pvbook plan playbooks/existing.yml` shows the effect. A setting that is not named is left alone.
existing:
  hosts:
";

const PLAYBOOK: &str = "\
# Holds the VMs of inventory/existing.yml to the settings written there. It never creates, starts or stops one.
- name: Keep existing VMs as described
  hosts: existing
  strategy: graph
  gather_facts: false
  tasks:
    - name: Size the disks
      disk_resize:
        name: \"{{ vm_name | default(inventory_hostname) }}\"
        disk: \"{{ item.key }}\"
        size: \"{{ item.value }}\"
      loop: \"{{ vm_disks | default({}) | dict2items }}\"
      loop_control:
        label: \"{{ item.key }}\"

    - name: Apply the settings
      vm_config:
        name: \"{{ vm_name | default(inventory_hostname) }}\"
";

pub fn files(cluster: &Cluster) -> Files {
    let vms: Vec<&Vm> = cluster.vms.iter().filter(|vm| !vm.is_template).collect();
    let mut uses: HashMap<&str, usize> = HashMap::new();
    for name in vms
        .iter()
        .map(|vm| &vm.name)
        .chain(&cluster.nodes)
        .map(String::as_str)
        .chain(RESERVED.iter().copied())
    {
        *uses.entry(name).or_default() += 1;
    }
    let inventory: String = vms.iter().map(|vm| host(vm, uses.get(&*vm.name) == Some(&1))).collect();
    let keys: BTreeSet<&String> = vms.iter().flat_map(|vm| settings(vm).map(|(key, _)| key)).collect();
    let arguments: String =
        keys.iter().map(|key| format!("        {key}: \"{{{{ vm.{key} | default(omit) }}}}\"\n")).collect();
    vec![
        ("inventory/existing.yml", format!("{INVENTORY}{inventory}")),
        ("playbooks/existing.yml", format!("{PLAYBOOK}{arguments}")),
    ]
}

fn settings(vm: &Vm) -> impl Iterator<Item = (&String, &String)> {
    let managed = |key: &str| KEYS.contains(&key) || is_numbered(key, &["net", "ipconfig"]);
    vm.config.iter().filter(move |(key, value)| managed(key) && !value.trim().is_empty())
}

fn host(vm: &Vm, name_is_free: bool) -> String {
    // No VM can have an underscore in its name, so the stand-in is free too.
    let host = if name_is_free { vm.name.clone() } else { format!("{}_{}", vm.name, vm.vmid) };
    let mut lines = vec![format!("{}:", scalar(&host)), format!("  pve_vmid: {}", vm.vmid)];
    lines.push(format!("  pve_node: {}", scalar(&vm.node)));
    lines.extend((!name_is_free).then(|| format!("  vm_name: {}", scalar(&vm.name))));
    lines.extend(vm.disks().next().map(|_| "  vm_disks:".to_owned()));
    lines.extend(vm.disks().map(|disk| format!("    {}: {}", disk.key, scalar(&with_unit(&disk.size)))));
    lines.extend(settings(vm).next().map(|_| "  vm:".to_owned()));
    lines.extend(settings(vm).map(|(key, text)| format!("    {key}: {}", value(key, text))));
    lines.iter().map(|line| format!("    {line}\n")).collect()
}

/// PVE writes a size in bytes without a unit, which `disk_resize` would refuse.
fn with_unit(size: &str) -> String {
    size.parse::<f64>().map_or_else(|_| size.to_owned(), |bytes| format!("{}K", bytes / 1024.0))
}

fn value(key: &str, text: &str) -> String {
    let list = |items: Vec<String>| {
        format!("[{}]", items.iter().map(|item| scalar(item)).collect::<Vec<_>>().join(", "))
    };
    match key {
        "tags" => list(pvbook_pve::tags::split(text).map(String::from).collect()),
        "sshkeys" => list(pvbook_pve::sshkeys::decode(text)),
        _ if text.parse::<u64>().is_ok_and(|number| number.to_string() == text) => text.to_owned(),
        _ => scalar(text),
    }
}
