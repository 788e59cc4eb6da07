//! For each PVE module, a function that draws the arguments of one task.
//!
//! A new module needs one line in the `GENERATORS` of its family. If later tasks can use what it makes, give that a
//! `Kind`, with its names and the plain task that makes one.

mod access;
mod cluster;
mod community;
mod containers;
mod guests;
mod network;
mod settings;
pub mod storage;
mod vms;

use pvbook_converge::Spec;
use pvbook_sim::Version;
use serde_json::json;

use super::draft::{Call, Draft, Guest, Kind, Style};

/// Modules whose tasks often meet. Half of a playbook is drawn from one family.
const FAMILIES: &[&[Generator]] = &[
    vms::GENERATORS,
    containers::GENERATORS,
    storage::GENERATORS,
    cluster::GENERATORS,
    access::GENERATORS,
    network::GENERATORS,
    settings::GENERATORS,
    community::GENERATORS,
];

pub struct Generator {
    pub module: &'static str,
    pub generate: fn(&Draft) -> Call,
    /// The first and the last release on which the module can succeed.
    versions: (&'static str, &'static str),
}

impl Generator {
    const fn new(module: &'static str, generate: fn(&Draft) -> Call) -> Self {
        Self {
            module,
            generate,
            versions: ("7.4", "9.2"),
        }
    }

    const fn since(mut self, version: &'static str) -> Self {
        self.versions.0 = version;
        self
    }

    const fn through(mut self, version: &'static str) -> Self {
        self.versions.1 = version;
        self
    }

    pub fn suits(&self, version: Version) -> bool {
        let (first, last) = self.versions;
        (first.parse().unwrap()..=last.parse().unwrap()).contains(&version)
    }

    pub fn spec(&self) -> &'static Spec {
        pvbook_modules::find(self.module)
            .unwrap_or_else(|| panic!("there is no module {}", self.module))
    }
}

pub fn all() -> Vec<&'static Generator> {
    FAMILIES.iter().copied().flatten().collect()
}

pub fn find(module: &str) -> Option<&'static Generator> {
    all()
        .into_iter()
        .find(|generator| generator.module == module)
}

pub fn family_of(member: &Generator) -> Vec<&'static Generator> {
    let has_member =
        |family: &&&[Generator]| family.iter().any(|other| other.module == member.module);
    FAMILIES.iter().find(has_member).unwrap().iter().collect()
}

/// The few names that things of a kind have, so that tasks meet.
pub fn names(kind: Kind, style: Style) -> &'static [&'static str] {
    match kind {
        Kind::Vm if style == Style::Groups => &["vm1", "vm1", "vm1", "app"],
        Kind::Container if style == Style::Groups => &["ct1", "ct1", "ct1", "box"],
        Kind::Vm => &["vm1", "vm2", "vm3", "app"],
        Kind::Container => &["ct1", "ct2", "box"],
        Kind::Template => &["gold", "silver"],
        Kind::Storage => &["nas", "scratch"],
        Kind::Iso => &["local:iso/a.iso", "cephfs:iso/a.iso"],
        Kind::Image => &["local:import/a.qcow2", "cephfs:import/a.qcow2"],
        Kind::Archive => &["local:vztmpl/a.tar.zst", "cephfs:vztmpl/a.tar.zst"],
        Kind::Snippet => &["local:snippets/a.yml", "cephfs:snippets/a.yml"],
        Kind::Pool => &["web", "db"],
        Kind::BackupJob => &["nightly", "weekly"],
        Kind::User => &["ada@pve", "bob@pve"],
        Kind::Group => &["ops", "dev"],
        Kind::Role => &["Operator", "Viewer"],
        Kind::Token => &["ada@pve!ci", "bob@pve!ci"],
        Kind::Zone => &["office", "lab"],
        Kind::Vnet => &["front", "back"],
        Kind::HaGroup | Kind::HaRule => &["near", "far"],
        Kind::SecurityGroup => &["http", "admin"],
        Kind::IpSet => &["staff", "guests"],
        Kind::Alias => &["gateway", "printer"],
        Kind::Running | Kind::UnderHa | Kind::Part => panic!("{kind:?} is named after its owner"),
    }
}

/// Adds a task that makes this, for another task that needs it.
pub fn make(draft: &Draft, kind: Kind, name: &'static str) {
    let guest = Guest { kind, name };
    match kind {
        Kind::Vm => draft.add("vm_clone", vms::plain_clone(draft, guest)),
        Kind::Container => draft.add("ct_create", containers::plain_create(draft, guest)),
        Kind::Template => draft.add("vm_template", storage::template(draft, name)),
        Kind::Storage => draft.add("pve_storage", storage::definition(draft, name)),
        Kind::Iso | Kind::Image | Kind::Archive => {
            draft.add("storage_file", storage::file(draft, name))
        }
        Kind::Snippet => draft.add("snippet_upload", storage::snippet(draft, name)),
        Kind::Pool => draft.add("pve_pool", json!({"name": name})),
        Kind::User => draft.add("pve_user", access::user(draft, name)),
        Kind::Group => draft.add("pve_group", json!({"name": name})),
        Kind::Role => draft.add("pve_role", access::role(draft, name)),
        Kind::Token => draft.add("pve_token", access::token(draft, name)),
        Kind::Zone => draft.add("sdn_zone", network::zone(draft, name)),
        Kind::Vnet => draft.add("sdn_vnet", network::vnet(draft, name)),
        Kind::HaGroup => draft.add("ha_group", cluster::group(draft, name)),
        Kind::SecurityGroup => draft.add("firewall_group", json!({"name": name})),
        Kind::IpSet => draft.add("firewall_ipset", network::ipset(draft, name)),
        Kind::Alias => draft.add("firewall_alias", network::own_alias(draft, name)),
        Kind::BackupJob | Kind::HaRule | Kind::Running | Kind::UnderHa | Kind::Part => {
            panic!("no task needs a {kind:?}")
        }
    }
}

/// The arguments that remove a named object.
fn absent(name: &str) -> Call {
    json!({"name": name, "state": "absent"}).into()
}

/// As `absent`, for a module that takes `force`.
fn absent_perhaps_by_force(draft: &Draft, name: &str) -> Call {
    json!({"name": name, "state": "absent", "force": draft.maybe(35, &[true])}).into()
}

fn comment(draft: &Draft) -> Option<&'static str> {
    draft.maybe(50, &["one", "two"])
}
