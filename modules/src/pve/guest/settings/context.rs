//! Observing what an update of a guest's settings depends on.

use pvbook_converge::{AtArgument, Diff, Guest, GuestKind, Observer, Power, Pve, Result, Storage};
use pvbook_pve::{DiskSize, Version};

use super::addresses::Addresses;
use super::checks::{self, Uses};
use super::compare::{Edit, Known, edits};
use super::keys::Form;
use super::tags::{self, TagStyle};
use super::{Settings, drives, password, staged, windows};
use crate::pve::guest::common::{Description, Marker};
use crate::pve::guest::drive::{VolumeNames, stored_size};
use crate::pve::guest::revoked_keys::Revocation;

pub(crate) struct Context {
    pub guest: Guest,
    pub description: Description,
    /// Read only when it matters; otherwise as if stopped.
    pub power: Power,
    /// It is known never to have run, so it has no first boot to redo.
    pub(super) never_booted: bool,
    pub(super) edits: Vec<Edit>,
    pub(super) warnings: Vec<String>,
    pub(super) addresses: Addresses,
    pub(super) uses: Uses,
    pub(super) volume_names: VolumeNames,
    /// In a forecast, the sizes of the existing volumes that are attached or imported, by slot. PVE writes
    /// that into the drive, also for an ISO. `None` is a size that only the run will tell.
    pub(super) sizes: Vec<(String, Option<DiskSize>)>,
    /// In a plan, how PVE will rewrite the tags that an edit gives.
    pub(super) tag_style: Option<TagStyle>,
    /// The machine version that PVE pins along with the edits.
    pub(super) pinning: Option<Diff>,
    /// What is left to do about keys that were taken out of `sshkeys`. It is looked at once the settings hold.
    pub(super) revocation: Revocation,
    /// The login may write the description, so the marker can keep a record of the edits.
    pub(super) may_record: bool,
    pub(super) stage: Stage,
}

/// How long the guest has existed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// The settings go into the request that creates it.
    ToBeCreated,
    /// This very task has made it, so it has not been started.
    JustMade,
    Existing,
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
        Self::observe_at(
            Stage::Existing,
            observer,
            pve,
            guest,
            settings,
            writes_anyway,
        )
        .await
    }

    pub async fn observe_at(
        stage: Stage,
        observer: &Observer,
        pve: &Pve<'_>,
        guest: Guest,
        settings: &Settings,
        writes_anyway: bool,
    ) -> Result<Self> {
        let known = Known {
            password: usable_password(pve, &guest, settings)
                .await
                .at("cipassword")?,
            tags_keep_case: case_of_tags_counts(pve, &guest, settings).await?,
        };
        let kept = settings.keeping_addresses(&guest)?;
        let (mut edits, mut warnings) = edits_keeping_boot_order(observer, &guest, &kept, &known)?;
        let addresses = Addresses::observe(observer, pve, stage, &guest, settings, &edits).await?;
        if let Some(chosen) = &addresses.chosen {
            (edits, warnings) = edits_keeping_boot_order(observer, &guest, chosen, &known)?;
        }
        warnings.extend(addresses.warning.clone());
        let mut context = Self {
            description: Description::of(&guest)?,
            power: Power::default(),
            never_booted: pve.never_booted(&guest),
            edits,
            warnings,
            addresses,
            uses: Uses::default(),
            volume_names: VolumeNames::none(&guest),
            sizes: Vec::new(),
            tag_style: None,
            pinning: None,
            revocation: Revocation::default(),
            may_record: false,
            stage,
            guest,
        };
        let mut writes = writes_anyway || !context.holds(settings);
        let (guest, description) = (&context.guest, &context.description);
        if !writes {
            context.revocation =
                Box::pin(Revocation::observe(observer, pve, guest, description)).await?;
            writes = context.revocation.is_finished();
        }
        let may_await_restart =
            !guest.pending.is_empty() || description.field(Marker::STALE_PROCESS).is_some();
        if (writes || may_await_restart) && stage == Stage::Existing {
            context.power = pve.power(guest).await?;
        }
        // While a task works on the guest, what is pending may be that task's. The executor waits for it.
        if writes
            && let Err(refusal) =
                staged::check(guest, &context.power, |key| settings.names().contains(key))
            && pve.blocking_lock(guest).await?.is_none()
        {
            return Err(refusal);
        }
        let new_password = context
            .edits
            .iter()
            .find(|edit| edit.key.form == Form::Password);
        if let Some(given) = new_password.and_then(|edit| edit.new.as_deref())
            && settings.leaves_windows(guest)
        {
            password::check_for_windows(guest, context.power.running, given).at("cipassword")?;
        }
        if let Some(diff) = windows::pinning(guest, &context.edits)
            && pve.version().await? >= Version::new(8, 4)
        {
            context.pinning = Some(diff);
        }
        context.may_record =
            !context.edits.is_empty() && pve.may(&guest.acl(), "VM.Config.Options").await?;
        context.check_cloud_init(settings)?;
        context.uses = checks::check_edits(pve, &context.guest, settings, &context.edits).await?;
        context.observe_for_forecast(observer, pve).await?;
        Ok(context)
    }

    /// Whether the settings that this was observed for need no write.
    pub fn holds(&self, settings: &Settings) -> bool {
        self.edits.is_empty()
            && settings
                .description()
                .is_none_or(|text| text == self.description.text)
    }

    /// The storages that get a new volume.
    pub(super) fn storages(&self) -> &[Storage] {
        &self.uses.storages
    }

    /// Reads what it takes to say how PVE will store the edits.
    async fn observe_for_forecast(&mut self, observer: &Observer, pve: &Pve<'_>) -> Result<()> {
        let guest = &self.guest;
        self.volume_names = VolumeNames::observe(observer, pve, guest, self.storages()).await?;
        if !observer.check_mode() {
            return Ok(());
        }
        for drive in self.edits.iter().filter_map(Edit::new_drive) {
            let is_new_here = guest
                .get(&drive.slot)
                .is_none_or(|old| !old.contains(drive.volume()));
            let volid = match drive.props.get("import-from") {
                // For a file, a storage gives the size of the file and not of the disk in it.
                Some(source) if source.contains(":import/") => continue,
                Some(source) => source,
                None if drives::allocates(&drive) || drive.storage().is_none() => continue,
                None if is_new_here && drive.size().is_none() => drive.volume(),
                None => continue,
            };
            let size = stored_size(pve, &guest.node, volid).await?;
            self.sizes.push((drive.slot, size));
        }
        let sets_tags = |edit: &Edit| edit.name == "tags" && edit.new.is_some();
        if self.edits.iter().any(sets_tags) && !observer.is_preflight() {
            // Before 9.2, PVE stores the tags of a new VM as they are given.
            let creates_vm = self.stage == Stage::ToBeCreated && guest.kind == GuestKind::Vm;
            if !creates_vm || pve.version().await? >= Version::new(9, 2) {
                self.tag_style = Some(TagStyle::read(pve).await?);
            }
        }
        Ok(())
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
    match (guest.get("tags"), settings.text("tags")) {
        (Some(old), Some(new)) if tags::differ_only_in_case(old, &new) => {
            Ok(TagStyle::read(pve).await?.keeps_case)
        }
        _ => Ok(false),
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
