//! A cluster's guests as an inventory, and a playbook that keeps them as they are.

use std::collections::{BTreeSet, HashMap};

use pvbook_converge::GuestKind;

use super::survey::{Cluster, Guest, is_numbered};
use super::{Files, fill_blanks, scalar};

/// How one kind of guest is written out.
struct Family {
    kind: GuestKind,
    group: &'static str,
    plural: &'static str,
    resize: &'static str,
    /// The settings that people manage. Left out are secrets, volumes, and what PVE makes up itself.
    keys: &'static str,
}

const FAMILIES: [Family; 2] = [
    Family {
        kind: GuestKind::Vm,
        group: "existing",
        plural: "VMs",
        resize: "disk_resize",
        keys: "agent balloon bios boot cicustom citype ciupgrade ciuser cores cpu cpulimit machine memory \
               nameserver numa onboot ostype protection scsihw searchdomain sockets sshkeys startup tags",
    },
    Family {
        kind: GuestKind::Container,
        group: "existing_containers",
        plural: "containers",
        resize: "ct_resize",
        keys: "cores cpulimit features memory nameserver onboot protection searchdomain startup swap tags \
               timezone",
    },
];
/// Names that mean something else in an inventory.
const RESERVED: &[&str] = &[
    "all",
    "ungrouped",
    "localhost",
    "127.0.0.1",
    "existing",
    "fleet",
];

const INVENTORY: &str = "\
# The cluster's guests as they were when this project was made. Change a value, and
# `pvbook plan playbooks/existing.yml` shows the effect. A setting that is not named is left alone.
";

const PLAYBOOK: &str = "\
# Holds the guests of inventory/existing.yml to the settings written there. It never creates, starts or stops one.";

/// None if there are only templates.
pub fn files(cluster: &Cluster) -> Files {
    let guests = || cluster.guests.iter().filter(|guest| !guest.is_template);
    let mut uses: HashMap<&str, usize> = HashMap::new();
    let names = guests()
        .map(|guest| &guest.name)
        .chain(&cluster.nodes)
        .map(String::as_str);
    for name in names.chain(RESERVED.iter().copied()) {
        *uses.entry(name).or_default() += 1;
    }
    let mut groups = String::new();
    let mut plays = String::new();
    for family in &FAMILIES {
        let members: Vec<&Guest> = guests().filter(|guest| guest.kind == family.kind).collect();
        if !members.is_empty() {
            groups += &format!("{}:\n  hosts:\n", family.group);
            groups.extend(
                members
                    .iter()
                    .map(|guest| family.host(guest, uses.get(&*guest.name) == Some(&1))),
            );
            plays += &family.play(&members);
        }
    }
    if groups.is_empty() {
        return Files::new();
    }
    vec![
        ("inventory/existing.yml", format!("{INVENTORY}{groups}")),
        ("playbooks/existing.yml", format!("{PLAYBOOK}{plays}")),
    ]
}

impl Family {
    fn settings<'a>(&self, guest: &'a Guest) -> Vec<(&'a String, &'a String)> {
        let managed = |key: &str| {
            self.keys.split_whitespace().any(|known| known == key)
                || is_numbered(key, &["net", "ipconfig"])
        };
        guest
            .config
            .iter()
            .filter(|(key, value)| managed(key) && !value.trim().is_empty())
            .collect()
    }

    fn host(&self, guest: &Guest, name_is_free: bool) -> String {
        let prefix = self.kind.prefix();
        let settings = self.settings(guest);
        // No guest can have an underscore in its name, so the stand-in is free too.
        let host = if name_is_free {
            guest.name.clone()
        } else {
            format!("{}_{}", guest.name, guest.vmid)
        };
        let mut lines = vec![
            format!("{}:", scalar(&host)),
            format!("  pve_vmid: {}", guest.vmid),
        ];
        lines.push(format!("  pve_node: {}", scalar(&guest.node)));
        if !name_is_free {
            lines.push(format!("  {prefix}_name: {}", scalar(&guest.name)));
        }
        if guest.disks().next().is_some() {
            lines.push(format!("  {prefix}_disks:"));
        }
        lines.extend(
            guest
                .disks()
                .map(|disk| format!("    {}: {}", disk.key, scalar(&with_unit(&disk.size)))),
        );
        if !settings.is_empty() {
            lines.push(format!("  {prefix}:"));
        }
        lines.extend(
            settings
                .iter()
                .map(|(key, text)| format!("    {key}: {}", value(key, text))),
        );
        lines.iter().map(|line| format!("    {line}\n")).collect()
    }

    fn play(&self, members: &[&Guest]) -> String {
        let keys: BTreeSet<_> = members
            .iter()
            .flat_map(|guest| self.settings(guest))
            .map(|(key, _)| key)
            .collect();
        let arguments = keys
            .iter()
            .map(|key| format!("        {key}: \"{{{{ @PREFIX@.{key} | default(omit) }}}}\"\n"));
        let play = format!(
            "\n{}{}",
            include_str!("starter/existing.yml"),
            arguments.collect::<String>()
        );
        let blanks = [
            ("@GROUP@", self.group),
            ("@PLURAL@", self.plural),
            ("@PREFIX@", self.kind.prefix()),
            ("@RESIZE@", self.resize),
        ];
        fill_blanks(play, &blanks)
    }
}

/// PVE writes a size in bytes without a unit, which `disk_resize` would refuse.
fn with_unit(size: &str) -> String {
    size.parse::<f64>()
        .map_or_else(|_| size.to_owned(), |bytes| format!("{}K", bytes / 1024.0))
}

fn value(key: &str, text: &str) -> String {
    let list = |items: Vec<String>| {
        format!(
            "[{}]",
            items
                .iter()
                .map(|item| scalar(item))
                .collect::<Vec<_>>()
                .join(", ")
        )
    };
    match key {
        "tags" => list(pvbook_pve::tags::split(text).map(String::from).collect()),
        "sshkeys" => list(pvbook_pve::sshkeys::decode(text)),
        _ if text
            .parse::<u64>()
            .is_ok_and(|number| number.to_string() == text) =>
        {
            text.to_owned()
        }
        _ => scalar(text),
    }
}
