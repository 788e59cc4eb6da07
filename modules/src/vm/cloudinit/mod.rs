//! `cloudinit_regen`, and what other modules need to know of cloud-init.

pub(crate) mod inputs;
mod snippets;

use pvbook_converge::{
    Change, Diff, Error, Guest, Impact, Look, Module, Plan, Power, Pve, Result, Spec, Step, Storage,
};
use pvbook_pve::{Request, Vmid};
use schemars::JsonSchema;
use serde::Deserialize;

use super::drive::{Drive, bus};
use super::settings::{self, Context, Settings, Update, password};
use crate::guest::{Description, Marker, Naming, Ready, ready};

pub(super) static SPEC: Spec = Spec::pve::<CloudinitRegen>("cloudinit_regen")
    .returns(&[
        super::VMID,
        super::NAME,
        super::NODE,
        ("drive", "The slot of the cloud-init drive."),
        (
            "reruns_first_boot",
            "Whether this change gives the guest a new instance-id, so that it redoes its first-boot work.",
        ),
        super::PENDING,
        super::REBOOT_NEEDED,
    ])
    .example("\n- cloudinit_regen:\n- vm_power: { state: rebooted, only_if_needed: true }\n");

/// Rebuilds a VM's cloud-init image exactly when one of its inputs has changed, snippet contents included.
///
/// It adds a cloud-init drive if there is none, and names each reason why the data would not reach the guest. A
/// running guest reads the new image at its next boot, which is reported until then. It needs no handler: what
/// the image was last built from is kept in the VM's marker.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CloudinitRegen {
    #[serde(flatten)]
    guest: Naming,
    /// The storage for a drive that has to be added. By default, that of the VM's first disk.
    storage: Option<String>,
    /// Move the drive of a stopped OVMF VM from IDE or SATA to SCSI, where cloud images find it.
    #[serde(default)]
    move_drive: bool,
}

/// The marker's value for the QEMU process that is running now.
pub(crate) fn process(power: &Power) -> String {
    power.pid.map_or_else(|| "new".to_owned(), |pid| pid.to_string())
}

/// Whether the VM has run on since before its cloud-init data last changed.
pub(crate) fn awaits_restart(description: &Description, power: &Power) -> bool {
    power.running && description.field(Marker::STALE_PROCESS) == Some(&process(power))
}

/// The fix for PVE's refusal to allocate a cloud-init volume whose fixed name is taken.
pub(crate) fn explain_stale_volume(text: &str, vmid: Vmid, storage: &Storage) -> Option<String> {
    let name = format!("vm-{vmid}-cloudinit");
    if !text.contains(&name) || !(text.contains("already exists") || text.contains("File exists")) {
        return None;
    }
    let extension =
        ["qcow2", "raw"].into_iter().find(|extension| text.contains(&format!("{name}.{extension}")));
    let name = extension.map_or_else(|| name.clone(), |extension| format!("{vmid}/{name}.{extension}"));
    let Storage { id, node, .. } = storage;
    Some(format!(
        "an earlier VM {vmid}, or a migration that died, left the volume {id}:{name} behind; if nothing uses it, run `pvesm free {id}:{name}` on {node}"
    ))
}

/// Has a migration's step explain that refusal. `receivers` are the storages that get each of the guest's slots.
pub(crate) fn explain_arrival(step: Step, guest: &Guest, receivers: &[(String, Storage)]) -> Step {
    let slot = Drive::cloud_init(guest).ok().flatten().map(|drive| drive.slot);
    let storage = receivers.iter().find(|(key, _)| Some(key) == slot.as_ref()).map(|(_, to)| to.clone());
    let vmid = guest.vmid;
    step.explain(move |text| explain_stale_volume(text, vmid, storage.as_ref()?))
}

pub(crate) enum Seen {
    /// The drive has to be added, or taken off a bus where it is not seen.
    Drive(Box<Context>, Settings),
    Image(Box<Image>),
}

pub(crate) struct Image {
    context: Context,
    slot: String,
    fingerprints: Vec<(&'static str, String)>,
    /// The parts that differ from the marker's record.
    stale: Vec<&'static str>,
    rebuilt: bool,
    reruns: bool,
    warnings: Vec<String>,
}

/// The label differs with the inputs, so that an image that was rebuilt from older ones does not count.
fn label(fingerprints: &[(&str, String)]) -> String {
    format!("regenerate cloud-init ({:.6})", super::snippet::sha256(format!("{fingerprints:?}").as_bytes()))
}

impl CloudinitRegen {
    /// The setting that adds the drive. Under OVMF, Debian's cloud images see it only on SCSI.
    fn new_drive(&self, look: &Look, guest: &Guest) -> Result<Settings> {
        let ide = ["ide2", "ide0", "ide3", "ide1"]
            .into_iter()
            .filter(|_| guest.get("bios") != Some("ovmf"))
            .map(str::to_owned);
        let mut slots = ide.chain((0..=30).rev().map(|index| format!("scsi{index}")));
        let slot = slots.find(|slot| guest.get(slot).is_none() && !guest.pending.contains_key(slot));
        let slot =
            slot.ok_or_else(|| Error::failed(format!("{guest} has no free slot for a cloud-init drive")))?;
        let disks = Drive::all(guest)?;
        let former = look.pinned("storage");
        let own = former
            .as_ref()
            .and_then(|id| id.as_str())
            .or_else(|| disks.iter().find(|drive| drive.is_owned())?.storage());
        let storage = self.storage.as_deref().or(own).ok_or_else(|| {
            Error::failed(format!("{guest} has no cloud-init drive, and no disk to put one beside"))
                .help("give `storage`")
        })?;
        Settings::one(&slot, &format!("{storage}:cloudinit"))
    }

    async fn image(
        look: &Look,
        pve: &Pve<'_>,
        guest: Guest,
        slot: String,
        mut warnings: Vec<String>,
    ) -> Result<Image> {
        let mut fingerprints = Vec::new();
        for part in inputs::PARTS {
            let fingerprint = match inputs::snippet(&guest, part) {
                Some(volid) => {
                    let (fingerprint, warning) = snippets::examine(pve, &guest, part, &volid).await?;
                    warnings.extend(warning.into_iter().chain(voided(&guest, part)));
                    fingerprint
                }
                None if part == "user" => {
                    inputs::of_generated(&guest, part, password::stored(pve, &guest).await?.as_deref())
                }
                None => inputs::of_generated(&guest, part, None),
            };
            fingerprints.push((part, fingerprint));
        }
        let description = Description::of(&guest)?;
        let differs = |(part, now): &&(&str, String)| {
            description.field(&inputs::field(part)).is_none_or(|old| !inputs::same(old, now))
        };
        let stale = fingerprints.iter().filter(differs).map(|(part, _)| *part).collect::<Vec<_>>();
        let known = description.marker.as_ref().is_some_and(inputs::recorded);
        let reruns = look.pin("reruns", || {
            Ok((known && stale.iter().any(|part| inputs::sets_instance(&guest, part))).into())
        })? == true;
        if known && stale == ["vendor"] {
            warnings.push(format!(
                "only the vendor data of {guest} changed, which keeps its instance-id: a guest that has booted does not redo its first-boot work"
            ));
        }
        let rebuilt = look.done(&label(&fingerprints)).is_some();
        let context = Context::observe(look, pve, guest, &Settings::default(), !stale.is_empty()).await?;
        Ok(Image { context, slot, fingerprints, stale, rebuilt, reruns, warnings })
    }
}

/// The warning for settings that a snippet makes void.
fn voided(guest: &Guest, part: &str) -> Option<String> {
    let set = guest.config.keys().map(String::as_str).filter(|key| match part {
        "user" => matches!(*key, "ciuser" | "cipassword" | "sshkeys" | "ciupgrade"),
        "network" => key.starts_with("ipconfig") || *key == "nameserver",
        _ => false,
    });
    let set = set.chain((part == "user").then_some("the hostname")).collect::<Vec<_>>();
    let advice = if part == "user" { "; `vendor` data adds to them instead" } else { "" };
    (!set.is_empty()).then(|| {
        format!(
            "`cicustom` {part}= replaces PVE's {part} data for {guest}, which voids {}{advice}",
            set.join(", ")
        )
    })
}

impl Module for CloudinitRegen {
    type Seen = Ready<Seen>;

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        let (pve, guest) = ready!(self.guest.vm(look).await?);
        if let Some(iso) = crate::image::seed::attached(&guest)? {
            return Err(Error::failed(format!("{guest} gets its cloud-init data from the ISO at {}", iso.slot))
                .help(format!(
                    "`cloudinit_iso` keeps that up to date; to go back to PVE's drive, first `vm_config: {{ delete: {} }}`",
                    iso.slot
                )));
        }
        let settings = match Drive::cloud_init(&guest)? {
            None => self.new_drive(look, &guest)?,
            Some(drive) => {
                let unseen = guest.get("bios") == Some("ovmf") && bus(&drive.slot) != Some("scsi");
                if !(unseen && self.move_drive) {
                    let warning = format!(
                        "{guest} boots with OVMF and has its cloud-init drive at {}, where some cloud images miss it; `move_drive: true` moves it to SCSI",
                        drive.slot
                    );
                    let image =
                        Self::image(look, &pve, guest, drive.slot, Vec::from_iter(unseen.then_some(warning)))
                            .await?;
                    return Ok(Ready::Now(Seen::Image(Box::new(image))));
                }
                if pve.power(&guest).await?.running {
                    return Err(Error::failed(format!(
                        "cannot move the cloud-init drive of {guest} while it runs"
                    ))
                    .help("stop it first"));
                }
                look.pin("storage", || Ok(drive.storage().into()))?;
                Settings::one("delete", &drive.slot)?
            }
        };
        let context = Context::observe(look, &pve, guest, &settings, true).await?;
        Ok(Ready::Now(Seen::Drive(Box::new(context), settings)))
    }

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        seen.plan(|seen| match seen {
            Seen::Drive(context, settings) => Update::new(*context, &settings).plan(|report| report),
            Seen::Image(image) => image.plan(),
        })
    }
}

impl Image {
    fn plan(self) -> Result<Plan> {
        let Self { context, slot, fingerprints, stale, rebuilt, reruns, warnings } = self;
        let (guest, power) = (context.guest.clone(), context.power.clone());
        let finish = |report: pvbook_converge::Report| {
            report.with("drive", slot).with("reruns_first_boot", reruns).warn_all(warnings)
        };
        if stale.is_empty() {
            return Ok(finish(settings::report(&guest, &context.description, &power)).into());
        }
        if rebuilt {
            // Only now that the image is known to be built is that recorded; a run killed before this builds it again.
            let mut update = Update::new(context, &Settings::default());
            let marker = update.description.marker.get_or_insert_with(|| Marker::new(guest.vmid));
            for (part, fingerprint) in fingerprints {
                marker.set(&inputs::field(part), Some(fingerprint));
            }
            marker.set(Marker::STALE_PROCESS, power.running.then(|| process(&power)));
            return update.plan(finish);
        }
        let known = context.description.marker.as_ref().is_some_and(inputs::recorded);
        if let Some(wait) = context.into_hindrance() {
            return Ok(wait.into());
        }
        let impact = match (reruns, power.running) {
            (true, _) => Impact::RerunsCloudInit,
            (false, true) => Impact::NeedsReboot,
            (false, false) => Impact::Live,
        };
        let after = if known {
            format!("regenerated with new {} data", stale.join(", "))
        } else {
            "generated".to_owned()
        };
        let step = Step::api(label(&fingerprints), Request::put(guest.path("/cloudinit")))
            .on_guest(guest.vmid)
            .requires(guest.acl(), "VM.Config.Cloudinit")
            .requires(guest.acl(), "VM.Config.Options")
            .predicts(guest.clone());
        let diff = Diff::value("cloud-init", known.then(|| "stale".to_owned()), Some(after)).impact(impact);
        Ok(Change::new(finish(pvbook_converge::Report::about(guest.subject()))).step(step).diff(diff).into())
    }
}
