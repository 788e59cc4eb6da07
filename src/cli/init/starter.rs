//! The starter project: the files in `starter/`, with a cluster's names filled in.

use pvbook_converge::GuestKind;
use pvbook_pve::DiskSize;

use super::survey::{Cluster, Guest};
use super::{Files, fill_blanks, scalar};
use crate::report;

const DISK_SIZE: &str = "20G";
const HOSTS: usize = 3;
const FIRST_VMID: u64 = 201;

/// Of each list, the first is used and the rest are mentioned.
pub struct Choices {
    templates: Vec<String>,
    storages: Vec<String>,
    nodes: Vec<String>,
    disk: String,
    disk_size: String,
    /// Name and VMID.
    hosts: Vec<(String, u64)>,
}

impl Choices {
    /// For the cluster that `--sim` starts with.
    pub fn simulated() -> Self {
        let list = |names: &str| names.split(' ').map(String::from).collect();
        Self {
            templates: list("debian-12"),
            storages: list("ceph local-lvm"),
            nodes: list("pve1 pve2 pve3"),
            disk: "scsi0".into(),
            disk_size: DISK_SIZE.into(),
            hosts: free_hosts(&Cluster::default()),
        }
    }

    pub fn fitting(cluster: &Cluster) -> Self {
        let mut templates: Vec<&Guest> = cluster
            .guests
            .iter()
            .filter(|guest| guest.is_template && guest.kind == GuestKind::Vm)
            .collect();
        templates.sort_by_key(|vm| !vm.config.values().any(|value| value.contains("cloudinit")));
        let template = templates.first().copied();
        let nodes = placements(cluster, template);
        let holding = |content: &str| {
            let mut fit: Vec<_> = cluster.storages.iter().collect();
            fit.retain(|(_, storage)| storage.content.split(',').any(|kind| kind == content));
            fit.retain(|(_, storage)| nodes.iter().all(|node| storage.nodes.contains(node)));
            // A shared one lets the VM migrate.
            fit.sort_by_key(|(_, storage)| !storage.shared);
            fit.into_iter()
                .map(|(name, _)| name.clone())
                .collect::<Vec<_>>()
        };
        if template.is_none() {
            report::warn(
                "no template is visible; make one, and set `vm_template` in inventory/fleet.yml",
            );
        }
        if holding("snippets").is_empty() && holding("iso").is_empty() {
            report::warn(
                "no storage takes snippets or ISOs, so cloud-init data cannot reach the VMs; \
                 `pvbook doctor` says how to enable snippets",
            );
        }
        let boot = template.and_then(|vm| {
            let order = vm.config.get("boot").map_or("", String::as_str);
            vm.disks()
                .min_by_key(|disk| order.find(disk.key).unwrap_or(usize::MAX))
        });
        let size = |text: &str| text.parse::<DiskSize>().ok();
        let larger = boot
            .as_ref()
            .map(|disk| &*disk.size)
            .filter(|own| size(own) > size(DISK_SIZE));
        let unique = |vm: &Guest| {
            templates
                .iter()
                .filter(|other| other.name == vm.name)
                .count()
                == 1
        };
        Self {
            templates: templates
                .iter()
                .map(|vm| {
                    if unique(vm) {
                        vm.name.clone()
                    } else {
                        vm.vmid.to_string()
                    }
                })
                .collect(),
            storages: holding("images"),
            disk: boot.as_ref().map_or("scsi0", |disk| disk.key).into(),
            disk_size: larger.unwrap_or(DISK_SIZE).into(),
            hosts: free_hosts(cluster),
            nodes,
        }
    }

    pub fn files(&self, fleet: &str) -> Files {
        let first =
            |names: &[String], otherwise| scalar(names.first().map_or(otherwise, String::as_str));
        let all = |names: &[String]| match names {
            [] => "none found".to_owned(),
            _ => names
                .iter()
                .map(|name| scalar(name))
                .collect::<Vec<_>>()
                .join(", "),
        };
        let hosts = self.hosts.iter().zip(self.nodes.iter().cycle());
        let hosts = hosts.map(|((name, vmid), node)| {
            format!(
                "    {name}: {{ pve_vmid: {vmid}, pve_node: {} }}",
                scalar(node)
            )
        });
        let blanks = [
            ("@TEMPLATES@", all(&self.templates)),
            ("@TEMPLATE@", first(&self.templates, "your-template")),
            ("@STORAGES@", all(&self.storages)),
            ("@STORAGE@", first(&self.storages, "your-storage")),
            ("@NODES@", all(&self.nodes)),
            ("@FLEET@", scalar(fleet)),
            ("@DISK_SIZE@", scalar(&self.disk_size)),
            ("@SSH_KEYS@", ssh_keys()),
            ("@HOSTS@", hosts.collect::<Vec<_>>().join("\n")),
        ];
        let inventory = include_str!("starter/inventory.yml").to_owned();
        let playbook = include_str!("starter/fleet.yml").replace("@DISK@", &self.disk);
        vec![
            ("ansible.cfg", include_str!("starter/settings.cfg").into()),
            ("inventory/fleet.yml", fill_blanks(inventory, &blanks)),
            ("playbooks/fleet.yml", playbook),
            (
                "playbooks/files/vendor.yml",
                include_str!("starter/vendor.yml").into(),
            ),
        ]
    }
}

/// The keys that `ssh` offers without being told to, the most usual first.
const DEFAULT_KEYS: [&str; 5] = [
    "id_ed25519",
    "id_ecdsa",
    "id_rsa",
    "id_ed25519_sk",
    "id_ecdsa_sk",
];

/// The names of the key pairs in `~/.ssh` whose public half is there.
fn own_keys() -> Vec<String> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(crate::paths::expand("~/.ssh"))
        .into_iter()
        .flatten()
        .flatten()
    {
        let file = entry.file_name();
        let Some(name) = file.to_str().and_then(|file| file.strip_suffix(".pub")) else {
            continue;
        };
        // The name goes into a template as it is.
        let is_plain = name
            .chars()
            .all(|c| c.is_alphanumeric() || "._-@+".contains(c));
        if is_plain && !name.ends_with("-cert") && entry.path().is_file() {
            names.push(name.to_owned());
        }
    }
    names.sort();
    names
}

/// The lines that let the user's own key log in. Without one that is plainly theirs, a comment and a warning.
fn ssh_keys() -> String {
    let line =
        |name: &str| format!("vm_ssh_keys: \"{{{{ lookup('file', '~/.ssh/{name}.pub') }}}}\"");
    let own = own_keys();
    if let Some(name) = DEFAULT_KEYS
        .iter()
        .find(|name| own.iter().any(|own| own == *name))
    {
        return line(name);
    }
    if let [name] = own.as_slice() {
        return format!(
            "{}\n    ansible_ssh_private_key_file: ~/.ssh/{name}",
            line(name)
        );
    }
    let why = if own.is_empty() {
        "~/.ssh has no public key".to_owned()
    } else {
        format!("~/.ssh has several public keys ({})", own.join(", "))
    };
    report::warn(&format!(
        "{why}, so the VMs get no login until you set `vm_ssh_keys` in inventory/fleet.yml"
    ));
    format!("# {}", line(DEFAULT_KEYS[0]))
}

/// The nodes that a linked clone of the template can be on.
fn placements(cluster: &Cluster, template: Option<&Guest>) -> Vec<String> {
    let reaches = |node: &String, vm: &Guest| {
        let shared = |name: &str| {
            cluster
                .storages
                .get(name)
                .is_some_and(|s| s.shared && s.nodes.contains(node))
        };
        *node == vm.node || vm.disks().all(|disk| shared(&disk.storage))
    };
    cluster
        .nodes
        .iter()
        .filter(|node| template.is_none_or(|vm| reaches(node, vm)))
        .cloned()
        .collect()
}

fn free_hosts(cluster: &Cluster) -> Vec<(String, u64)> {
    let names = (1..).map(|number| format!("web{number}"));
    let names = names.filter(|name| !cluster.names.contains(name) && !cluster.nodes.contains(name));
    names
        .zip((FIRST_VMID..).filter(|vmid| !cluster.vmids.contains(vmid)))
        .take(HOSTS)
        .collect()
}
