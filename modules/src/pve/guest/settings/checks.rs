//! Checking that a node has the bridges, storages and volumes that settings name, and that PVE will take them.

use pvbook_cluster::volume::{is_stand_in, owner_of};
use pvbook_converge::{AtArgument, Error, Guest, GuestKind, Pve, Result, Storage};
use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, Version, Vmid};

use super::compare::Edit;
use super::{Settings, container, drives, refusals, rights};
use crate::pve::guest::drive::Drive;

/// What a write of the edits draws on.
#[derive(Default)]
pub(super) struct Uses {
    /// The storage of each new volume.
    pub storages: Vec<Storage>,
    /// The ACL paths of the bridges that changed NICs use.
    pub bridges: Vec<String>,
}

/// Lists every problem that the edits have, so that one run shows them all.
pub(super) async fn check_edits(
    pve: &Pve<'_>,
    guest: &Guest,
    settings: &Settings,
    edits: &[Edit],
) -> Result<Uses> {
    let privileged = guest.get("unprivileged") != Some("1");
    let mut uses = Uses::default();
    let mut problems = Vec::new();
    // A clone's settings are checked before it is made, when no storage has its disks yet.
    let is_future_disk = |volid: &str| {
        guest.is_foreseen()
            && owner_of(volid) == Some(guest.vmid)
            && (guest.mentions(volid) || guest.config.values().any(|value| is_stand_in(value)))
    };
    for edit in edits {
        let checks = [
            check_login(pve, guest.kind, privileged, edit),
            refusals::check(pve, guest, edit, edits).await,
            uses.add(pve, &guest.node, guest.kind, edit).await,
            check_import(pve, &guest.node, edit, is_future_disk).await,
            check_version(pve, edit).await,
        ];
        for problem in checks.into_iter().filter_map(Result::err) {
            problems.push(settings.blame(&edit.name, problem));
        }
    }
    Error::all(problems)?;
    Ok(uses)
}

impl Settings {
    /// What is wrong with the bridges and storages that the settings name, for a guest that is not there to compare.
    /// If it is a clone that is yet to be made, imports from the disks of `clone_id` are left for a later check.
    pub async fn problems_on(
        &self,
        pve: &Pve<'_>,
        node: &NodeName,
        clone_id: Option<Vmid>,
    ) -> Vec<Error> {
        let is_future_disk = |volid: &str| clone_id.is_some() && owner_of(volid) == clone_id;
        let mut problems = Vec::new();
        for (name, (key, _)) in &self.values {
            let Some(new) = self.text(name) else { continue };
            let edit = Edit::whole(name, key, None, Some(&new));
            let checks = [
                check_login(pve, self.kind, false, &edit),
                Uses::default().add(pve, node, self.kind, &edit).await,
                check_import(pve, node, &edit, is_future_disk).await,
            ];
            for problem in checks.into_iter().filter_map(Result::err) {
                problems.push(problem.at(name));
            }
        }
        problems
    }
}

impl Uses {
    /// Checks what the edit names on the node, and notes it.
    async fn add(
        &mut self,
        pve: &Pve<'_>,
        node: &NodeName,
        kind: GuestKind,
        edit: &Edit,
    ) -> Result<()> {
        if let Some(drive) = edit.new_drive() {
            return self.add_drive(pve, node, kind, edit, &drive).await;
        }
        match (edit.key.name, edit.new_props()) {
            ("net", Some(nic)) => {
                if let Some(acl) = bridge(pve, node, &nic, edit.changes("bridge")).await? {
                    self.bridges.push(acl);
                }
                Ok(())
            }
            ("cicustom", Some(snippets)) => check_snippet_storages(pve, node, &snippets).await,
            _ => Ok(()),
        }
    }

    async fn add_drive(
        &mut self,
        pve: &Pve<'_>,
        node: &NodeName,
        kind: GuestKind,
        edit: &Edit,
        drive: &Drive,
    ) -> Result<()> {
        let Some(id) = drive.storage() else {
            return Ok(());
        };
        if drives::allocates(drive) {
            let storage = pve.storage(node, id, Some(kind.disk_content())).await;
            self.storages.push(storage.at("storage")?);
        } else if edit.changes("file") {
            if drive.volume().contains(":iso/") {
                pve.storage(node, id, Some("iso")).await?;
            }
            // PVE checks that a VM's volume exists, but gives a container any name (pve-container, `rescan_volume`).
            pve.require_volume(node, drive.volume()).await?;
        }
        Ok(())
    }
}

/// Checks that the node has what a new disk is imported from.
async fn check_import(
    pve: &Pve<'_>,
    node: &NodeName,
    edit: &Edit,
    is_future_disk: impl Fn(&str) -> bool,
) -> Result<()> {
    let Some(drive) = edit.new_drive().filter(drives::allocates) else {
        return Ok(());
    };
    let Some(source) = drive.props.get("import-from") else {
        return Ok(());
    };
    if is_future_disk(source) {
        return Ok(());
    }
    pve.require_volume(node, source).await.at("import-from")
}

/// Refuses an edit that only root@pam may make, unless that is the login.
fn check_login(pve: &Pve<'_>, kind: GuestKind, privileged: bool, edit: &Edit) -> Result<()> {
    if pve.is_root() {
        return Ok(());
    }
    if kind == GuestKind::Container
        && let Some(refusal) = container::restricted_features(privileged, edit)
    {
        return Err(refusal);
    }
    match rights::root_only(edit) {
        Some(refusal) => Err(refusal),
        None => Ok(()),
    }
}

async fn check_version(pve: &Pve<'_>, edit: &Edit) -> Result<()> {
    let uses_mapping = || {
        edit.new_props()
            .is_some_and(|props| props.get("mapping").is_some())
    };
    let since = match edit.key.name {
        "ciupgrade" => Version::new(8, 0),
        "dev" => Version::new(8, 1),
        "entrypoint" => Version::new(9, 1),
        "hostpci" | "usb" if uses_mapping() => Version::new(8, 0),
        _ => return Ok(()),
    };
    let version = pve.version().await?;
    if version < since {
        return Err(Error::setup(format!(
            "`{}` as given needs PVE {since}, and this cluster has {version}",
            edit.name
        )));
    }
    Ok(())
}

/// Checks a NIC's bridge if it `is_new`, and gives the ACL path on which PVE wants `SDN.Use`, where that is known.
pub(crate) async fn bridge(
    pve: &Pve<'_>,
    node: &NodeName,
    nic: &Props,
    is_new: bool,
) -> Result<Option<String>> {
    let Some(bridge) = nic.get("bridge") else {
        return Ok(None);
    };
    let is_plain_bridge = match pve.bridge(node, bridge).await {
        Err(error) if is_new => return Err(error.about(bridge).at("bridge")),
        checked => checked.unwrap_or(false),
    };
    if !is_plain_bridge || pve.version().await? < Version::new(8, 0) {
        return Ok(None);
    }
    let path = format!("/sdn/zones/localnetwork/{bridge}");
    Ok(Some(match nic.get("tag") {
        Some(tag) => format!("{path}/{tag}"),
        None => path,
    }))
}

async fn check_snippet_storages(pve: &Pve<'_>, node: &NodeName, snippets: &Props) -> Result<()> {
    for (part, volume) in snippets.iter() {
        let id = volume.split(':').next().unwrap_or_default();
        // PVE reads a snippet whatever the login may see, so a storage that is hidden from it is no problem.
        if pve
            .may(&format!("/storage/{id}"), "Datastore.Audit")
            .await?
        {
            pve.storage(node, id, Some("snippets")).await.at(part)?;
        }
    }
    Ok(())
}
