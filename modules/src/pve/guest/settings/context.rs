//! Observing what an update of a guest's settings depends on, and checking what it names.

use pvbook_converge::{Diff, Error, Guest, GuestKind, Observer, Power, Pve, Result, Storage, Wait};
use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, NodeName, Version, flag, tags};

use super::compare::{Edit, Known, edits, tags_are_identical};
use super::keys::Form;
use super::{Settings, Wanted, container, drives, password, refusals, rights, staged, windows};
use crate::pve::guest::common::{Description, Marker};
use crate::pve::guest::drive::Drive;
use crate::pve::guest::revoked_keys::Revocation;
use crate::pve::storage_content::{Content, StorageContent};

pub(crate) struct Context {
    pub guest: Guest,
    pub description: Description,
    /// Read only when it matters; otherwise as if stopped.
    pub power: Power,
    /// It is known never to have run, so it has no first boot to redo.
    pub(super) unused: bool,
    pub(super) edits: Vec<Edit>,
    pub(super) warnings: Vec<String>,
    /// Storages that a new volume is allocated on.
    pub(super) storages: Vec<Storage>,
    /// In a forecast, the sizes of the existing volumes that are attached, by slot.
    pub(super) sizes: Vec<(String, DiskSize)>,
    /// The ACL paths of the bridges that changed NICs use.
    pub(super) bridges: Vec<String>,
    /// The machine version that PVE pins along with the edits.
    pub(super) pinning: Option<Diff>,
    /// What is left to do about keys that were taken out of `sshkeys`. It is looked at once the settings hold.
    pub(super) revocation: Revocation,
    /// The login may write the description, so the marker can keep a record of the edits.
    pub(super) may_record: bool,
    /// Why no write can be sent yet.
    pub(super) blocking_lock: Option<Wait>,
}

impl Context {
    /// `writes_anyway` is for a caller that will add a change of its own, such as a new name.
    pub async fn observe(
        observer: &Observer,
        pve: &Pve<'_>,
        guest: Guest,
        settings: &Settings,
        writes_anyway: bool,
    ) -> Result<Self> {
        let known = Known {
            password: usable_password(pve, &guest, settings).await?,
            tags_keep_case: case_of_tags_counts(pve, &guest, settings).await?,
        };
        let (edits, warnings) = edits_keeping_boot_order(observer, &guest, settings, &known)?;
        let description = Description::of(&guest)?;
        let writes = writes_anyway
            || !edits.is_empty()
            || settings
                .description()
                .is_some_and(|text| text != description.text);
        let revocation = match writes {
            true => Revocation::default(),
            false => Box::pin(Revocation::observe(observer, pve, &guest, &description)).await?,
        };
        let writes = writes || revocation.is_finished();
        let may_be_stale =
            !guest.pending.is_empty() || description.field(Marker::STALE_PROCESS).is_some();
        // A clone that this very task has just made has not been started.
        let just_made = observer.done(crate::pve::guest::clone::CLONE).is_some();
        let power = if (writes || may_be_stale) && !just_made {
            pve.power(&guest).await?
        } else {
            Power::default()
        };
        let blocking_lock = if writes {
            pve.blocking_lock(&guest).await?
        } else {
            None
        };
        if writes && blocking_lock.is_none() {
            staged::check(&guest, &power, |key| settings.names().contains(key))?;
        }
        let new_password = edits.iter().find(|edit| edit.key.form == Form::Password);
        if let Some(given) = new_password.and_then(|edit| edit.new.as_deref())
            && settings.leaves_windows(&guest)
        {
            password::check_for_windows(&guest, power.running, given)?;
        }
        let pinning = match windows::pinning(&guest, &edits) {
            Some(diff) if pve.version().await? >= Version::new(8, 4) => Some(diff),
            _ => None,
        };
        let may_record = !edits.is_empty() && pve.may(&guest.acl(), "VM.Config.Options").await?;
        let (storages, sizes, bridges) = (Vec::new(), Vec::new(), Vec::new());
        let unused = pve.never_booted(&guest);
        let mut context = Self {
            unused,
            guest,
            description,
            power,
            edits,
            warnings,
            storages,
            sizes,
            bridges,
            pinning,
            revocation,
            may_record,
            blocking_lock,
        };
        context.check_cloud_init(settings)?;
        context.check(observer, pve).await.map(|()| context)
    }

    /// Whether the settings that this was observed for need no write.
    pub fn holds(&self, settings: &Settings) -> bool {
        self.edits.is_empty()
            && settings
                .description()
                .is_none_or(|text| text == self.description.text)
    }

    pub fn into_hindrance(self) -> Option<Wait> {
        self.blocking_lock
    }

    async fn check(&mut self, observer: &Observer, pve: &Pve<'_>) -> Result<()> {
        let node = &self.guest.node;
        let mut problems = Vec::new();
        for edit in &self.edits {
            let privileged = self.guest.get("unprivileged") != Some("1");
            problems
                .extend(root_only(self.guest.kind, privileged, edit).filter(|_| !pve.is_root()));
            problems.extend(
                refusals::check(pve, &self.guest, edit, &self.edits)
                    .await
                    .err(),
            );
            let Some(props) = edit.new_props() else {
                continue;
            };
            let changes = |part| {
                edit.old_props()
                    .is_none_or(|old| old.get(part) != props.get(part))
            };
            let checked = match edit.key.name {
                "net" => bridge(pve, node, &props, changes("bridge"))
                    .await
                    .map(|acl| self.bridges.extend(acl)),
                "cicustom" => snippet_storages(pve, node, &props).await,
                _ if edit.key.form == Form::Drive => {
                    let changes_file = changes("file");
                    let drive = Drive {
                        slot: edit.name.clone(),
                        props,
                    };
                    match drive.storage().filter(|_| drives::allocates(&drive)) {
                        Some(id) => pve
                            .storage(node, id, Some(self.guest.kind.disk_content()))
                            .await
                            .map(|storage| self.storages.push(storage)),
                        None if changes_file => {
                            let is_vm_disk = self.guest.kind == GuestKind::Vm && !drive.is_cdrom();
                            if observer.check_mode() && is_vm_disk && drive.size().is_none() {
                                let size = drive.stored_size(pve, &self.guest).await;
                                self.sizes
                                    .extend(size.map(|size| (edit.name.clone(), size)));
                            }
                            medium(pve, node, &drive).await
                        }
                        None => Ok(()),
                    }
                }
                _ => Ok(()),
            };
            problems.extend(checked.err());
        }
        for edit in &self.edits {
            let since = match edit.key.name {
                "ciupgrade" => Version::new(8, 0),
                "dev" => Version::new(8, 1),
                "entrypoint" => Version::new(9, 1),
                "hostpci" | "usb"
                    if edit
                        .new_props()
                        .is_some_and(|props| props.get("mapping").is_some()) =>
                {
                    Version::new(8, 0)
                }
                _ => continue,
            };
            let version = pve.version().await?;
            problems.extend((version < since).then(|| {
                Error::setup(format!(
                    "`{}` as given needs PVE {since}, and this cluster has {version}",
                    edit.name
                ))
            }));
        }
        Error::all(problems)
    }
}

/// The stored `cipassword`, if the task has one to compare it with. A hash is of no use to Windows, so it counts as
/// none wherever PVE can store the plain password instead.
async fn usable_password(
    pve: &Pve<'_>,
    guest: &Guest,
    settings: &Settings,
) -> Result<Option<String>> {
    if !settings.values.contains_key("cipassword") {
        return Ok(None);
    }
    let stored = password::stored(pve, guest).await?;
    let is_useless = settings.leaves_windows(guest)
        && stored.as_deref().is_some_and(password::is_hash)
        && pve.version().await? >= Version::new(8, 3);
    Ok(stored.filter(|_| !is_useless))
}

/// The cluster is asked whether it tells `Web` from `web` only when nothing but case sets the tags apart.
async fn case_of_tags_counts(pve: &Pve<'_>, guest: &Guest, settings: &Settings) -> Result<bool> {
    let (Some(old), Some(new)) = (guest.get("tags"), settings.text("tags")) else {
        return Ok(false);
    };
    if tags::set(old) != tags::set(&new) || tags_are_identical(old, &new) {
        return Ok(false);
    }
    match pve.shared("/cluster/options", &[]).await {
        Ok(options) => Ok(options
            .pointer("/tag-style/case-sensitive")
            .is_some_and(flag)),
        Err(error) if error.pve().and_then(pvbook_pve::Error::status) == Some(403) => Ok(false),
        Err(error) => Err(error),
    }
}

fn edits_keeping_boot_order(
    observer: &Observer,
    guest: &Guest,
    settings: &Settings,
    known: &Known,
) -> Result<(Vec<Edit>, Vec<String>)> {
    let (mut all, warnings) = edits(settings, guest, known)?;
    if !settings.names().contains(super::boot::KEY)
        && let Some(order) = staged::boot_order(observer, guest, &all)?
    {
        all.extend(edits(&order, guest, known)?.0);
    }
    Ok((all, warnings))
}

/// Checks that the node has the ISO, if the drive names one that a listing would show.
async fn medium(pve: &Pve<'_>, node: &NodeName, drive: &Drive) -> Result<()> {
    match drive
        .volume()
        .split_once(":iso/")
        .filter(|(_, name)| Content::Iso.takes(name) && !name.contains('/'))
    {
        Some((id, name)) => {
            StorageContent::open(pve, node, id, Content::Iso)
                .await?
                .must_hold(pve, name)
                .await
        }
        None => Ok(()),
    }
}

fn root_only(kind: GuestKind, privileged: bool, edit: &Edit) -> Option<Error> {
    let features =
        container::restricted_features(privileged, edit).filter(|_| kind == GuestKind::Container);
    features.or_else(|| rights::root_only(edit))
}

impl Settings {
    /// What is wrong with the bridges and storages that the settings name, for a VM that is not there to compare.
    pub async fn problems_on(&self, pve: &Pve<'_>, node: &NodeName) -> Vec<Error> {
        let mut problems = Vec::new();
        for (name, (key, wanted)) in &self.values {
            let Some(new) = self.text(name) else { continue };
            let edit = Edit {
                name: name.clone(),
                key,
                old: None,
                new: Some(new),
                diffs: Vec::new(),
            };
            problems.extend(root_only(self.kind, false, &edit).filter(|_| !pve.is_root()));
            problems.extend(match (key.name, wanted) {
                ("net", Wanted::Props(props)) => bridge(pve, node, props, true).await.err(),
                ("cicustom", Wanted::Props(props)) => {
                    snippet_storages(pve, node, props).await.err()
                }
                (_, Wanted::Props(props)) if key.form == Form::Drive => {
                    let drive = Drive {
                        slot: name.clone(),
                        props: props.clone(),
                    };
                    match drive.storage().filter(|_| drives::allocates(&drive)) {
                        Some(id) => pve
                            .storage(node, id, Some(self.kind.disk_content()))
                            .await
                            .err(),
                        None => medium(pve, node, &drive).await.err(),
                    }
                }
                _ => None,
            });
        }
        problems
    }
}

/// Checks a NIC's bridge if it is `new`, and gives the ACL path on which PVE wants `SDN.Use`, where that is known.
pub(crate) async fn bridge(
    pve: &Pve<'_>,
    node: &NodeName,
    nic: &Props,
    new: bool,
) -> Result<Option<String>> {
    let Some(bridge) = nic.get("bridge") else {
        return Ok(None);
    };
    let plain = match pve.bridge(node, bridge).await {
        Err(error) if new => return Err(error),
        checked => checked.unwrap_or(false),
    };
    let tag = nic
        .get("tag")
        .map(|tag| format!("/{tag}"))
        .unwrap_or_default();
    let guarded = plain && pve.version().await? >= Version::new(8, 0);
    Ok(guarded.then(|| format!("/sdn/zones/localnetwork/{bridge}{tag}")))
}

async fn snippet_storages(pve: &Pve<'_>, node: &NodeName, custom: &Props) -> Result<()> {
    for (_, volume) in custom.iter() {
        let id = volume.split(':').next().unwrap_or_default();
        // PVE reads a snippet whatever the login may see, so a storage that is hidden from it is no problem.
        if pve
            .may(&format!("/storage/{id}"), "Datastore.Audit")
            .await?
        {
            pve.storage(node, id, Some("snippets")).await?;
        }
    }
    Ok(())
}
