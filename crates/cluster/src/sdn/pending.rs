//! How the staged SDN configuration differs from the applied one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use pvbook_pve::{Version, segment};

use super::subnets_path;
use crate::catalog::entries;
use crate::objects::{ObjectChange, ObjectEffect, field, wire};
use crate::{Effect, Json, Map, NotModelled, Pve, Resource, Result, Scope};

const FABRICS_SINCE: Version = Version::new(9, 0);
const FABRICS: &str = "/cluster/sdn/fabrics";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PendingState {
    New,
    Changed,
    Deleted,
}

impl fmt::Display for PendingState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::New => "new",
            Self::Changed => "changed",
            Self::Deleted => "deleted",
        })
    }
}

/// One object with a change that is not applied.
#[derive(Debug, Clone)]
pub struct PendingChange {
    /// Such as "SDN vnet web".
    pub name: String,
    /// The object's API path.
    pub path: String,
    pub state: PendingState,
    /// The fields whose staged value differs from the applied one.
    pub fields: Vec<String>,
}

/// The kinds of object whose changes wait for an apply.
#[derive(Debug, Clone)]
enum Kind {
    Zone,
    Controller,
    Vnet,
    Subnet { vnet: String },
    Fabric,
    FabricNode { fabric: String },
}

impl Kind {
    /// `None` for the lists that take effect at once, such as IPAMs and a vnet's firewall rules.
    fn listed_at(path: &str) -> Option<Self> {
        let below_sdn = path.strip_prefix("/cluster/sdn/")?;
        let segments: Vec<&str> = below_sdn.split('/').collect();
        Some(match segments[..] {
            ["zones"] => Self::Zone,
            ["controllers"] => Self::Controller,
            ["vnets"] => Self::Vnet,
            ["vnets", vnet, "subnets"] => Self::Subnet { vnet: vnet.into() },
            ["fabrics", "fabric"] => Self::Fabric,
            ["fabrics", "node", fabric] => Self::FabricNode {
                fabric: fabric.into(),
            },
            _ => return None,
        })
    }

    fn list(&self) -> String {
        match self {
            Self::Zone | Self::Controller | Self::Vnet => format!("/cluster/sdn/{}s", self.key()),
            Self::Subnet { vnet } => subnets_path(vnet),
            Self::Fabric => format!("{FABRICS}/fabric"),
            Self::FabricNode { fabric } => format!("{FABRICS}/node/{}", segment(fabric)),
        }
    }

    fn path(&self, id: &str) -> String {
        format!("{}/{}", self.list(), segment(id))
    }

    fn key(&self) -> &'static str {
        match self {
            Self::Zone => "zone",
            Self::Controller => "controller",
            Self::Vnet => "vnet",
            Self::Subnet { .. } => "subnet",
            Self::Fabric => "id",
            Self::FabricNode { .. } => "node_id",
        }
    }

    fn name(&self, id: &str) -> String {
        match self {
            Self::Fabric => format!("SDN fabric {id}"),
            Self::FabricNode { fabric } => format!("SDN fabric {fabric}, node {id}"),
            _ => format!("SDN {} {id}", self.key()),
        }
    }

    /// Whether a field of a row is one of the object's settings. PVE works the others out from its kind and its id.
    fn stores(&self, key: &str) -> bool {
        let derived: &[&str] = match self {
            Self::Vnet => &["type"],
            Self::Subnet { .. } => &["type", "vnet", "zone", "id", "cidr", "network", "mask"],
            Self::FabricNode { .. } => &["fabric_id"],
            _ => &[],
        };
        key != self.key()
            && !matches!(key, "digest" | "state" | "pending")
            && !derived.contains(&key)
    }
}

/// An object's fields, each as its sorted comma-separated parts, because their order means nothing.
type Fields = BTreeMap<String, Vec<String>>;

/// One object in both configurations. It is `None` in one that lacks it.
struct Versions {
    kind: Kind,
    id: String,
    applied: Option<Fields>,
    staged: Option<Fields>,
    /// PVE compares a DHCP range as text, so it can call an object changed whose fields are all the same.
    is_marked_changed: bool,
}

impl Versions {
    fn absent(kind: Kind, id: &str) -> Self {
        Self {
            kind,
            id: id.to_owned(),
            applied: None,
            staged: None,
            is_marked_changed: false,
        }
    }

    /// With `pending=1` a row has the applied values, and below `pending` those that differ. A field that is to be
    /// unset has the value `deleted` there (pve-network, `pending_config` in Network/SDN.pm).
    fn read(kind: Kind, row: &Json) -> Self {
        let id = applied_or_pending(row, kind.key());
        let mut versions = Self::absent(kind, &id);
        let state = field(row, "state");
        if let Json::Object(applied) = row {
            versions.stage(applied);
        }
        if state != "new" {
            versions.applied = versions.staged.clone();
        }
        if let Some(Json::Object(pending)) = row.get("pending") {
            let mut pending = pending.clone();
            for value in pending.values_mut() {
                if value == "deleted" && state == "changed" {
                    *value = Json::Null;
                }
            }
            versions.stage(&pending);
        }
        if state == "deleted" {
            versions.staged = None;
        }
        versions.is_marked_changed = state == "changed";
        versions
    }

    /// Sets these fields of the staged object, and unsets those that are empty.
    fn stage(&mut self, fields: &Map) {
        let staged = self.staged.get_or_insert_default();
        for (key, value) in fields {
            let text = wire(value);
            if text.is_empty() {
                staged.remove(key);
            } else if self.kind.stores(key) {
                let mut parts: Vec<String> = text.split(',').map(str::to_owned).collect();
                parts.sort();
                staged.insert(key.clone(), parts);
            }
        }
    }

    fn change(&self) -> Option<PendingChange> {
        let mut fields = BTreeSet::new();
        let state = match (&self.applied, &self.staged) {
            (None, None) => return None,
            (None, Some(_)) => PendingState::New,
            (Some(_), None) => PendingState::Deleted,
            (Some(applied), Some(staged)) => {
                for key in applied.keys().chain(staged.keys()) {
                    if applied.get(key) != staged.get(key) {
                        fields.insert(key.clone());
                    }
                }
                if fields.is_empty() && !self.is_marked_changed {
                    return None;
                }
                PendingState::Changed
            }
        };
        Some(PendingChange {
            name: self.kind.name(&self.id),
            path: self.kind.path(&self.id),
            state,
            fields: Vec::from_iter(fields),
        })
    }
}

/// A new fabric, or a new node of one, has even its id only among its pending values.
fn applied_or_pending(row: &Json, key: &str) -> String {
    wire(row.get(key).unwrap_or(&row["pending"][key]))
}

/// Every SDN object that is applied or staged, by its API path.
#[derive(Default)]
struct Configuration {
    objects: BTreeMap<String, Versions>,
    /// PVE does not list the subnets of a vnet that is staged for deletion.
    unread_vnets: BTreeSet<String>,
}

impl Configuration {
    fn add(&mut self, versions: Versions) {
        let path = versions.kind.path(&versions.id);
        self.objects.insert(path, versions);
    }

    fn stage(&mut self, effect: &ObjectEffect) -> Result<(), NotModelled> {
        let Some(kind) = Kind::listed_at(&effect.object.list) else {
            return Ok(());
        };
        let id = &effect.object.path_id;
        let revives_unread_subnets = matches!(kind, Kind::Vnet) && self.unread_vnets.contains(id);
        // `pve_resource` may know a new subnet by its network alone, and PVE's id has the zone in it too.
        if revives_unread_subnets || id.contains('/') {
            return Err(NotModelled);
        }
        let versions = self
            .objects
            .entry(kind.path(id))
            .or_insert_with(|| Versions::absent(kind, id));
        versions.is_marked_changed = false;
        match &effect.change {
            ObjectChange::Update(_) if versions.staged.is_none() => return Err(NotModelled),
            ObjectChange::Create(fields) | ObjectChange::Update(fields) => versions.stage(fields),
            ObjectChange::Remove => versions.staged = None,
        }
        Ok(())
    }

    fn commit(&mut self) {
        self.unread_vnets.clear();
        for versions in self.objects.values_mut() {
            versions.applied = versions.staged.clone();
            versions.is_marked_changed = false;
        }
    }

    fn is_listed(&self, versions: &Versions) -> bool {
        let Kind::Subnet { vnet } = &versions.kind else {
            return true;
        };
        let vnet = self.objects.get(&Kind::Vnet.path(vnet));
        vnet.is_some_and(|vnet| vnet.staged.is_some())
    }
}

struct SdnConfiguration;

impl fmt::Display for SdnConfiguration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("what is pending in SDN")
    }
}

impl Resource for SdnConfiguration {
    type Value = Configuration;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::objects("/cluster/sdn")]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Configuration> {
        let with_pending = [("pending", "1")];
        let mut configuration = Configuration::default();
        let mut kinds = vec![Kind::Zone, Kind::Controller, Kind::Vnet];
        while let Some(kind) = kinds.pop() {
            let list = kind.list();
            let reply = pve.query(&list, &with_pending).await?;
            for row in entries(&list, &reply)? {
                let versions = Versions::read(kind.clone(), row);
                if let Kind::Vnet = kind {
                    let vnet = versions.id.clone();
                    if versions.staged.is_some() {
                        kinds.push(Kind::Subnet { vnet });
                    } else {
                        configuration.unread_vnets.insert(vnet);
                    }
                }
                configuration.add(versions);
            }
        }
        if pve.version().await? >= FABRICS_SINCE {
            let all = pve.query(&format!("{FABRICS}/all"), &with_pending).await?;
            for row in entries("fabrics", &all["fabrics"])? {
                configuration.add(Versions::read(Kind::Fabric, row));
            }
            for row in entries("the nodes of fabrics", &all["nodes"])? {
                let fabric = applied_or_pending(row, "fabric_id");
                configuration.add(Versions::read(Kind::FabricNode { fabric }, row));
            }
        }
        Ok(configuration)
    }

    fn apply(&self, configuration: &mut Configuration, effect: &Effect) -> Result<(), NotModelled> {
        match effect {
            Effect::Object(effect) => configuration.stage(effect)?,
            Effect::ApplySdn => configuration.commit(),
            _ => return Err(NotModelled),
        }
        Ok(())
    }
}

impl Pve<'_> {
    /// All that the next apply would put into effect, by name.
    pub async fn pending_sdn_changes(&self) -> Result<Vec<PendingChange>> {
        let configuration = self.read(SdnConfiguration).await?;
        let mut changes = Vec::new();
        for versions in configuration.objects.values() {
            if configuration.is_listed(versions)
                && let Some(change) = versions.change()
            {
                changes.push(change);
            }
        }
        changes.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(changes)
    }
}
